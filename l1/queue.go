package l1

import "slices"

// queue holds entries in order of arrival. It names them by hash, so it gives the garbage collector
// nothing to follow and keeps no value alive. An entry that leaves early is not looked for: its
// slot is skipped later, because no entry matches its hash and ticket any more.
type queue[K comparable, T any] struct {
	place   place
	slots   []slot
	tidyAt  int // the length at which slots that match nothing are dropped
	tickets uint32
}

type slot struct {
	hash   uint64
	ticket uint32
}

const (
	minTidy     = 64
	maxRequeued = 64
)

// push gives e, which is in t or about to be, the last place.
func (q *queue[K, T]) push(t *table[K, T], hash uint64, e *Entry[K, T]) {
	if len(q.slots) >= q.tidyAt {
		q.slots = slices.DeleteFunc(q.slots, func(s slot) bool { return q.entryIn(t, s) == nil })
		q.tidyAt = 2*len(q.slots) + minTidy
	}
	q.tickets++
	e.moveTo(q.place, q.tickets)
	q.slots = append(q.slots, slot{hash, e.load().ticket()})
}

// oldest returns the first entry, or nil. It stays first until it is moved or removed.
func (q *queue[K, T]) oldest(t *table[K, T]) (uint64, *Entry[K, T]) {
	for ; len(q.slots) > 0; q.slots = q.slots[1:] {
		if e := q.entryIn(t, q.slots[0]); e != nil {
			return q.slots[0].hash, e
		}
	}
	return 0, nil
}

// oldestUnused is oldest, after sending entries that have had a hit to the back. It sends only so many,
// since readers may be marking them again as fast. The queue must not be empty.
func (q *queue[K, T]) oldestUnused(t *table[K, T]) (uint64, *Entry[K, T]) {
	hash, e := q.oldest(t)
	for n := 0; n < maxRequeued && e.load()&used != 0; n++ {
		q.slots = q.slots[1:]
		q.push(t, hash, e)
		hash, e = q.oldest(t)
	}
	return hash, e
}

func (q *queue[K, T]) entryIn(t *table[K, T], s slot) *Entry[K, T] {
	if e := t.findHash(s.hash); e != nil && e.place() == q.place && e.load().ticket() == s.ticket {
		return e
	}
	return nil
}
