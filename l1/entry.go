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

// state is what the store knows of an entry, in one word. Hits raise uses and set served, without a
// lock. The rest changes only under Store.mu.
type state uint32

const (
	usesMask state = 1<<3 - 1 // hits since the entry last moved or was inspected
	served   state = 1 << 3   // hit since Draw last passed
	returned state = 1 << 4   // its key was in the store a short while ago

	placeShift  = 5
	ticketShift = 8 // the remaining bits match the entry to its slot in a queue

	// wellUsed is the state in which a hit has nothing to record.
	wellUsed = usesMask | served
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

func (s state) place() place   { return place(s >> placeShift & 3) }
func (s state) ticket() uint32 { return uint32(s >> ticketShift) }
func (s state) used() bool     { return s&usesMask != 0 }

func (e *Entry[K, T]) load() state { return state(e.state.Load()) }

func (e *Entry[K, T]) place() place { return e.load().place() }

// moveTo also starts the count of uses again.
func (e *Entry[K, T]) moveTo(p place, ticket uint32) {
	e.clear(^served)
	e.state.Or(uint32(p)<<placeShift | ticket<<ticketShift)
}

func (e *Entry[K, T]) clear(bits state) { e.state.And(^uint32(bits)) }

// use records a hit, and returns how much it should add to the key's popularity. In the main part,
// the first hit in a round of the hand counts twice, so that a member outdoes a newcomer that is
// wanted just as often.
func (e *Entry[K, T]) use() (touches int) {
	old := e.load()
	if old&served == 0 {
		old = state(e.state.Or(uint32(served))) | served
	}
	switch {
	case old&usesMask == usesMask || !e.state.CompareAndSwap(uint32(old), uint32(old+1)):
		return 0
	case !old.used() && old.place() >= onProbation:
		return 2
	}
	return 1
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
