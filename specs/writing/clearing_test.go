package writing_test

import (
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Clearing a cache", AlsoReal, func() {
	OnEachMode(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("drops its values and its not-founds, and leaves other caches alone", func() {
			a := w.Start()
			bank := w.Wallets(a.Server, func(c *WalletConfig) { c.Name = "wallet2" })
			Expect(bank.Get(ctx, "ann")).To(Equal(100))
			Expect(a.GetMany(ctx, []string{"ann", "bob"})).To(HaveLen(1))

			w.DB.Set("ann", 50)
			w.DB.Set("bob", 1)
			Expect(a.Clear(ctx)).To(Succeed())
			Expect(a.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceLoader, 50))
			Expect(a.Lookup(ctx, "bob")).To(BeGoldFrom(tier.SourceLoader, 1))
			Expect(a.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL1, 50))
			Expect(bank.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL1, 100))
		})

		It("beats a load in flight, which no later read joins or waits for", func() {
			a := w.Start()
			load := w.DB.Hold()
			early := Async(a.Gold("ann"))
			Eventually(load.Caught).Should(BeClosed())

			w.DB.Set("ann", 50)
			Expect(a.Clear(ctx)).To(Succeed())
			Eventually(Async(a.Gold("ann"))).Should(Receive(Equal(OK(50))))
			load.Release()
			Eventually(early).Should(Receive())
			Expect(a.Get(ctx, "ann")).To(Equal(50))
		})
	})

	OnEachTopology(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("reaches running instances, and those that start later", func() {
			a, b := w.Start(), w.Start()
			w.DB.Set("bob", 100)
			Expect(b.GetMany(ctx, []string{"ann", "bob"})).To(HaveLen(2))
			w.DB.Set("ann", 50)
			w.DB.Set("bob", 50)
			Expect(a.Clear(ctx)).To(Succeed())
			Eventually(b.Gold("ann")).Should(Equal(50))
			Expect(w.Start().Get(ctx, "bob")).To(Equal(50))
		})

		It("is one command that visits no entry", RealOnly, func() {
			a := w.Start(func(c *WalletConfig) { c.LoadMany = w.DB.LoadMany })
			Expect(a.Clear(ctx)).To(Succeed()) // so that Redis knows the script
			for _, id := range PlayerIDs(1000) {
				w.DB.Set(id, 7)
			}
			Expect(a.Warm(ctx, slices.Values(PlayerIDs(1000)), nil)).To(Succeed())

			before := ServerCalls(w.Redis)
			// A slow Warm's last renewals may still be on their way.
			sent := a.Link.Record(testenv.Not(testenv.Script("beat", "members", "log", "history", "renew")), testenv.Not(testenv.Named("cluster", "hset")))
			Expect(a.Clear(ctx)).To(Succeed())
			Expect(a.Lookup(ctx, "0")).To(HaveField("Source", tier.SourceLoader))

			Expect(sent.Commands()[0].Script).To(Equal("record"))
			Expect(len(sent.Commands())).To(BeNumerically("<", 10), "the Clear, and then one read")
			after := ServerCalls(w.Redis)
			for _, name := range []string{"scan", "keys", "flushdb", "flushall", "del", "unlink"} {
				Expect(after[name]).To(Equal(before[name]), name)
			}
			Expect(w.Redis.Client.Exists(ctx, w.Key("999")).Result()).To(BeEquivalentTo(1))
		})

		It("beats another instance's load, even one that fills Redis before it hears", func() {
			a, b := w.Start(), w.Start()
			load := w.DB.Hold()
			early := Async(b.Gold("ann"))
			Eventually(load.Caught).Should(BeClosed())

			b.Link.Stall(testenv.Subscriptions)
			w.DB.Set("ann", 50)
			Expect(a.Clear(ctx)).To(Succeed())
			load.Release()
			Eventually(early).Should(Receive())

			Expect(a.Get(ctx, "ann")).To(Equal(50))
			b.Link.Heal()
			Eventually(b.Gold("ann")).Should(Equal(50))
		})

		It("beats a reply from Redis that is on its way", func() {
			a := w.Start()
			Expect(w.Start().Get(ctx, "ann")).To(Equal(100))
			reply := a.Link.HoldReply(testenv.Key(w.Key("ann")))
			early := Async(a.Gold("ann"))
			Eventually(reply.Caught()).Should(BeClosed())

			w.DB.Set("ann", 50)
			Expect(a.Clear(ctx)).To(Succeed())
			reply.Release()
			Eventually(early).Should(Receive())
			Expect(a.Get(ctx, "ann")).To(Equal(50))
		})
	})
})
