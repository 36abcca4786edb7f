package postgres_test

import (
	"context"
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/postgres"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

func syncing(i *instance) <-chan error {
	done := make(chan error, 1)
	go func(ctx context.Context) { done <- i.rules.Sync(ctx) }(GinkgoT().Context())
	return done
}

func setGold(gold int) { run(fmt.Sprintf("UPDATE players SET gold = %d WHERE id = 1", gold)) }

var _ = Describe("After Sync", func() {
	DescribeTable("a writer reads its own write, active or standing by, and through a takeover", func(commits string) {
		run("SET synchronous_commit = " + commits)
		active, standby := join(shared()), join(shared())
		Expect(standby.isActive()).To(BeFalse())
		for gold := range 10 {
			setGold(gold)
			standby.sees(gold)
			active.sees(gold)
		}
		active.stop()
		setGold(77)
		standby.sees(77)
		Expect(standby.rules.Stats()).To(ConsistOf(HaveField("Clears", BeZero())))
	},
		Entry("when its commits flush the log", "on"),
		Entry("when they do not", "off"),
	)

	DescribeTable("an instance that has lost the message reads", func(sql string, gold int) {
		link := feedtest.Link(topo)
		join(shared())
		late := open(tier.Options{Redis: link.Client()})
		follow(late.rules, options())
		late.sees(100)
		late.sees(100)
		link.DropMessages(func(channel, _ string) bool { return channel == "tier:#bus:0" })
		run(sql)
		late.sees(gold)
	},
		Entry("a changed row", "UPDATE players SET gold = 5", 5),
		Entry("a truncated table", "TRUNCATE players; INSERT INTO players (id, gold) VALUES (1, 6)", 6),
		Entry("a table that DDL has rewritten", "ALTER TABLE players ALTER gold TYPE int USING 7", 7),
	)

	It("a reader sees the table of a schema that has taken the name of another", func() {
		asSuperuser("CREATE SCHEMA shop AUTHORIZATION feed")
		run("CREATE TABLE shop.players (LIKE players INCLUDING ALL)", "INSERT INTO shop.players (id, gold) VALUES (1, 5)")
		i := open(shared())
		i.rules = Must(feed.New(feed.Table(i.gold, "game.players", "id")))
		follow(i.rules, postgres.Options{URL: urlOf("feed")})
		i.sees(100)
		run("ALTER SCHEMA game RENAME TO swapped; ALTER SCHEMA shop RENAME TO game; ALTER SCHEMA swapped RENAME TO shop")
		i.sees(5)
	})

	It("a reader sees a row that changed while its schema, or before 15 its table, was out of the publication", func() {
		scope := "TABLE players"
		if atLeast(15) {
			scope = "TABLES IN SCHEMA game"
		}
		asSuperuser("CREATE PUBLICATION cache FOR " + scope)
		i := open(shared())
		follow(i.rules, postgres.Options{URL: urlOf("reader"), Publication: "cache"})
		i.sees(100)
		asSuperuser("ALTER PUBLICATION cache DROP "+scope, "UPDATE players SET gold = 5", "ALTER PUBLICATION cache ADD "+scope)
		i.sees(5)
	})

	It("two fleets with their own prefixes each read it", func() {
		lobby, match := join(tier.Options{Redis: topo.Client, Prefix: "lobby"}), join(tier.Options{Redis: topo.Client, Prefix: "match"})
		for gold := range 2 {
			setGold(gold)
			lobby.sees(gold)
			match.sees(gold)
		}
		Expect(topo.Client.Keys(bg, "tier:*").Result()).To(BeEmpty())
	})
})

var _ = Describe("Sync", func() {
	It("waits for Follow to start, and defers when its context ends first", func() {
		i := open(shared())
		ctx, cancel := context.WithTimeout(bg, 10*time.Millisecond)
		defer cancel()
		Expect(i.rules.Sync(ctx)).To(And(MatchError(tier.ErrDeferred), MatchError(context.DeadlineExceeded), MatchError(ContainSubstring("no call of Follow has begun"))))
		done := syncing(i)
		follow(i.rules, options())
		Eventually(done).Should(Receive(Succeed()))
	})

	It("gives the refusal that has ended Follow", func() {
		i := open(shared())
		done := syncing(i)
		Expect(postgres.Follow(bg, i.rules, postgres.Options{URL: urlOf("nobody")})).NotTo(Succeed())
		Eventually(done).Should(Receive(And(MatchError(tier.ErrDeferred), MatchError(ContainSubstring("check the user")))))
	})

	It("defers at once while Redis is away, and works again after", func() {
		link := feedtest.Link(topo)
		join(shared())
		i := join(tier.Options{Redis: link.Client(feedtest.NoRetries)})
		link.Cut(testenv.All)
		Eventually(i.client.Stats).Should(HaveField("RedisUp", false))
		Expect(i.rules.Sync(bg)).To(MatchError(tier.ErrDeferred))
		setGold(5)
		link.Heal()
		Eventually(i.rules.Sync).WithArguments(bg).Should(Succeed())
		Expect(i.gold.Get(bg, 1)).To(Equal(5))
	})

	It("waits for a sender that is behind, which shows as lag", func() {
		i := join(shared())
		i.sees(100)
		resume := pause(column[int]("SELECT active_pid FROM pg_replication_slots")[0])
		setGold(5)
		done := syncing(i)
		Eventually(i.rules.Stats).Should(ConsistOf(HaveField("Lag", BeNumerically(">", 300*time.Millisecond))))
		Expect(done).NotTo(Receive())
		resume()
		Eventually(done).Should(Receive(Succeed()))
		Expect(i.gold.Get(bg, 1)).To(Equal(5))
	})
})

var _ = Describe("Follow", func() {
	It("needs no Redis for LocalOnly caches, serves each process, and leaves no slot", func() {
		all := []*instance{join(tier.Options{LocalOnly: true}), join(tier.Options{LocalOnly: true})}
		for gold := range 2 {
			setGold(gold)
			all[0].sees(gold)
			all[1].sees(gold)
		}
		all[0].stop()
		all[1].stop()
		Expect(slots()).To(BeEmpty())
	})

	It("leaves nothing after Remove, for which LocalOnly caches will do", func() {
		join(tier.Options{Redis: topo.Client, Prefix: "lobby"}).stop()
		local := join(tier.Options{LocalOnly: true, Prefix: "lobby"})
		local.stop()
		awaitIdleSlots()
		Expect(postgres.Remove(bg, local.rules, postgres.Options{URL: urlOf("feed")})).To(Succeed())
		Expect(append(slots(), publications()...)).To(BeEmpty())
	})

	It("hands over and returns nil when the Client is closed first, and Redis after it", func() {
		rdb := feedtest.Link(topo).Client()
		first, done := open(tier.Options{Redis: rdb}), make(chan error, 1)
		go func() {
			done <- postgres.Follow(bg, first.rules, postgres.Options{URL: urlOf("feed"), Lease: time.Hour})
		}()
		first.sees(100)
		Expect(first.client.Close(bg)).To(Succeed())
		Expect(rdb.Close()).To(Succeed())
		Eventually(done).Should(Receive(Succeed()))

		setGold(5)
		second := join(shared())
		second.sees(5)
		Expect(second.rules.Stats()).To(ConsistOf(HaveField("Clears", BeZero())))
	})

	It("names the Redis commands that it needs, and works with just those", func() {
		acl := func(rules ...any) {
			Expect(topo.OnMasters(append([]any{"ACL", "SETUSER", "follower"}, rules...)...)).To(Succeed())
		}
		acl("reset", "on", ">secret", "+eval")
		DeferCleanup(topo.OnMasters, "ACL", "DELUSER", "follower")
		opts := options()
		opts.Prefix, opts.Redis = "lobby", feedtest.Link(topo).Client(func(o *redis.UniversalOptions) { o.Username, o.Password = "follower", "secret" })
		err := refusal(opts, "players", "id")
		Expect(err).To(MatchError(ContainSubstring("allow the Redis user ")))
		_, needs, _ := strings.Cut(err.Error(), "allow the Redis user ")
		for _, rule := range strings.Fields(needs) {
			acl(rule)
		}
		lead(opts)
		start(opts).sync()
	})

	It("gives way when one of its caches is closed", func() {
		first, second := join(shared()), join(shared())
		second.sees(100)
		Expect(first.gold.Close(bg)).To(Succeed())
		setGold(5)
		second.sees(5)
	})
})
