package copies

import (
	"slices"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/validity"
)

// Follower hears of every change to a Table.
type Follower interface {
	// KeyChanged gives the key's latest answer, or nil if its copy is gone: invalidated (perhaps several
	// times for one write), expired or discarded. Evictions are not told. It runs under the key's
	// lock, so it must not block or change the Table. What it returns, if anything, runs after the lock.
	KeyChanged(text string, it *Item) (then func())
	// ManyChanged says that any copy may have stopped being Servable.
	ManyChanged()
	// Held returns the key's latest answer, if the follower has kept it.
	Held(text string) *Item
}

// Follow adds a follower.
func (t *Table) Follow(f Follower) {
	for added := false; !added; {
		old := t.followers.Load()
		added = t.followers.CompareAndSwap(old, new(append(slices.Clip(*old), f)))
	}
}

// Held is Copy, but also finds one that L1 has evicted and a follower has kept.
func (t *Table) Held(key Key) *Item {
	if it := t.Copy(key); it != nil {
		return it
	}
	for _, follower := range *t.followers.Load() {
		if it := follower.Held(key.Text); it.forL1() {
			return it
		}
	}
	return nil
}

// WithCopy calls f with the key's copy, or nil, while no follower can be told of a change to it.
func (t *Table) WithCopy(key Key, f func(*Item)) {
	defer t.lock(key.Text).mu.Unlock()
	f(t.Copy(key))
}

// Install puts a flight's value in L1, unless the flight was invalidated.
func (t *Table) Install(f *Flight, it *Item) {
	t.change(f.Key, func(s *shard) (*Item, bool) {
		v, _ := t.Judge.Validity(f.seq, it.Tags())
		old := t.Copy(f.Key)
		switch {
		case !f.registered(), v > validity.BusDown && old != nil && old.checked.Load() > f.seq:
			return nil, false // invalidated; or older than an event that L1's copy has outlived
		case v == validity.Void, it.baseless(): // by a Clear, a tag or a source, which unregister nothing
			return nil, true
		case !it.Passing:
			// Another read that is under way may hold an older value. A refresh can only get a newer one.
			s.unregister(f.Text, func(other *Flight) bool { return other != f && (other.Kind != Refresh || f.Loading.Load()) })
		}
		it.checked.Store(f.seq)
		return it, true
	})
}

// InstallSet ends a Set, whose flight only notices what else happens to the key. If anything did, Redis
// may have had it in either order, so L1 keeps nothing. It returns false if L1 may evict nothing and is full.
func (t *Table) InstallSet(f *Flight, it *Item) (fits bool) {
	install := func(s *shard) (*Item, bool) {
		undisturbed := t.OnlyCopy || f.registered()
		s.unregister(f.Text, every)
		if !undisturbed {
			return nil, true
		}
		it.checked.Store(f.seq)
		if t.irreplaceable() { // so this is the Set itself, and a Clear that came during it came before it
			it.checked.Store(t.Judge.Seq())
		}
		return it, true
	}
	return t.change(f.Key, install) || t.sweepIfVoided() && t.change(f.Key, install)
}

// Discard removes the copy of a key that a flight has found to be gone.
func (t *Table) Discard(f *Flight) {
	t.change(f.Key, func(*shard) (*Item, bool) { return nil, f.registered() })
}

// Invalidate removes a key's copy and unregisters its flights.
func (t *Table) Invalidate(key Key) {
	t.change(key, func(s *shard) (*Item, bool) {
		s.unregister(key.Text, every)
		return nil, true
	})
}

// Retract removes the derived value that has this basis. The caller sees to what followers have left to do.
func (t *Table) Retract(key Key, basis Basis) {
	t.changeLocked(key, func(*shard) (*Item, bool) {
		old := t.Copy(key)
		return nil, old == nil || old.Basis() == basis // if it was evicted, followers may still hold it
	})
}

// KeyChanged implements fleet.Hook. A text that is no key is from another version of the program.
func (t *Table) KeyChanged(text string) {
	if key, err := t.Parse(text); err == nil {
		t.Invalidate(key)
	}
}

// KeyDoubted implements fleet.Hook.
func (t *Table) KeyDoubted(text string) {
	key, err := t.Parse(text)
	if err != nil {
		return
	}
	t.change(key, func(s *shard) (*Item, bool) {
		s.unregister(text, every)
		old := t.Copy(key)
		if old == nil {
			return nil, true
		}
		it := t.Again(key, old)
		it.KeepUntil = min(old.KeepUntil, clock.Now())
		it.Extra = &Extra{Tags: old.Tags(), doubtedAt: min(old.doubtedAt(), clock.Now())}
		it.checked.Store(old.checked.Load())
		return it, true
	})
}

// ManyChanged implements fleet.Hook.
func (t *Table) ManyChanged() {
	t.sweeper.Set(clock.Now().Add(sweepDelay))
	for _, follower := range *t.followers.Load() {
		follower.ManyChanged()
	}
}

func every(*Flight) bool { return true }

// decision gives a key's next item, or nil for none, under the key's lock.
type decision func(*shard) (next *Item, changed bool)

// change is every change to L1. An item that is not to be kept removes the old one, and goes only to
// the followers.
func (t *Table) change(key Key, decide decision) (changed bool) {
	afterwards, changed := t.changeLocked(key, decide)
	for _, then := range afterwards {
		then()
	}
	return changed
}

func (t *Table) changeLocked(key Key, decide decision) (afterwards []func(), changed bool) {
	s := t.lock(key.Text)
	defer s.mu.Unlock()
	it, changed := decide(s)
	switch {
	case !changed:
		return nil, false
	case !it.forL1():
		t.remove(key)
	case !t.store(it):
		return nil, false
	}
	for _, follower := range *t.followers.Load() {
		if then := follower.KeyChanged(key.Text, it); then != nil {
			afterwards = append(afterwards, then)
		}
	}
	return afterwards, true
}

// forL1 is false of nil, and of an item that goes only to the followers.
func (it *Item) forL1() bool { return it != nil && it.KeepUntil != 0 && !it.Passing }

// irreplaceable values are those that nothing else has and nothing can load. None is evicted.
func (t *Table) irreplaceable() bool { return t.OnlyCopy && t.Judge.NoLoader }

func (t *Table) store(it *Item) (fits bool) {
	it.quickUntil = t.quickUntil(it)
	defer t.sweeper.Set(it.ExpiresAt.Add(sweepDelay))
	if t.irreplaceable() {
		return t.hold(it)
	}
	t.put(it)
	return true
}
