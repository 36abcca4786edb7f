package copies

import (
	"hash/maphash"
	"slices"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/roster"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/l1"
)

// Table is one cache's copies and flights. It implements fleet.Hook.
type Table[K comparable, V any] struct {
	Lifetimes[V]
	L1       *l1.Store[K, Item[V]]
	Judge    *validity.Judge
	Keys     *keys.Form[K]
	Place    *atomic.Pointer[roster.Place] // holds one once any copy depends on the roster
	OnlyCopy bool                          // there is no Redis behind it

	seed      maphash.Seed
	shards    [64]shard[K, V]
	followers atomic.Pointer[[]Follower[K, V]]
	sweeper   *clock.Alarm
	sweptAt   atomic.Uint64 // the validity.Seq at which the last sweep began
}

// Follower hears of every change to a Table.
type Follower[K comparable, V any] interface {
	// KeyChanged gives the key's latest answer, or nil if its copy is gone: invalidated (perhaps several
	// times for one write), expired or discarded. Evictions are not told. It runs under the key's
	// lock, so it must not block or call the Table. What it returns, if anything, runs after the lock.
	KeyChanged(key K, it *Item[V]) (then func())
	// ManyChanged says that any copy may have stopped being Servable.
	ManyChanged()
}

// Open readies a Table whose exported fields are set.
func (t *Table[K, V]) Open() {
	t.seed, t.sweeper = maphash.MakeSeed(), clock.NewAlarm(t.Sweep)
	t.followers.Store(new([]Follower[K, V]))
}

// Close empties the Table for good.
func (t *Table[K, V]) Close() {
	t.sweeper.Stop()
	t.L1.Close()
}

// Follow adds a follower.
func (t *Table[K, V]) Follow(f Follower[K, V]) {
	for added := false; !added; {
		old := t.followers.Load()
		added = t.followers.CompareAndSwap(old, new(append(slices.Clip(*old), f)))
	}
}

// Copy returns the key's copy, servable or not, or nil.
func (t *Table[K, V]) Copy(key K) *Item[V] {
	if e := t.L1.Find(key); e != nil {
		return &e.Item
	}
	return nil
}

// WithCopy calls f with the key's copy, or nil, while no follower can be told of a change to it.
func (t *Table[K, V]) WithCopy(key K, f func(*Item[V])) {
	defer t.lock(key).mu.Unlock()
	f(t.Copy(key))
}

// Validity judges a copy by the events since it was last known good.
func (t *Table[K, V]) Validity(it *Item[V]) validity.Validity {
	if it.baseless() {
		return validity.Void
	}
	checked := it.checked.Load()
	v, seq := t.Judge.Validity(checked, it.Tags())
	if basis := it.Basis(); v == validity.Doubtful && basis != nil && clock.Now() < it.KeepUntil && basis.Valid() {
		v = validity.Valid // the events concerned other things than its sources
	}
	if v == validity.Valid && seq != checked {
		it.checked.Store(seq)
	}
	return v
}

// DoubtedSince is when a copy's invalidation may first have been missed, or Never.
func (t *Table[K, V]) DoubtedSince(it *Item[V]) clock.Time {
	return t.Judge.DoubtedSince(it.checked.Load())
}

// Servable reports whether a copy, which may be nil, may be served without asking Redis.
func (t *Table[K, V]) Servable(it *Item[V], now clock.Time) bool {
	return it != nil && now < it.KeepUntil && t.Validity(it) == validity.Valid
}

// Serve answers from the key's copy, if that is Servable, and counts the hit.
func (t *Table[K, V]) Serve(key K) (a Answer[V], hit bool) {
	if e, now := t.L1.Find(key), clock.Now(); e != nil && t.Servable(&e.Item, now) {
		t.L1.Hit(e)
		a = e.Item.Answer(FromL1, now)
		a.Hit = true
	}
	return a, a.Hit
}

// Install puts a flight's value in L1, unless the flight was invalidated.
func (t *Table[K, V]) Install(f *Flight[K, V], e *Entry[K, V]) {
	t.change(f.Key, func(s *shard[K, V]) (*Entry[K, V], bool) {
		v, _ := t.Judge.Validity(f.seq, e.Item.Tags())
		old := t.Copy(f.Key)
		switch {
		case !f.registered(), v > validity.Unheard && old != nil && old.checked.Load() > f.seq:
			return nil, false // invalidated; or older than an event that L1's copy has outlived
		case v == validity.Void, e.Item.baseless(): // by a Clear, a tag or a source, which unregister nothing
			return nil, true
		case !e.Item.Passing:
			// Another read that is under way may hold an older value. A refresh can only get a newer one.
			s.unregister(f.Key, func(other *Flight[K, V]) bool { return other != f && (other.Kind != Refresh || f.Loading.Load()) })
		}
		e.Item.checked.Store(f.seq)
		return e, true
	})
}

// InstallSet ends a Set, whose flight only notices what else happens to the key. If anything did, Redis
// may have had it in either order, so L1 keeps nothing. It returns false if L1 may evict nothing and is full.
func (t *Table[K, V]) InstallSet(f *Flight[K, V], e *Entry[K, V]) (fits bool) {
	return t.installSet(f, e) || t.sweepIfVoided() && t.installSet(f, e)
}

func (t *Table[K, V]) installSet(f *Flight[K, V], e *Entry[K, V]) (fits bool) {
	return t.change(f.Key, func(s *shard[K, V]) (*Entry[K, V], bool) {
		undisturbed := t.OnlyCopy || f.registered()
		if s.unregister(f.Key, every); !undisturbed {
			return nil, true
		}
		e.Item.checked.Store(f.seq)
		return e, true
	})
}

// Discard removes the copy of a key that a flight has found to be gone.
func (t *Table[K, V]) Discard(f *Flight[K, V]) {
	t.change(f.Key, func(*shard[K, V]) (*Entry[K, V], bool) { return nil, f.registered() })
}

// Invalidate removes a key's copy and unregisters its flights.
func (t *Table[K, V]) Invalidate(key K) {
	t.change(key, func(s *shard[K, V]) (*Entry[K, V], bool) {
		s.unregister(key, every)
		return nil, true
	})
}

// Retract removes the derived value that has this basis. The caller sees to what followers have left to do.
func (t *Table[K, V]) Retract(key K, basis Basis) {
	t.changeLocked(key, func(*shard[K, V]) (*Entry[K, V], bool) {
		old := t.Copy(key)
		return nil, old == nil || old.Basis() == basis // if it was evicted, followers may still hold it
	})
}

func every[K comparable, V any](*Flight[K, V]) bool { return true }

// decision gives a key's next entry, or nil for none, under the key's lock.
type decision[K comparable, V any] func(*shard[K, V]) (next *Entry[K, V], changed bool)

// change is every change to L1. An entry that is not to be kept removes the old one, and goes only to
// the followers.
func (t *Table[K, V]) change(key K, decide decision[K, V]) (changed bool) {
	afterwards, changed := t.changeLocked(key, decide)
	for _, then := range afterwards {
		then()
	}
	return changed
}

func (t *Table[K, V]) changeLocked(key K, decide decision[K, V]) (afterwards []func(), changed bool) {
	s := t.lock(key)
	defer s.mu.Unlock()
	e, changed := decide(s)
	if !changed {
		return nil, false
	}
	var it *Item[V]
	if e != nil {
		it = &e.Item
	}
	if it == nil || it.KeepUntil == 0 || it.Passing {
		t.L1.Delete(key)
	} else if !t.put(key, e) {
		return nil, false
	}
	for _, follower := range *t.followers.Load() {
		if then := follower.KeyChanged(key, it); then != nil {
			afterwards = append(afterwards, then)
		}
	}
	return afterwards, true
}

// put evicts no value that nothing else has and nothing can load.
func (t *Table[K, V]) put(key K, e *Entry[K, V]) (fits bool) {
	it := &e.Item
	it.quickUntil = t.quickUntil(it)
	defer t.sweeper.Set(it.ExpiresAt.Add(sweepDelay))
	if t.OnlyCopy && t.Judge.NoLoader {
		return t.L1.Hold(key, e, int64(it.Size), it.NotFound)
	}
	t.L1.Put(key, e, int64(it.Size), it.NotFound)
	return true
}

// KeyChanged implements fleet.Hook. A text that is no K is from another version of the program.
func (t *Table[K, V]) KeyChanged(text string) {
	if key, err := t.Keys.Parse(text); err == nil {
		t.Invalidate(key)
	}
}

// KeyDoubted implements fleet.Hook.
func (t *Table[K, V]) KeyDoubted(text string) {
	key, err := t.Keys.Parse(text)
	if err != nil {
		return
	}
	t.change(key, func(s *shard[K, V]) (*Entry[K, V], bool) {
		s.unregister(key, every)
		old := t.Copy(key)
		if old == nil {
			return nil, true
		}
		e := Again(key, old)
		e.Item.KeepUntil = min(old.KeepUntil, clock.Now())
		e.Item.checked.Store(old.checked.Load())
		return e, true
	})
}

// ManyChanged implements fleet.Hook.
func (t *Table[K, V]) ManyChanged() {
	t.sweeper.Set(clock.Now().Add(sweepDelay))
	for _, follower := range *t.followers.Load() {
		follower.ManyChanged()
	}
}
