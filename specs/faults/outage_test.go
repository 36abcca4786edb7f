package faults_test

import (
	"context"
	"errors"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A Redis outage", func() {
	OnEachTopology(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("costs a cold read its own RedisTimeout and two checks' at most when Redis hangs, with a default client", func() {
			a := w.StartForOutage()
			a.Link.Silence(testenv.Commands | testenv.Subscriptions)
			sent := a.Link.Record(testenv.Key(w.Key("ann")))

			deadline, cancel := context.WithTimeout(ctx, 3*OutageTimeout+OutageTimeout/2)
			defer cancel()
			Expect(a.Lookup(deadline, "ann")).To(BeGoldFrom(tier.SourceLoader, 100))
			Expect(sent.RoundTrips()).To(BeNumerically("<=", 1))
		})

		It("sends nothing for reads or writes while the breaker is open, and logs once each way", func() {
			a := w.StartForOutage()
			a.Link.Silence(testenv.Commands)
			a.AwaitBreakerOpen()

			sent := a.Link.Record(testenv.KeyPrefix(w.Key("")))
			probes := a.Link.Traffic().RoundTrips
			for _, id := range PlayerIDs(10) {
				w.DB.Set(id, 7)
				Expect(a.Get(ctx, id)).To(Equal(7))
				Expect(a.Delete(ctx, id)).To(MatchError(tier.ErrDeferred))
			}
			Expect(a.GetMany(ctx, PlayerIDs(10))).To(HaveLen(10))
			Eventually(a.Link.Traffic).Should(HaveField("RoundTrips", BeNumerically(">", probes+1)), "it keeps probing")
			Expect(sent.Commands()).To(BeEmpty())

			a.RegainRedis()
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(w.Start().Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL2, 100))
			Expect(a.TimesLogged("Redis is unavailable")).To(Equal(1))
			Expect(a.TimesLogged("Redis is available again")).To(Equal(1))
		})

		It("is not declared because of one slow reply", func() {
			a := w.StartForOutage()
			slow := a.Link.HoldReply(testenv.Key(w.Key("ann")))
			Expect(a.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceLoader, 100))
			Expect(slow.Caught()).To(BeClosed())
			Consistently(a.Client.Stats).Should(HaveField("RedisUp", true))
			Expect(a.TimesLogged("Redis is unavailable")).To(BeZero())
		})

		It("lets Open succeed, and joins the others when Redis comes", func() {
			link := Must(w.Redis.NewLink())
			link.Cut(testenv.All)
			s := w.OpenOn(link, WithOutageTimeout)
			a := &Instance{Cache: w.Wallets(s), Server: s}
			Expect(a.Client.Stats().RedisUp).To(BeFalse())
			Expect(a.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceLoader, 100))
			Expect(a.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL1, 100))

			a.RegainRedis()
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			w.DB.Set("ann", 50)
			Expect(w.Start().Delete(ctx, "ann")).To(Succeed())
			Eventually(a.Gold("ann")).Should(Equal(50))
		})

		It("keeps L1 copies, then drops those that missed a write and copies none to Redis", func() {
			a, b := w.StartForOutage(), w.Start()
			w.DB.Set("bob", 1)
			w.DB.Set("cat", 2)
			Expect(a.GetMany(ctx, []string{"ann", "cat"})).To(HaveLen(2))
			w.AwaitFills("ann", "cat")

			a.LoseRedis()
			Expect(a.Lookup(ctx, "bob")).To(BeGoldFrom(tier.SourceLoader, 1))
			for _, id := range []string{"ann", "bob"} {
				w.DB.Set(id, 50)
				Expect(b.Delete(ctx, id)).To(Succeed())
			}
			Expect(a.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL1, 100), "it cannot hear of the write")
			Expect(a.Lookup(ctx, "bob")).To(BeGoldFrom(tier.SourceL1, 1))

			a.RegainRedis()
			Expect(w.Redis.Client.Exists(ctx, w.Key("bob")).Result()).To(BeZero())
			Expect(a.Get(ctx, "ann")).To(Equal(50))
			Expect(a.Get(ctx, "bob")).To(Equal(50))
			Expect(a.Lookup(ctx, "cat")).To(BeGoldFrom(tier.SourceL2, 2), "what did not change costs no load")
		})
	})

	// What an instance does without Redis does not depend on the kind that it has lost.
	OnTopology(testenv.Standalone, func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("serves a copy past L1TTL as stale, while the loader refreshes L1", func() {
			a := w.StartForOutage(func(c *WalletConfig) { c.L1TTL = 300 * time.Millisecond })
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			a.LoseRedis()

			w.DB.Set("ann", 50)
			refresh := w.DB.Hold()
			Eventually(a.Lookup).WithArguments(ctx, "ann").Should(And(BeGoldFrom(tier.SourceL1, 100), HaveField("Stale", true)))
			Eventually(refresh.Caught).Should(BeClosed())
			Consistently(a.Gold("ann")).Should(Equal(100))
			refresh.Release()
			Eventually(a.Lookup).WithArguments(ctx, "ann").Should(BeGoldFrom(tier.SourceL1, 50))
		})

		It("keeps a refresh from one outage off the newer copy that the next one serves", func() {
			shortL1 := func(c *WalletConfig) { c.L1TTL, c.RefreshAfter = 300*time.Millisecond, time.Hour }
			graceless := w.Open(WithOutageTimeout, func(o *tier.Options) { o.OutageGrace = -1 })
			a, b := &Instance{Cache: w.Wallets(graceless, shortL1), Server: graceless}, w.Start(shortL1)
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			a.LoseRedis()
			refresh := w.DB.Hold()
			Eventually(a.Lookup).WithArguments(ctx, "ann").Should(HaveField("Stale", true))
			Eventually(refresh.Caught).Should(BeClosed())
			w.DB.Set("ann", 50)
			Expect(b.Set(ctx, "ann", 50)).To(Succeed())

			a.RegainRedis()
			Expect(a.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL2, 50))
			refresh.Release()
			a.LoseRedis()
			Consistently(a.Gold("ann")).Should(Equal(50))
		})

		It("serves a copy while the database is down too, but never past L2TTL", func() {
			const life = 3 * time.Second
			a := w.StartForOutage(func(c *WalletConfig) { c.L1TTL, c.L2TTL, c.Jitter = 100*time.Millisecond, life, -1 })
			a.LoseRedis()
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			end := time.Now().Add(life)

			down := errors.New("the database is down")
			w.DB.Fail(down)
			Eventually(a.Lookup).WithArguments(ctx, "ann").Should(And(HaveField("Value", 100), HaveField("Stale", true)))
			time.Sleep(time.Until(end))
			Expect(a.Get(ctx, "ann")).Error().To(MatchError(down))
		})

		It("makes a Strong cache load every read and refuse Update, and stops Warm", func() {
			a := w.StartForOutage(func(c *WalletConfig) { c.Strong = true })
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			a.LoseRedis()
			for gold := range 3 {
				w.DB.Set("ann", gold)
				Expect(a.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceLoader, gold))
			}
			Expect(a.Update(ctx, "ann", func(context.Context) error { return errors.New("it ran") })).To(MatchError(tier.ErrUnavailable))
			Expect(a.Warm(ctx, func(yield func(string) bool) { yield("bob") }, nil)).To(MatchError(tier.ErrUnavailable))
		})
	})

	for _, kind := range testenv.Kinds() {
		It("ends by itself after the server hangs, and after it exits, on "+string(kind), RealOnly, Label(string(kind)), func() {
			w := OwnWorld(kind)
			a, b := w.StartForOutage(), w.StartForOutage()
			master := w.Redis.MasterOf(w.Key("ann"))
			for gold, fault := range []struct{ begin, end func() error }{{master.Pause, master.Resume}, {master.Shutdown, master.Restart}} {
				w.DB.Set("ann", 100)
				Expect(b.Set(ctx, "ann", 100)).To(Succeed())
				Eventually(a.Gold("ann")).Should(Equal(100))
				Eventually(b.Lookup).WithArguments(ctx, "ann").Should(BeGoldFrom(tier.SourceL1, 100))

				Expect(fault.begin()).To(Succeed())
				a.AwaitServerDown()
				b.AwaitServerDown()
				w.DB.Set("ann", gold)
				Expect(a.Delete(ctx, "ann")).To(MatchError(tier.ErrDeferred))
				Expect(a.Get(ctx, "ann")).To(Equal(gold))
				// A server that is slow to exit may answer after the copy has come into doubt, and it is then loaded.
				Expect(b.Lookup(ctx, "ann")).To(Or(BeGoldFrom(tier.SourceL1, 100), BeGoldFrom(tier.SourceLoader, gold)))

				Expect(fault.end()).To(Succeed())
				began := time.Now()
				a.AwaitHealthy()
				b.AwaitHealthy()
				GinkgoWriter.Println("recovered in", time.Since(began))
				Eventually(b.Gold("ann")).Should(Equal(gold))
				Expect(a.Get(ctx, "ann")).To(Equal(gold))
			}
		})
	}
})
