package binlog_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/binlog"
	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// service is an instance that gives Follow nothing but the database.
type service struct {
	client  *tier.Client
	gold    *tier.Cache[int, int]
	changes *feed.Feed
	stop    func()
}

func open(opts tier.Options) *tier.Client {
	opts.Logger = feedtest.Logger()
	if !opts.LocalOnly {
		opts.Redis, opts.RedisTimeout = topo.Client, 2*time.Second
	}
	client := Must(tier.Open(opts))
	DeferCleanup(client.Close, bg)
	return client
}

func serve(opts tier.Options) *service {
	s := &service{client: open(opts)}
	s.gold = Must(tier.New(s.client, tier.Config[int, int]{Name: "gold", Load: goldBy[int]("id"), L1TTL: time.Hour}))
	s.changes = Must(feed.New(feed.Table(s.gold, "game.players", "id")))
	s.stop = feedtest.Background(func(ctx context.Context) error { return binlog.Follow(ctx, s.changes, options(nil)) })
	syncOn(s.changes)
	return s
}

func syncOn(changes *feed.Feed) {
	GinkgoHelper()
	ctx, cancel := context.WithTimeout(bg, Patience)
	defer cancel()
	Expect(changes.Sync(ctx)).To(Succeed())
}

// expectOwnWrites has each service in turn cache a row, change it, and read it after Sync.
func expectOwnWrites(rounds int, fleet ...*service) {
	GinkgoHelper()
	for range rounds {
		for _, s := range fleet {
			syncOn(s.changes)
			before := Must(s.gold.Get(bg, 1))
			run("UPDATE players SET gold = gold + 1 WHERE id = 1")
			syncOn(s.changes)
			Expect(s.gold.Get(bg, 1)).To(Equal(before + 1))
		}
	}
}

var _ = Describe("After Sync, a writer reads its own write", func() {
	use(testenv.Standalone)

	DescribeTable("on the active instance and one that stands by, and through a takeover", func(kind testenv.Kind) {
		topo = EmptyRedis(kind)
		active, standby := serve(tier.Options{}), serve(tier.Options{})
		expectOwnWrites(8, active, standby)
		Expect(standby.changes.Stats()).To(ConsistOf(HaveField("Following", false)))
		active.stop()
		expectOwnWrites(3, standby)
		Expect(standby.changes.Stats()).To(ConsistOf(HaveField("Clears", BeZero())))
	},
		Entry("on one Redis", testenv.Standalone),
		Entry("on a Cluster", testenv.Cluster),
	)

	It("in each of two fleets", func() {
		expectOwnWrites(3, serve(tier.Options{Prefix: "lobby"}), serve(tier.Options{Prefix: "match"}))
	})

	It("on each instance that has no Redis", func() {
		expectOwnWrites(3, serve(tier.Options{LocalOnly: true}), serve(tier.Options{LocalOnly: true}))
		Expect(topo.Client.DBSize(bg).Result()).To(BeZero())
	})

	It("also where the log ends with no transaction", func() {
		s := serve(tier.Options{})
		run("FLUSH BINARY LOGS")
		expectOwnWrites(1, s)
	})

	It("under any spelling of a key that ignores case, for which the cache needs Normalize", func() {
		client := open(tier.Options{})
		byName := func(name string, normalize func(string) string) (*tier.Cache[string, int], *feed.Feed) {
			cache := Must(tier.New(client, tier.Config[string, int]{Name: name, Load: goldBy[string]("name"), Normalize: normalize, L1TTL: time.Hour}))
			return cache, Must(feed.New(feed.Table(cache, "game.players", "name")))
		}
		_, refused := byName("verbatim", nil)
		ctx, cancel := context.WithTimeout(bg, Patience)
		defer cancel()
		Expect(binlog.Follow(ctx, refused, options(nil))).To(MatchError(And(ContainSubstring("game.players"), ContainSubstring("Normalize"))))

		names, changes := byName("names", strings.ToLower)
		feedtest.Background(func(ctx context.Context) error { return binlog.Follow(ctx, changes, options(nil)) })
		syncOn(changes)
		Expect(names.Get(bg, "AL")).To(Equal(100))
		run("UPDATE players SET gold = 0 WHERE id = 1")
		syncOn(changes)
		Expect(names.Get(bg, "AL")).To(BeZero())

		run("ALTER TABLE players MODIFY name VARCHAR(9) COLLATE utf8mb4_bin")
		feedtest.Background(func(ctx context.Context) error { return binlog.Follow(ctx, refused, options(nil)) })
		syncOn(refused)
	})

	It("and 256 callers at once ask the database little", func() {
		const callers, calls = 256, 4
		s := serve(tier.Options{})
		asked := func() int64 {
			counter := either("Com_show_binlog_status", "Com_show_binary_log_status")
			return Must(Must(db.Execute(fmt.Sprintf("SHOW GLOBAL STATUS LIKE '%s'", counter))).GetInt(0, 1))
		}
		before := asked()
		var all sync.WaitGroup
		for range callers {
			all.Go(func() {
				defer GinkgoRecover()
				for range calls {
					syncOn(s.changes)
				}
			})
		}
		all.Wait()
		Expect(asked() - before).To(And(BeNumerically(">=", calls), BeNumerically("<=", callers*calls/10)))
	})
})

var _ = Describe("Sync defers", func() {
	use(testenv.Standalone)

	DescribeTable("on any instance while the server may lack commits, whose log is followed all the same", func(demote func() (promote func())) {
		fleet := []*service{serve(tier.Options{}), serve(tier.Options{})}
		Expect(fleet[1].gold.Get(bg, 1)).To(Equal(100))
		promote := sync.OnceFunc(demote())
		DeferCleanup(promote)
		run("UPDATE players SET gold = 5")
		for _, s := range fleet {
			Expect(s.changes.Sync(bg)).To(And(MatchError(tier.ErrDeferred), MatchError(ContainSubstring("follow the primary"))))
			Expect(s.gold.Get(bg, 1)).To(Equal(5))
		}
		promote()
		expectOwnWrites(1, fleet...)
	},
		Entry("since it replicates", replicate),
		Entry("since it is read-only", func() func() {
			run("SET GLOBAL read_only = ON")
			return func() { run("SET GLOBAL read_only = OFF") }
		}),
	)
})

var _ = Describe("Closing the Client", func() {
	use(testenv.Standalone)

	It("ends Follow, which hands over without a clear", func() {
		first, second := serve(tier.Options{}), serve(tier.Options{})
		Expect(first.client.Close(bg)).To(Succeed())
		Expect(first.changes.Stats()).To(ConsistOf(HaveField("Following", false)))
		first.stop()
		expectOwnWrites(1, second)
		Expect(second.changes.Stats()).To(ConsistOf(HaveField("Clears", BeZero())))
	})
})
