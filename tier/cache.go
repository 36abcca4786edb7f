package tier

import (
	"context"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/traits"
	"github.com/tiercache/tiercache/l1"
)

// Cache holds one kind of value. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	// What a hit reads, and nothing writes.
	l1        *l1.Store[K, copies.Item]
	clock     *clock.Coarse
	barrier   *atomic.Uint64
	copy      func(V) V // nil if values need none
	normalize func(K) K // nil if keys have one spelling

	// The methods of Cache are compiled again for each V, so they only take values in and hand them out.
	// The rest is left to these two.
	core     core
	keys     keyed[K]
	fallback func(context.Context, K, error) (V, error)
	carrier
}

// carrier is the unexported name under which Cache embeds its traits.
type carrier = traits.Carrier

// Name returns Config.Name.
func (c *Cache[K, V]) Name() string { return c.core.name }

// Close waits for the Updates that have locked or touched its keys. It then makes further calls return ErrClosed, and lets loads
// finish. If ctx ends first it cancels them and returns ctx's error. Deferred invalidations stay with the Client.
func (c *Cache[K, V]) Close(ctx context.Context) error { return c.core.close(ctx) }

// spell returns the cache's spelling of a key. Each call that takes a key begins with it.
func (c *Cache[K, V]) spell(key K) K {
	if c.normalize != nil {
		return c.normalize(key)
	}
	return key
}

// private returns a value that the caller may change.
func (c *Cache[K, V]) private(value V) V {
	if c.copy != nil {
		return c.copy(value)
	}
	return value
}

// valueOf is private for an item's value. That of a missing row is the zero V.
func (c *Cache[K, V]) valueOf(it *copies.Item) V { return c.private(*copies.ValueOf[K, V](it)) }
