package faults_test

import (
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("The bus", func() {
	OnEachTopology(func(w *World) {
		var a *Instance
		BeforeEach(func() {
			a = w.Start()
			w.DB.Set("ann", 100)
		})
		reader := func(settings ...func(*WalletConfig)) *Instance {
			GinkgoHelper()
			b := w.Start(settings...)
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			return b
		}
		spend := func(left int) {
			GinkgoHelper()
			w.DB.Set("ann", left)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
		}
		// followsAgain proves that b trusts its L1 and hears the next write.
		followsAgain := func(b *Instance) {
			GinkgoHelper()
			Eventually(b.AnsweredBy).WithArguments("ann").Should(Equal(tier.SourceL1))
			heard := b.Stats().InvalidationsHeard
			spend(1)
			Eventually(b.Gold("ann")).Should(Equal(1))
			Eventually(b.Stats).Should(HaveField("InvalidationsHeard", BeNumerically(">", heard)))
		}

		It("takes a Delete and a Set to every other instance", func() {
			others := []*Instance{reader(), reader(), reader()}
			spend(50)
			for _, b := range others {
				Eventually(b.Gold("ann")).Should(Equal(50))
			}
			Expect(a.Set(ctx, "ann", 20)).To(Succeed())
			for _, b := range others {
				Eventually(b.Gold("ann")).Should(Equal(20))
				Eventually(b.Stats).Should(HaveField("InvalidationsHeard", uint64(2)))
			}
		})

		It("carries nothing for a load or a refresh", func() {
			b := w.Start()
			broadcasts := w.LoseBroadcasts(b)
			w.LeaveStale(100)
			Eventually(a.Lookup).WithArguments(ctx, "ann").Should(HaveField("Stale", false))
			Expect(w.DB.Loads()).To(Equal(2))
			Consistently(broadcasts.Dropped).Should(BeZero())
			spend(50)
			Eventually(broadcasts.Dropped).ShouldNot(BeZero())
		})

		It("leaves no old value with an instance that read before its first subscription", func() {
			link := Must(w.Redis.NewLink())
			link.Stall(testenv.Subscriptions)
			s := w.OpenOn(link, func(o *tier.Options) { o.RedisTimeout = 500 * time.Millisecond })
			b := &Instance{Cache: w.Wallets(s), Server: s}
			Eventually(s.Client.Stats).Should(And(HaveField("RedisUp", true), HaveField("BusUp", false)))
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			spend(50)
			link.Heal()
			b.AwaitHealthy()
			Expect(b.Get(ctx, "ann")).To(Equal(50))
			followsAgain(b)
		})

		It("is distrusted within 2 s of falling silent on an open socket, and is replaced", func() {
			b := reader()
			b.Link.SilenceOpen(testenv.Subscriptions)
			spend(50)
			Eventually(b.Gold("ann"), 2*time.Second+BusyMachine).Should(Equal(50))
			followsAgain(b)
		})

		It("sends every read to Redis, not to the loader, for as long as it is away", func() {
			b := reader()
			b.Link.Cut(testenv.Subscriptions)
			Eventually(b.Client.Stats).Should(HaveField("BusUp", false))
			for gold := range 5 {
				Expect(a.Set(ctx, "ann", gold)).To(Succeed())
				Expect(b.Lookup(ctx, "ann")).To(And(HaveField("Value", gold), HaveField("Source", tier.SourceL2)))
			}
			Eventually(b.Log).Should(gbytes.Say("invalidations are not being heard"))
			b.Link.Heal()
			followsAgain(b)
			Expect(b.Log).To(gbytes.Say("invalidations are heard again"))
		})

		It("has all of L1 checked against Redis after a gap", func() {
			b := reader()
			w.DB.Set("bob", 5)
			Expect(b.Get(ctx, "bob")).To(Equal(5))
			b.Link.Cut(testenv.Subscriptions)
			Eventually(b.Client.Stats).Should(HaveField("BusUp", false))
			spend(50)
			b.Link.Heal()
			b.AwaitHealthy()
			Expect(b.Get(ctx, "ann")).To(Equal(50))
			Expect(b.AnsweredBy("bob")).To(Equal(tier.SourceL2))
		})

		It("lets nobody join or keep a read that spans a gap", func() {
			reader()
			b := w.StartWithTimeout(time.Minute)
			reply := b.Link.HoldReply(testenv.Named("GET", "MGET"), testenv.Key(w.Key("ann")))
			early := Async(b.Gold("ann"))
			Eventually(reply.Caught()).Should(BeClosed())
			b.Link.Cut(testenv.Subscriptions)
			Eventually(b.Client.Stats).Should(HaveField("BusUp", false))
			spend(50)
			b.Link.Heal()
			b.AwaitHealthy()

			later := JoinGet(b.Cache, "ann")
			reply.Release()
			Eventually(early).Should(Receive(HaveField("Err", BeNil())))
			Eventually(later).Should(Receive(Equal(OK(50))))
			Expect(b.Get(ctx, "ann")).To(Equal(50))
		})

		It("takes one lost heartbeat for a gap", func() {
			b := reader()
			var dropped atomic.Bool
			lost := b.Link.DropMessages(func(channel, _ string) bool {
				return channel == w.Prefix+":#bus:0" || dropped.CompareAndSwap(false, true)
			})
			spend(50)
			Eventually(b.Gold("ann")).Should(Equal(50))
			lost.Stop()
			followsAgain(b)
		})

		It("costs a heartbeat when it loses a message silently, and only that key", func() {
			b := reader()
			w.DB.Set("bob", 5)
			b.HoldsInL1("bob", 5)
			lost := w.LoseBroadcasts(b)
			spend(50)
			Eventually(b.Gold("ann"), time.Second+BusyMachine).Should(Equal(50))
			Expect(lost.Dropped()).NotTo(BeZero())
			Expect(b.AnsweredBy("bob")).To(Equal(tier.SourceL1))
			Expect(b.Stats().InvalidationsHeard).To(BeEquivalentTo(1))
		})

		It("does not let a slow reply revive, past L1TTL, a copy whose message it lost", func() {
			const l1TTL = 200 * time.Millisecond
			b := w.StartForOutage(Lasting(l1TTL, time.Hour, time.Hour))
			b.HoldsInL1("ann", 100)
			lost := w.LoseBroadcasts(b)
			spend(50)
			Eventually(lost.Dropped).Should(Equal(2)) // a batch, and its keys for the last release
			time.Sleep(10 * l1TTL)
			slow := b.Link.HoldReply(testenv.Key(w.Key("ann")))
			Expect(b.Get(ctx, "ann")).To(Equal(50))
			Expect(slow.Caught()).To(BeClosed())
		})

		DescribeTable("takes a message that it cannot read for a lost one", func(payload string) {
			b := reader()
			lost := w.LoseBroadcasts(b)
			spend(50)
			Eventually(lost.Dropped).Should(Equal(2)) // a batch, and its keys for the last release
			lost.Stop()
			Expect(w.Redis.Client.Publish(ctx, w.Prefix+":#bus:0", payload).Err()).To(Succeed())
			Eventually(b.Gold("ann")).Should(Equal(50))
			followsAgain(b)
		},
			Entry("text", "flush ann"),
			Entry("of an unknown kind", "\x01?"+string(make([]byte, 18))),
		)
	})

	OnTopology(testenv.Cluster, func(w *World) {
		It("is proved by the heartbeat alone while Redis is not in use, so that no echo overtakes another", func() {
			link := Must(w.Redis.NewLink())
			echoes := link.Record(testenv.Named("PUBLISH"))
			w.OpenOn(link).AwaitHealthy()
			Expect(echoes.Commands()).To(BeEmpty())
		})
	})

	OnTopology(testenv.Standalone, func(w *World) {
		It("leaves no old value with a receiver that stalled through 10,000 deletes", RealOnly, func() {
			roomy := func(cfg *WalletConfig) { cfg.L1Entries = 20_000 }
			a, b := w.StartWithTimeout(time.Minute), w.StartWithTimeout(time.Minute, w.InBatches, roomy)
			ids := w.SignUp("player", 10_000, 100)
			Expect(b.GetMany(ctx, ids)).To(HaveLen(10_000))
			Eventually(b.Stats).Should(HaveField("L1Entries", len(ids)))

			b.Link.Stall(testenv.Subscriptions)
			w.PayAll(ids, 50)
			Expect(a.Delete(ctx, ids...)).To(Succeed())
			b.Link.Heal()
			Eventually(b.GetMany, time.Minute).WithArguments(ctx, ids).Should(And(HaveLen(10_000), Not(ContainElement(100))))
		})
	})
})
