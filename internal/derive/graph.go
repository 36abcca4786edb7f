// Package derive records what each derived value has read, and drops the value when any of that changes.
//
// Lock order: Graph.propagating, a copies.Table's lock on a key or Derivation.mu, Source.mu, Graph.mu.
package derive

import (
	"sync"
	"sync/atomic"
)

// Graph passes changes from sources to what was derived from them. There is one for each Client, and
// the zero Graph is ready.
type Graph struct {
	pending     atomic.Int64 // voided, but not yet out of L1
	propagating sync.Mutex

	mu     sync.Mutex
	voided []*Derivation
}

// void may be called under a source's locks, so it leaves the rest to propagate.
func (g *Graph) void(d *Derivation) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !d.void.Load() {
		g.pending.Add(1)
		d.void.Store(true)
		g.voided = append(g.voided, d)
	}
}

// propagate returns once every value that was voided before the call has left L1, and so has all that was
// built on it. An invalidation is acknowledged only after that, which makes a value as Strong as its sources.
func (g *Graph) propagate() {
	g.propagating.Lock()
	defer g.propagating.Unlock()
	for g.pending.Load() > 0 {
		g.mu.Lock()
		voided := g.voided
		g.voided = nil
		g.mu.Unlock()
		for _, d := range voided {
			d.retract(d)
			d.Release()
		}
		g.pending.Add(-int64(len(voided)))
	}
}
