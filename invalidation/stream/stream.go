package stream

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/retry"
)

// Options configures [Consume].
type Options struct {
	// Redis holds the stream: standalone, Sentinel or Cluster. Consume keeps one of its connections
	// busy. Default: that of the caches.
	Redis redis.UniversalClient
	// Stream is the stream's key. Required.
	Stream string
	// Trim removes the entries that every group of the stream has acknowledged. Leave it off if
	// something reads the stream without a group. Default false: the producer trims.
	Trim bool
	// Prefix is the fleet's: each fleet hears every message. Default: that of the caches, or else "tier".
	Prefix string
	// Group begins the consumer group's name, which goes on with Prefix and a digest of the rules. Programs
	// that have one prefix, but are not releases of one program, should each have their own. Default "tier".
	Group string
	// ClaimAfter is how long a message stays with a consumer that does not acknowledge it, before
	// another takes it. A group that is unused for six times as long is removed. Default 5 s.
	ClaimAfter time.Duration
	// SetAside is the stream that keeps the last 1,000 unreadable messages, with the fields reason,
	// stream, id and message (its first 16 KiB, with every column that was sent). Default Stream + ":unreadable".
	SetAside string
	// Logger hears of outages and unreadable messages. Default slog.Default().
	Logger *slog.Logger
}

// Consume applies the stream's messages until ctx ends or a cache's Client closes, and then returns nil as
// soon as the Redis command under way has returned. Every instance may run it: each message goes to one
// of those with the same rules, and is acknowledged only after its invalidation has reached Redis. An
// instance with a LocalOnly cache gets every message.
//
// When the rules change, the new ones go on from where the old ones stand, and only the cache of a new
// rule is cleared.
//
// An entry holds its message in its only field, or in the field "value". Outages are retried. An
// error means that the options are wrong or the Redis client was closed.
func Consume(ctx context.Context, f *feed.Feed, opts Options) error {
	c, err := newConsumer((*change.Rules)(f), opts)
	if err == nil {
		err = c.run(ctx)
	}
	if err != nil {
		return fmt.Errorf("stream: %w", err)
	}
	return nil
}

func (c *consumer) run(ctx context.Context) error {
	ctx, done := c.rules.WhileOpen(ctx)
	defer done()
	defer c.monitor.Stopped()
	defer c.leave(ctx)
	for ctx.Err() == nil {
		err := c.step(ctx)
		c.monitor.Stepped(err == nil)
		switch {
		case err == nil:
			c.health.Worked(ctx)
		case ctx.Err() != nil:
		case change.IsClosed(err):
			c.Logger.WarnContext(ctx, "tiercache: stream consumer ends, because a cache of its feed is closed", "error", err)
			return nil
		case errors.Is(err, redis.ErrClosed):
			return fmt.Errorf("%w: end the context, or close the tier.Client, before closing it", err)
		case redis.HasErrorPrefix(err, "WRONGTYPE"):
			return fmt.Errorf("the key %q is not a stream: choose another Options.Stream", c.Stream)
		default:
			c.health.Failed(ctx, err)
			retry.Sleep(ctx, retry.Pause)
		}
	}
	return nil
}

var validPrefix = regexp.MustCompile(`^[A-Za-z0-9_.-]+$`)

func newConsumer(rules *change.Rules, opts Options) (*consumer, error) {
	if !rules.Valid() {
		return nil, errors.New("no feed: make one with feed.New")
	}
	rdb, prefix := rules.Fleet()
	opts.Redis, opts.Prefix = cmp.Or(opts.Redis, rdb), cmp.Or(opts.Prefix, prefix, "tier")
	opts.Group = cmp.Or(opts.Group, "tier")
	opts.ClaimAfter = cmp.Or(opts.ClaimAfter, defaultClaimAfter)
	opts.SetAside = cmp.Or(opts.SetAside, opts.Stream+":unreadable")
	opts.Logger = cmp.Or(opts.Logger, slog.Default()).With("stream", opts.Stream)
	switch {
	case !validPrefix.MatchString(opts.Prefix):
		return nil, fmt.Errorf("Options.Prefix is %q: use letters, digits, '_', '.' and '-'", opts.Prefix)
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
	monitor := rules.Monitor("stream", opts.Stream)
	group, err := groupOf(rules, opts)
	return &consumer{
		Options: opts, rules: rules, monitor: monitor, pacer: monitor.NewPacer(), group: group, name: rand.Text(),
		health: retry.Health{Logger: opts.Logger, Redis: opts.Redis},
		done:   map[string]struct{}{}, gapWarnings: map[string]time.Time{}, claimFrom: start,
	}, err
}
