// Package binlog runs a feed on the binary log of MySQL or MariaDB, read as a replica reads it.
package binlog

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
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

// Options configures [Follow].
type Options struct {
	// Redis holds the election and the position: standalone, Sentinel or Cluster. Required.
	Redis redis.UniversalClient
	// Prefix begins the follower's Redis key. Give that of the caches. Default "tier".
	Prefix string
	// Addr is the database server's host:port. Required.
	Addr string
	// User needs REPLICATION SLAVE, REPLICATION CLIENT, and SELECT on the rules' tables, whose
	// column names it reads. Required.
	User string
	// Password is the user's. Default none.
	Password string
	// TLS secures the connections to the database. Default nil: no TLS.
	TLS *tls.Config
	// Lease is how long a dead follower keeps the others waiting. Default 3 s.
	Lease time.Duration
	// Logger hears of elections, outages and cleared caches. Default slog.Default().
	Logger *slog.Logger
}

// Follow invalidates the rows that the database changes, until ctx ends; it then hands over and
// returns nil. Every instance may run it. Of those with the same Prefix, Addr and rules, one is
// active, and another resumes from its position in Redis. Without a usable position, as on the
// first run, it clears the caches of the feed's tables and follows from the end of the log.
//
// Outages are retried. An error comes at the start, and names an option, a rule, a privilege or a
// server setting to change; or it says that the Redis client was closed.
func Follow(ctx context.Context, f *feed.Feed, opts Options) error {
	fol, err := newFollower((*change.Rules)(f), opts)
	if err != nil {
		return fmt.Errorf("binlog: %w", err)
	}
	if err := fol.admit(ctx); err != nil {
		return fmt.Errorf("binlog: %s: %w", opts.Addr, err)
	}
	for ctx.Err() == nil {
		if err := fol.attempt(ctx); errors.Is(err, redis.ErrClosed) && ctx.Err() == nil {
			return fmt.Errorf("binlog: %w: end the context before closing it", err)
		}
		retry.Sleep(ctx, min(fol.Lease/6, time.Second))
	}
	return nil
}

type follower struct {
	Options
	rules *change.Rules
	key   string

	election, following retry.Health
}

var (
	validPrefix = regexp.MustCompile(`^[A-Za-z0-9_.-]+$`)
	validAddr   = regexp.MustCompile(`^[^@/\s]+:\d+$`)
)

func newFollower(rules *change.Rules, opts Options) (*follower, error) {
	const minLease = 100 * time.Millisecond
	opts.Prefix = cmp.Or(opts.Prefix, "tier")
	opts.Lease = cmp.Or(opts.Lease, 3*time.Second)
	switch {
	case !rules.Valid():
		return nil, errors.New("no feed: make one with feed.New")
	case len(rules.WithTables()) == 0:
		return nil, errors.New("no rule names a table: add one with feed.Table")
	case !validAddr.MatchString(opts.Addr): // not quoted: a DSN holds a password
		return nil, errors.New(`Options.Addr is not host:port: write it as "db:3306", with no user or database`)
	case opts.User == "":
		return nil, errors.New("Options.User is empty: give the database user")
	case !validPrefix.MatchString(opts.Prefix):
		return nil, fmt.Errorf("Options.Prefix is %q: use letters, digits, '_', '.' and '-'", opts.Prefix)
	case opts.Lease < minLease:
		return nil, fmt.Errorf("Options.Lease is %v: give %v or more, such as 3*time.Second", opts.Lease, minLease)
	}
	opts.Logger = cmp.Or(opts.Logger, slog.Default()).With("database", opts.Addr)
	// Followers with other rules must not stand in for these. '#' is in no cache's name.
	identity := sha256.Sum256([]byte(opts.Addr + "\n" + rules.Describe()))
	return &follower{
		Options: opts, rules: rules, key: fmt.Sprintf("%s:#binlog:%x", opts.Prefix, identity[:8]),
		election:  retry.Health{Logger: opts.Logger.With("task", "election"), Redis: opts.Redis},
		following: retry.Health{Logger: opts.Logger.With("task", "following")},
	}, retry.CheckRedis(opts.Redis)
}

// admit waits for the database's first answer, and returns a refusal. Later refusals are only
// logged and retried, because a failover can cause one in passing.
func (f *follower) admit(ctx context.Context) error {
	for {
		err := f.withServer(ctx, func(s server) error { return f.check(ctx, s) })
		if err == nil || errors.As(err, new(refusalError)) {
			return err
		}
		f.following.Failed(ctx, err)
		if !retry.Sleep(ctx, retry.Pause) {
			return nil
		}
	}
}

// attempt stands for election once and, if it wins, follows the log until something fails.
// Any failure gives up the lease, since another instance may be better placed.
func (f *follower) attempt(ctx context.Context) error {
	t, err := f.stand(ctx)
	if err != nil {
		f.election.Failed(ctx, err)
		return err
	}
	f.election.Worked(ctx)
	if !t.won {
		return nil
	}
	if err = t.serve(ctx, func(ctx context.Context) error { return f.follow(ctx, t) }); err != nil {
		f.following.Failed(ctx, err)
	}
	return err
}
