package l1

import (
	"hash/maphash"
	"math/bits"
	"sync/atomic"
)

const (
	bucketSlots = 7 // with the tags, one cache line
	maxLoad     = 5 // mean entries per bucket at which the table doubles

	lowBits  = 0x0001010101010101 // the lowest bit of each tag
	highBits = lowBits << 7

	onePassed = 1 << 56          // the unit of the count in a bucket's top byte
	maxPassed = 0xff * onePassed // a count that gets here stays
)

// table is a hash table for any number of readers and one writer at a time. An entry never moves
// within an array of buckets, and an array is never written once a larger one has replaced it, so
// a reader cannot miss a key that stays in the table.
//
// The writer holds at most one entry per 64-bit hash, which is the only name ristretto knows it by.
type table[K comparable, T any] struct {
	buckets atomic.Pointer[buckets[K, T]]
	hasher[K]
}

type buckets[K comparable, T any] []bucket[K, T] // a power of two of them

type bucket[K comparable, T any] struct {
	// tags has a byte for each slot: 0 if free, otherwise the top bits of the entry's hash. Its top
	// byte counts the entries that found this bucket full and went on: at 0, a search ends here.
	tags  atomic.Uint64
	slots [bucketSlots]atomic.Pointer[Entry[K, T]]
}

func tagOf(hash uint64) uint64 { return hash>>57 | 0x80 }

// matches flags the slots whose tag is tag, and rarely a neighbour of one.
func matches(tags, tag uint64) uint64 {
	x := tags ^ tag*lowBits
	return (x - lowBits) &^ x & highBits
}

func firstSlot(flags uint64) int { return bits.TrailingZeros64(flags) >> 3 }

// probe returns the bucket to try after step others. Triangular steps visit each bucket once.
func (bs buckets[K, T]) probe(hash, step uint64) *bucket[K, T] {
	return &bs[(hash+step*(step+1)/2)&(uint64(len(bs))-1)]
}

func (t *table[K, T]) init() {
	t.hasher = newHasher[K]()
	t.clear()
}

func (t *table[K, T]) clear() { t.buckets.Store(&buckets[K, T]{{}}) }

// find tries the likeliest slot first, for the usual keys in a straight line with no calls. The fewer
// instructions a hit has, the further the processor reads ahead while it waits for memory.
func (t *table[K, T]) find(key K) *Entry[K, T] {
	var hash uint64
	switch {
	case t.isWord(key):
		hash = t.mix(asWord(&key), 0, 0)
		if e := t.home(hash).likeliest(hash); e != nil && asWord(&e.key) == asWord(&key) {
			return e
		}
	case t.isShortString(key):
		short := shorten(*asString(&key))
		hash = t.mix(short.head, short.tail, short.length)
		e := t.home(hash).likeliest(hash)
		if e != nil && len(*asString(&e.key)) == short.length && shorten(*asString(&e.key)) == short {
			return e
		}
	default:
		hash = maphash.Comparable(t.seed, key)
	}
	return t.search(hash, key)
}

// home is the first bucket to try.
func (t *table[K, T]) home(hash uint64) *bucket[K, T] {
	bs := *t.buckets.Load()
	return &bs[hash&uint64(len(bs)-1)]
}

// likeliest returns the first entry with hash's tag, or nil.
func (b *bucket[K, T]) likeliest(hash uint64) *Entry[K, T] {
	if slot := firstSlot(matches(b.tags.Load(), tagOf(hash))); slot < bucketSlots {
		return b.slots[slot].Load()
	}
	return nil
}

func (t *table[K, T]) search(hash uint64, key K) *Entry[K, T] {
	bs := *t.buckets.Load()
	for step := range uint64(len(bs)) {
		b := bs.probe(hash, step)
		tags := b.tags.Load()
		for m := matches(tags, tagOf(hash)); m != 0; m &= m - 1 {
			if e := b.slots[firstSlot(m)].Load(); e != nil && e.key == key {
				return e
			}
		}
		if tags < onePassed {
			break
		}
	}
	return nil
}

// findHash is for the writer. It hashes keys again to save each entry eight bytes.
func (t *table[K, T]) findHash(hash uint64) *Entry[K, T] {
	bs := *t.buckets.Load()
	for step := range uint64(len(bs)) {
		b := bs.probe(hash, step)
		tags := b.tags.Load()
		for m := matches(tags, tagOf(hash)); m != 0; m &= m - 1 {
			if e := b.slots[firstSlot(m)].Load(); e != nil && t.hash(e.key) == hash {
				return e
			}
		}
		if tags < onePassed {
			break
		}
	}
	return nil
}

// insert adds e, whose hash is absent, to make total entries.
func (t *table[K, T]) insert(hash uint64, e *Entry[K, T], total int) {
	bs := *t.buckets.Load()
	if total > len(bs)*maxLoad {
		bs = t.grow(bs)
	}
	bs.insert(hash, e)
}

func (t *table[K, T]) grow(old buckets[K, T]) buckets[K, T] {
	bs := make(buckets[K, T], 2*len(old))
	for i := range old {
		for j := range bucketSlots {
			if e := old[i].slots[j].Load(); e != nil {
				bs.insert(t.hash(e.key), e)
			}
		}
	}
	t.buckets.Store(&bs)
	return bs
}

func (bs buckets[K, T]) insert(hash uint64, e *Entry[K, T]) {
	for step := uint64(0); ; step++ {
		b := bs.probe(hash, step)
		tags := b.tags.Load()
		if free := ^tags & highBits; free != 0 {
			slot := firstSlot(free)
			b.slots[slot].Store(e)
			b.tags.Store(tags | tagOf(hash)<<(8*slot))
			return
		}
		if tags < maxPassed {
			b.tags.Store(tags + onePassed)
		}
	}
}

// locate returns where e, which must be present, is.
func (bs buckets[K, T]) locate(hash uint64, e *Entry[K, T]) (step uint64, slot int) {
	for ; ; step++ {
		b := bs.probe(hash, step)
		for m := matches(b.tags.Load(), tagOf(hash)); m != 0; m &= m - 1 {
			if slot = firstSlot(m); b.slots[slot].Load() == e {
				return step, slot
			}
		}
	}
}

func (t *table[K, T]) replace(hash uint64, old, e *Entry[K, T]) {
	bs := *t.buckets.Load()
	step, slot := bs.locate(hash, old)
	bs.probe(hash, step).slots[slot].Store(e)
}

func (t *table[K, T]) remove(hash uint64, e *Entry[K, T]) {
	bs := *t.buckets.Load()
	steps, slot := bs.locate(hash, e)
	b := bs.probe(hash, steps)
	b.slots[slot].Store(nil)
	b.tags.Store(b.tags.Load() &^ (0xff << (8 * slot)))
	for step := range steps {
		b = bs.probe(hash, step)
		if tags := b.tags.Load(); tags < maxPassed {
			b.tags.Store(tags - onePassed)
		}
	}
}

// hand is a position in a round of the table's slots. It may miss or repeat entries when the table grows.
type hand uint64

// advance moves h on by one slot, and returns the entry there, if any.
func (bs buckets[K, T]) advance(h *hand) *Entry[K, T] {
	*h++
	return bs[uint64(*h)/bucketSlots&uint64(len(bs)-1)].slots[*h%bucketSlots].Load()
}

// next moves h on to the next entry. It is for the writer, in a table that is not empty.
func (t *table[K, T]) next(h *hand) *Entry[K, T] {
	for bs := *t.buckets.Load(); ; {
		if e := bs.advance(h); e != nil {
			return e
		}
	}
}
