package feed_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

func constant(name string) tier.Config[int, int] {
	return tier.Config[int, int]{Name: name, Load: func(context.Context, int) (int, error) { return 0, nil }}
}

var _ = It("A rule on a derived cache is refused, with the remedy", func() {
	client := Must(tier.Open(tier.Options{LocalOnly: true}))
	DeferCleanup(client.Close, context.Background())
	pages := Must(tier.Derive(client, constant("pages")))
	for _, rule := range []feed.Rule{feed.Table(pages, "guilds", "id"), feed.Whole(pages, "guilds"), feed.Plain(pages)} {
		Expect(feed.New(rule)).Error().To(MatchError(MatchRegexp(`"pages" is derived.*the caches that it reads`)))
	}
})

var _ = It("Sync on a queue is an error that no retry will help", func(ctx SpecContext) {
	g := newGame()
	Expect(g.apply(sample("plain"))).To(Succeed())
	Expect(g.Sync(ctx)).To(And(MatchError(ContainSubstring("needs postgres.Follow or binlog.Follow")), Not(MatchError(tier.ErrDeferred))))
})

var _ = Describe("Rows whose key cannot be read", func() {
	virtually := func(spec func()) func() {
		return func() {
			synctest.Test(suite, func(*testing.T) {
				defer GinkgoRecover()
				spec()
			})
		}
	}
	badRow := func(f *feed.Feed) {
		GinkgoHelper()
		Expect(f.Apply(context.Background(), []byte(canal("players", "DELETE", `[{"id":"x","name":"Al"}]`, `null`)))).To(MatchError(feed.ErrUnreadable))
	}
	pass := func(d time.Duration) {
		time.Sleep(d)
		synctest.Wait()
	}

	It("clear at once, then every 2 s, and once after the last", virtually(func() {
		g := newGame()
		for range 500 {
			badRow(g.Feed)
			Expect(g.players.Clears()).NotTo(BeZero())
			pass(9 * time.Millisecond)
		}
		Expect(g.players.Clears()).To(Equal(3))
		g.names.Reset()
		pass(time.Minute)
		Expect(g.players.Clears()).To(Equal(4))
		Expect(g.names.Keys()).To(ConsistOf("Al"), "a later rule's values may be built on the cleared ones")
	}))

	It("are owed their clear until it works", virtually(func() {
		g := newGame()
		badRow(g.Feed)
		badRow(g.Feed)
		g.players.Fail(errors.New("away"))
		pass(time.Minute)
		g.players.Fail(nil)
		pass(2 * time.Second)
		Expect(g.players.Clears()).To(Equal(2))
	}))

	It("leave nothing old for long if the process is killed while it owes a clear", virtually(func() {
		bg, topo := context.Background(), testenv.StartInMemory(testenv.Standalone)
		defer pass(time.Minute) // for go-redis's goroutines
		defer topo.Stop()
		var gold atomic.Int64
		// The loader of names reads players.
		open := func(rdb redis.UniversalClient) (players *tier.Cache[int, int64], names *tier.Cache[string, int64], stop func()) {
			client := Must(tier.Open(tier.Options{Redis: rdb, Logger: feedtest.Logger()}))
			players = Must(tier.New(client, tier.Config[int, int64]{Name: "players", L1TTL: time.Hour,
				Load: func(context.Context, int) (int64, error) { return gold.Load(), nil }}))
			names = Must(tier.New(client, tier.Config[string, int64]{Name: "names", L1TTL: time.Hour,
				Load: func(ctx context.Context, _ string) (int64, error) { return players.Get(ctx, 1) }}))
			return players, names, func() { _ = client.Close(bg) } // the one that is cut off fails
		}
		players, names, stop := open(topo.Client)
		defer stop()
		link := Must(topo.NewLink())
		defer link.Close()
		ownPlayers, ownNames, stopKilled := open(link.Client())
		defer stopKilled()
		f := Must(feed.New(feed.Table(ownPlayers, "players", "id"), feed.Table(ownNames, "players", "name")))
		pass(time.Second)

		badRow(f)
		pass(time.Second)
		Expect(players.Get(bg, 1)).To(BeZero())
		gold.Store(5)
		badRow(f)
		pass(100 * time.Millisecond)
		Expect(names.Get(bg, "Al")).To(BeZero())
		link.Cut(testenv.All)
		pass(5 * time.Second)
		Expect(players.Get(bg, 1)).To(BeEquivalentTo(5))
		Expect(names.Get(bg, "Al")).To(BeEquivalentTo(5))
	}))

	It("get the clear that they are owed when the Client closes", virtually(func() {
		client := Must(tier.Open(tier.Options{LocalOnly: true, Logger: feedtest.Logger()}))
		f := Must(feed.New(feed.Table(Must(tier.New(client, constant("players"))), "players", "id")))
		badRow(f)
		badRow(f)
		Expect(f.Stats()).To(ConsistOf(HaveField("Clears", BeEquivalentTo(1))))
		Expect(client.Close(context.Background())).To(Succeed())
		Expect(f.Stats()).To(ConsistOf(HaveField("Clears", BeEquivalentTo(2))))
	}))
})
