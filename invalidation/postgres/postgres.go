// Package postgres runs a feed on the logical replication of PostgreSQL 13 or later.
package postgres

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

// Options configures [Follow].
type Options struct {
	// Redis holds the election and the position: standalone, Sentinel or Cluster. Required.
	Redis redis.UniversalClient
	// Prefix begins the follower's Redis key. Give that of the caches. Default "tier".
	Prefix string
	// URL is the primary's, with no pooler in between, as pgx takes it:
	// "postgres://feed:secret@db:5432/game?sslmode=verify-full". The user needs REPLICATION. Required.
	URL string
	// Publication is the one to read. It is made if need be, and the rules' tables are added to it, if
	// the user may. Default: one named after the slot.
	Publication string
	// Name tells apart fleets that have the same Prefix, URL and rules but each their own Redis, and
	// so must not share a slot. Default none.
	Name string
	// Lease is how long a dead follower keeps the others waiting. Default 3 s.
	Lease time.Duration
	// Logger hears of elections, outages, cleared caches and threats to the disk. Default slog.Default().
	Logger *slog.Logger
}

// Follow invalidates the rows that the database changes, once its readers can see them, until ctx
// ends; it then hands over and returns nil. Every instance may run it. Of those with the same Prefix,
// host, database and rules, one is active, and another resumes from its position in Redis. Without a
// usable position, as on the first run or after a failover, it makes a new replication slot and clears
// the caches of the feed's tables, except those with NoLoader.
//
// The slot keeps the server's log for as long as nobody follows it. Call [Remove] when a feed is
// retired or its rules have changed.
//
// Outages are retried. An error comes at the start, and gives the option to change or the SQL to run;
// or it says that the Redis client was closed.
func Follow(ctx context.Context, f *feed.Feed, opts Options) error {
	d, err := newDatabase(f, opts)
	if err == nil {
		err = follow.Run(ctx, d.Config, d)
	}
	if err != nil {
		return fmt.Errorf("postgres: %w", err)
	}
	return nil
}

// Remove drops the slot that [Follow] makes for the same feed and options, and the publication unless
// Options.Publication names it. It needs no Redis. It fails while a follower is active, and does
// nothing if there is nothing to drop.
func Remove(ctx context.Context, f *feed.Feed, opts Options) error {
	d, err := newDatabase(f, opts)
	if err == nil {
		err = d.withServer(ctx, func(s server) error { return s.remove(ctx) })
	}
	if err != nil {
		return fmt.Errorf("postgres: %w", err)
	}
	return nil
}

// slotPrefix begins the name of every follower's slot.
const slotPrefix = "tiercache_"

func slotOf(key string) string { return fmt.Sprintf("%s%.8x", slotPrefix, sha256.Sum256([]byte(key))) }

// database is the server that a follower reads.
type database struct {
	follow.Config
	connection        *pgx.ConnConfig
	slot, publication string
	reportedSlots     map[string]bool
}

var validPublication = regexp.MustCompile(`^[\pL\pN_$-]*$`)

func newDatabase(f *feed.Feed, opts Options) (*database, error) {
	const maxName = 63
	if opts.URL = strings.TrimSpace(opts.URL); opts.URL == "" {
		return nil, errors.New(`Options.URL is empty: write it as "postgres://user:password@host:5432/database"`)
	}
	pool, err := pgxpool.ParseConfig(opts.URL) // takes out a pool's settings, which the server would refuse
	if err != nil {
		return nil, fmt.Errorf("Options.URL: %w", err) // pgx hides the password
	}
	if !validPublication.MatchString(opts.Publication) || len(opts.Publication) > maxName {
		return nil, fmt.Errorf("Options.Publication is %q: use up to %d letters, digits, '_' and '-'", opts.Publication, maxName)
	}
	c := pool.ConnConfig
	d := &database{connection: c, reportedSlots: map[string]bool{}, Config: follow.Config{
		Rules: (*change.Rules)(f), Kind: "postgres", Name: opts.Name,
		Origin: net.JoinHostPort(c.Host, strconv.Itoa(int(c.Port))) + "/" + cmp.Or(c.Database, c.User),
		Redis:  opts.Redis, Prefix: opts.Prefix, Lease: opts.Lease, Logger: opts.Logger,
	}}
	if err := d.Complete(); err != nil {
		return nil, err
	}
	d.slot = slotOf(d.Key())
	d.publication = cmp.Or(opts.Publication, d.slot)
	configure(c)
	return d, nil
}
