package postgres_test

import (
	"crypto/sha256"
	"encoding/json"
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
	It("miss no change, clear only the caches of new rules, and leave one slot, twenty times in a row", func() {
		players := feedtest.NewRecorder[int]("players")
		var former *feedtest.Recorder[int]
		stopFormer := func() {}
		for release := range 21 {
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
		Eventually(published).Should(ConsistOf("players", "event20"))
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
		Eventually(slots).Should(HaveLen(1))
	})

	DescribeTable("take over the slot, the publication and the position of the release that recorded no rules", func(limit string) {
		// That release's names, and its position: this one's without the fields that it lacked.
		key := fmt.Sprintf("tier:#postgres:%.8x", sha256.Sum256([]byte(server.Addr+"/postgres\n"+
			`"game.marks" ["id"] "marks"`+"\n"+`"game.players" ["id"] "players"`)))
		opts := options()
		opts.Publication = fmt.Sprintf("tiercache_%.8x", sha256.Sum256([]byte(key)))
		lead(opts).stop()
		Eventually(holds("SELECT NOT active FROM pg_replication_slots")).Should(BeTrue())
		var position map[string]json.RawMessage
		Expect(json.Unmarshal([]byte(record()), &position)).To(Succeed())
		delete(position, "run")
		delete(position, "publishing")
		run(fmt.Sprintf("SELECT pg_copy_logical_replication_slot('%s', '%s'), pg_drop_replication_slot('%[1]s')", slots()[0], opts.Publication))
		Expect(topo.OnMasters("FLUSHALL")).To(Succeed())
		Expect(topo.Client.HSet(bg, key, "position", Must(json.Marshal(position))).Err()).To(Succeed())
		Expect(topo.Client.Expire(bg, key, 7*24*time.Hour).Err()).To(Succeed())

		set("max_slot_wal_keep_size", limit)
		run("DELETE FROM players WHERE id = 1")
		f := newFollower()
		follow(Must(feed.New(feed.Table(f.players, "game.players", "id").Ignore("name"), feed.Table(f.marks, "game.marks", "id"))), brisk())
		Expect(f.players.Keys()).To(ConsistOf(1))
		Expect(f.players.Clears()).To(BeZero())
		Expect(publications()).To(ConsistOf(opts.Publication))
		Eventually(slots).Should(And(HaveLen(1), Not(ContainElement(opts.Publication))))
	},
		Entry("as a lasting slot", "2GB"),
		Entry("as a temporary one", "-1"),
	)
})
