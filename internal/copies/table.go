package copies

import (
	"hash/maphash"
	"reflect"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/roster"
	"github.com/tiercache/tiercache/internal/fleet/validity"
)

// Table is one cache's copies and flights. It implements fleet.Hook.
type Table struct {
	Lifetimes
	Store
	Judge      *validity.Judge
	Equal      func(a, b any) bool                // of two values
	Membership *atomic.Pointer[roster.Membership] // holds one once any copy depends on the roster
	OnlyCopy   bool                               // there is no Redis behind it

	seed      maphash.Seed
	shards    [64]shard
	followers atomic.Pointer[[]Follower]
	sweeper   *clock.Alarm
	sweptAt   atomic.Uint64 // the validity.Seq at which the last sweep began
}

// Open readies a Table whose exported fields are set.
func (t *Table) Open() {
	t.seed, t.sweeper = maphash.MakeSeed(), clock.NewAlarm(t.Sweep)
	t.followers.Store(new([]Follower))
}

// Close empties the Table for good.
func (t *Table) Close() {
	t.sweeper.Stop()
	t.close()
}

// Validity judges a copy by the events since it was last known good.
func (t *Table) Validity(it *Item) validity.Validity {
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

// Live reports whether a copy, which may be nil, has neither expired nor been voided.
func (t *Table) Live(it *Item, now clock.Time) bool {
	return it != nil && now < it.ExpiresAt && t.Validity(it) != validity.Void
}

// DoubtedSince is when a copy's invalidation may first have been missed, or Never.
func (t *Table) DoubtedSince(it *Item) clock.Time {
	return min(it.doubtedAt(), t.Judge.DoubtedSince(it.checked.Load()))
}

// Servable reports whether a copy, which may be nil, may be served without asking Redis.
func (t *Table) Servable(it *Item, now clock.Time) bool {
	return it != nil && t.Term(it, Situation{Now: now, Validity: t.Validity(it)}).As == AsItIs
}

// Hit answers with a Servable copy, and counts that.
func (t *Table) Hit(it *Item, now clock.Time) Answer {
	t.countHit(it)
	a := it.Answer(FromL1, now)
	a.Hit = true
	return a
}

// Same reports whether two items give the same answer. If Equal panics, they do not.
func (t *Table) Same(a, b *Item) bool {
	if a == b || a.NotFound || b.NotFound || (a.Extra != nil && a.Extra == b.Extra) {
		return a.NotFound == b.NotFound
	}
	defer func() { _ = recover() }()
	return t.Equal(t.Value(a), t.Value(b))
}

// Again returns a new item with the same answer, since an item can be installed only once.
func (t *Table) Again(key Key, old *Item) *Item {
	it := t.NewItem(key)
	reflect.ValueOf(t.Value(it)).Elem().Set(reflect.ValueOf(t.Value(old)).Elem())
	it.Extra, it.Size, it.NotFound, it.HardEnd = old.Extra, old.Size, old.NotFound, old.HardEnd
	it.LoadedAt, it.StaleAt, it.ExpiresAt, it.KeepUntil = old.LoadedAt, old.StaleAt, old.ExpiresAt, old.KeepUntil
	return it
}

// Extend is Again for a copy that is served on new terms.
func (t *Table) Extend(key Key, old *Item, term Term, now clock.Time) *Item {
	it := t.Again(key, old)
	it.KeepUntil, it.Unconfirmed = term.Until, term.As == Unconfirmed
	if term.As == Refreshing {
		it.StaleAt = min(it.StaleAt, now)
	}
	return it
}
