package stream

import (
	"context"
	_ "embed"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/retry"
)

const (
	batchSize = 500
	// block is short because go-redis does not interrupt a read when its context ends.
	block = 250 * time.Millisecond

	start = "0-0"

	trimmedEarly = "messages were trimmed before they were applied"
)

//go:embed forget.lua
var forgetSource string

var forgetScript = redis.NewScript(forgetSource)

// consumer is one member of the group. All its commands have one key, for Cluster.
type consumer struct {
	Options
	monitor *change.Monitor
	name    string
	health  retry.Health

	// held is retried from memory: reading it again would reset its idle time, and so keep it
	// from a healthier consumer.
	held       []redis.XMessage
	claimFrom  string // where the search for abandoned messages stands
	claimAt    time.Time
	gap        string // how messages may have been lost, until the caches are cleared for it
	warnAt     time.Time
	trimFailed bool
}

// step takes one batch of messages through to its acknowledgement.
func (c *consumer) step(ctx context.Context) error {
	if len(c.held) == 0 {
		fetch := c.read
		if !time.Now().Before(c.claimAt) {
			fetch = c.claim
		}
		var err error
		c.held, err = fetch(ctx)
		switch {
		case redis.HasErrorPrefix(err, "NOGROUP"):
			c.gap = "the group is new, or the stream was deleted or evicted"
			err = c.createGroup(ctx)
		case redis.HasErrorPrefix(err, "UNBLOCKED the stream key"):
			c.gap = "the stream was deleted or evicted"
			err = c.createGroup(ctx)
		}
		if err != nil {
			return err
		}
	}
	if err := c.apply(ctx, c.held); err != nil {
		return err
	}
	c.held = nil
	return nil
}

// clearAhead comes before a command that removes the evidence of lost messages, since c.gap ends with
// the process. The clear for c.gap still follows, for what is lost between the two.
func (c *consumer) clearAhead(ctx context.Context) error {
	batch := c.monitor.NewBatch(c.Logger)
	batch.DoubtAll(change.Gap)
	return batch.Apply(ctx)
}

func (c *consumer) createGroup(ctx context.Context) error {
	if err := c.clearAhead(ctx); err != nil {
		return err
	}
	err := c.Redis.XGroupCreateMkStream(ctx, c.Stream, c.Group, start).Err()
	if redis.HasErrorPrefix(err, "BUSYGROUP") {
		return nil
	}
	return err
}

func (c *consumer) read(ctx context.Context) ([]redis.XMessage, error) {
	streams, err := c.Redis.XReadGroup(ctx, &redis.XReadGroupArgs{
		Group: c.Group, Consumer: c.name, Streams: []string{c.Stream, ">"}, Count: batchSize, Block: block,
	}).Result()
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	if err != nil || len(streams) == 0 {
		return nil, err
	}
	return streams[0].Messages, nil
}

// claim takes over messages that have waited too long, whoever has them.
func (c *consumer) claim(ctx context.Context) ([]redis.XMessage, error) {
	if c.oldestPendingIsGone(ctx) { // XAUTOCLAIM tells of it only once
		c.gap = trimmedEarly
		if err := c.clearAhead(ctx); err != nil {
			return nil, err
		}
	}
	entries, next, trimmed, err := c.Redis.XAutoClaimWithDeleted(ctx, &redis.XAutoClaimArgs{
		Stream: c.Stream, Group: c.Group, Consumer: c.name, MinIdle: c.ClaimAfter, Start: c.claimFrom, Count: batchSize,
	}).Result()
	if err != nil {
		return nil, err
	}
	if len(trimmed) > 0 {
		c.gap = trimmedEarly
	}
	if c.claimFrom = next; next == start {
		c.claimAt = time.Now().Add(max(c.ClaimAfter/2, block))
		// Only tidiness, so a failure must not hold up the messages.
		_ = forgetScript.Run(ctx, c.Redis, []string{c.Stream}, c.Group, (c.ClaimAfter+block).Milliseconds()*2).Err()
		c.trim(ctx)
	}
	return entries, nil
}

// oldestPendingIsGone reports whether the stream has been trimmed past a message that is not acknowledged.
// A failure counts as no, since an ACL may forbid these commands and the claim still finds the loss.
func (c *consumer) oldestPendingIsGone(ctx context.Context) bool {
	pending, err := c.Redis.XPending(ctx, c.Stream, c.Group).Result()
	if err != nil || pending.Count == 0 {
		return false
	}
	id := pending.Lower
	if found, err := c.Redis.XRange(ctx, c.Stream, id, id).Result(); err != nil || len(found) > 0 {
		return false
	}
	// Another consumer may have acknowledged it, and then trimmed it.
	still, err := c.Redis.XPendingExt(ctx, &redis.XPendingExtArgs{Stream: c.Stream, Group: c.Group, Start: id, End: id, Count: 1}).Result()
	return err == nil && len(still) > 0
}
