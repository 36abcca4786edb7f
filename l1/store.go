// Package l1 is the in-process store: a bounded set of entries that is read without locks.
//
// Every entry is in one table, which is all that readers see. For eviction, a newcomer waits in a
// window for as long as it is being read. It then enters the protected part if its key has been here
// before, with a higher score than a weak entry there. That entry goes on probation, the tenth of the
// store in which ristretto decides who stays. Ristretto is told of no more: it spends as much on an entry
// as all the rest, and cannot tell a key that was used once just now from one used once long ago.
//
// The store has no notion of expiry: an entry stays until it is deleted or room is needed.
package l1

import (
	"fmt"
	"iter"
	"math"
	"sync"
	"unsafe"

	"github.com/tiercache/tiercache/internal/clock"
)

const (
	// bookkeeping is about what the table, the history and ristretto spend on an entry, in bytes.
	bookkeeping = 80

	cacheLine = 64
)

// Limits bounds a Store. Exactly one field is set.
type Limits struct {
	Entries int   // most entries held
	Bytes   int64 // most bytes held, the store's own cost per entry included
}

// Stats describes a Store at one moment.
type Stats struct {
	Hits      uint64 // calls of Hit
	Evictions uint64 // entries removed to make room
	Entries   int    // entries held
	Bytes     int64  // what they count against Limits.Bytes; 0 when the limit is in entries
}

// Store holds entries within its Limits. Its methods are safe for concurrent use.
type Store[K comparable, T any] struct {
	table   table[K, T]
	ticker  ticker
	sampler sampler

	_ [cacheLine]byte // keeps everything else off the lines that hits read

	hot    hotKeys[K]
	drawer drawer
	policy policy

	// Costs are in bytes, or 1 for each entry.
	inBytes bool
	limit   int64

	mu                 sync.Mutex
	costs              [places]int64
	shares             shares
	window, transients queue[K, T]
	history            history
	squatters          squatters
	sizedFor           int              // the entries that history and the margins have room for; 0 until the store has been full
	sinceTick          int64            // the cost added since the last tick
	hand               hand             // where the search for a weak protected entry goes on
	offers             []offer          // the batch under way; decide reads it without mu while submitting
	changed            map[uint64]int64 // new costs on probation, by hash, that ristretto has yet to hear; 0: gone
	submitting         bool             // a Put is consulting ristretto, without mu
	submitted          sync.Cond
	entries            int
	evictions          uint64
	closed             bool
}

// New returns an empty Store, which must be closed. It is small, and has no goroutine, until it is
// nine tenths full.
func New[K comparable, T any](limits Limits, coarse *clock.Coarse) (*Store[K, T], error) {
	if limits.Entries < 0 || limits.Bytes < 0 || (limits.Entries == 0) == (limits.Bytes == 0) {
		return nil, fmt.Errorf("l1: limits of %d entries and %d bytes: set exactly one, above zero",
			limits.Entries, limits.Bytes)
	}
	s := &Store[K, T]{limit: int64(limits.Entries)}
	if limits.Bytes > 0 {
		s.inBytes, s.limit = true, limits.Bytes
	}
	s.table.init()
	s.sampler.clock = coarse
	s.shares = newShares(s.limit)
	s.policy.maxCost = s.shares.probation
	s.window.place, s.transients.place = inWindow, inTransients
	s.submitted.L = &s.mu
	return s, nil
}

// Find returns key's entry, or nil. It takes no lock and has no side effect.
func (s *Store[K, T]) Find(key K) *Entry[K, T] { return s.table.find(key) }

// Put makes e the entry of its key, visible to Find on return. An entry that it replaces passes on its
// place and score. size is the bytes of key and value; a limit in entries ignores it.
//
// Transient entries never enter the main part, and take at most a tenth of the limit from the others.
// An entry larger than a fifth of the limit is kept only if the main part leaves room for it.
// Kept or not, it removes the key's previous entry.
func (s *Store[K, T]) Put(e *Entry[K, T], size int64, transient bool) {
	key, cost := e.key, s.costOf(size)
	if key != key || cost > min(s.limit, math.MaxUint32) { //nolint:gocritic // a key holding NaN could never be found or removed
		s.Delete(key)
		return
	}
	e.cost = uint32(cost) //nolint:gosec // checked above
	hash := s.table.hash(key)

	s.mu.Lock()
	defer s.mu.Unlock()
	switch old, fits := s.makeRoom(hash, cost); {
	case !fits:
		if old != nil {
			s.remove(hash, old)
		}
	case old == nil:
		s.add(hash, e, transient)
	default:
		s.replace(hash, old, e, transient)
	}
	s.fillMain()
}

// Delete removes key's entry, if any. It never waits for ristretto.
func (s *Store[K, T]) Delete(key K) {
	if s.table.find(key) == nil {
		return
	}
	hash := s.table.hash(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.table.findHash(hash); e != nil {
		s.remove(hash, e)
	}
}

// All visits the entries without a lock. It may miss those that are put meanwhile.
func (s *Store[K, T]) All() iter.Seq[*Entry[K, T]] {
	return func(yield func(*Entry[K, T]) bool) {
		buckets := *s.table.buckets.Load()
		for i := range buckets {
			for slot := range bucketSlots {
				if e := buckets[i].slots[slot].Load(); e != nil && !yield(e) {
					return
				}
			}
		}
	}
}

// Stats returns the store's counters and size.
func (s *Store[K, T]) Stats() Stats {
	stats := Stats{Hits: s.sampler.hits()}
	s.mu.Lock()
	defer s.mu.Unlock()
	stats.Evictions, stats.Entries = s.evictions, s.entries
	if s.inBytes {
		stats.Bytes = s.used()
	}
	return stats
}

// Close empties the store for good and stops its goroutines. Every method stays safe to call.
func (s *Store[K, T]) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for s.submitting {
		s.submitted.Wait()
	}
	s.table.clear()
	s.window.slots, s.transients.slots, s.history = nil, nil, nil
	s.entries, s.costs, s.changed = 0, [places]int64{}, nil
	s.policy.close()
}

func (s *Store[K, T]) costOf(size int64) int64 {
	if !s.inBytes {
		return 1
	}
	var e *Entry[K, T]
	return min(max(size, 0), math.MaxUint32) + int64(unsafe.Sizeof(*e)) + bookkeeping
}

func (s *Store[K, T]) used() int64 {
	return s.costs[inWindow] + s.costs[inTransients] + s.costs[onProbation] + s.costs[inProtected]
}

// roomIn is negative if the part is over its share. That of the transients is not set aside: they
// borrow it from the protected part.
func (s *Store[K, T]) roomIn(p place) int64 {
	share := s.shares.window
	switch p {
	case inTransients:
		share = s.shares.transients
	case onProbation:
		share = s.shares.probation
	case inProtected:
		share = s.limit - s.shares.window - s.shares.probation - min(s.costs[inTransients], s.shares.transients)
	default:
	}
	return share - s.costs[p]
}

func (s *Store[K, T]) add(hash uint64, e *Entry[K, T], transient bool) {
	s.enqueue(hash, e, transient)
	if !transient {
		s.missed(hash, e)
	}
	s.entries++
	s.table.insert(hash, e, s.entries)
}

// missed learns from a new entry, and gives it the score that its key left with.
func (s *Store[K, T]) missed(hash uint64, e *Entry[K, T]) {
	if former, remembered := s.history.take(hash); remembered {
		e.store(e.load().withScore(former))
		s.shares.returned(s.ticker.load().now() - former)
	}
	if roundIsOver := s.shares.missed(hash, int64(e.cost)); roundIsOver {
		s.shares.endRound(s.sampler.hits())
	}
	s.sinceTick += int64(e.cost)
	if tick := s.shares.tick; s.sinceTick >= tick {
		s.ticker.advance(score(s.sinceTick / tick)) //nolint:gosec // a cost is at most the limit
		s.sinceTick %= tick
	}
}

func (s *Store[K, T]) replace(hash uint64, old, e *Entry[K, T], transient bool) {
	e.store(old.load())
	place, growth := old.place(), int64(e.cost)-int64(old.cost)
	outgrown := place == onProbation && growth > max(0, s.roomIn(onProbation))
	if outgrown || transient != (place == inTransients) {
		// Ristretto evicts nothing for an update, so it starts over. It keeps its score.
		s.release(hash, old)
		s.enqueue(hash, e, transient)
	} else if s.costs[place] += growth; place == onProbation && growth != 0 {
		s.noteChange(hash, int64(e.cost))
	}
	s.table.replace(hash, old, e)
}

func (s *Store[K, T]) enqueue(hash uint64, e *Entry[K, T], transient bool) {
	q := &s.window
	if transient {
		q = &s.transients
	}
	q.push(&s.table, hash, e)
	s.costs[q.place] += int64(e.cost)
}

// move takes e to a place in the main part.
func (s *Store[K, T]) move(e *Entry[K, T], to place) {
	s.costs[e.place()] -= int64(e.cost)
	s.costs[to] += int64(e.cost)
	earned := e.load().earned(s.ticker.load())
	e.store(e.load().withScore(earned))
	e.moveTo(to, 0)
}

func (s *Store[K, T]) remove(hash uint64, e *Entry[K, T]) {
	if e.place() != inTransients {
		now := s.ticker.load()
		s.history.add(hash, e.load().earned(now), now)
	}
	s.release(hash, e)
	s.table.remove(hash, e)
	s.entries--
}

// release gives up the room that e takes.
func (s *Store[K, T]) release(hash uint64, e *Entry[K, T]) {
	s.costs[e.place()] -= int64(e.cost)
	if e.place() == onProbation {
		s.noteChange(hash, 0)
	}
}

func (s *Store[K, T]) noteChange(hash uint64, cost int64) {
	if s.changed == nil {
		s.changed = make(map[uint64]int64)
	}
	s.changed[hash] = cost
}
