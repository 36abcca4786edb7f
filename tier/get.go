package tier

import (
	"context"
	"errors"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/l1"
)

// Get returns the key's value from L1, from Redis or from the loader, or ErrNotFound.
//
// Callers of one key share a load, on every instance. Each returns by its own deadline, and the load
// goes on without it. A loaded value may be returned once it has been sent to Redis; the next read
// and Close wait for the reply. A stale value is returned at once, and refreshed in the background.
// The value is the caller's to change, unless the cache is Shared.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	key = c.spell(key)
	// This is core.quick, written out because the compiler will not inline it.
	e, membership := c.l1.Find(key), c.core.membership.Load()
	if e != nil && (membership == nil || membership.Held()) && e.Item.PlainHit(c.clock.Now(), c.barrier) && scope.AllowsPlainHit(ctx) {
		c.l1.Hit(e)
		return c.private(*l1.ValueOf[V](e)), nil
	}
	result, err := c.deliver(ctx, key, c.keys.read(ctx, key, nil))
	return result.Value, err
}

// GetOrLoad is Get with this call's own loader. Callers of one key still share a load, so the value
// may come from another's loader.
//
// load runs only during the call and on the caller's goroutine, so it may use what belongs to the
// request. Its context is a loader's, and also ends with ctx; another caller then takes over. The
// caller that finds a value stale refreshes it before returning, while the others get the stale one.
func (c *Cache[K, V]) GetOrLoad(ctx context.Context, key K, load func(context.Context) (V, error)) (value V, err error) {
	if load == nil {
		return value, errNoOwnLoader
	}
	key = c.spell(key)
	if e := c.l1.Find(key); e != nil && c.core.quick(&e.Item, c.clock.Now()) && scope.AllowsPlainHit(ctx) {
		c.l1.Hit(e)
		return c.private(*l1.ValueOf[V](e)), nil
	}
	result, err := c.deliver(ctx, key, c.keys.read(ctx, key, func(ctx context.Context) (any, error) {
		value, err := load(ctx)
		return &value, err
	}))
	return result.Value, err
}

// Lookup is Get that also tells where the answer came from. With ErrNotFound it still gives the Source.
func (c *Cache[K, V]) Lookup(ctx context.Context, key K) (Result[V], error) {
	key = c.spell(key)
	return c.deliver(ctx, key, c.keys.read(ctx, key, nil))
}

// GetMany is Get for many keys. Those that do not exist are left out. The ones that are in neither
// tier go to LoadMany together, 500 at a time. If some fail, it returns the rest and the first error.
// With Normalize, the result has each key as the caller spelled it.
//
// Batches run one after another, and stale keys are refreshed together. Each key is still loaded once for the
// fleet. With only Load, each key is a call of its own. The result is no snapshot.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	distinct, answers := c.keys.readMany(ctx, keys)
	found := make(map[K]V, len(distinct))
	var failure error
	for i, key := range distinct {
		if result, err := c.deliver(ctx, key, answers[i]); err == nil {
			found[key] = result.Value
		} else if failure == nil && !errors.Is(err, ErrNotFound) {
			failure = err
		}
	}
	return c.asSpelled(keys, found), failure
}

// asSpelled puts values under the keys that the caller gave.
func (c *Cache[K, V]) asSpelled(keys []K, found map[K]V) map[K]V {
	if c.normalize == nil {
		return found
	}
	given, taken := make(map[K]V, len(found)), make(map[K]bool, len(found))
	for _, key := range keys {
		normal := c.normalize(key)
		if value, exists := found[normal]; exists {
			if taken[normal] { // two spellings must not share one copy
				value = c.private(value)
			}
			given[key], taken[normal] = value, true
		}
	}
	return given
}

// deliver counts an answer and turns it into what the caller gets.
func (c *Cache[K, V]) deliver(ctx context.Context, key K, a copies.Answer) (result Result[V], err error) {
	c.core.count(a)
	switch {
	case a.Err != nil && c.core.fallsBack(ctx, a):
		result.Source = SourceFallback
		result.Value, err = c.fallback(ctx, key, a.Err)
	case a.Err != nil:
		err = a.Err
	case a.Item.NotFound:
		result.Source, err = Source(a.Source), ErrNotFound
	default:
		result = Result[V]{Value: c.valueOf(a.Item), Source: Source(a.Source), Stale: a.Stale, Age: max(clock.Now().Sub(a.Item.LoadedAt), 0)}
	}
	return result, err
}

// fallsBack reports whether Fallback is to answer in place of an error, and counts that.
func (c *core) fallsBack(ctx context.Context, a copies.Answer) bool {
	loadFailed := a.Source == copies.FromLoader && ctx.Err() == nil && !errors.Is(a.Err, ErrClosed)
	if !c.has.fallback || !loadFailed || scope.Of(ctx).InLoad() {
		return false
	}
	c.answers.bySource[SourceFallback].Add(1)
	return true
}
