package stream

import (
	"context"
	_ "embed"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/retry"
)

const (
	batchSize         = 500
	defaultClaimAfter = 5 * time.Second
	minRound          = 250 * time.Millisecond
)

//go:embed forget.lua
var forgetSource string

var forgetScript = redis.NewScript(forgetSource)

// consumer is one member of a group. All its commands have one key, for Cluster.
type consumer struct {
	Options
	rules   *change.Rules
	monitor *change.Monitor
	pacer   *change.Pacer
	group   group
	name    string
	health  retry.Health

	// held is retried from memory: reading it again would reset its idle time, and so keep it
	// from a healthier consumer.
	held []redis.XMessage
	// done are the ids that are yet to be acknowledged. They wait while a clear is owed, which would end with the process.
	done map[string]struct{}

	wasMember bool // its group has existed

	gap       gap   // until it is in the pacer's hands
	accounted int64 // so many of the stream's entries, from its very first, have been delivered or cleared for

	upkeepAt    time.Time
	claimFrom   string // where the search for abandoned messages stands
	sightings   map[string]sighting
	warnAt      time.Time
	gapWarnings map[string]time.Time // by reason
	trimFailed  bool
}

// round is the time between two upkeeps.
func (c *consumer) round() time.Duration {
	if c.group.alone { // other programs judge by their own rounds whether it lives
		return min(max(c.ClaimAfter/2, minRound), defaultClaimAfter/2)
	}
	return max(c.ClaimAfter/2, minRound)
}

// block is how long a read waits: a small part of a round, and short because go-redis does not interrupt one when its
// context ends.
func (c *consumer) block() time.Duration { return min(c.round()/10, minRound) }

// step takes one batch of messages through to its acknowledgement.
func (c *consumer) step(ctx context.Context) error {
	if len(c.held) == 0 && c.gap == (gap{}) {
		if err := c.fetch(ctx); err != nil {
			c.sightings, c.upkeepAt = nil, time.Time{}
			return err
		}
	}
	if err := c.apply(ctx, c.held); err != nil {
		return err
	}
	c.held = nil
	return c.acknowledge(ctx)
}

func (c *consumer) fetch(ctx context.Context) (err error) {
	if time.Now().Before(c.upkeepAt) {
		c.held, err = c.read(ctx)
	} else {
		c.held, err = c.upkeep(ctx)
	}
	if redis.HasErrorPrefix(err, "NOGROUP") || redis.HasErrorPrefix(err, "UNBLOCKED the stream key") {
		c.upkeepAt, c.accounted = time.Time{}, 0
		return c.join(ctx)
	}
	return err
}

// upkeep comes before the first read, and once in each round. It returns the messages that others have abandoned.
func (c *consumer) upkeep(ctx context.Context) ([]redis.XMessage, error) {
	if err := c.announce(ctx); err != nil {
		return nil, err
	}
	c.wasMember = true
	stream, groups, err := c.survey(ctx)
	if err != nil {
		return nil, err
	}
	c.checkCursor(ctx, stream, groups)
	entries, err := c.claim(ctx, stream)
	if err == nil && c.claimFrom == start {
		c.upkeepAt = time.Now().Add(c.round())
		// Only tidiness, so a failure must not hold up the messages.
		_ = forgetScript.Run(ctx, c.Redis, []string{c.Stream}, c.group.name, (c.ClaimAfter+minRound).Milliseconds()*2).Err()
		c.retire(ctx, stream, groups)
		c.trim(ctx)
	}
	return entries, err
}

func (c *consumer) read(ctx context.Context) ([]redis.XMessage, error) {
	streams, err := c.Redis.XReadGroup(ctx, &redis.XReadGroupArgs{
		Group: c.group.name, Consumer: c.name, Streams: []string{c.Stream, ">"}, Count: batchSize, Block: c.block(),
	}).Result()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	if err != nil || len(streams) == 0 || len(streams[0].Messages) == 0 {
		return nil, err
	}
	// If the check fails they stay pending, and whoever claims them checks again.
	if err := c.checkRead(ctx, streams[0].Messages); err != nil {
		return nil, err
	}
	return streams[0].Messages, nil
}

// claim takes over messages that have waited too long, whoever has them.
func (c *consumer) claim(ctx context.Context, stream extent) ([]redis.XMessage, error) {
	if c.oldestPendingIsGone(ctx) { // XAUTOCLAIM tells of it only once
		c.gap = trimmedPending
		if err := c.clearAhead(ctx); err != nil {
			return nil, err
		}
	}
	entries, next, trimmed, err := c.Redis.XAutoClaimWithDeleted(ctx, &redis.XAutoClaimArgs{
		Stream: c.Stream, Group: c.group.name, Consumer: c.name, MinIdle: c.ClaimAfter, Start: c.claimFrom, Count: batchSize,
	}).Result()
	if err != nil {
		return nil, err
	}
	c.claimFrom = next
	entries = slices.DeleteFunc(entries, func(entry redis.XMessage) bool {
		_, done := c.done[entry.ID]
		return done
	})
	switch {
	case len(trimmed) > 0:
		c.gap = trimmedPending
	case len(entries) > 0 && stream.removed > 0 && entries[0].ID == stream.first: // its reader may have ended with a clear in hand
		c.gap = trimmedUnread
	}
	return entries, nil
}
