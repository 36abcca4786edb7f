package tier

import (
	"cmp"
	"context"
	"errors"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fetch"
	"github.com/tiercache/tiercache/internal/scope"
)

// Get returns the key's value from L1, from Redis or from the loader, or ErrNotFound.
//
// Callers of one key share a load, on every instance. Each returns by its own deadline, and the load
// goes on without it. A stale value is returned at once, and refreshed in the background. The value
// is the caller's to change, unless the cache is Shared.
func (c *Cache[K, V]) Get(ctx context.Context, key K) (V, error) {
	key = c.spell(key)
	// This is quick, written out because the compiler will not inline it.
	if e, place := c.l1.Find(key), c.place.Load(); e != nil && (place == nil || place.Held()) && e.Item.PlainHit(c.clock.Now(), c.barrier) && scope.AllowsPlainHit(ctx) {
		c.l1.Hit(e)
		return c.private(e.Item.Value), nil
	}
	result, err := c.deliver(ctx, key, c.fetcher.ReadOne(ctx, key))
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
		return value, errors.New("tier: GetOrLoad was given no loader: pass one, or call Get")
	}
	key = c.spell(key)
	if e := c.l1.Find(key); e != nil && c.quick(&e.Item, c.clock.Now()) && scope.AllowsPlainHit(ctx) {
		c.l1.Hit(e)
		return c.private(e.Item.Value), nil
	}
	result, err := c.deliver(ctx, key, c.fetcher.ReadOrLoad(ctx, key, load))
	return result.Value, err
}

// Lookup is Get that also tells where the answer came from. With ErrNotFound it still gives the Source.
func (c *Cache[K, V]) Lookup(ctx context.Context, key K) (Result[V], error) {
	key = c.spell(key)
	return c.deliver(ctx, key, c.fetcher.ReadOne(ctx, key))
}

// GetMany is Get for many keys. Those that do not exist are left out. The ones that are in neither
// tier go to LoadMany together, 500 at a time. If some fail, it returns the rest and the first error.
// With Normalize, the result has each key as the caller spelled it.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	reads, listed := make([]fetch.Read[K, V], 0, len(keys)), make(map[K]bool, len(keys))
	for _, key := range keys {
		key = c.spell(key)
		if !listed[key] {
			reads, listed[key] = append(reads, fetch.Read[K, V]{Key: key}), true
		}
	}
	c.fetcher.Read(ctx, reads)
	found := make(map[K]V, len(reads))
	var failure error
	for _, r := range reads {
		if result, err := c.deliver(ctx, r.Key, r.Answer); err == nil {
			found[r.Key] = result.Value
		} else if !errors.Is(err, ErrNotFound) {
			failure = cmp.Or(failure, err)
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
func (c *Cache[K, V]) deliver(ctx context.Context, key K, a copies.Answer[V]) (Result[V], error) {
	c.count(a)
	switch {
	case a.Err != nil:
		return c.fallBack(ctx, key, a)
	case a.Item.NotFound:
		return Result[V]{Source: Source(a.Source)}, ErrNotFound
	}
	return Result[V]{Value: c.private(a.Item.Value), Source: Source(a.Source), Stale: a.Stale, Age: max(clock.Now().Sub(a.Item.LoadedAt), 0)}, nil
}

func (c *Cache[K, V]) fallBack(ctx context.Context, key K, a copies.Answer[V]) (Result[V], error) {
	if c.cfg.Fallback == nil || a.Source != copies.FromLoader || ctx.Err() != nil || errors.Is(a.Err, ErrClosed) || scope.Of(ctx).InLoad() {
		return Result[V]{}, a.Err
	}
	c.answers.bySource[SourceFallback].Add(1)
	value, err := c.cfg.Fallback(ctx, key, a.Err)
	return Result[V]{Value: value, Source: SourceFallback}, err
}
