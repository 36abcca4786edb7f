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
func (b *redis) examine(ctx context.Context, req *request, m *miss, seen l2.Entry) outcome {
	m.seen = seen
	b.habits.saw(seen)
	record, readable, err := b.shapes.newest(ctx, seen)
	switch {
	case err != nil:
		return b.undecided(ctx, req, m, err)
	case !readable && seen.Checksum() != 0:
		return b.withoutRecord(req, m, otherShape)
	case !readable:
		return b.withoutRecord(req, m, wasAbsent)
	case !b.Table.Judge.Accepts(record.Stamp, record.Tags):
		return b.withoutRecord(req, m, wasVoid)
	}

	it, now := b.itemOf(m, &record), clock.Now()
	switch {
	case !b.Table.Satisfies(it, req.want, now):
		return m.needs(wasStale)
	case b.decode(req, m, &record, it) != nil:
		return m.needs(otherShape)
	case !b.Table.Satisfies(it, req.want, clock.Now()), b.knownToBeOld(req, m, it): // the value may have its own end
		return m.needs(wasStale)
	}

	if added := b.retag(m.Key, it); len(it.Tags()) > 0 {
		switch accepted, err := b.Fleet.Accepts(ctx, &record, added); {
		case err != nil:
			return b.undecided(ctx, req, m, err)
		case !accepted:
			return b.withoutRecord(req, m, wasVoid)
		}
	}
	if seen.Large() {
		it.SetChecksum(seen.Checksum())
	}
	b.Table.Keep(it, now)
	return found(it, copies.FromL2, now)
}

// withoutRecord is examine when Redis has no record that counts.
func (b *redis) withoutRecord(req *request, m *miss, why Reason) outcome {
	if m.seen.Empty() {
		if o, served := b.standIn(req, m, copies.RedisEmpty); served {
			return o
		}
	}
	if old := b.Table.Held(m.Key); old != nil && clock.Now() < old.ExpiresAt {
		b.Table.Discard(&m.Flight) // if this is a lost message's doing, the copy must not come back in an outage
	}
	o := m.needs(why)
	if m.seen.Empty() {
		o.state = needsFilter
	}
	return o
}

// undecided is examine when Redis has not answered a further question about the record.
func (b *redis) undecided(ctx context.Context, req *request, m *miss, cause error) outcome {
	if ctx.Err() != nil {
		return outcome{state: interrupted}
	}
	return b.withoutRedis(req, m, cause)
}

// knownToBeOld reports whether this instance has loaded another value since, which Redis never got.
func (b *redis) knownToBeOld(req *request, m *miss, it *copies.Item) bool {
	const rounding = time.Millisecond // of the times in a record
	own := b.Table.Copy(m.Key)
	if own == nil || req.ifAbsent == reportMissing || req.redisOnly || b.Fleet.NoLoader {
		return false
	}
	newer := own.LoadedAt > it.LoadedAt.Add(2*b.store.Clock.Error()+rounding)
	return newer && b.Table.Validity(own) != validity.Void && !b.Table.Same(own, it)
}

// largeCopy returns the key's copy, if it is large and would do if Redis still had the same.
func (b *redis) largeCopy(req *request, m *miss) *copies.Item {
	old, now := b.Table.Copy(m.Key), clock.Now()
	if old.Checksum() != 0 && now < b.Fleet.StaleAt(old.LoadedAt) && b.Table.Live(old, now) && b.Table.Satisfies(old, req.want, now) {
		return old
	}
	return nil
}

// examineHead keeps a large value that has not changed, so that it is neither sent nor decoded again.
func (b *redis) examineHead(req *request, m *miss, head l2.Entry) outcome {
	old, now := b.largeCopy(req, m), clock.Now()
	if old == nil || old.Checksum() != head.Checksum() {
		return outcome{state: needsReread}
	}
	it := b.Table.Again(m.Key, old)
	b.Table.Keep(it, now)
	return found(it, copies.FromL2, now)
}
