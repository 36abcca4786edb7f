package stream_test

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/stream"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// release is a running consumer with the rule for players, and one for a cache of its own.
type release struct {
	players, added *feedtest.Recorder[int]
	stop           func()
}

func deploy(number int) *release {
	r := &release{players: feedtest.NewRecorder[int]("players"), added: feedtest.NewRecorder[int](fmt.Sprint("cache", number))}
	f := Must(feed.New(feed.Table(r.players, "game.players", "id"), feed.Table(r.added, "game.players", "id")))
	r.stop = run(f, topo.Client)
	Eventually(f.Stats).Should(ConsistOf(HaveField("Following", true)))
	return r
}

var _ = Describe("A deploy", func() {
	BeforeEach(func() { topo, players = EmptyRedis(testenv.Standalone), feedtest.NewRecorder[int]("players") })

	It("that changes the rules, many times over, misses nothing, clears only what is new, and leaves one group", func() {
		old := deploy(0)
		Eventually(old.players.Clears).Should(Equal(2), "before and after it makes the stream")
		for number := 1; number <= feedtest.Deploys(); number++ {
			rolling := number%4 != 2
			if !rolling {
				old.stop()
			}
			add("m", changed(number))
			next := deploy(number)
			add("m", changed(100+number))
			Eventually(next.added.Keys).Should(ContainElement(100 + number))
			if rolling {
				Eventually(old.added.Keys).Should(ContainElement(100 + number))
			}
			old.stop()
			Expect(append(old.players.Keys(), next.players.Keys()...)).To(ContainElement(number))
			Expect(next.players.Keys()).NotTo(ContainElement(number-1), "it has begun too far back")
			Expect(next.players.Clears()).To(BeZero())
			Expect(next.added.Clears()).To(Equal(1))
			old = next
		}
		Eventually(groups).Should(HaveLen(1))
	})

	It("that adds a cache for plain messages has it hear them all", func() {
		deploy(1)
		motd := feedtest.NewRecorder[int]("motd")
		run(Must(feed.New(feed.Table(players, "game.players", "id"), feed.Table(feedtest.NewRecorder[int]("cache1"), "game.players", "id"), feed.Plain(motd))), topo.Client)
		Eventually(groups).Should(HaveLen(2))
		for id := range 10 {
			add("m", fmt.Sprintf(`{"cache":"motd","key":%d}`, id))
			Eventually(motd.Keys).Should(ContainElement(id))
		}
		Expect(motd.Clears()).To(Equal(1))
		Expect(players.Clears()).To(BeZero())
	})

	Context("after the release that recorded no rules", func() {
		readAll := func() {
			Must(topo.Client.XReadGroup(bg, &redis.XReadGroupArgs{Group: "tier", Consumer: "old", Streams: []string{changes, ">"}}).Result())
		}
		BeforeEach(func() { Expect(topo.Client.XGroupCreateMkStream(bg, changes, "tier", "0").Err()).To(Succeed()) })

		It("goes on from its group, clears for what another fleet may have taken from that, and removes it", func() {
			applied := add("m", changed(1))
			add("m", changed(2))
			readAll()
			Expect(topo.Client.XAck(bg, changes, "tier", applied).Err()).To(Succeed())
			add("m", changed(3))

			consume(players, topo.Client)
			Eventually(players.Keys).Should(ConsistOf(2, 3))
			Expect(players.Clears()).To(Equal(1))
			Eventually(groups).Should(And(HaveLen(1), Not(ContainElement("tier"))))
		})

		It("removes the groups of killed LocalOnly instances, whatever their program, and none that is only quiet", func() {
			add("m", changed(1))
			readAll()
			consume(players, topo.Client)
			deploy(1)
			local := Must(tier.Open(tier.Options{LocalOnly: true}))
			DeferCleanup(local.Close, bg)
			own := Must(tier.New(local, tier.Config[int, int]{Name: "players", NoLoader: true, L2TTL: tier.Forever}))
			consume(own, topo.Client, func(o *stream.Options) { o.Group, o.Prefix = "tool", "tool" })
			Eventually(groups).Should(HaveLen(4))
			alive := Must(groups())
			for _, killed := range []string{"tier:#local:KILLED", "other:#local:KILLED"} {
				Expect(topo.Client.XGroupCreate(bg, changes, killed, "0").Err()).To(Succeed())
			}
			Eventually(groups).ShouldNot(ContainElement(HaveSuffix("KILLED"))) // and so the others have been quiet for as long
			Expect(groups()).To(ConsistOf(alive))
		})
	})
})
