package l1

import (
	"fmt"
	"sync"

	"github.com/dgraph-io/ristretto/v2"
)

// Audit checks that the table, the queues, the counts and ristretto agree, in a store at rest.
func (s *Store[K, T]) Audit() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	var found, inQueues [places]int64
	var judged int64
	if s.policy.started() {
		if losers := s.policy.decide(s.changed, nil); len(losers) > 0 {
			return fmt.Errorf("ristretto dropped %d entries over changes of cost alone", len(losers))
		}
		s.changed = nil
		judged = s.policy.cache.Load().MaxCost() - s.policy.cache.Load().RemainingCost()
	}
	entries := 0
	for e := range s.All() {
		key := e.key
		_, known := s.policy.cache.Load().GetTTL(s.table.hash(key))
		if s.Find(key) != e || known != (e.place() == onProbation) {
			return fmt.Errorf("key %v is misplaced", key)
		}
		entries++
		found[e.place()] += int64(e.cost)
	}
	for _, q := range []*queue[K, T]{&s.window, &s.transients} {
		seen := map[slot]bool{} // tickets wrap round, so an old slot may match again
		for _, slot := range q.slots {
			if e := q.entryIn(&s.table, slot); e != nil && !seen[slot] {
				seen[slot] = true
				inQueues[q.place] += int64(e.cost)
			}
		}
	}
	inQueues[onProbation], inQueues[inProtected] = judged, found[inProtected]
	if found != s.costs || inQueues != s.costs || entries != s.entries || s.roomIn(onProbation) < 0 {
		return fmt.Errorf("counted %d entries costing %v, but the table has %d costing %v, and the queues and ristretto %v",
			s.entries, s.costs, entries, found, inQueues)
	}
	return nil
}

// WindowShare is how much of the limit the window is given now.
func (s *Store[K, T]) WindowShare() float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return float64(s.shares.window) / float64(s.limit)
}

// QueueLength counts the window's slots, also those whose entries have gone.
func (s *Store[K, T]) QueueLength() int { return len(s.window.slots) }

// Stall gives an empty store a ristretto that stops at the first entry it drops. It sends
// that entry's key on stalled, and goes on once resume is closed.
func (s *Store[K, T]) Stall(stalled chan<- K, resume <-chan struct{}) {
	p, once := &s.policy, new(sync.Once)
	config := p.config(1)
	lose := config.OnEvict
	config.OnEvict = func(item *ristretto.Item[struct{}]) {
		once.Do(func() {
			stalled <- s.table.findHash(item.Key).key
			<-resume
		})
		lose(item)
	}
	config.OnReject = config.OnEvict
	p.start(config)
}

// Under gives an entry that NewEntry did not make its key.
func (e *Entry[K, T]) Under(key K) *Entry[K, T] {
	if e.key != key {
		e.key = key
	}
	return e
}
