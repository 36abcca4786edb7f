package fetch

import (
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/values"
	"github.com/tiercache/tiercache/l2"
)

// An answer's two forms: an item in L1, and a record in Redis.

func (b *redis) recordOf(l *loaded, stamp l2.Stamp) l2.Record {
	it, remote := l.item, b.store.Clock.Remote
	return l2.Record{
		NotFound: it.NotFound, HardEnd: it.HardEnd,
		LoadedAt: remote(it.LoadedAt), StaleAt: remote(it.StaleAt), ExpiresAt: remote(it.ExpiresAt),
		Shape: b.Values.Shape, Stamp: stamp, Tags: storedTags(it.Tags()), Payload: l.encoded.Payload, Annex: l.encoded.Annex,
	}
}

// itemOf leaves the value to decode.
func (b *redis) itemOf(m *miss, r *l2.Record) *copies.Item {
	it, local := b.Table.NewItem(m.Key), b.store.Clock.Local
	it.LoadedAt, it.StaleAt, it.ExpiresAt = local(r.LoadedAt), local(r.StaleAt), local(r.ExpiresAt)
	it.NotFound, it.HardEnd, it.Size = r.NotFound, r.HardEnd, uint32(len(m.Text))
	if len(r.Tags) > 0 {
		it.Extra = &copies.Extra{Tags: r.Tags}
	}
	b.Table.Limit(it, m.Text)
	b.outdate(it)
	return it
}

// outdate has an item refreshed sooner, if an invalidation of it may have been missed.
func (f *Fetcher) outdate(it *copies.Item) {
	if at := f.Fleet.StaleAt(it.LoadedAt); at != clock.Never {
		f.Table.Outdate(it, at, f.Fleet.Strong)
	}
}

// decode gives an item its record's value, if anyone will look at it.
func (b *redis) decode(req *request, m *miss, r *l2.Record, it *copies.Item) error {
	if it.NotFound || (req.redisOnly && b.ExpiresAt == nil && b.Tags == nil) {
		return nil
	}
	encoded, value := values.Encoded{Payload: r.Payload, Annex: r.Annex}, b.Table.Value(it)
	if err := b.Values.Decode(encoded, value); err != nil {
		return err
	}
	it.Size = b.sizeOf(m.Key, encoded)
	return b.applyExpiresAt(m.Key, value, it)
}

// otherShape returns the record of a different shape that a fill is to keep, for the other half of a
// rolling deploy: the newest, unless its readers seem to have gone.
func (b *redis) otherShape(m *miss) (kept *l2.Record) {
	const abandoned = time.Minute // stale for so long, and not refreshed
	if !m.intact {
		return nil
	}
	now, local := clock.Now(), b.store.Clock.Local
	for _, r := range m.seen.Records() {
		inUse := now < min(local(r.ExpiresAt), local(r.StaleAt).Add(abandoned))
		if b.shapes.foreign(r.Shape) && inUse && b.Table.Judge.Accepts(r.Stamp, r.Tags) && (kept == nil || r.LoadedAt > kept.LoadedAt) {
			kept = &r
		}
	}
	return kept
}
