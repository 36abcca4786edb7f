package derive

import (
	"context"
	"slices"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/l2"
)

// maxChunk bounds the room that is made for edges ahead of need.
const maxChunk = 128

// reads is the group of one Source.
type reads[K comparable, V any] struct {
	source    *Source[K, V]
	reader    *Derivation
	chunks    [][]edge[K, V]    // which never move, since the table points into them
	recording map[K]*edge[K, V] // so that a key read twice has one edge
}

// readsOf needs d.mu.
func (s *Source[K, V]) readsOf(d *Derivation) *reads[K, V] {
	for _, g := range d.groups {
		if r, ok := g.(*reads[K, V]); ok && r.source == s {
			return r
		}
	}
	r := &reads[K, V]{source: s, reader: d, recording: map[K]*edge[K, V]{}}
	d.groups = append(d.groups, r)
	return r
}

func (r *reads[K, V]) link(key K) *edge[K, V] {
	key = r.source.Table.Keys.Own(key)
	if n := len(r.chunks); n == 0 || len(r.chunks[n-1]) == cap(r.chunks[n-1]) {
		r.chunks = append(r.chunks, slices.Grow([]edge[K, V](nil), min(1+len(r.recording)/4, maxChunk)))
	}
	chunk := &r.chunks[len(r.chunks)-1]
	*chunk = append(*chunk, edge[K, V]{key: key, reader: r.reader})
	e := &(*chunk)[len(*chunk)-1]
	r.recording[key] = e

	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	r.source.edges.add(e)
	return e
}

func (r *reads[K, V]) all(yield func(*edge[K, V]) bool) {
	for _, chunk := range r.chunks {
		for i := range chunk {
			if !yield(&chunk[i]) {
				return
			}
		}
	}
}

func (r *reads[K, V]) endRecording() { r.recording = nil }

func (r *reads[K, V]) unlink() {
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	for e := range r.all {
		r.source.edges.remove(e)
	}
}

func (r *reads[K, V]) valid() bool {
	for e := range r.all {
		if it := e.item.Load(); it == nil || r.source.Table.Validity(it) != validity.Valid {
			return false
		}
	}
	return true
}

func (r *reads[K, V]) term(now clock.Time) Term {
	table := r.source.Table
	term := Term{Until: clock.Never, renewAt: clock.Never, Place: table.Place.Load()}
	if term.Place != nil && table.Judge.InRoster != nil {
		term.Until = max(term.Place.Until(), now)
		term.renewAt = term.Until.Add(-l2.RosterLease / 4)
	}
	for e := range r.all {
		it := e.item.Load()
		if !table.Servable(it, now) {
			return term.and(Term{Until: now})
		}
		term = term.and(Term{Until: it.KeepUntil, renewAt: r.source.RenewAt(it)})
	}
	return term
}

func (r *reads[K, V]) reread(ctx context.Context, which Recheck) {
	s, now := r.source, clock.Now()
	if which == Due {
		// A little early, so that sources which were read together are renewed together.
		_, keys := r.where(func(it *copies.Item[V]) bool {
			return s.Table.Servable(it, now) && now.Add(it.KeepUntil.Sub(now)/2) >= s.RenewAt(it)
		})
		s.Renew(ctx, keys)
	}
	edges, keys := r.where(func(it *copies.Item[V]) bool { return which == All || !s.Table.Servable(it, now) })
	for i, answer := range s.Read(ctx, keys) {
		if ctx.Err() == nil {
			s.compare(edges[i], answer)
		}
	}
}

func (r *reads[K, V]) where(chosen func(*copies.Item[V]) bool) (edges []*edge[K, V], keys []K) {
	for e := range r.all {
		if chosen(e.item.Load()) {
			edges, keys = append(edges, e), append(keys, e.key)
		}
	}
	return edges, keys
}
