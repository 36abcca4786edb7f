package postgres_test

import (
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/postgres"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
)

func published() []string { return column[string]("SELECT tablename FROM pg_publication_tables") }

// brisk retires former rules after 2 s.
func brisk() postgres.Options {
	opts := options()
	opts.Lease = 200 * time.Millisecond
	return opts
}

var _ = Describe("Deploys that change the rules", func() {
	It("miss no change, clear only the caches of new rules, and leave one slot, many times in a row", func() {
		players := feedtest.NewRecorder[int]("players")
		var former *feedtest.Recorder[int]
		stopFormer := func() {}
		for release := range feedtest.Deploys() + 1 {
			table, rolling := fmt.Sprint("event", release), release%2 == 0
			run("CREATE TABLE " + table + " (id int PRIMARY KEY)")
			if !rolling {
				stopFormer()
			}
			run(fmt.Sprintf("INSERT INTO players (id) VALUES (%d)", 100+release))
			events := feedtest.NewRecorder[int](table)
			rules := Must(feed.New(feed.Table(players, "players", "id"), feed.Table(events, table, "id")))
			stop := follow(rules, brisk())
			Expect(events.Clears()).NotTo(BeZero())
			if release == 0 {
				players.Reset()
			} else {
				Expect(players.Keys()).To(ContainElement(100 + release))
			}

			run("INSERT INTO " + table + " VALUES (1)")
			syncs(rules)
			Expect(events.Keys()).To(ConsistOf(1))
			if rolling && release > 0 {
				run(fmt.Sprintf("INSERT INTO event%d VALUES (2)", release-1))
				Eventually(former.Keys).Should(ContainElement(2))
			}
			Eventually(func() []string { return topo.Client.Keys(bg, "tier:#postgres:*").Val() }).Should(HaveEach(WithTransform(func(key string) string {
				return topo.Client.HGet(bg, key, "position").Val()
			}, ContainSubstring("players"))))
			stopFormer()
			stopFormer, former = stop, events
		}
		Expect(players.Clears()).To(BeZero())
		Eventually(slots).Should(HaveLen(1))
		Eventually(published).Should(ConsistOf("players", fmt.Sprint("event", feedtest.Deploys())))
		Eventually(func() []string { return topo.Client.Keys(bg, "tier:#postgres:*").Val() }).Should(HaveLen(1))
	})

	It("clear nothing for a further Ignore, and the cache when it is taken back", func() {
		players := feedtest.NewRecorder[int]("players")
		rule := feed.Table(players, "players", "id")
		follow(Must(feed.New(rule.Ignore("name"))), options())()
		players.Reset()
		follow(Must(feed.New(rule.Ignore("name", "gold"))), options())()
		Expect(players.Clears()).To(BeZero())
		follow(Must(feed.New(rule)), options())
		Expect(players.Clears()).NotTo(BeZero())
	})

	It("clear only the cache of a new rule on a table that was followed, and can be rolled back", func() {
		lead(options()).stop()
		ids := feedtest.NewRecorder[int]("ids")
		next := start(options(), feed.Table(ids, "game.players", "id"))
		next.sync()
		Expect([]int{ids.Clears(), next.players.Clears()}).To(ConsistOf(BeNumerically(">", 0), 0))
		next.stop()

		run("DELETE FROM players WHERE id = 1")
		back := start(brisk())
		back.sync()
		Expect(back.players.Keys()).To(ConsistOf(1))
		Expect(back.players.Clears()).To(BeZero())
		if feedtest.Long {
			Eventually(slots).Should(HaveLen(1))
		}
	})
})
