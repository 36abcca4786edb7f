package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/l2"
)

func (a *app) inspectCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "inspect CACHE KEY",
		Short: "Show what Redis holds for a key",
		Long: `Show what Redis holds for a key. It does not see the instances' L1 copies, tell which shape is your build's,
or know of tags that Tags has gained since the entry was stored. Values of the msgpack and JSON codecs,
compressed or not, are shown as JSON.

These states are served, and exit with 0:
  fresh      a value
  stale      a value that the next read will refresh
  not-found  the loader found no such row
These exit with 1:
  locked     an Update is under way
  loading    an instance holds the lease, and has no value yet
  void       a Clear, a tag's deletion or a loss of data has invalidated the entry
  expired    the entry is past its end
  absent     no entry, or bytes that are not one

During a deploy a key may hold two shapes of its value. Both are shown, the later first (entry and other_entry
in JSON), and the state is that of the later one that would be served.

  deadline   what is loaded now expires early: within ReplicaLag of a write, or under an Update's mark
  annex      the size of what is stored beside the codec's bytes, such as the zones of times;
             the value is shown without it` + keysHelp,
		Example: "  tiercache inspect player 7\n  tiercache inspect inventory eu:7 --json   # the fields of a struct key, joined with ':'",
		Args:    arguments(2, 2),
		RunE:    a.connected(a.inspect),
	}
}

func (a *app) inspect(ctx context.Context, c *connection, args []string) error {
	spec, err := c.cache(ctx, args[0])
	if err != nil {
		return err
	}
	text, err := keys.Normalize(spec.Keys, args[1])
	if err != nil {
		return misuse("%v", err)
	}
	if err := c.join(ctx); err != nil {
		return err
	}
	cache, store := c.node.NewCache(spec), c.node.Remote.Store
	key := store.Key(spec.Name, text)
	if err := c.node.Remote.AwaitCheck(ctx, key); err != nil { // a Cluster's master is not believed before its first check
		return unavailable(err)
	}
	entry, err := store.Read(key).Entry()
	if err != nil {
		return unavailable(err)
	}
	found, err := examine(ctx, cache, text, entry, store.Clock.Remote(clock.Now()))
	if err != nil {
		return unavailable(err)
	}
	found.RedisKey, found.Note = key, spellingNote(spec)
	if err := a.print(found); err != nil {
		return err
	}
	if !served(found.State) {
		return errNo
	}
	return nil
}

func served(state string) bool { return state == "fresh" || state == "stale" || state == "not-found" }

// inspection is a key's state. Its times are what is left of each, on Redis's clock.
type inspection struct {
	Cache    string        `json:"cache"`
	Key      string        `json:"key"`
	RedisKey string        `json:"redis_key"`
	State    string        `json:"state"`
	Lease    millis        `json:"lease_ms,omitempty"`
	Lock     millis        `json:"lock_ms,omitempty"`
	Retry    millis        `json:"retry_ms,omitempty"`
	Marker   millis        `json:"replica_lag_ms,omitempty"`
	Bypass   millis        `json:"bypass_ms,omitempty"`
	Entry    *storedRecord `json:"entry,omitempty"`
	Other    *storedRecord `json:"other_entry,omitempty"` // of another shape, and loaded earlier
	Note     string        `json:"note,omitempty"`
}

type storedRecord struct {
	State      string          `json:"state"`
	Shape      string          `json:"shape"` // a fingerprint of the value's type, codec and Version
	VoidedBy   string          `json:"voided_by,omitempty"`
	VoidedTags []string        `json:"voided_tags,omitempty"`
	Age        millis          `json:"age_ms"`
	FreshFor   *millis         `json:"fresh_for_ms"` // nil: never stale
	TimeLeft   *millis         `json:"time_left_ms"` // nil: no end
	Size       int             `json:"size"`
	AnnexSize  int             `json:"annex_size,omitempty"`
	Tags       []string        `json:"tags,omitempty"`
	Codec      string          `json:"codec,omitempty"`
	Value      json.RawMessage `json:"value,omitempty"`
}

type millis int64

// between rounds up, so that only a time that has come is zero.
func between(from, to l2.Time) millis { return millis(max(to-from+999, 0) / 1000) }

func until(now, end l2.Time) *millis {
	if end == 0 {
		return nil
	}
	return new(between(now, end))
}

func (m millis) String() string {
	if m == forever {
		return "Forever"
	}
	return (time.Duration(m) * time.Millisecond).String()
}

// inSeconds rounds up.
func (m millis) inSeconds() string { return ((m + 999) / 1000 * 1000).String() }

func (m *millis) over() bool { return m != nil && *m == 0 }

func examine(ctx context.Context, cache *fleet.Cache, text string, entry l2.Entry, now l2.Time) (_ inspection, err error) {
	guard := entry.Guard()
	found := inspection{
		Cache: cache.Name, Key: text,
		Lease: between(now, guard.Lease), Lock: between(now, guard.Lock), Retry: between(now, guard.Rest), Marker: between(now, guard.Marker),
		Bypass: millis(cache.Judge.BypassLeft().Milliseconds()),
	}
	records := entry.Records()
	slices.SortStableFunc(records, func(a, b l2.Record) int { return cmp.Compare(b.LoadedAt, a.LoadedAt) })
	if len(records) > 0 {
		found.Entry, err = describeRecord(ctx, cache, records[0], now)
	}
	if len(records) > 1 && err == nil {
		found.Other, err = describeRecord(ctx, cache, records[1], now)
	}
	if err != nil {
		return inspection{}, err
	}
	switch {
	case found.Lock > 0:
		found.State = "locked"
	case found.Entry == nil && found.Lease > 0:
		found.State = "loading"
	case found.Entry == nil:
		found.State = "absent"
	case found.Other != nil && served(found.Other.State) && !served(found.Entry.State):
		found.State = found.Other.State
	default:
		found.State = found.Entry.State
	}
	return found, nil
}

func (e *storedRecord) state(notFound bool) string {
	switch {
	case e.VoidedBy != "":
		return "void"
	case e.TimeLeft.over():
		return "expired"
	case notFound:
		return "not-found"
	case e.FreshFor.over():
		return "stale"
	}
	return "fresh"
}

func describeRecord(ctx context.Context, cache *fleet.Cache, r l2.Record, now l2.Time) (e *storedRecord, err error) {
	e = &storedRecord{
		Age: between(r.LoadedAt, now), FreshFor: until(now, r.StaleAt), TimeLeft: until(now, r.ExpiresAt),
		Size: len(r.Payload), AnnexSize: len(r.Annex), Tags: r.Tags, Shape: fmt.Sprintf("%016x", r.Shape),
	}
	if !r.NotFound {
		e.Codec = cache.Codec
		e.Value, _ = payloadJSON(cache.Codec, r.Payload)
	}
	switch {
	case !cache.Judge.SpansEpoch(r.Stamp.Epoch):
		e.VoidedBy = "epoch"
	case !cache.Judge.Accepts(r.Stamp, nil):
		e.VoidedBy = "clear"
	default:
		if e.VoidedTags, err = voidedTags(ctx, cache, r); len(e.VoidedTags) > 0 {
			e.VoidedBy = "tags"
		}
	}
	e.State = e.state(r.NotFound)
	return e, err
}

// voidedTags returns those of a record's tags that would each void it alone.
func voidedTags(ctx context.Context, cache *fleet.Cache, r l2.Record) (voided []string, err error) {
	for _, tag := range r.Tags {
		accepted, err := cache.Accepts(ctx, &l2.Record{Stamp: r.Stamp, Tags: []string{tag}}, nil)
		if err != nil {
			return nil, err
		}
		if !accepted {
			voided = append(voided, tag)
		}
	}
	return voided, nil
}

func (i inspection) String() string {
	var lines []string
	row := func(shown bool, name string, value ...any) {
		if shown {
			lines = append(lines, fmt.Sprintf("%-12s%s", name, fmt.Sprint(value...)))
		}
	}
	row(true, "key", words(i.RedisKey))
	row(true, "state", i.State)
	row(i.Lock > 0, "lock", "held by an Update; ends in ", i.Lock, " unless renewed")
	row(i.Lease > 0, "lease", "held by a load; ends in ", i.Lease, " unless renewed")
	row(i.Lease == 0, "lease", "none")
	row(i.Retry > 0, "refresh", "failed; the next may begin in ", i.Retry)
	row(i.Marker > 0, "deadline", "after a write, what is loaded now expires in ", i.Marker)
	row(i.Bypass > 0, "bypass", "reads go to the loader; ends in ", i.Bypass.inSeconds())
	for _, e := range []*storedRecord{i.Entry, i.Other} {
		if e == nil {
			break
		}
		row(i.Other != nil, "shape", e.Shape, ", ", e.State)
		row(e.VoidedBy == "epoch", "voided by", "a new epoch, begun when Redis lost data")
		row(e.VoidedBy == "clear", "voided by", "a Clear")
		row(e.VoidedBy == "tags", "voided by", "the deletion of ", words(e.VoidedTags...))
		row(true, "age", e.Age)
		row(e.FreshFor != nil && e.VoidedBy == "", "fresh for", e.FreshFor)
		row(e.TimeLeft != nil, "time left", e.TimeLeft)
		row(e.TimeLeft == nil, "time left", "no end")
		row(true, "size", count(e.Size, "byte"))
		row(e.AnnexSize > 0, "annex", count(e.AnnexSize, "byte"), " of what the codec cannot store, such as the zones of times; not in the value shown")
		row(len(e.Tags) > 0, "tags", words(e.Tags...))
		if e.Value != nil {
			row(true, "value", asJSON(e.Value))
		}
		row(e.Value == nil && e.Codec != "", "value", "cannot be shown as JSON; the codec is ", words(e.Codec))
	}
	row(i.Note != "", "note", i.Note)
	return strings.Join(lines, "\n")
}
