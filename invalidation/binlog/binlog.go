package binlog

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

// Options configures [Follow].
type Options struct {
	// Redis holds the election and the position: standalone, Sentinel or Cluster. Default: that
	// of the caches. With a LocalOnly cache none is used, and each instance follows by itself.
	Redis redis.UniversalClient
	// Prefix begins the follower's Redis key. Default: that of the caches, or else "tier".
	Prefix string
	// Addr is the database server's host:port. Required.
	Addr string
	// User needs REPLICATION SLAVE, REPLICATION CLIENT, and SELECT on the rules' tables and on
	// those whose foreign keys cascade to them, of which it reads only the definitions. Required.
	User string
	// Password is the user's. Default none.
	Password string
	// TLS secures the connections to the database, and needs its ServerName. Default nil: no TLS.
	TLS *tls.Config
	// Lease is how long a dead follower keeps the others waiting. Default 3 s.
	Lease time.Duration
	// Logger hears of elections, outages and cleared caches. Default slog.Default().
	Logger *slog.Logger
}

// Follow invalidates the rows that the database changes, until ctx ends or a cache's Client closes; it
// then hands over and returns nil. Every instance may run it. Of those with the same Prefix, Addr and
// rules, one is active, and another resumes from its position in Redis. New rules go on from the
// position of the old, and clear only their own caches. Without a usable position, as on the first run,
// it clears the caches of the feed's tables, except those with NoLoader, and follows from the end of the log.
//
// A row is invalidated once readers can see its commit. Without gtid_mode=ON, MySQL tells that only while nothing
// is committing; otherwise a row is invalidated at once, and again at the next such moment or a second or more later.
//
// A replica may be followed, but [feed.Feed.Sync] then fails, since the primary's commits may have yet to reach it.
//
// Outages are retried. An error comes at the start, and names an option, a rule, a privilege or a
// server setting to change; or it says that the Redis client was closed.
func Follow(ctx context.Context, f *feed.Feed, opts Options) error {
	d := &database{opts: opts, Config: follow.Config{
		Rules: (*change.Rules)(f), Kind: "binlog", Origin: opts.Addr,
		Redis: opts.Redis, Prefix: opts.Prefix, Lease: opts.Lease, Logger: opts.Logger,
	}}
	err := cmp.Or(d.Complete(), opts.check())
	if err == nil {
		err = follow.Run(ctx, d.Config, d)
	}
	if err != nil {
		return fmt.Errorf("binlog: %w", err)
	}
	return nil
}

// database is the server that a follower reads.
type database struct {
	follow.Config
	opts Options
}

var validAddr = regexp.MustCompile(`^[^@/\s]+:\d+$`)

func (o Options) check() error {
	switch {
	case !validAddr.MatchString(o.Addr): // not quoted: a DSN holds a password
		return errors.New(`Options.Addr is not host:port: write it as "db:3306", with no user or database`)
	case o.User == "":
		return errors.New("Options.User is empty: give the database user")
	case o.TLS != nil && o.TLS.ServerName == "" && !o.TLS.InsecureSkipVerify:
		return errors.New("Options.TLS.ServerName is empty: give the name in the server's certificate")
	}
	return nil
}
