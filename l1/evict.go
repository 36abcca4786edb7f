package l1

const (
	// Consulting ristretto costs two goroutine switches, so room is made in batches: of at most
	// maxBatch entries, and of about one part in batchShare of the limit.
	maxBatch   = 64
	batchShare = 256

	// An entry larger than one part in this many of the limit pushes nothing out of the main part.
	largeShare = 5
)

// makeRoom evicts until an entry of this cost can take the place of old, the current entry of its
// hash, if any. Making room first keeps the limit at every instant. It may release mu meanwhile.
func (s *Store[K, T]) makeRoom(hash uint64, cost int64) (old *Entry[K, T], fits bool) {
	for !s.closed {
		need, mainCost := cost, s.costs[onProbation]+s.costs[inProtected]
		if old = s.table.findHash(hash); old != nil {
			need -= int64(old.cost)
			if old.place() >= onProbation {
				mainCost -= int64(old.cost)
			}
		}
		switch {
		case need <= s.limit-s.used():
			return old, true
		case s.submitting:
			s.submitted.Wait()
		case cost > max(1, s.limit/largeShare) && cost > s.limit-mainCost:
			return old, false
		default:
			s.shrink(need)
		}
	}
	return nil, false
}

// shrink works one batch towards room for need.
func (s *Store[K, T]) shrink(need int64) {
	target := s.limit - need - s.limit/batchShare
	s.prepareToEvict()
	for n := 0; n < maxBatch && s.usedAfterSubmit() > target; n++ {
		if !s.giveUpOne() {
			break
		}
	}
	s.submit()
}

// prepareToEvict waits for a full store, which shows how many entries a limit in bytes comes to.
func (s *Store[K, T]) prepareToEvict() {
	if s.sizedFor == 0 {
		s.ticker.countRepeats()
		s.squatters = squattersAt(s.ticker.load())
	}
	if s.entries <= 2*s.sizedFor {
		return
	}
	s.sizedFor, s.history = s.entries, newHistory(max(s.entries, maxBatch))
	s.shares.leftWindow, s.shares.leftMain = newMargin(s.entries), newMargin(s.entries)
}

// usedAfterSubmit leaves out what ristretto is about to drop.
func (s *Store[K, T]) usedAfterSubmit() int64 {
	return s.used() + min(0, s.roomIn(onProbation))
}

// giveUpOne evicts an entry or moves it on, taking it from the part that can best spare it.
func (s *Store[K, T]) giveUpOne() bool {
	transients, window, protected := s.costs[inTransients], s.costs[inWindow], s.costs[inProtected]
	switch {
	case s.roomIn(inTransients) < 0, transients > 0 && window+protected == 0:
		hash, e := s.transients.oldest(&s.table)
		s.evict(hash, e, inTransients)
	case protected > 0 && (window == 0 || s.roomIn(inProtected) < 0):
		s.demote(s.weakProtected())
	case window > 0:
		s.leaveWindow(s.window.oldestUnused(&s.table))
	default:
		return false
	}
	return true
}

// fillMain moves what overflows the window into the main part while that has room, so that no Put
// has to move it all when the store first fills up.
func (s *Store[K, T]) fillMain() {
	if s.submitting || s.closed || s.roomIn(inWindow) >= -s.limit/batchShare {
		return
	}
	for n := 0; n < maxBatch && s.roomIn(inWindow) < 0; n++ {
		hash, e := s.window.oldest(&s.table)
		if int64(e.cost) > max(s.roomIn(inProtected), s.roomIn(onProbation)) {
			break
		}
		s.leaveWindow(hash, e)
	}
	s.submit()
}

// offer counts e as on probation until ristretto says otherwise.
func (s *Store[K, T]) offer(hash uint64, e *Entry[K, T]) {
	s.offers = append(s.offers, offer{hash: hash, cost: int64(e.cost), from: e.place()})
	s.move(e, onProbation)
}

// offerOf looks for hash in the batch under way.
func (s *Store[K, T]) offerOf(hash uint64) (offer, bool) {
	for _, o := range s.offers {
		if o.hash == hash {
			return o, true
		}
	}
	return offer{}, false
}

// submit puts the offers to ristretto, without mu, and evicts the losers.
func (s *Store[K, T]) submit() {
	if len(s.offers) == 0 {
		return
	}
	if !s.policy.started() {
		s.policy.start(s.policy.config(percent(int64(s.entries), probationShare)))
	}
	changed := s.changed
	s.changed, s.submitting = nil, true
	s.mu.Unlock()
	losers := s.policy.decide(changed, s.offers)
	s.mu.Lock()
	for _, hash := range losers {
		// A loser that is elsewhere was deleted and put again meanwhile: the decision is not about it.
		if e := s.table.findHash(hash); e != nil && e.place() == onProbation {
			from := onProbation
			if o, offered := s.offerOf(hash); offered {
				from = o.from
			}
			s.evict(hash, e, from)
		}
		delete(s.changed, hash) // ristretto has dropped it already
	}
	s.offers, s.submitting = s.offers[:0], false
	s.submitted.Broadcast()
}

// evict removes e, for which the part that it comes from had no room.
func (s *Store[K, T]) evict(hash uint64, e *Entry[K, T], from place) {
	switch from {
	case inWindow:
		s.shares.leftWindow.add(hash)
	case onProbation, inProtected:
		s.shares.leftMain.add(hash)
	default:
	}
	s.evictions++
	s.remove(hash, e)
}
