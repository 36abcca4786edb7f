package tier

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/scope"
)

// Delete invalidates keys in both tiers and on every instance. Call it after the database has
// changed. Once it returns, no load that was under way can bring the old value back.
//
// If Redis is away or ctx ends, it still holds here and returns ErrDeferred. A key that cannot be
// cached is an error, but the others are deleted.
func (c *Cache[K, V]) Delete(ctx context.Context, keys ...K) error {
	texts, refusal := c.keys.texts(keys)
	return c.core.delete(ctx, texts, refusal)
}

func (c *core) delete(ctx context.Context, texts []string, refusal error) error {
	if !c.tasks.Enter() {
		return ErrClosed
	}
	defer c.tasks.Leave()
	given := len(texts)
	texts = slices.DeleteFunc(texts, func(text string) bool { return c.lockedByCaller(ctx, text) })
	if len(texts) < given {
		refusal = cmp.Or(refusal, errInsideUpdate)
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
	own, err := c.keys.own(c.spell(key))
	if err != nil {
		return err
	}
	if other := c.keys.appendAsGiven(nil, key); other != nil {
		return errors.Join(c.core.delete(ctx, other, nil), c.core.set(ctx, own, &value))
	}
	return c.core.set(ctx, own, &value)
}

func (c *core) set(ctx context.Context, key copies.Key, value any) error {
	if !c.tasks.Enter() {
		return ErrClosed
	}
	defer c.tasks.Leave()
	switch {
	case c.derived:
		return c.refuseIfDerived("Set")
	case c.lockedByCaller(ctx, key.Text):
		return errInsideUpdate
	case c.strong:
		return c.invalidate(ctx, func(ctx context.Context) error { return c.fleet.Delete(ctx, key.Text) })
	case c.noLoader:
		return c.fetcher.Put(ctx, key, value)
	}
	return c.fetcher.Set(ctx, key, value)
}

// Clear invalidates every key of the cache on every instance, in constant time: the entries stay in
// Redis, void, until they expire or are overwritten. It returns ErrDeferred if Redis is away.
func (c *Cache[K, V]) Clear(ctx context.Context) error { return c.core.clear(ctx) }

func (c *core) clear(ctx context.Context) error {
	return c.tasks.Do(func() error { return c.invalidate(ctx, c.fleet.Clear) })
}

// invalidate has a write that it is inside repeat it after the commit. No commit concerns a NoLoader
// cache, where that would remove what has been Set since.
func (c *core) invalidate(ctx context.Context, invalidation scope.Invalidation) error {
	if c.noLoader {
		return invalidation(ctx)
	}
	return scope.Invalidate(ctx, invalidation)
}

func (c *core) lockedByCaller(ctx context.Context, text string) bool {
	return scope.Of(ctx).Locks(fleet.Key{Cache: c.fleet, Text: text})
}
