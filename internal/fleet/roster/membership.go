// Package roster is how Strong works. An instance serves strong copies only while it has a membership in a
// list in Redis. A membership is a shared lock on every key, with a lease: a writer waits until each member
// has acknowledged its write, or has lapsed.
package roster

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l2"
)

// Registry is the list in Redis; an *l2.Store is one.
type Registry interface {
	Enrol(ctx context.Context) (kept bool, err error)
	Resign(ctx context.Context) error
}

// Membership is this instance's, in the roster.
type Membership struct {
	_     [64]byte
	until atomic.Int64 // the clock.Time at which it ends; every strong hit reads it
	_     [64]byte

	registry Registry
	rejoin   func(context.Context) error
	heeded   func() bool
	caches   atomic.Int32
	busy     *semaphore.Weighted // keeps a renewal from overtaking a resignation
	mu       sync.Mutex          // and this from overtaking an interruption
}

// NewMembership returns a Membership that is not held. Before it is held after any break, rejoin must make up
// for the writes that did not wait for this instance. It is not held while heeded is false.
func NewMembership(registry Registry, rejoin func(context.Context) error, heeded func() bool) *Membership {
	return &Membership{registry: registry, rejoin: rejoin, heeded: heeded, busy: semaphore.NewWeighted(1)}
}

// Held reports whether writers wait for this instance.
func (p *Membership) Held() bool { return int64(clock.Now()) < p.until.Load() }

// Until is when they stop, unless the membership is renewed.
func (p *Membership) Until() clock.Time { return clock.Time(p.until.Load()) }

// Wanted reports whether this instance has a strong cache.
func (p *Membership) Wanted() bool { return p.caches.Load() > 0 }

// AddCache counts a strong cache.
func (p *Membership) AddCache() { p.caches.Add(1) }

// RemoveCache gives the membership up with the last strong cache, which must have stopped serving.
func (p *Membership) RemoveCache(ctx context.Context) {
	if p.caches.Add(-1) > 0 || p.busy.Acquire(ctx, 1) != nil {
		return
	}
	defer p.busy.Release(1)
	if !p.Wanted() {
		p.until.Store(0)
		_ = p.registry.Resign(ctx) // the membership lapses anyway
	}
}

// Interrupt ends the membership, once heeded has become false.
func (p *Membership) Interrupt() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.until.Store(0)
}

// Renew takes the membership or extends it, if it is wanted. Call it only while the bus is heard, so that
// a deaf instance lapses.
func (p *Membership) Renew(ctx context.Context) {
	if p.busy.Acquire(ctx, 1) != nil {
		return
	}
	defer p.busy.Release(1)
	if !p.Wanted() || !p.heeded() {
		return
	}
	sent := clock.Now()
	kept, err := p.registry.Enrol(ctx)
	// Redis's word is not enough: a delayed renewal can restore a membership that had lapsed.
	if err == nil && (!kept || !p.Held()) {
		p.until.Store(0)
		err = p.rejoin(ctx)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil && p.heeded() {
		p.until.Store(int64(sent.Add(l2.RosterLease)))
	}
}
