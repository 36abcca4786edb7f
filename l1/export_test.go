package l1

import (
	"fmt"
	"sync"

	"github.com/dgraph-io/ristretto/v2"
)

// Audit checks that the table, the window, the counts and ristretto agree, in a store at rest.
func (s *Store[K, T]) Audit() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	if losers := s.policy.decide(s.changed, nil); len(losers) > 0 {
		return fmt.Errorf("ristretto dropped %d entries over changes of cost alone", len(losers))
	}
	s.changed = nil

	type totals struct{ entries, window, main, ristretto int64 }
	var found totals
	bs := *s.table.buckets.Load()
	for i := range bs {
		for j := range bucketSlots {
			e := bs[i].slots[j].Load()
			if e == nil {
				continue
			}
			_, admitted := s.policy.cache.GetTTL(s.table.hash(e.key))
			if s.Find(e.key) != e || admitted != (e.node == nil) {
				return fmt.Errorf("key %v is misplaced", e.key)
			}
			found.entries++
			if admitted {
				found.main += int64(e.cost)
			} else {
				found.window += int64(e.cost)
			}
		}
	}
	found.ristretto = s.policy.cache.MaxCost() - s.policy.cache.RemainingCost()
	if counted := (totals{int64(s.entries), s.window.cost(), s.mainCost, s.mainCost}); found != counted {
		return fmt.Errorf("found %+v but counted %+v", found, counted)
	}
	if s.mainCost > s.mainMax {
		return fmt.Errorf("the main part holds %d of %d", s.mainCost, s.mainMax)
	}
	return nil
}

// Stall swaps an empty store's ristretto for one that stops at the first entry it drops. It sends
// that entry's key on stalled, and goes on once resume is closed.
func (s *Store[K, T]) Stall(stalled chan<- K, resume <-chan struct{}) (err error) {
	p, once := s.policy, new(sync.Once)
	p.cache.Close()
	config := p.config(s.mainMax, s.limit)
	lose := config.OnEvict
	config.OnEvict = func(item *ristretto.Item[struct{}]) {
		once.Do(func() {
			stalled <- s.table.findHash(item.Key).key
			<-resume
		})
		lose(item)
	}
	config.OnReject = config.OnEvict
	p.cache, err = ristretto.NewCache(config)
	return err
}
