package tier

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/keeper"
)

// Pinned is a key's value, kept at hand for a loop that must not wait. It is safe for concurrent use.
type Pinned[V any] struct {
	pin     *keeper.Pin[V]
	current func(*copies.Item[V]) bool
	copy    func(V) V
	closed  atomic.Bool
	unpin   func()
}

// Pin reads a key as Get does, without Fallback, and then keeps its value up to date in the
// background until Close. A cache can pin 100,000 keys; they are not counted in L1's bound.
func (c *Cache[K, V]) Pin(ctx context.Context, key K) (*Pinned[V], error) {
	key = c.spell(key)
	p, unpin, err := c.keeper.Pin(key)
	if err != nil {
		return nil, err
	}
	a := c.fetcher.ReadOne(ctx, key)
	if c.count(a); a.Err == nil && a.Item.NotFound {
		a.Err = ErrNotFound
	}
	if a.Err != nil {
		unpin()
		return nil, a.Err
	}
	if last := p.Last.Load(); last == nil || last.LoadedAt <= a.Item.LoadedAt { // it was not cached
		p.Last.CompareAndSwap(last, a.Item)
	}
	return &Pinned[V]{pin: p, current: c.isCurrent, copy: c.copy, unpin: sync.OnceFunc(unpin)}, nil
}

// Value returns the last value known, without waiting. current is false while that may be out of
// date: from an invalidation until the reload, while it is stale or past its end, if the row is gone,
// and after Close.
func (p *Pinned[V]) Value() (last V, current bool) {
	it := p.pin.Current.Load()
	if current = it != nil && !p.closed.Load() && p.current(it); !current {
		it = p.pin.Last.Load()
	}
	if p.copy != nil {
		return p.copy(it.Value), current
	}
	return it.Value, current
}

// Close stops following the key. It may be called twice.
func (p *Pinned[V]) Close() {
	p.closed.Store(true)
	p.unpin()
}

func (c *Cache[K, V]) isCurrent(it *copies.Item[V]) bool {
	if c.tasks.Closed() {
		return false
	}
	if c.quick(it, c.clock.Now()) {
		return true
	}
	now := clock.Now()
	return !it.NotFound && !it.Answer(copies.FromL1, now).Stale && c.table.Servable(it, now)
}
