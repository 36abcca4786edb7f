package tier

import (
	"cmp"
	"context"
	"errors"

	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/scope"
)

// Delete invalidates keys in both tiers and on every instance. Call it after the database has
// changed. Once it returns, no load that was under way can bring the old value back.
//
// If Redis is away or ctx ends, it still holds here and returns ErrDeferred. A key that cannot be
// cached is an error, but the others are deleted.
func (c *Cache[K, V]) Delete(ctx context.Context, keys ...K) error {
	if !c.tasks.Enter() {
		return ErrClosed
	}
	defer c.tasks.Leave()
	texts := make([]string, 0, len(keys))
	var refusal error
	for _, key := range keys {
		if text, err := c.writable(ctx, c.spell(key)); err == nil {
			texts = append(texts, text)
		} else if refusal == nil {
			refusal = err
		}
	}
	return errors.Join(refusal, c.invalidate(ctx, func(ctx context.Context) error { return c.fleet.Delete(ctx, texts...) }))
}

// Set puts a value in both tiers and invalidates the key on other instances. It does not write the
// database.
//
// With NoLoader, nil means that the value is stored. After an error the key has its old value or the new
// one, and nothing is sent later; while Redis is away or full, the error is ErrUnavailable.
//
// With a loader, racing Sets land in either order, so the value is stale after L1TTL (or ReplicaLag, if
// that is more) and is then loaded. A Set that is refused or deferred still deletes the old value. Under
// Strong it only deletes.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	if !c.tasks.Enter() {
		return ErrClosed
	}
	defer c.tasks.Leave()
	key = c.table.Keys.Own(c.spell(key))
	text, err := c.writable(ctx, key)
	if err = cmp.Or(c.refuseIfDerived("Set"), err); err != nil {
		return err
	}
	switch {
	case c.cfg.Strong:
		return c.invalidate(ctx, func(ctx context.Context) error { return c.fleet.Delete(ctx, text) })
	case c.cfg.NoLoader:
		return c.fetcher.Put(ctx, key, text, value)
	}
	return c.fetcher.Set(ctx, key, text, value)
}

// Clear invalidates every key of the cache on every instance, in constant time: the entries stay in
// Redis, void, until they expire or are overwritten. It returns ErrDeferred if Redis is away.
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	return c.tasks.Do(func() error { return c.invalidate(ctx, c.fleet.Clear) })
}

// invalidate has a write that it is inside repeat it after the commit. No commit concerns a NoLoader
// cache, where that would remove what has been Set since.
func (c *Cache[K, V]) invalidate(ctx context.Context, invalidation scope.Invalidation) error {
	if c.cfg.NoLoader {
		return invalidation(ctx)
	}
	return scope.Invalidate(ctx, invalidation)
}

// writable returns the text of a key that the caller may write.
func (c *Cache[K, V]) writable(ctx context.Context, key K) (string, error) {
	text, err := c.fetcher.Text(key)
	if err == nil && scope.Of(ctx).Locks(fleet.Key{Cache: c.fleet, Text: text}) {
		err = errInsideUpdate
	}
	return text, err
}
