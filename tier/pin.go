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
	pin     *pin
	valueOf func(*copies.Item) V
}

// Pin reads a key as Get does, without Fallback, and then keeps its value up to date in the
// background until Close. A cache can pin 100,000 keys; they are not counted in L1's bound, and are served
// through an outage even if L1 has evicted them. A reload that fails is tried again once a second.
func (c *Cache[K, V]) Pin(ctx context.Context, key K) (*Pinned[V], error) {
	own, err := c.keys.own(c.spell(key))
	if err != nil {
		return nil, err
	}
	p, err := c.core.pin(ctx, own)
	if err != nil {
		return nil, err
	}
	return &Pinned[V]{pin: p, valueOf: c.valueOf}, nil
}

// Value returns the last value known, without waiting. current is false while that may be out of
// date: from an invalidation until the reload, while it is stale or past its end, if the row is gone,
// and after Close.
func (p *Pinned[V]) Value() (last V, current bool) {
	it, current := p.pin.item()
	return p.valueOf(it), current
}

// Close stops following the key. It may be called twice.
func (p *Pinned[V]) Close() {
	p.pin.closed.Store(true)
	p.pin.unpin()
}

// pin is one caller's share in a keeper.Pin.
type pin struct {
	*keeper.Pin
	core   *core
	closed atomic.Bool
	unpin  func()
}

func (c *core) pin(ctx context.Context, key copies.Key) (*pin, error) {
	p, unpin, err := c.keeper.Pin(key)
	if err != nil {
		return nil, err
	}
	a := c.fetcher.ReadToKeep(ctx, key)
	c.count(a)
	if err := errorOf(a); err != nil {
		unpin()
		return nil, err
	}
	if last := p.Last.Load(); last == nil || last.LoadedAt <= a.Item.LoadedAt { // it was not cached
		p.Last.CompareAndSwap(last, a.Item)
	}
	return &pin{Pin: p, core: c, unpin: sync.OnceFunc(unpin)}, nil
}

func errorOf(a copies.Answer) error {
	if a.Err == nil && a.Item.NotFound {
		return ErrNotFound
	}
	return a.Err
}

func (p *pin) item() (last *copies.Item, current bool) {
	if it := p.Current.Load(); it != nil && !p.closed.Load() && p.core.isCurrent(it) {
		return it, true
	}
	return p.Last.Load(), false
}

func (c *core) isCurrent(it *copies.Item) bool {
	if c.tasks.Closed() {
		return false
	}
	if c.quick(it, c.client.clock.Now()) {
		return true
	}
	now := clock.Now()
	return !it.NotFound && !it.Stale(now) && c.table.Servable(it, now)
}
