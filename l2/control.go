package l2

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation"
)

// MaxTagRecords is how many tag deletions every instance mirrors. Tagged entries older than that miss,
// unless their cache has asked for a RetentionTarget.
const MaxTagRecords = 100_000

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

// Void records that the targets' entries are void, and publishes the message. It returns the new stamp, and the counter before.
func (s *Store) Void(ctx context.Context, known Stamp, message []byte, targets []Target) (now Stamp, before int64, err error) {
	args := []any{s.channel, message, known.Epoch, known.Counter, MaxTagRecords}
	for _, target := range targets {
		args = append(args, string(target))
	}
	c := recordScript.call([]string{s.ControlKey()}, args...)
	c.logs(&invalidation.Write{Action: invalidation.Voided})
	if err := s.do(ctx, c); err != nil {
		return Stamp{}, 0, err
	}
	r := c.reply()
	if r.int(0) == 0 {
		return Stamp{}, 0, ErrBehind
	}
	return Stamp{Epoch: r.int(0), Counter: r.int(2)}, r.int(1), nil
}
