package l1

import "math"

// Hold is Put for a store whose entries are the only ones there are, and which is given no Put. It evicts
// none but transient entries. If that leaves no room it returns false, and the key's entry stays.
func (s *Store[K, T]) Hold(e *Entry[K, T], size int64, transient bool) bool {
	cost, hash := s.costOf(size), s.table.hash(e.key)

	s.mu.Lock()
	defer s.mu.Unlock()
	old, room := s.table.findHash(hash), s.limit-s.costs[inProtected]
	if old != nil && old.place() == inProtected {
		room += int64(old.cost)
	}
	if s.closed || cost > min(room, math.MaxUint32) || (old != nil && old.key != e.key) {
		return false
	}
	if old != nil {
		s.release(hash, old)
		old.moveTo(inWindow, 0) // out of the queue of transients
	}
	for s.used()+cost > s.limit {
		oldestHash, oldest := s.transients.oldest(&s.table)
		s.evict(oldestHash, oldest, inTransients)
	}
	e.cost = uint32(cost) //nolint:gosec // checked above
	if transient {
		s.enqueue(hash, e, transient)
	} else {
		e.moveTo(inProtected, 0)
		s.costs[inProtected] += cost
	}
	if old != nil {
		s.table.replace(hash, old, e)
		return true
	}
	s.entries++
	s.table.insert(hash, e, s.entries)
	return true
}
