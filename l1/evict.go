package l1

// Consulting ristretto costs two goroutine switches, so entries leave the window in batches of at
// most maxBatch entries, and of about one part in batchShare of the window.
const (
	maxBatch   = 64
	batchShare = 16
)

// makeRoom evicts until an entry of this cost can take the place of old, the current entry of its
// hash, if any. Making room first keeps the limit at every instant. It may release mu meanwhile.
func (s *Store[K, T]) makeRoom(hash uint64, cost int64) (old *Entry[K, T], fits bool) {
	for !s.closed {
		need, mainCost := cost, s.mainCost
		if old = s.table.findHash(hash); old != nil {
			need -= int64(old.cost)
			if old.node == nil {
				mainCost -= int64(old.cost)
			}
		}
		switch {
		case need <= s.limit-s.used():
			return old, true
		case s.settling:
			s.settled.Wait()
		case cost > s.limit-mainCost:
			return old, false
		default:
			s.shrinkWindow(s.limit - need - s.windowMax/batchShare)
		}
	}
	return nil, false
}

// shrinkWindow moves one batch out of the window, aiming for a total cost of target.
func (s *Store[K, T]) shrinkWindow(target int64) {
	offers := s.policy.batch()
	for range maxBatch {
		n := s.window.next(s.windowMax)
		if n == nil || s.window.cost()+min(s.mainCost, s.mainMax) <= target {
			break
		}
		if s.eligible(n) {
			offers = append(offers, s.promote(n))
		} else {
			s.evict(n.hash, n.entry)
		}
	}
	s.settle(offers)
}

// eligible reports whether n may apply for the main part. Ristretto lets a newcomer win a tie, so
// keys used only once would wear down a full main part. Most newcomers are such keys, and leaving
// them out also spares most of ristretto's work.
func (s *Store[K, T]) eligible(n *node[K, T]) bool {
	cost := int64(n.entry.cost)
	return !n.transient && cost <= s.mainMax && (cost <= s.mainMax-s.mainCost || n.wantedAgain())
}

// fillMain moves what overflows the window into the main part while that has room, so that no Put
// has to move it all when the store first fills up.
func (s *Store[K, T]) fillMain() {
	if s.settling || s.closed || s.window.values.cost <= s.windowMax+s.windowMax/batchShare {
		return
	}
	offers := s.policy.batch()
	for len(offers) < maxBatch && s.window.values.cost > s.windowMax {
		n := s.window.values.oldest()
		if int64(n.entry.cost) > s.mainMax-s.mainCost {
			break
		}
		offers = append(offers, s.promote(n))
	}
	s.settle(offers)
}

// promote counts n's entry as part of the main part until ristretto says otherwise.
func (s *Store[K, T]) promote(n *node[K, T]) offer {
	o := offer{hash: n.hash, cost: int64(n.entry.cost)}
	s.window.remove(n.entry)
	s.mainCost += o.cost
	return o
}

// settle puts the offers to ristretto, without mu, and evicts the losers.
func (s *Store[K, T]) settle(offers []offer) {
	if len(offers) == 0 {
		return
	}
	changed := s.changed
	s.changed, s.settling = nil, true
	s.mu.Unlock()
	losers := s.policy.decide(changed, offers)
	s.mu.Lock()
	for _, hash := range losers {
		// A loser that is in the window was deleted and put again meanwhile: the verdict is not about it.
		if e := s.table.findHash(hash); e != nil && e.node == nil {
			s.evict(hash, e)
		}
		delete(s.changed, hash) // ristretto has dropped it already
	}
	s.settling = false
	s.settled.Broadcast()
}

func (s *Store[K, T]) evict(hash uint64, e *Entry[K, T]) {
	s.remove(hash, e)
	s.evictions++
}
