package tier

import (
	"context"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/derive"
	"github.com/tiercache/tiercache/internal/fetch"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/fleet/roster"
	"github.com/tiercache/tiercache/internal/keeper"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/internal/verify"
	"github.com/tiercache/tiercache/l1"
)

// Cache holds one kind of value. It is safe for concurrent use.
type Cache[K comparable, V any] struct {
	// What a hit reads, and nothing writes.
	l1        *l1.Store[K, copies.Item[V]]
	clock     *clock.Coarse
	barrier   *atomic.Uint64
	copy      func(V) V                    // nil if values need none
	normalize func(K) K                    // nil if keys have one spelling
	place     atomic.Pointer[roster.Place] // nil unless the cache is Strong, or derived from one that is

	cfg      Config[K, V]
	client   *Client
	fleet    *fleet.Cache
	table    *copies.Table[K, V]
	fetcher  *fetch.Fetcher[K, V]
	keeper   *keeper.Keeper[K, V]
	verifier *verify.Verifier[K, V] // nil without VerifyRate
	source   func() *derive.Source[K, V]
	tasks    *tasks.Group
	answers  answerCounts
	carrier
}

// Name returns Config.Name.
func (c *Cache[K, V]) Name() string { return c.cfg.Name }

// Close makes further calls return ErrClosed, and lets loads and writes finish. If ctx ends first it
// cancels them and returns ctx's error. Deferred invalidations stay with the Client.
func (c *Cache[K, V]) Close(ctx context.Context) error {
	return c.tasks.Close(ctx, func(drain func() error) error {
		c.keeper.Close()
		c.table.Close()
		c.source().Close()
		err := drain()
		c.client.remove(c)
		c.fleet.Detach(ctx)
		return err
	})
}

// quick reports whether a copy can be served with nothing else to check or do.
func (c *Cache[K, V]) quick(it *copies.Item[V], now clock.Time) bool {
	place := c.place.Load()
	return (place == nil || place.Held()) && it.PlainHit(now, c.barrier)
}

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
