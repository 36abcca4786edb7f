package l1

import "sync"

const (
	// One draw in hotDraws goes to a hot key.
	hotDraws = 3
	// maxDrawSlots bounds the work of one draw in a large store of which little is read.
	maxDrawSlots = 8192
)

// drawer is where Draw has got to.
type drawer struct {
	mu    sync.Mutex
	draws uint
	hand  hand
}

// Draw returns one of the entries that are being served, or nil if it finds none. Two draws in three
// go round the store, in an arbitrary order, to the next entry that was hit since they last passed
// it; so while n keys are being read, 1.5n draws reach them all. The third, and any that finds no such
// entry, picks among the keys of the last four seconds in proportion to their hits.
func (s *Store[K, T]) Draw() *Entry[K, T] {
	s.drawer.mu.Lock()
	defer s.drawer.mu.Unlock()
	first, second := s.drawInTurn, s.drawHot
	if s.drawer.draws++; s.drawer.draws%hotDraws == 0 {
		first, second = second, first
	}
	if e := first(); e != nil {
		return e
	}
	return second()
}

func (s *Store[K, T]) drawInTurn() *Entry[K, T] {
	bs := *s.table.buckets.Load()
	for range min(len(bs)*bucketSlots, maxDrawSlots) {
		if e := bs.advance(&s.drawer.hand); e != nil && e.load()&served != 0 {
			e.clear(served)
			return e
		}
	}
	return nil
}

func (s *Store[K, T]) drawHot() *Entry[K, T] {
	if key, ok := s.hot.pick(s.sampler.clock.Now()); ok {
		return s.Find(key)
	}
	return nil
}
