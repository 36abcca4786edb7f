package composing_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A derived value in a fleet", func() {
	OnEachTopology(func(w *World) {
		var a, b *Instance
		var totals, pages *cache
		start := func(settings ...func(*WalletConfig)) {
			a, b = w.StartForOutage(append(settings, TaggedByID)...), w.Start(append(settings, TaggedByID)...)
			totals = derivedOn(a.Server, "total", sumOf(a.Cache))
			pages = derivedOn(a.Server, "page", totals.Get)
		}
		BeforeEach(func() {
			w.DB.Set("ann", 100)
			w.DB.Set("bob", 7)
		})

		It("never reaches Redis, and reads its sources from L1", func() {
			start()
			a.HoldsInL1("ann", 100)
			asked := a.Link.Record(testenv.KeyPrefix(w.Prefix), testenv.Not(testenv.KeyPrefix(w.Prefix+":#")))
			Expect(pages.Get(ctx, "ann")).To(Equal(100))
			Expect(asked.Commands()).To(BeEmpty())
		})

		It("is kept without computing while Redis confirms its sources, and outlasts a lost message by their L1TTL at most", VirtualOnly, func() {
			start(Lasting(time.Second, time.Hour, time.Hour))
			Consistently(reading(pages, "ann+bob"), 3500*time.Millisecond, 100*time.Millisecond).Should(Equal(107))
			Expect([]int{loadsOf(totals), loadsOf(pages), w.DB.Loads()}).To(Equal([]int{1, 1, 2}))

			a.MissWrites()
			Expect(b.Update(ctx, "ann", w.Commit("ann", 50))).To(Succeed())
			Expect(pages.Get(ctx, "ann+bob")).To(Equal(107))
			time.Sleep(time.Second)
			Expect(pages.Get(ctx, "ann+bob")).To(Equal(57))
		})

		It("is checked side by side with the others of a GetMany", VirtualOnly, func() {
			start(Lasting(time.Second, time.Hour, time.Hour))
			ids := w.SignUp("member", 30, 1)
			Expect(totals.GetMany(ctx, ids)).To(Equal(AllHolding(ids, 1)))
			a.Link.Delay(testenv.Commands, 5*time.Millisecond)
			time.Sleep(time.Second)
			Expect(timed(func() { Expect(totals.GetMany(ctx, ids)).To(Equal(AllHolding(ids, 1))) })).To(BeNumerically("<", 100*time.Millisecond))
			Expect(loadsOf(totals)).To(Equal(30))
		})

		It("is checked against Redis while the bus is not heard", func() {
			start()
			Expect(pages.Get(ctx, "ann+bob")).To(Equal(107))
			a.Link.Cut(testenv.Subscriptions)
			Eventually(a.Client.Stats).Should(HaveField("BusUp", false))
			Expect(pages.Get(ctx, "ann+bob")).To(Equal(107))
			Expect(b.Update(ctx, "ann", w.Commit("ann", 50))).To(Succeed())
			Expect(pages.Get(ctx, "ann+bob")).To(Equal(57))
		})

		It("is served through an outage as its sources are, and checked afterwards", func() {
			start()
			Expect(pages.Get(ctx, "ann+bob")).To(Equal(107))
			a.LoseRedis()
			Expect(b.Update(ctx, "ann", w.Commit("ann", 50))).To(Succeed())
			Expect(pages.Get(ctx, "ann+bob")).To(Equal(107))
			Expect(loadsOf(pages)).To(Equal(1))
			a.RegainRedis()
			Expect(pages.Get(ctx, "ann+bob")).To(Equal(57))
		})

		Context("whose sources are Strong", func() {
			BeforeEach(func() {
				start(StrongReads)
				w.AgeRoster()
				Eventually(func() (tier.Result[int], error) { return pages.Lookup(ctx, "ann+bob") }).Should(BeGoldFrom(tier.SourceL1, 107))
			})

			for _, write := range EveryWalletWrite {
				It("is gone when another instance's "+write.Name+" returns", func() {
					a.Link.Delay(testenv.Subscriptions, 100*time.Millisecond)
					w.DB.Set("ann", 50)
					Expect(write.Do(b, "ann", 50)).To(Succeed())
					Expect(pages.Get(ctx, "ann+bob")).To(Equal(57))
				})
			}

			It("is gone when a writer has stopped waiting for its instance", func() {
				a.Link.Silence(testenv.All)
				Expect(b.Update(ctx, "ann", w.Commit("ann", 50))).To(Succeed())
				Expect(pages.Get(ctx, "ann+bob")).To(Equal(57))
				w.DB.Set("ann", 20)
				Expect(pages.Get(ctx, "ann+bob")).To(Equal(27), "without Redis, each read goes to the database")
			})

			It("is computed once, however many leases go by", VirtualOnly, func() {
				computed := loadsOf(pages)
				pinned := Must(pages.Pin(ctx, "ann+bob"))
				Consistently(func() bool { _, current := pinned.Value(); return current }, Patience, 20*time.Millisecond).Should(BeTrue())
				Expect(loadsOf(pages)).To(Equal(computed))
			})
		})
	})
})
