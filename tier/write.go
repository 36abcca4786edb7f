package tier

import (
	"context"
	"errors"

	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/internal/tasks"
)

// Delete invalidates keys in both tiers and on every instance. Call it inside Client.Update with write's
// context, which repeats it after the commit; or else after the commit. Once it returns, no load that was under
// way can bring the old value back.
//
// If Redis is away or ctx ends, it still holds here, and outside an Update returns ErrDeferred. A key that
// cannot be cached is an error, but the others are deleted.
func (c *Cache[K, V]) Delete(ctx context.Context, keys ...K) error {
	texts, refusal := c.keys.texts(keys)
	return c.core.delete(ctx, texts, refusal)
}

func (c *core) delete(ctx context.Context, texts []string, refusal error) error {
	return errors.Join(refusal, c.invalidate(ctx,
		func(w *scope.Write) error { return w.Delete(ctx, c.fleet, texts) },
		func() error { return c.fleet.Delete(ctx, texts...) }))
}

// Set puts a value in both tiers and invalidates the key on other instances. It does not write the
// database.
//
// With NoLoader, nil means that the value is stored. After an error the key has its old value or the new
// one, and nothing is sent later; while Redis is away or full, the error is ErrUnavailable.
//
// With a loader, racing Sets land in either order, so the value is stale after L1TTL (or ReplicaLag, if
// that is more) and is then loaded. A Set that is refused or deferred still deletes the old value. Under
// Strong, and inside an Update's write, it only deletes.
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
	switch {
	case c.derived:
		return c.refuseIfDerived("Set")
	case c.noLoader && !c.strong:
		return c.tasks.Do(func() error { return c.fetcher.Put(ctx, key, value) })
	case c.strong, scope.WriteOf(ctx) != nil, scope.AfterFailure(ctx) != nil:
		return c.delete(ctx, []string{key.Text}, nil)
	}
	return c.tasks.Do(func() error { return c.fetcher.Set(ctx, key, value) })
}

// Clear invalidates every key of the cache on every instance, in constant time: the entries stay in
// Redis, void, until they expire or are overwritten. It returns ErrDeferred if Redis is away. Inside an
// Update's write it touches every key.
func (c *Cache[K, V]) Clear(ctx context.Context) error { return c.core.clear(ctx) }

func (c *core) clear(ctx context.Context) error {
	return c.invalidate(ctx, func(w *scope.Write) error { return w.Clear(ctx, c.fleet) }, func() error { return c.fleet.Clear(ctx) })
}

// invalidate is touchOr, except that no commit concerns a NoLoader cache. A repeat would remove what has been Set since.
func (c *core) invalidate(ctx context.Context, touch func(*scope.Write) error, atOnce func() error) error {
	if c.noLoader {
		return c.tasks.Do(atOnce)
	}
	return c.tasks.Do(func() error { return touchOr(ctx, touch, atOnce, c.writes, c.client.writes) })
}

// touchOr makes an invalidation as a touch if ctx is that of a running write, which the owners then wait for.
func touchOr(ctx context.Context, touch func(*scope.Write) error, atOnce func() error, owners ...*tasks.Group) error {
	if w := scope.WriteOf(ctx); w != nil {
		for _, owner := range owners {
			w.Hold(owner, true)
		}
		if err := touch(w); !errors.Is(err, fleet.ErrEnded) {
			return err
		}
	}
	return atOnce()
}
