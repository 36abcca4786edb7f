package fetch

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/l2"
)

// examine judges what Redis has for a key.
func (b *redis[K, V]) examine(ctx context.Context, j *job[K, V], a *attempt[K, V], seen l2.Entry) outcome[K, V] {
	a.seen = seen
	b.habits.saw(seen)
	record, found, err := b.shapes.newest(ctx, seen)
	if err != nil {
		return b.undecided(ctx, j, a, err)
	}
	if !found || !b.f.Table.Judge.Accepts(record.Stamp, record.Tags) {
		return b.withoutRecord(j, a, found)
	}
	e := b.entryOf(a, &record)
	it, now := &e.Item, clock.Now()
	switch {
	case !b.f.accepts(j, it, now):
		return a.needs(wasStale)
	case b.decode(j, a, &record, it) != nil:
		return a.needs(otherShape)
	case !b.f.accepts(j, it, clock.Now()), b.knownToBeOld(j, a, it):
		return a.needs(wasStale)
	}
	if added := b.f.retag(a.Key, it); len(it.Tags()) > 0 {
		if accepted, err := b.f.Fleet.Accepts(ctx, &record, added); err != nil {
			return b.undecided(ctx, j, a, err)
		} else if !accepted {
			return b.withoutRecord(j, a, found)
		}
	}
	if seen.Large() {
		it.SetChecksum(seen.Checksum())
	}
	b.f.Table.Keep(it, now)
	return foundEntry(e, copies.FromL2, now)
}

// undecided is examine when Redis has not answered a further question about the record.
func (b *redis[K, V]) undecided(ctx context.Context, j *job[K, V], a *attempt[K, V], cause error) outcome[K, V] {
	if ctx.Err() != nil {
		return outcome[K, V]{verdict: interrupted}
	}
	return b.withoutRedis(j, a, cause)
}

// knownToBeOld reports whether this instance has loaded another value since, which Redis never got.
func (b *redis[K, V]) knownToBeOld(j *job[K, V], a *attempt[K, V], it *copies.Item[V]) bool {
	const rounding = time.Millisecond // of the times in a record
	own := b.f.Table.Copy(a.Key)
	if own == nil || j.looksOnly || j.needsRedis || b.f.Fleet.NoLoader {
		return false
	}
	newer := own.LoadedAt > it.LoadedAt.Add(2*b.store.Clock.Error()+rounding)
	return newer && b.f.Table.Validity(own) != validity.Void && !own.Same(it, b.f.Values.Equal)
}

// withoutRecord is examine when Redis has no record of this shape, or only a void one.
func (b *redis[K, V]) withoutRecord(j *job[K, V], a *attempt[K, V], void bool) outcome[K, V] {
	if old, now := b.f.Table.Copy(a.Key), clock.Now(); old != nil && now < old.ExpiresAt {
		if until := b.returnBy(j, a, old); now < until {
			return serveUnconfirmed(a.Key, old, until, now)
		}
		b.f.Table.Discard(&a.Flight) // if this is a lost message's doing, the copy must not come back in an outage
	}
	switch {
	case a.seen.Empty():
		a.reason = wasAbsent
		return outcome[K, V]{verdict: needsFilter}
	case void:
		return a.needs(wasVoid)
	case a.seen.Checksum() != 0:
		return a.needs(otherShape)
	}
	return a.needs(wasAbsent)
}
