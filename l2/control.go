package l2

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/clock"
)

// MaxTagRecords is how many tag deletions every instance mirrors. Tagged entries older than that miss,
// unless their cache has asked for a RetentionTarget.
const MaxTagRecords = 100_000

const recordsPerPage = 2000

// Target names what a control record voids.
type Target string

// AllTags is the target of every tagged entry.
const AllTags Target = "floor"

// CacheTarget is the target of one cache's entries.
func CacheTarget(name string) Target { return Target("c:" + name) }

// TagTarget is the target of the entries that carry a tag.
func TagTarget(tag string) Target { return Target("t:" + tag) }

// RetentionTarget has Redis keep each deletion of a tag for so long, for TagsDeleted. It voids nothing.
func RetentionTarget(d time.Duration) Target {
	return Target(retentionPrefix + digits(d.Microseconds()))
}

const retentionPrefix = "c:#tags="

// Retains reports whether s is a RetentionTarget.
func (s Target) Retains() bool { return strings.HasPrefix(string(s), retentionPrefix) }

// LineageTarget has as its counter the first epoch since which the control record has lost nothing. It
// is absent while that is the present one.
const LineageTarget Target = "c:#lineage"

// Tag returns the tag of a TagTarget.
func (s Target) Tag() (string, bool) { return strings.CutPrefix(string(s), "t:") }

// Cache returns the name in a CacheTarget.
func (s Target) Cache() (string, bool) { return strings.CutPrefix(string(s), "c:") }

// ControlKey is the Redis key of the control record.
func (s *Store) ControlKey() string { return s.internalKey("control") }

// Counter reads the control record's counter, which grows with every Void and every new epoch. It is
// 0 if there is no record.
func (s *Store) Counter(ctx context.Context) (int64, error) {
	c := command("zscore", s.ControlKey(), "counter")
	if err := s.do(ctx, c); err != nil && !errors.Is(err, redis.Nil) {
		return 0, err
	}
	score, _ := c.Float64()
	return -int64(score), nil
}

// TagsDeleted returns the counter at the last deletion of any of the tags, and that up to which Redis
// may have forgotten some.
func (s *Store) TagsDeleted(ctx context.Context, tags []string) (last, forgotten int64, err error) {
	targets := make([]any, len(tags))
	for i, tag := range tags {
		targets[i] = string(TagTarget(tag))
	}
	c := deletedScript.call([]string{s.ControlKey()}, targets...)
	if err := s.do(ctx, c); err != nil {
		return 0, 0, err
	}
	return c.reply().int(0), c.reply().int(1), nil
}

// Void records that the targets' entries are void. It returns the new stamp, and the counter before.
func (s *Store) Void(ctx context.Context, known Stamp, message []byte, targets []Target) (now Stamp, before int64, err error) {
	args := []any{known.Epoch, known.Counter, MaxTagRecords}
	for _, target := range targets {
		args = append(args, string(target))
	}
	c := s.publishing(recordScript, []string{s.ControlKey()}, message, args...)
	if err := s.do(ctx, c); err != nil {
		return Stamp{}, 0, err
	}
	r := c.reply()
	if r.int(1) == 0 {
		return Stamp{}, 0, ErrBehind
	}
	return Stamp{Epoch: r.int(1), Counter: r.int(3)}, r.int(2), nil
}

// Pulse is what an instance sends with a heartbeat.
type Pulse struct {
	Known    Stamp  // the newest that it has heard of
	Synced   int64  // the counter up to which it has every record
	Echo     []byte // published to its inbox
	NewEpoch []byte // published to all, if this beat begins an epoch
	Thorough bool   // check every write that it knows of, not only the last
	GiveUp   bool   // if something is lost, begin a new epoch in place of reporting it
}

// Control is the control record, as far as it is news.
type Control struct {
	Stamp   Stamp
	Records []Voided // tags are oldest first
	Loss    *Loss    // if set, the rest is empty
}

// Voided says that a target's entries with an older counter are void.
type Voided struct {
	Target  Target
	Counter int64
}

// Beat proves that Redis takes writes, learns its clock, and fetches the records that are missing.
// If Redis has lost writes that this instance knows of, it reports that.
func (s *Store) Beat(ctx context.Context, p Pulse) (Control, error) {
	var control Control
	for {
		c := s.beat(p)
		sent := clock.Now()
		c.once = p.Known.Epoch == 0 // go-redis would retry a replica's refusal until it looked like a timeout
		if err := s.express(ctx, c); err != nil {
			return Control{}, err
		}
		r := c.reply()
		s.Clock.observe(Time(r.int(0)), sent, clock.Now())
		if r.int(1) == 0 {
			return Control{Loss: parseLoss(r[2:])}, nil
		}
		if r.int(1) != control.Stamp.Epoch {
			control.Records = nil
		}
		control.Stamp = Stamp{Epoch: r.int(1), Counter: r.int(2)}
		for others, i := r.list(3), 0; i < len(others); i += 2 {
			if name := others.text(i); name != "epoch" && name != "counter" {
				control.Records = append(control.Records, Voided{Target(name), -others.int(i + 1)})
			}
		}
		tags := r.list(4)
		for i := 0; i < len(tags); i += 2 {
			control.Records = append(control.Records, Voided{Target(tags.text(i)), tags.int(i + 1)})
		}
		if len(tags) < 2*recordsPerPage {
			return control, nil
		}
		p = Pulse{Known: control.Stamp, Synced: tags.int(len(tags) - 1), NewEpoch: p.NewEpoch}
	}
}

func (s *Store) beat(p Pulse) *call {
	keys := []string{s.ControlKey()}
	args := []any{s.Inbox(s.cfg.Self), p.Echo, s.channel, p.NewEpoch, p.Known.Epoch, p.Known.Counter, p.Synced, recordsPerPage, !p.GiveUp}
	if s.history != nil {
		keys, args = append(keys, s.history.key), s.history.appendMarks(args, p.Thorough)
	}
	return beatScript.call(keys, args...)
}
