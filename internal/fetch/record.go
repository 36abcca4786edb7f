package fetch

import (
	"cmp"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/internal/values"
	"github.com/tiercache/tiercache/l2"
)

// Loaded is a value from the loader or from Set, ready for both tiers.
type Loaded[K comparable, V any] struct {
	Entry *copies.Entry[K, V]
	Err   error

	encoded  values.Encoded
	outdated bool // so it will not do for those who joined its load late
}

func (l *Loaded[K, V]) cacheable() bool { return l.Err == nil && clock.Now() < l.Entry.Item.ExpiresAt }

// Prepare encodes a value and gives it its life. L1 gets what the bytes decode to, not the original,
// so that every path returns the same.
func (f *Fetcher[K, V]) Prepare(key K, text string, value V) (l Loaded[K, V]) {
	l.Entry = copies.NewEntry[K, V](key)
	it := &l.Entry.Item
	if l.encoded, it.Value, l.Err = f.Values.RoundTrip(value); l.Err != nil {
		return Loaded[K, V]{Err: fmt.Errorf("tier: cache %q: %w", f.Fleet.Name, l.Err)}
	}
	it.Size = f.sizeOf(text, l.encoded)
	if f.Tags != nil {
		var tags []string
		tags, l.Err = f.tagsOf(key, value)
		it.Extra = &copies.Extra{Tags: fleet.OwnTags(tags)}
	}
	f.Table.Begin(it)
	l.Err = cmp.Or(l.Err, f.applyExpiresAt(key, value, it))
	return l
}

// sizeOf is what an answer counts against L1Bytes.
func (f *Fetcher[K, V]) sizeOf(text string, e values.Encoded) uint32 {
	return uint32(len(text) + f.Values.Size(e.Payload) + len(e.Annex))
}

// notFound is a loader's answer that there is no such row.
func (f *Fetcher[K, V]) notFound(key K, text string) Loaded[K, V] {
	e := f.absence(key, text)
	if f.Tags != nil {
		e.Item.Extra = &copies.Extra{Tags: fleet.OwnTags(f.tagsOfMissing(key))}
	}
	return Loaded[K, V]{Entry: e}
}

func (f *Fetcher[K, V]) absence(key K, text string) *copies.Entry[K, V] {
	e := copies.NewEntry[K, V](key)
	e.Item.NotFound, e.Item.Size = true, uint32(len(text))
	f.Table.Begin(&e.Item)
	return e
}

// passingNotFound is an answer that needed no load, and that nothing stores.
func (f *Fetcher[K, V]) passingNotFound(a *attempt[K, V]) *copies.Entry[K, V] {
	e := f.absence(a.Key, a.Text)
	e.Item.Passing = true
	f.Table.Keep(&e.Item, clock.Now())
	return e
}

// applyExpiresAt gives an item the hard end that its value asks for.
func (f *Fetcher[K, V]) applyExpiresAt(key K, value V, it *copies.Item[V]) (err error) {
	if f.ExpiresAt == nil {
		return nil
	}
	defer tasks.Recover("ExpiresAt", &err)
	if end := f.ExpiresAt(key, value); !end.IsZero() {
		it.EndAt(clock.Now().Add(max(time.Until(end), 0)))
	}
	return nil
}

// recordOf is the L2 form of a value.
func (b *redis[K, V]) recordOf(l *Loaded[K, V], stamp l2.Stamp) l2.Record {
	it, remote := &l.Entry.Item, b.store.Clock.Remote
	return l2.Record{
		NotFound: it.NotFound, HardEnd: it.HardEnd,
		LoadedAt: remote(it.LoadedAt), StaleAt: remote(it.StaleAt), ExpiresAt: remote(it.ExpiresAt),
		Shape: b.f.Values.Shape, Stamp: stamp, Tags: storedTags(it.Tags()), Payload: l.encoded.Payload, Annex: l.encoded.Annex,
	}
}

// otherShape returns the record of a different shape that a fill is to keep, for the other half of a
// rolling deploy: the newest, unless its readers seem to have gone.
func (b *redis[K, V]) otherShape(a *attempt[K, V]) (kept *l2.Record) {
	const abandoned = time.Minute // stale for so long, and not refreshed
	if !a.intact {
		return nil
	}
	now, local := clock.Now(), b.store.Clock.Local
	for _, r := range a.seen.Records() {
		if b.shapes.foreign(r.Shape) && now < min(local(r.ExpiresAt), local(r.StaleAt).Add(abandoned)) &&
			b.f.Table.Judge.Accepts(r.Stamp, r.Tags) && (kept == nil || r.LoadedAt > kept.LoadedAt) {
			kept = &r
		}
	}
	return kept
}

// entryOf is the L1 form of a record, without its value.
func (b *redis[K, V]) entryOf(a *attempt[K, V], r *l2.Record) *copies.Entry[K, V] {
	e, local := copies.NewEntry[K, V](a.Key), b.store.Clock.Local
	it := &e.Item
	it.LoadedAt, it.StaleAt, it.ExpiresAt = local(r.LoadedAt), local(r.StaleAt), local(r.ExpiresAt)
	it.NotFound, it.HardEnd, it.Size = r.NotFound, r.HardEnd, uint32(len(a.Text))
	if len(r.Tags) > 0 {
		it.Extra = &copies.Extra{Tags: r.Tags}
	}
	b.f.Table.Limit(it, a.Text)
	return e
}

// decode gives an item its record's value, if anyone will look at it.
func (b *redis[K, V]) decode(j *job[K, V], a *attempt[K, V], r *l2.Record, it *copies.Item[V]) (err error) {
	if it.NotFound || (j.needsRedis && b.f.ExpiresAt == nil && b.f.Tags == nil) {
		return nil
	}
	encoded := values.Encoded{Payload: r.Payload, Annex: r.Annex}
	if it.Value, err = b.f.Values.Decode(encoded); err != nil {
		return err
	}
	it.Size = b.f.sizeOf(a.Text, encoded)
	return b.f.applyExpiresAt(a.Key, it.Value, it)
}
