package derive

import (
	"hash/maphash"
	"iter"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/chance"
	"github.com/tiercache/tiercache/internal/copies"
)

// edge says that a Derivation has read a key.
type edge struct {
	text   string
	item   atomic.Pointer[copies.Item] // the latest answer, equal to the one read; nil during the read
	reader *Derivation
	next   *edge
	from   **edge // what points to it
}

// edgeTable finds a key's edges. It chains the edges themselves, because a map's entry and slice would
// cost more than the edge does.
type edgeTable struct {
	seed    maphash.Seed
	buckets []*edge
	count   int
}

func (t *edgeTable) bucket(text string) **edge {
	return &t.buckets[maphash.String(t.seed, text)%uint64(len(t.buckets))]
}

func (t *edgeTable) of(text string) iter.Seq[*edge] {
	return func(yield func(*edge) bool) {
		if t.count == 0 {
			return
		}
		for e := *t.bucket(text); e != nil && (e.text != text || yield(e)); {
			e = e.next
		}
	}
}

// draw returns an edge at random, or nil if it finds none.
func (t *edgeTable) draw() (drawn *edge) {
	if t.count == 0 {
		return nil
	}
	for e, seen := t.buckets[chance.Draw.IntN(len(t.buckets))], 1; e != nil; e, seen = e.next, seen+1 {
		if chance.Draw.IntN(seen) == 0 {
			drawn = e
		}
	}
	return drawn
}

// all lets yield link the edge elsewhere.
func (t *edgeTable) all(yield func(*edge) bool) {
	for _, next := range t.buckets {
		for next != nil {
			e := next
			if next = e.next; !yield(e) {
				return
			}
		}
	}
}

func (t *edgeTable) add(e *edge) {
	if t.count++; t.count > 2*len(t.buckets) {
		t.resize()
	}
	t.chain(e)
}

func (t *edgeTable) remove(e *edge) {
	if *e.from = e.next; e.next != nil {
		e.next.from = e.from
	}
	e.next, e.from = nil, nil
	if t.count--; t.count < len(t.buckets)/8 {
		t.resize()
	}
}

func (t *edgeTable) chain(e *edge) {
	head := t.bucket(e.text)
	if e.next, e.from = *head, head; e.next != nil {
		e.next.from = &e.next
	}
	*head = e
}

func (t *edgeTable) resize() {
	old := *t
	t.seed, t.buckets = maphash.MakeSeed(), make([]*edge, max(t.count, 4))
	for e := range old.all {
		t.chain(e)
	}
}
