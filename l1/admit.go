package l1

const (
	// A weak entry is the weakest of so many rivals, or of those that are among maxSearch entries.
	rivals    = 8
	maxSearch = 64
)

// leaveWindow moves a newcomer to the main part, or evicts it.
func (s *Store[K, T]) leaveWindow(hash uint64, e *Entry[K, T]) {
	switch cost := int64(e.cost); {
	case cost <= s.roomIn(inProtected):
		s.move(e, inProtected)
	case cost <= s.roomIn(onProbation):
		s.offer(hash, e)
	case !s.displace(e):
		s.evict(hash, e, inWindow)
	}
}

// displace gives a newcomer the place of a weak protected entry, if that is a squatter or the newcomer had
// the higher score before its present stay. Counting the stay would favour it just for having come last:
// in a loop over more keys than fit, each would push out one that is needed sooner.
func (s *Store[K, T]) displace(e *Entry[K, T]) bool {
	newcomer := e.load()
	if (newcomer&scored == 0 && !s.squatters.remain()) || s.costs[inProtected] == 0 {
		return false
	}
	now, weak := s.ticker.load(), s.weakProtected()
	switch {
	case s.squatters.include(weak.load(), now):
		s.evict(s.table.hash(weak.key), weak, inProtected)
	case newcomer&scored != 0 && now.beats(newcomer.score(), weak.load().score()):
		s.demote(weak)
	default:
		return false
	}
	s.move(e, inProtected)
	return true
}

// weakProtected samples the protected part, which must not be empty.
func (s *Store[K, T]) weakProtected() (weakest *Entry[K, T]) {
	now, lowest := s.ticker.load(), score(0)
	for seen, passed := 0, 0; seen < rivals && (seen == 0 || passed < maxSearch); passed++ {
		e := s.table.next(&s.hand)
		if state := e.load(); state.place() == inProtected {
			if seen == 0 || now.beats(lowest, state.score()) {
				weakest, lowest = e, state.score()
			}
			seen++
		}
	}
	return weakest
}

// demote puts a protected entry to ristretto, if it could fit on probation.
func (s *Store[K, T]) demote(e *Entry[K, T]) {
	if hash := s.table.hash(e.key); int64(e.cost) <= s.shares.probation {
		s.offer(hash, e)
	} else {
		s.evict(hash, e, inProtected)
	}
}
