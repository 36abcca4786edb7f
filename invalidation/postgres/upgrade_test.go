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
	"github.com/tiercache/tiercache/tier"
)

// leaveUnrecorded leaves what the release that recorded no rules did, when it was given the prefix, and returns
// the name of its slot and publication.
func leaveUnrecorded(prefix string, rules *feed.Feed, described string) string {
	GinkgoHelper()
	key := fmt.Sprintf("%s:#postgres:%.8x", prefix, sha256.Sum256([]byte(server.Addr+"/postgres\n"+described)))
	opts := options()
	opts.Prefix, opts.Publication = "tier", fmt.Sprintf("tiercache_%.8x", sha256.Sum256([]byte(key)))
	follow(rules, opts)()
	awaitIdleSlots()
	var position map[string]json.RawMessage // this release's, without the fields that it lacked
	Expect(json.Unmarshal([]byte(record()), &position)).To(Succeed())
	delete(position, "run")
	delete(position, "publishing")
	run(fmt.Sprintf("SELECT pg_copy_logical_replication_slot('%s', '%s'), pg_drop_replication_slot('%[1]s')", slots()[0], opts.Publication))
	Expect(topo.OnMasters("FLUSHALL")).To(Succeed())
	Expect(topo.Client.HSet(bg, key, "position", Must(json.Marshal(position))).Err()).To(Succeed())
	Expect(topo.Client.Expire(bg, key, 7*24*time.Hour).Err()).To(Succeed())
	return opts.Publication
}

func awaitIdleSlots() {
	GinkgoHelper()
	Eventually(holds("SELECT count(*) = 0 FROM pg_replication_slots WHERE active")).Should(BeTrue())
}

var _ = Describe("After the release that recorded no rules", func() {
	var players *feedtest.Recorder[int]
	var inherited string

	rules := func(more ...feed.Rule) *feed.Feed {
		players = feedtest.NewRecorder[int]("players")
		return Must(feed.New(append(more, feed.Table(players, "game.players", "id").Ignore("name"))...))
	}
	withMarks := func() *feed.Feed { return rules(feed.Table(feedtest.NewRecorder[int]("marks"), "marks", "id")) }
	under := func(prefix string) { inherited = leaveUnrecorded(prefix, rules(), `"game.players" ["id"] "players"`) }
	loseRedis := func() { Expect(topo.OnMasters("FLUSHALL")).To(Succeed()) }

	DescribeTable("a follower takes over the slot, the publication and the position", func(limit string, retires bool) {
		under("lobby")
		set("max_slot_wal_keep_size", limit)
		run("DELETE FROM players WHERE id = 1")
		opts := brisk()
		opts.Prefix = "lobby"
		follow(rules(), opts)
		Expect(players.Keys()).To(ConsistOf(1))
		Expect(players.Clears()).To(BeZero())
		Expect(publications()).To(ConsistOf(inherited))
		if retires {
			Eventually(slots).Should(And(HaveLen(1), Not(ContainElement(inherited))))
		}
	},
		Entry("as a lasting slot", "2GB", true),
		Entry("as a temporary one", "-1", feedtest.Long),
	)

	DescribeTable("the publication is found again although Redis has lost the position", func(user string, then func() *feed.Feed) {
		under("tier")
		opts := options()
		opts.URL = urlOf(user)
		follow(rules(), opts)()
		loseRedis()
		follow(then(), opts)
		Expect(publications()).To(ConsistOf(inherited))
	},
		Entry("by a user who could make no other", "reader", func() *feed.Feed { return rules() }),
		Entry("under other rules", "feed", withMarks),
	)

	It("Remove drops the publication, also under other rules", func() {
		under("tier")
		follow(rules(), options())()
		follow(withMarks(), options())()
		awaitIdleSlots()
		Expect(postgres.Remove(bg, rules(), options())).To(Succeed())
		Expect(publications()).To(ConsistOf(inherited))
		Expect(postgres.Remove(bg, withMarks(), options())).To(Succeed())
		Expect(append(slots(), publications()...)).To(BeEmpty())
	})

	Context("two fleets that shared its election", func() {
		var first, second *instance
		joinAs := func(user, prefix string) *instance {
			i := open(tier.Options{Redis: topo.Client, Prefix: prefix})
			i.stop = follow(i.rules, postgres.Options{URL: urlOf(user), Lease: options().Lease})
			return i
		}
		BeforeEach(func() {
			first, second = open(shared()), open(tier.Options{Redis: topo.Client, Prefix: "match"})
			inherited = leaveUnrecorded("tier", open(shared()).rules, `"players" ["id"] "gold"`)
		})

		It("each clear what the other has kept from them, and have their own publication", func() {
			for _, i := range []*instance{first, second} {
				Expect(i.gold.Get(bg, 1)).To(Equal(100))
			}
			run("ALTER PUBLICATION "+inherited+" SET (publish = 'insert')", "UPDATE players SET gold = 5", // as unheard as if the other had heard it
				"ALTER PUBLICATION "+inherited+" SET (publish = 'insert, update, delete, truncate')")
			joinAs("feed", "tier").sees(5)
			joinAs("feed", "match").sees(5)
			Expect(publications()).To(And(HaveLen(2), ContainElement(inherited)))
		})

		DescribeTable("keep the publication when the other is removed", func(user string) {
			first = joinAs(user, "tier")
			Expect(postgres.Remove(bg, second.rules, options())).To(Succeed())
			Expect(publications()).To(ConsistOf(inherited))
			setGold(5)
			first.sees(5)
		},
			Entry("if they own it", "feed"),
			Entry("if they only read it", "reader"),
		)
	})
})
