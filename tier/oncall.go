package tier

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/copies"
)

// Bypass switches the cache off for d, at most 24 h: within a second every instance, also one that
// starts later, answers from the loader, inside MaxLoads and LoadRate. Pins and watches reload once a
// second, and derived values at each read. Writes still lock and invalidate, and Set only deletes.
// Nothing that was cached before is served afterwards. Zero ends it early.
//
// It is refused for a cache with NoLoader. If Redis is away it holds here, and returns ErrDeferred.
func (c *Cache[K, V]) Bypass(ctx context.Context, d time.Duration) error {
	return c.core.bypass(ctx, d)
}

func (c *core) bypass(ctx context.Context, d time.Duration) error {
	if err := c.refuseIfDerived("Bypass"); err != nil {
		return err
	}
	return c.tasks.Do(func() error { return c.fleet.Bypass(ctx, d) })
}

// reporter hides the types of OnMismatch, which may be nil.
func (c *Cache[K, V]) reporter(onMismatch func(K, V, V)) func(key copies.Key, cached, loaded *copies.Item) {
	return func(key copies.Key, cached, loaded *copies.Item) {
		if onMismatch != nil {
			onMismatch(c.keys.store.Typed(key), c.valueOf(cached), *copies.ValueOf[K, V](loaded))
		}
	}
}
