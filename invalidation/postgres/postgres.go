package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

// Options configures [Follow]. Only URL is required.
type Options struct {
	// URL is the primary's, with no pooler in between, as pgx takes it:
	// "postgres://feed:secret@db:5432/game?sslmode=verify-full". The user needs REPLICATION. Required.
	URL string
	// Redis holds the election and the position: standalone, Sentinel or Cluster. Default: that of the
	// caches. With a LocalOnly cache it is not used.
	Redis redis.UniversalClient
	// Prefix begins the follower's Redis keys and channels. Default: that of the caches, or else "tier".
	Prefix string
	// Publication is the one to read. It is made if need be, and the rules' tables are added to it, if
	// the user may. Default: one of the fleet's own, named tiercache_….
	Publication string
	// Name tells apart fleets that have the same Prefix and URL but each their own Redis, and
	// so must not share a slot or a publication. Default none.
	Name string
	// Lease is how long a dead follower keeps the others waiting. Default 3 s.
	Lease time.Duration
	// Logger hears of elections, outages, cleared caches and threats to the disk. Default slog.Default().
	Logger *slog.Logger
}

// Follow invalidates the rows that the database changes, once its readers can see them, until ctx
// ends or the caches' Client is closed; it then hands over and returns nil. Run it on every instance. Of those
// with the same Prefix, host, database and rules, one is active, and another resumes from its position in
// Redis. A release with other rules goes on from there too, clears only the caches of its new rules, and drops
// the former slot once nobody follows it. Without a usable position, as on the first run or after a failover,
// it makes a new replication slot and clears the caches of the feed's tables, except those with NoLoader.
//
// With LocalOnly caches, or where max_slot_wal_keep_size is unlimited, the slot ends with its follower, so each
// start and takeover clears. Any other slot keeps the server's log up to that limit: call [Remove] when a feed
// is retired.
//
// Outages are retried. An error comes at the start, and gives the option to change or the SQL to run;
// or it says that the Redis client was closed first.
func Follow(ctx context.Context, f *feed.Feed, opts Options) error {
	d, err := newDatabase(f, opts)
	if err == nil {
		err = follow.Run(ctx, d.Config, d)
	}
	if err != nil {
		return fmt.Errorf("postgres: %w", err)
	}
	if d.Alone {
		d.awaitSlotGone(ctx)
	}
	return nil
}

// Remove drops the slot that [Follow] makes for the same feed and options, and with the fleet's last slot its
// publication, unless Options.Publication names that. It needs no Redis, so the caches may be LocalOnly, under
// the fleet's Prefix. It fails while a follower has that slot, and does nothing if there is nothing to drop.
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

// database is the server that a follower reads.
type database struct {
	follow.Config
	connection       *pgx.ConnConfig
	givenPublication string
	fleetName        string // of its own publication, and the beginning of its slots'
	slot             string // the lasting one
	// untranslated is set once the server has met text that it cannot put in UTF-8.
	untranslated atomic.Bool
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
	d := &database{connection: c, givenPublication: opts.Publication, Config: follow.Config{
		Rules: (*change.Rules)(f), Kind: "postgres", Name: opts.Name,
		Origin: net.JoinHostPort(c.Host, strconv.Itoa(int(c.Port))) + "/" + cmp.Or(c.Database, c.User),
		Redis:  opts.Redis, Prefix: opts.Prefix, Lease: opts.Lease, Logger: opts.Logger,
	}}
	if err := d.Complete(); err != nil {
		return nil, err
	}
	d.fleetName, d.slot = namePrefix+d.FleetID(), slotOf(d.Key())
	if d.Alone { // each process has its own slot, and all share a publication, so that tests leave no more than one
		d.slot = localName + "_" + strings.ToLower(rand.Text())
	}
	configure(c)
	return d, nil
}
