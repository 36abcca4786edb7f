package l1

import (
	"reflect"
	"strings"
	"sync/atomic"
	"unsafe"
)

// Entry is one key's place in a Store. Get it from NewEntry, fill Item and Put it once. Never copy it.
type Entry[K comparable, T any] struct {
	state atomic.Uint32 // a state
	cost  uint32        // in the unit of the limit
	key   K

	// Item is the caller's. The store never reads it. What a hit reads belongs at its start.
	Item T
}

// state is what the store knows of an entry, in one word. Hits raise the score and set used and served,
// without a lock. The rest changes only under Store.mu.
type state uint32

const (
	placeMask state = 3
	inMain    state = 2      // set in both places of the main part
	served    state = 1 << 2 // hit since Draw last passed
	used      state = 1 << 3 // hit since it joined its queue
	scored    state = 1 << 4 // it has a score: it has been in the main part, or its key in the store before

	ticketShift       = 5 // the bits up to the score match the entry to its slot in a queue
	scoreShift        = 16
	ticketMask  state = 1<<scoreShift - 1<<ticketShift
	scoreMask   state = 1<<32 - 1<<scoreShift
)

// place is the part of the store that an entry is in.
type place uint8

const (
	inWindow place = iota
	inTransients
	onProbation
	inProtected
	places
)

func (s state) place() place   { return place(s & placeMask) }
func (s state) ticket() uint32 { return uint32(s & ticketMask >> ticketShift) }
func (s state) score() score   { return score(s >> scoreShift) }

func (s state) withScore(to score) state { return s&^scoreMask | state(to)<<scoreShift | scored }

// earned is the score that an entry takes along when it moves on. A whole stay in the window counts as
// one use, because a burst of reads says little about whether a key will be wanted later.
func (s state) earned(m moment) score {
	switch {
	case s&inMain != 0:
		return s.score()
	case s&scored != 0:
		return m.withUse(s.score())
	}
	return m.now()
}

// upToDate reports whether a hit has nothing to record.
func (s state) upToDate(m moment) bool {
	if (s^(state(m)|inMain|served))&(scoreMask|inMain|served) == 0 {
		return true // its score is at the ceiling
	}
	return s&(used|served) == used|served
}

func (e *Entry[K, T]) load() state { return state(e.state.Load()) }

func (e *Entry[K, T]) place() place { return e.load().place() }

// moveTo may overwrite what a hit records at that instant, which only loses the hit's effect.
func (e *Entry[K, T]) moveTo(p place, ticket uint32) {
	e.store(e.load()&^(placeMask|ticketMask|used) | state(p) | state(ticket)<<ticketShift&ticketMask)
}

func (e *Entry[K, T]) store(s state) { e.state.Store(uint32(s)) }

func (e *Entry[K, T]) clear(bits state) { e.state.And(^uint32(bits)) }

// use records a hit. It reports false if that adds nothing, or if the state changed meanwhile.
func (e *Entry[K, T]) use(t *ticker) bool {
	old := e.load() // before the time, which its score must not be ahead of
	next := old | used
	if old&inMain != 0 {
		next = old.withScore(t.load().withUse(old.score()))
	}
	next |= served
	return next != old && e.state.CompareAndSwap(uint32(old), uint32(next))
}

// shortKey is the longest string key that NewEntry stores with its entry.
const shortKey = 16

// withValue keeps a value just before its entry. A hit then finds both in one cache line, and yet the
// store is compiled once for all types of value.
type withValue[V any, K comparable, T any] struct {
	value V //nolint:unused // ValueOf finds it by the entry's offset
	entry Entry[K, T]
}

// NewEntry returns an empty entry for a key, with room for a V.
//
// It keeps a short string key in the same allocation. Comparing a key whose bytes lie elsewhere is a
// cache miss of its own, about a quarter of a hit in a large store.
func NewEntry[V any, K comparable, T any](key K) *Entry[K, T] {
	if !isString[K]() || len(*asString(&key)) > shortKey {
		both := new(withValue[V, K, T])
		both.entry.key = key
		return &both.entry
	}
	all := new(struct {
		text [shortKey]byte
		both withValue[V, K, T]
	})
	*asString(&all.both.entry.key) = unsafe.String(&all.text[0], copy(all.text[:], *asString(&key)))
	return &all.both.entry
}

// ValueOf returns the room that NewEntry made, with the same V.
func ValueOf[V any, K comparable, T any](e *Entry[K, T]) *V {
	var layout *withValue[V, K, T]
	return (*V)(unsafe.Add(unsafe.Pointer(e), -int(unsafe.Offsetof(layout.entry))))
}

// EntryOf returns the entry whose Item this is.
func EntryOf[K comparable, T any](item *T) *Entry[K, T] {
	var layout *Entry[K, T]
	return (*Entry[K, T])(unsafe.Add(unsafe.Pointer(item), -int(unsafe.Offsetof(layout.Item))))
}

// Key returns the entry's key, in memory of its own.
func (e *Entry[K, T]) Key() K { return detached(e.key) }

func isString[K comparable]() bool { return reflect.TypeFor[K]().Kind() == reflect.String }

// asString is for a K whose kind is string.
func asString[K comparable](key *K) *string { return (*string)(unsafe.Pointer(key)) }

// detached returns a key that does not keep its entry in memory.
func detached[K comparable](key K) K {
	if isString[K]() {
		text := asString(&key)
		*text = strings.Clone(*text)
	}
	return key
}
