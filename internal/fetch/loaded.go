package fetch

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/internal/values"
)

// loaded is an answer from the loader or from Set, ready for both tiers.
type loaded struct {
	item    *copies.Item
	encoded values.Encoded
	err     error

	status   status
	offered  bool // to its flight's leader, for when the fill has been sent
	outdated bool // so it will not do for those who joined its load late
}

// status is what the backend made of it.
type status uint8

const (
	notStored   status = iota // the load failed
	stored                    // L1 keeps it too
	unconfirmed               // the backend did not answer, and may still have the old value
	uncacheable               // it has no life left, and the old value goes
	overtaken                 // the key was invalidated during the load
)

func (l *loaded) cacheable() bool { return l.err == nil && clock.Now() < l.item.ExpiresAt }

func failures(err error, n int) []loaded {
	if err == nil {
		return nil
	}
	return slices.Repeat([]loaded{{err: err}}, n)
}

// prepare encodes a value and gives it its life. L1 gets what the bytes decode to, not the original,
// so that every path returns the same.
func (f *Fetcher) prepare(key copies.Key, value any) loaded {
	it := f.Table.NewItem(key)
	encoded, err := f.Values.RoundTrip(value, f.Table.Value(it))
	if err != nil {
		return loaded{err: fmt.Errorf("tier: cache %q: %w", f.Fleet.Name, err)}
	}
	it.Size = f.sizeOf(key, encoded)
	if f.Tags != nil {
		var tags []string
		tags, err = f.tagsOf(key, value)
		it.Extra = &copies.Extra{Tags: fleet.OwnTags(tags)}
	}
	f.Table.Begin(it)
	f.outdate(it)
	return loaded{item: it, encoded: encoded, err: cmp.Or(err, f.applyExpiresAt(key, value, it))}
}

// sizeOf is what an answer counts against L1Bytes.
func (f *Fetcher) sizeOf(key copies.Key, e values.Encoded) uint32 {
	return uint32(len(key.Text) + f.Values.Size(e.Payload) + len(e.Annex))
}

// applyExpiresAt gives an item the hard end that its value asks for.
func (f *Fetcher) applyExpiresAt(key copies.Key, value any, it *copies.Item) (err error) {
	if f.ExpiresAt == nil {
		return nil
	}
	defer tasks.Recover("ExpiresAt", &err)
	if end := f.ExpiresAt(key, value); !end.IsZero() {
		it.EndAt(clock.Now().Add(max(time.Until(end), 0)))
	}
	return nil
}

// notFound is a loader's answer that there is no such row.
func (f *Fetcher) notFound(key copies.Key) loaded {
	it := f.absence(key)
	if f.Tags != nil {
		it.Extra = &copies.Extra{Tags: fleet.OwnTags(f.tagsOfMissing(key))}
	}
	return loaded{item: it}
}

// passingNotFound is an answer that needed no load, and that nothing stores.
func (f *Fetcher) passingNotFound(key copies.Key) *copies.Item {
	it := f.absence(key)
	it.Passing = true
	f.Table.Keep(it, clock.Now())
	return it
}

func (f *Fetcher) absence(key copies.Key) *copies.Item {
	it := f.Table.NewItem(key)
	it.NotFound, it.Size = true, uint32(len(key.Text))
	f.Table.Begin(it)
	f.outdate(it)
	return it
}
