package tiercache_test

import (
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("The bus", func() {
	onEachTopology(func(w *world) {
		var a *instance
		BeforeEach(func() {
			a = w.start()
			w.db.set("ann", 100)
		})
		reader := func(settings ...func(*walletConfig)) *instance {
			GinkgoHelper()
			b := w.start(settings...)
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			return b
		}
		spend := func(left int) {
			GinkgoHelper()
			w.db.set("ann", left)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
		}
		// followsAgain proves that b trusts its L1 and hears the next write.
		followsAgain := func(b *instance) {
			GinkgoHelper()
			Eventually(b.answeredBy).WithArguments("ann").Should(Equal(tier.SourceL1))
			heard := b.Stats().InvalidationsHeard
			spend(1)
			Eventually(b.gold("ann")).Should(Equal(1))
			Eventually(b.Stats).Should(HaveField("InvalidationsHeard", BeNumerically(">", heard)))
		}

		It("takes a Delete and a Set to every other instance", func() {
			others := []*instance{reader(), reader(), reader()}
			spend(50)
			for _, b := range others {
				Eventually(b.gold("ann")).Should(Equal(50))
			}
			Expect(a.Set(ctx, "ann", 20)).To(Succeed())
			for _, b := range others {
				Eventually(b.gold("ann")).Should(Equal(20))
				Eventually(b.Stats).Should(HaveField("InvalidationsHeard", uint64(2)))
			}
		})

		It("carries nothing for a load or a refresh", func() {
			b := w.start()
			broadcasts := w.loseBroadcasts(b)
			w.leaveStale(100)
			Eventually(a.Lookup).WithArguments(ctx, "ann").Should(HaveField("Stale", false))
			Expect(w.db.loads()).To(Equal(2))
			Consistently(broadcasts.Dropped).Should(BeZero())
			spend(50)
			Eventually(broadcasts.Dropped).Should(Equal(1))
		})

		It("leaves no old value with an instance that read before its first subscription", func() {
			link := must(w.redis.NewLink())
			link.Stall(testenv.Subscriptions)
			s := w.openOn(link, func(o *tier.Options) { o.RedisTimeout = 500 * time.Millisecond })
			b := &instance{w.wallets(s), s}
			Eventually(s.client.Stats).Should(And(HaveField("RedisUp", true), HaveField("BusUp", false)))
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			spend(50)
			link.Heal()
			b.awaitHealthy()
			Expect(b.Get(ctx, "ann")).To(Equal(50))
			followsAgain(b)
		})

		It("is distrusted within 2 s of falling silent on an open socket, and is replaced", func() {
			b := reader()
			b.link.SilenceOpen(testenv.Subscriptions)
			spend(50)
			Eventually(b.gold("ann"), 2*time.Second+busyMachine).Should(Equal(50))
			followsAgain(b)
		})

		It("sends every read to Redis, not to the loader, for as long as it is away", func() {
			b := reader()
			b.link.Cut(testenv.Subscriptions)
			Eventually(b.client.Stats).Should(HaveField("BusUp", false))
			for gold := range 5 {
				Expect(a.Set(ctx, "ann", gold)).To(Succeed())
				Expect(b.Lookup(ctx, "ann")).To(And(HaveField("Value", gold), HaveField("Source", tier.SourceL2)))
			}
			Eventually(b.log).Should(gbytes.Say("invalidations are not being heard"))
			b.link.Heal()
			followsAgain(b)
			Expect(b.log).To(gbytes.Say("invalidations are heard again"))
		})

		It("has all of L1 checked against Redis after a gap", func() {
			b := reader()
			w.db.set("bob", 5)
			Expect(b.Get(ctx, "bob")).To(Equal(5))
			b.link.Cut(testenv.Subscriptions)
			Eventually(b.client.Stats).Should(HaveField("BusUp", false))
			spend(50)
			b.link.Heal()
			b.awaitHealthy()
			Expect(b.Get(ctx, "ann")).To(Equal(50))
			Expect(b.answeredBy("bob")).To(Equal(tier.SourceL2))
		})

		It("lets nobody join or keep a read that spans a gap", func() {
			reader()
			b := w.startWithTimeout(time.Minute)
			reply := b.link.HoldReply(testenv.Named("GET", "MGET"), testenv.Key(w.key("ann")))
			early := async(b.gold("ann"))
			Eventually(reply.Caught()).Should(BeClosed())
			b.link.Cut(testenv.Subscriptions)
			Eventually(b.client.Stats).Should(HaveField("BusUp", false))
			spend(50)
			b.link.Heal()
			b.awaitHealthy()

			later := joinGet(b.Cache, "ann")
			reply.Release()
			Eventually(early).Should(Receive(HaveField("Err", BeNil())))
			Eventually(later).Should(Receive(Equal(ok(50))))
			Expect(b.Get(ctx, "ann")).To(Equal(50))
		})

		It("takes one lost heartbeat for a gap", func() {
			b := reader()
			var dropped atomic.Bool
			lost := b.link.DropMessages(func(channel, _ string) bool {
				return channel == w.prefix+":#bus:0" || dropped.CompareAndSwap(false, true)
			})
			spend(50)
			Eventually(b.gold("ann")).Should(Equal(50))
			lost.Stop()
			followsAgain(b)
		})

		It("costs at most L1TTL when it loses one message silently", func() {
			const l1TTL = 500 * time.Millisecond
			b := reader(lasting(l1TTL, time.Hour, time.Hour))
			lost := w.loseBroadcasts(b)
			spend(50)
			for end := time.Now().Add(l1TTL); time.Now().Before(end); time.Sleep(time.Millisecond) {
				must(b.Get(ctx, "ann")) // hits must not prolong the copy
			}
			Expect(b.Get(ctx, "ann")).To(Equal(50))
			Eventually(lost.Dropped).Should(Equal(1))
		})

		DescribeTable("takes a message that it cannot read for a lost one", func(payload string) {
			b := reader()
			lost := w.loseBroadcasts(b)
			spend(50)
			Eventually(lost.Dropped).Should(Equal(1))
			lost.Stop()
			Expect(w.redis.Client.Publish(ctx, w.prefix+":#bus:0", payload).Err()).To(Succeed())
			Eventually(b.gold("ann")).Should(Equal(50))
			followsAgain(b)
		},
			Entry("text", "flush ann"),
			Entry("of an unknown kind", "\x01?"+string(make([]byte, 18))),
		)
	})

	onTopology(testenv.Standalone, func(w *world) {
		It("leaves no old value with a receiver that stalled through 10,000 deletes", func() {
			roomy := func(cfg *walletConfig) { cfg.L1Entries = 20_000 }
			a, b := w.startWithTimeout(time.Minute), w.startWithTimeout(time.Minute, w.inBatches, roomy)
			ids := w.signUp("player", 10_000, 100)
			Expect(b.GetMany(ctx, ids)).To(HaveLen(10_000))
			Expect(b.Stats().L1Entries).To(BeNumerically(">", 9000))

			b.link.Stall(testenv.Subscriptions)
			w.payAll(ids, 50)
			Expect(a.Delete(ctx, ids...)).To(Succeed())
			b.link.Heal()
			Eventually(b.GetMany, time.Minute).WithArguments(ctx, ids).Should(And(HaveLen(10_000), Not(ContainElement(100))))
		})
	})
})
