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

// reads are those that a Derivation has made of one Source.
type reads struct {
	source    *Source
	reader    *Derivation
	chunks    [][]edge         // which never move, since the table points into them
	recording map[string]*edge // so that a key read twice has one edge
}

// readsOf needs d.mu.
func (s *Source) readsOf(d *Derivation) *reads {
	for _, r := range d.groups {
		if r.source == s {
			return r
		}
	}
	r := &reads{source: s, reader: d, recording: map[string]*edge{}}
	d.groups = append(d.groups, r)
	return r
}

func (r *reads) link(text string) *edge {
	if n := len(r.chunks); n == 0 || len(r.chunks[n-1]) == cap(r.chunks[n-1]) {
		r.chunks = append(r.chunks, slices.Grow([]edge(nil), min(1+len(r.recording)/4, maxChunk)))
	}
	chunk := &r.chunks[len(r.chunks)-1]
	*chunk = append(*chunk, edge{text: text, reader: r.reader})
	e := &(*chunk)[len(*chunk)-1]
	r.recording[text] = e

	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	r.source.edges.add(e)
	return e
}

func (r *reads) all(yield func(*edge) bool) {
	for _, chunk := range r.chunks {
		for i := range chunk {
			if !yield(&chunk[i]) {
				return
			}
		}
	}
}

func (r *reads) unlink() {
	r.source.mu.Lock()
	defer r.source.mu.Unlock()
	for e := range r.all {
		r.source.edges.remove(e)
	}
}

func (r *reads) valid() bool {
	for e := range r.all {
		if it := e.item.Load(); it == nil || r.source.Table.Validity(it) != validity.Valid {
			return false
		}
	}
	return true
}

func (r *reads) term(now clock.Time) Term {
	table := r.source.Table
	term := Term{Until: clock.Never, renewAt: clock.Never, Membership: table.Membership.Load()}
	if term.Membership != nil && table.Judge.Member != nil {
		term.Until = max(term.Membership.Until(), now)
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

func (r *reads) reread(ctx context.Context, which Recheck) {
	s, now := r.source, clock.Now()
	if which == Due {
		// A little early, so that sources which were read together are renewed together.
		_, keys := r.where(func(it *copies.Item) bool {
			return s.Table.Servable(it, now) && now.Add(it.KeepUntil.Sub(now)/2) >= s.RenewAt(it)
		})
		s.Renew(ctx, keys)
	}
	edges, keys := r.where(func(it *copies.Item) bool { return which == All || !s.Table.Servable(it, now) })
	for i, answer := range s.Read(ctx, keys) {
		if ctx.Err() == nil {
			s.compare(edges[i], answer)
		}
	}
}

func (r *reads) where(chosen func(*copies.Item) bool) (edges []*edge, keys []copies.Key) {
	for e := range r.all {
		if it := e.item.Load(); chosen(it) {
			edges, keys = append(edges, e), append(keys, r.source.Table.KeyOf(it))
		}
	}
	return edges, keys
}
