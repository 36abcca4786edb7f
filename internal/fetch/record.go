package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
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

	payload  []byte
	outdated bool // so it will not do for those who joined its load late
}

func (l *Loaded[K, V]) cacheable() bool { return l.Err == nil && clock.Now() < l.Entry.Item.ExpiresAt }

// Prepare encodes a value and gives it its life. L1 gets what the bytes decode to, not the original,
// so that every path returns the same.
func (f *Fetcher[K, V]) Prepare(key K, text string, value V) (l Loaded[K, V]) {
	defer tasks.Recover("Tags", &l.Err)
	l.Entry = copies.NewEntry[K, V](key)
	it := &l.Entry.Item
	var encoded values.Encoded
	if encoded, it.Value, l.Err = f.Values.RoundTrip(value); l.Err != nil {
		return Loaded[K, V]{Err: fmt.Errorf("tier: cache %q: %w", f.Fleet.Name, l.Err)}
	}
	l.payload = encoded.Payload
	if it.Size = uint32(len(text) + len(l.payload)); f.Tags != nil {
		tags := slices.Clone(f.Tags(key, value))
		if l.Err = fleet.CheckTags(tags); len(tags) > l2.MaxTags {
			l.Err = fmt.Errorf("tier: cache %q: a value has %d tags and the limit is %d: use fewer, wider tags", f.Fleet.Name, len(tags), l2.MaxTags)
		}
		it.Extra = &copies.Extra{Tags: tags}
	}
	f.Table.Begin(it)
	l.Err = cmp.Or(l.Err, f.applyExpiresAt(key, value, it))
	return l
}

func (f *Fetcher[K, V]) notFound(key K, text string) Loaded[K, V] {
	e := copies.NewEntry[K, V](key)
	e.Item.NotFound, e.Item.Size = true, uint32(len(text))
	f.Table.Begin(&e.Item)
	return Loaded[K, V]{Entry: e}
}

// passingNotFound is an answer that needed no load, and that nothing stores.
func (f *Fetcher[K, V]) passingNotFound(a *attempt[K, V]) *copies.Entry[K, V] {
	e := f.notFound(a.Key, a.Text).Entry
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

// Set stores a value in both tiers. One that cannot be stored still deletes the old value.
func (f *Fetcher[K, V]) Set(ctx context.Context, key K, text string, value V) error {
	flight := f.Table.Join(&copies.Flight[K, V]{Key: key, Text: text, Kind: copies.Private})
	defer flight.Withdraw()
	l := f.Prepare(key, text, value)
	stamp := f.Table.Judge.Terms().Stamp // first, so that the Clear of a bypass that is not known yet voids it
	if !l.cacheable() || f.Table.Judge.BypassLeft() > 0 {
		return errors.Join(l.Err, f.Fleet.Delete(ctx, text))
	}
	stored := &fleet.Value{Install: func() {
		f.Table.Keep(&l.Entry.Item, clock.Now())
		f.Table.InstallSet(flight, l.Entry)
	}}
	if shared, ok := f.backend.(*redis[K, V]); ok {
		shared.warnOfSize(ctx, l.payload)
		stored.Record = shared.recordOf(&l, stamp)
	}
	return f.Fleet.Set(ctx, text, stored)
}

// recordOf is the L2 form of a value.
func (b *redis[K, V]) recordOf(l *Loaded[K, V], stamp l2.Stamp) l2.Record {
	it, remote := &l.Entry.Item, b.store.Clock.Remote
	return l2.Record{
		NotFound: it.NotFound, HardEnd: it.HardEnd,
		LoadedAt: remote(it.LoadedAt), StaleAt: remote(it.StaleAt), ExpiresAt: remote(it.ExpiresAt),
		Shape: b.f.Values.Shape, Stamp: stamp, Tags: it.Tags(), Payload: l.payload,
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
		if r.Shape != b.f.Values.Shape && now < min(local(r.ExpiresAt), local(r.StaleAt).Add(abandoned)) &&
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
	if it.NotFound, it.HardEnd, it.Size = r.NotFound, r.HardEnd, uint32(len(a.Text)+len(r.Payload)); len(r.Tags) > 0 {
		it.Extra = &copies.Extra{Tags: r.Tags}
	}
	b.f.Table.Limit(it, a.Text)
	return e
}

// decode gives an item its record's value, if anyone will look at it.
func (b *redis[K, V]) decode(j *job[K, V], key K, r *l2.Record, it *copies.Item[V]) (err error) {
	if it.NotFound || (j.needsRedis && b.f.ExpiresAt == nil) {
		return nil
	}
	if it.Value, err = b.f.Values.Decode(values.Encoded{Payload: r.Payload}); err != nil {
		return err
	}
	return b.f.applyExpiresAt(key, it.Value, it)
}
