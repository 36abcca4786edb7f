// Package stream runs a feed on a Redis stream, as a member of a consumer group.
package stream

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/retry"
)

// Options configures [Consume].
type Options struct {
	// Redis holds the stream: standalone, Sentinel or Cluster. Required. Consume keeps one of its
	// connections busy.
	Redis redis.UniversalClient
	// Stream is the stream's key. Required.
	Stream string
	// Trim removes the entries that every group of the stream has acknowledged. Leave it off if
	// something reads the stream without a group. Default false: the producer trims.
	Trim bool
	// Group is the consumer group, which is created if need be and starts at the oldest entry.
	// That clears the feed's caches that have a loader, since the stream may have been lost with
	// messages in it. All its members must have the same rules. Default "tier".
	Group string
	// ClaimAfter is how long a message stays with a consumer that does not acknowledge it, before
	// another takes it. Default 5 s.
	ClaimAfter time.Duration
	// SetAside is the stream that keeps the last 1,000 unreadable messages, with the fields reason,
	// stream, id and message (its first 16 KiB, with every column that was sent). Default Stream + ":unreadable".
	SetAside string
	// Logger hears of outages and unreadable messages. Default slog.Default().
	Logger *slog.Logger
}

// Consume applies the stream's messages until ctx ends, and then returns nil as soon as the Redis
// command under way has returned. Every instance may run it: each message goes to one of them, and
// is acknowledged only after its invalidation has reached Redis.
//
// An entry holds its message in its only field, or in the field "value". Outages are retried. An
// error means that the options are wrong or the Redis client was closed.
func Consume(ctx context.Context, f *feed.Feed, opts Options) error {
	c, err := newConsumer((*change.Rules)(f), opts)
	if err != nil {
		return fmt.Errorf("stream: %w", err)
	}
	defer c.monitor.Stopped()
	for ctx.Err() == nil {
		err := c.step(ctx)
		c.monitor.Stepped(err == nil)
		switch {
		case err == nil:
			c.health.Worked(ctx)
		case ctx.Err() != nil:
		case errors.Is(err, redis.ErrClosed):
			return fmt.Errorf("stream: %w: end the context before closing it", err)
		case redis.HasErrorPrefix(err, "WRONGTYPE"):
			return fmt.Errorf("stream: the key %q is not a stream: choose another Options.Stream", opts.Stream)
		default:
			c.health.Failed(ctx, err)
			retry.Sleep(ctx, retry.Pause)
		}
	}
	return nil
}

func newConsumer(rules *change.Rules, opts Options) (*consumer, error) {
	opts.Group = cmp.Or(opts.Group, "tier")
	opts.ClaimAfter = cmp.Or(opts.ClaimAfter, 5*time.Second)
	opts.SetAside = cmp.Or(opts.SetAside, opts.Stream+":unreadable")
	opts.Logger = cmp.Or(opts.Logger, slog.Default()).With("stream", opts.Stream)
	switch {
	case !rules.Valid():
		return nil, errors.New("no feed: make one with feed.New")
	case opts.Stream == "":
		return nil, errors.New("Options.Stream is empty: give the stream's key")
	case opts.SetAside == opts.Stream:
		return nil, errors.New("Options.SetAside is the stream itself, which would read its own rejects for ever: choose another key")
	case opts.ClaimAfter < time.Millisecond:
		return nil, fmt.Errorf("Options.ClaimAfter is %v: give a millisecond or more, such as 5*time.Second", opts.ClaimAfter)
	}
	if err := retry.CheckRedis(opts.Redis); err != nil {
		return nil, err
	}
	return &consumer{
		Options: opts, monitor: rules.Monitor("stream", opts.Stream), name: rand.Text(), claimFrom: start,
		health: retry.Health{Logger: opts.Logger, Redis: opts.Redis},
	}, nil
}
