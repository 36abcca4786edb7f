package tiercache_test

import (
	"regexp"
	"slices"
	"strconv"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

// serverCalls counts the calls of each command on the masters, those made by scripts included.
func serverCalls(topology *testenv.Topology) map[string]int {
	GinkgoHelper()
	calls := map[string]int{}
	for _, master := range topology.Masters() {
		stats := must(master.Client.Info(ctx, "commandstats").Result())
		for _, line := range regexp.MustCompile(`cmdstat_(\S+):calls=(\d+)`).FindAllStringSubmatch(stats, -1) {
			calls[line[1]] += must(strconv.Atoi(line[2]))
		}
	}
	return calls
}

var _ = Describe("Clearing a cache", func() {
	onEachMode(func(w *world) {
		BeforeEach(func() { w.db.set("ann", 100) })

		It("drops its values and its not-founds, and leaves other caches alone", func() {
			a := w.start()
			bank := w.wallets(a.server, func(c *walletConfig) { c.Name = "wallet2" })
			Expect(bank.Get(ctx, "ann")).To(Equal(100))
			Expect(a.GetMany(ctx, []string{"ann", "bob"})).To(HaveLen(1))

			w.db.set("ann", 50)
			w.db.set("bob", 1)
			Expect(a.Clear(ctx)).To(Succeed())
			Expect(a.Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceLoader, 50))
			Expect(a.Lookup(ctx, "bob")).To(beGoldFrom(tier.SourceLoader, 1))
			Expect(a.Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceL1, 50))
			Expect(bank.Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceL1, 100))
		})

		It("beats a load in flight, which no later read joins or waits for", func() {
			a := w.start()
			load := w.db.hold()
			early := async(a.gold("ann"))
			Eventually(load.caught).Should(BeClosed())

			w.db.set("ann", 50)
			Expect(a.Clear(ctx)).To(Succeed())
			Eventually(async(a.gold("ann"))).Should(Receive(Equal(ok(50))))
			load.release()
			Eventually(early).Should(Receive())
			Expect(a.Get(ctx, "ann")).To(Equal(50))
		})
	})

	onEachTopology(func(w *world) {
		BeforeEach(func() { w.db.set("ann", 100) })

		It("reaches running instances, and those that start later", func() {
			a, b := w.start(), w.start()
			w.db.set("bob", 100)
			Expect(b.GetMany(ctx, []string{"ann", "bob"})).To(HaveLen(2))
			w.db.set("ann", 50)
			w.db.set("bob", 50)
			Expect(a.Clear(ctx)).To(Succeed())
			Eventually(b.gold("ann")).Should(Equal(50))
			Expect(w.start().Get(ctx, "bob")).To(Equal(50))
		})

		It("is one command that visits no entry", func() {
			a := w.start(func(c *walletConfig) { c.LoadMany = w.db.loadMany })
			Expect(a.Clear(ctx)).To(Succeed()) // so that Redis knows the script
			for _, id := range playerIDs(1000) {
				w.db.set(id, 7)
			}
			Expect(a.Warm(ctx, slices.Values(playerIDs(1000)), nil)).To(Succeed())

			before := serverCalls(w.redis)
			// A slow Warm's last renewals may still be on their way.
			sent := a.link.Record(testenv.Not(testenv.Script("beat", "renew")), testenv.Not(testenv.Named("ping", "cluster", "hset")))
			Expect(a.Clear(ctx)).To(Succeed())
			Expect(a.Lookup(ctx, "0")).To(HaveField("Source", tier.SourceLoader))

			Expect(sent.Commands()[0].Script).To(Equal("record"))
			Expect(len(sent.Commands())).To(BeNumerically("<", 10), "the Clear, and then one read")
			after := serverCalls(w.redis)
			for _, name := range []string{"scan", "keys", "flushdb", "flushall", "del", "unlink"} {
				Expect(after[name]).To(Equal(before[name]), name)
			}
			Expect(w.redis.Client.Exists(ctx, w.key("999")).Result()).To(BeEquivalentTo(1))
		})

		It("beats another instance's load, even one that fills Redis before it hears", func() {
			a, b := w.start(), w.start()
			load := w.db.hold()
			early := async(b.gold("ann"))
			Eventually(load.caught).Should(BeClosed())

			b.link.Stall(testenv.Subscriptions)
			w.db.set("ann", 50)
			Expect(a.Clear(ctx)).To(Succeed())
			load.release()
			Eventually(early).Should(Receive())

			Expect(a.Get(ctx, "ann")).To(Equal(50))
			b.link.Heal()
			Eventually(b.gold("ann")).Should(Equal(50))
		})

		It("beats a reply from Redis that is on its way", func() {
			a := w.start()
			Expect(w.start().Get(ctx, "ann")).To(Equal(100))
			reply := a.link.HoldReply(testenv.Key(w.key("ann")))
			early := async(a.gold("ann"))
			Eventually(reply.Caught()).Should(BeClosed())

			w.db.set("ann", 50)
			Expect(a.Clear(ctx)).To(Succeed())
			reply.Release()
			Eventually(early).Should(Receive())
			Expect(a.Get(ctx, "ann")).To(Equal(50))
		})
	})
})
