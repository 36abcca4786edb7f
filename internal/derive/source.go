package derive

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
)

// Source is a cache that derived values have read. It implements copies.Follower.
type Source struct {
	Graph   *Graph
	Cache   *fleet.Cache
	Table   *copies.Table
	Read    func(context.Context, []copies.Key) []copies.Answer
	Renew   func(context.Context, []copies.Key) // and wait
	RenewAt func(*copies.Item) clock.Time

	mu    sync.Mutex
	edges edgeTable
}

// KeyChanged implements copies.Follower.
func (s *Source) KeyChanged(text string, it *copies.Item) (then func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var equal *copies.Item // most edges hold the same item, which is then compared once
	for e := range s.edges.of(text) {
		if old := e.item.Load(); it != nil && (old == nil || old == equal || (s.Table.Same(old, it) && !endsSooner(it, old))) {
			equal = cmp.Or(old, equal)
			e.item.Store(it)
		} else {
			s.Graph.void(e.reader)
		}
	}
	if s.Graph.pending.Load() > 0 {
		return s.Graph.propagate
	}
	return nil
}

// endsSooner reports whether an item may not be served for as long as what was derived from old will be.
func endsSooner(it, old *copies.Item) bool {
	return (it.KeepUntil == 0 && old.KeepUntil != 0) || (it.HardEnd && it.ExpiresAt < old.KeepUntil)
}

// ManyChanged implements copies.Follower. A derived cache hears of that from the ledger itself.
func (s *Source) ManyChanged() {}

// Close voids all that was derived from the cache.
func (s *Source) Close() {
	defer s.Graph.propagate()
	s.mu.Lock()
	defer s.mu.Unlock()
	for e := range s.edges.all {
		s.Graph.void(e.reader)
	}
}

// Draw returns a random item that a derived value rests on, or nil.
func (s *Source) Draw() *copies.Item {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.edges.draw(); e != nil {
		return e.item.Load()
	}
	return nil
}

// Held implements copies.Follower.
func (s *Source) Held(text string) *copies.Item {
	s.mu.Lock()
	defer s.mu.Unlock()
	for e := range s.edges.of(text) {
		if it := e.item.Load(); it != nil && !e.reader.Void() { // the edge of one that is void outlasts an invalidation
			return it
		}
	}
	return nil
}

// Record is called before a key is read, so that no change is missed, and its result with the answer.
func (s *Source) Record(d *Derivation, text string) (answered func(copies.Answer), err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ended {
		return func(copies.Answer) {}, nil
	}
	if s.Graph != d.graph {
		d.refusal = fmt.Errorf("tier: a derived value read the cache %q, which belongs to another Client: derive it on that one", s.Cache.Name)
		return nil, d.refusal
	}
	r := s.readsOf(d)
	e := r.recording[text]
	if e == nil {
		if d.sources++; d.sources > maxSources {
			d.refusal = fmt.Errorf("tier: a derived value read more than %d keys, the last in %q: derive it in parts, or from fewer and larger values", maxSources, s.Cache.Name)
			return nil, d.refusal
		}
		e = r.link(text)
	}
	d.unanswered.Add(1)
	return func(a copies.Answer) {
		if a.Err == nil {
			s.compare(e, a)
			d.unanswered.Add(-1)
		}
	}, nil
}

// compare gives an edge an answer for its key, and voids its reader if that differs from the last.
func (s *Source) compare(e *edge, a copies.Answer) {
	s.mu.Lock()
	old := e.item.Load()
	unchanged := a.Err == nil && (old == nil || s.Table.Same(old, a.Item))
	if unchanged {
		e.item.Store(a.Item)
	}
	if s.mu.Unlock(); !unchanged {
		s.Graph.void(e.reader)
		s.Graph.propagate()
	}
}
