package postgres_test

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/postgres"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

// instance is a game server with a real cache of each player's gold, whose TTLs cure nothing.
type instance struct {
	client *tier.Client
	gold   *tier.Cache[int, int]
	rules  *feed.Feed
	loads  atomic.Int64
	stop   func()
}

func open(opts tier.Options) *instance {
	pool := Must(pgxpool.New(bg, urlOf("postgres")))
	DeferCleanup(pool.Close)
	opts.RedisTimeout, opts.Logger = 2*time.Second, feedtest.Logger()
	i := &instance{client: Must(tier.Open(opts))}
	DeferCleanup(func() {
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		_ = i.client.Close(ctx) // a spec may leave it cut off
	})
	i.gold = Must(tier.New(i.client, tier.Config[int, int]{Name: "gold", L1TTL: time.Hour, Load: func(ctx context.Context, id int) (gold int, err error) {
		i.loads.Add(1)
		if err = pool.QueryRow(ctx, "SELECT gold FROM game.players WHERE id = $1", id).Scan(&gold); errors.Is(err, pgx.ErrNoRows) {
			err = tier.ErrNotFound
		}
		return gold, err
	}}))
	i.rules = Must(feed.New(feed.Table(i.gold, "players", "id")))
	return i
}

// join opens an instance that follows with nothing but the database's URL, and a short lease.
func join(opts tier.Options) *instance {
	GinkgoHelper()
	i := open(opts)
	i.stop = follow(i.rules, postgres.Options{URL: urlOf("feed"), Lease: options().Lease})
	return i
}

func shared() tier.Options { return tier.Options{Redis: topo.Client} }

// sees expects the first player's gold after a Sync.
func (i *instance) sees(gold int) {
	GinkgoHelper()
	syncs(i.rules)
	Expect(i.gold.Get(bg, 1)).To(Equal(gold))
}

func (i *instance) isActive() bool { return i.rules.Stats()[0].Following }
