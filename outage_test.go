package tiercache_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

// outageTimeout is a RedisTimeout that notices an outage soon, yet outlasts a busy machine's pauses.
const outageTimeout = 700 * time.Millisecond

func withOutageTimeout(o *tier.Options) { o.RedisTimeout = outageTimeout }

// startForOutage is start for an instance that will lose Redis.
func (w *world) startForOutage(settings ...func(*walletConfig)) *instance {
	GinkgoHelper()
	s := w.open(withOutageTimeout)
	return &instance{w.wallets(s, settings...), s}
}

func (s *server) awaitBreakerOpen() {
	GinkgoHelper()
	Eventually(s.client.Stats).Should(HaveField("RedisUp", false))
}

func (s *server) loseRedis() {
	GinkgoHelper()
	s.link.Cut(testenv.All)
	s.awaitBreakerOpen()
}

func (s *server) regainRedis() {
	GinkgoHelper()
	s.link.Heal()
	s.awaitHealthy()
}

func (s *server) timesLogged(text string) int { return strings.Count(string(s.log.Contents()), text) }

// beGoldFrom matches a Lookup's result.
func beGoldFrom(source tier.Source, gold int) types.GomegaMatcher {
	return And(HaveField("Value", gold), HaveField("Source", source))
}

// playerIDs returns "0", "1" and so on.
func playerIDs(n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = strconv.Itoa(i)
	}
	return ids
}

var _ = Describe("A Redis outage", func() {
	onEachTopology(func(w *world) {
		BeforeEach(func() { w.db.set("ann", 100) })

		It("costs a cold read one RedisTimeout when Redis hangs, with a default client", func() {
			a := w.startForOutage()
			a.link.Silence(testenv.Commands | testenv.Subscriptions)
			sent := a.link.Record(testenv.Key(w.key("ann")))

			deadline, cancel := context.WithTimeout(ctx, 3*outageTimeout)
			defer cancel()
			Expect(a.Lookup(deadline, "ann")).To(beGoldFrom(tier.SourceLoader, 100))
			Expect(sent.RoundTrips()).To(BeNumerically("<=", 1))
		})

		It("sends nothing for reads or writes while the breaker is open, and logs once each way", func() {
			a := w.startForOutage()
			a.link.Silence(testenv.Commands)
			a.awaitBreakerOpen()

			sent := a.link.Record(testenv.KeyPrefix(w.key("")))
			probes := a.link.Traffic().RoundTrips
			for _, id := range playerIDs(10) {
				w.db.set(id, 7)
				Expect(a.Get(ctx, id)).To(Equal(7))
				Expect(a.Delete(ctx, id)).To(MatchError(tier.ErrDeferred))
			}
			Expect(a.GetMany(ctx, playerIDs(10))).To(HaveLen(10))
			Eventually(a.link.Traffic).Should(HaveField("RoundTrips", BeNumerically(">", probes+1)), "it keeps probing")
			Expect(sent.Commands()).To(BeEmpty())

			a.regainRedis()
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(w.start().Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceL2, 100))
			Expect(a.timesLogged("Redis is unavailable")).To(Equal(1))
			Expect(a.timesLogged("Redis is available again")).To(Equal(1))
		})

		It("is not declared because of one slow reply", func() {
			a := w.startForOutage()
			slow := a.link.HoldReply(testenv.Key(w.key("ann")))
			Expect(a.Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceLoader, 100))
			Expect(slow.Caught()).To(BeClosed())
			Consistently(a.client.Stats).Should(HaveField("RedisUp", true))
			Expect(a.timesLogged("Redis is unavailable")).To(BeZero())
		})

		It("lets Open succeed, and joins the others when Redis comes", func() {
			link := must(w.redis.NewLink())
			link.Cut(testenv.All)
			s := w.openOn(link, withOutageTimeout)
			a := &instance{w.wallets(s), s}
			Expect(a.client.Stats().RedisUp).To(BeFalse())
			Expect(a.Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceLoader, 100))
			Expect(a.Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceL1, 100))

			a.regainRedis()
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			w.db.set("ann", 50)
			Expect(w.start().Delete(ctx, "ann")).To(Succeed())
			Eventually(a.gold("ann")).Should(Equal(50))
		})

		It("keeps L1 copies, then drops those that missed a write and copies none to Redis", func() {
			a, b := w.startForOutage(), w.start()
			w.db.set("bob", 1)
			w.db.set("cat", 2)
			Expect(a.GetMany(ctx, []string{"ann", "cat"})).To(HaveLen(2))

			a.loseRedis()
			Expect(a.Lookup(ctx, "bob")).To(beGoldFrom(tier.SourceLoader, 1))
			for _, id := range []string{"ann", "bob"} {
				w.db.set(id, 50)
				Expect(b.Delete(ctx, id)).To(Succeed())
			}
			Expect(a.Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceL1, 100), "it cannot hear of the write")
			Expect(a.Lookup(ctx, "bob")).To(beGoldFrom(tier.SourceL1, 1))

			a.regainRedis()
			Expect(w.redis.Client.Exists(ctx, w.key("bob")).Result()).To(BeZero())
			Expect(a.Get(ctx, "ann")).To(Equal(50))
			Expect(a.Get(ctx, "bob")).To(Equal(50))
			Expect(a.Lookup(ctx, "cat")).To(beGoldFrom(tier.SourceL2, 2), "what did not change costs no load")
		})
	})

	// What an instance does without Redis does not depend on the kind that it has lost.
	onTopology(testenv.Standalone, func(w *world) {
		BeforeEach(func() { w.db.set("ann", 100) })

		It("serves a copy past L1TTL as stale, while the loader refreshes L1", func() {
			a := w.startForOutage(func(c *walletConfig) { c.L1TTL = 300 * time.Millisecond })
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			a.loseRedis()

			w.db.set("ann", 50)
			refresh := w.db.hold()
			Eventually(a.Lookup).WithArguments(ctx, "ann").Should(And(beGoldFrom(tier.SourceL1, 100), HaveField("Stale", true)))
			Eventually(refresh.caught).Should(BeClosed())
			Consistently(a.gold("ann")).Should(Equal(100))
			refresh.release()
			Eventually(a.Lookup).WithArguments(ctx, "ann").Should(beGoldFrom(tier.SourceL1, 50))
		})

		It("keeps a refresh from one outage off the newer copy that the next one serves", func() {
			shortL1 := func(c *walletConfig) { c.L1TTL, c.RefreshAfter = 300*time.Millisecond, time.Hour }
			a, b := w.startForOutage(shortL1), w.start(shortL1)
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			a.loseRedis()
			refresh := w.db.hold()
			Eventually(a.Lookup).WithArguments(ctx, "ann").Should(HaveField("Stale", true))
			Eventually(refresh.caught).Should(BeClosed())
			w.db.set("ann", 50)
			Expect(b.Set(ctx, "ann", 50)).To(Succeed())

			a.regainRedis()
			Expect(a.Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceL2, 50))
			refresh.release()
			a.loseRedis()
			Consistently(a.gold("ann")).Should(Equal(50))
		})

		It("serves a copy while the database is down too, but never past L2TTL", func() {
			const life = 3 * time.Second
			a := w.startForOutage(func(c *walletConfig) { c.L1TTL, c.L2TTL, c.Jitter = 100*time.Millisecond, life, -1 })
			a.loseRedis()
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			end := time.Now().Add(life)

			down := errors.New("the database is down")
			w.db.fail(down)
			Eventually(a.Lookup).WithArguments(ctx, "ann").Should(And(HaveField("Value", 100), HaveField("Stale", true)))
			time.Sleep(time.Until(end))
			Expect(a.Get(ctx, "ann")).Error().To(MatchError(down))
		})

		It("makes a Strong cache load every read and refuse Update, and stops Warm", func() {
			a := w.startForOutage(func(c *walletConfig) { c.Strong = true })
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			a.loseRedis()
			for gold := range 3 {
				w.db.set("ann", gold)
				Expect(a.Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceLoader, gold))
			}
			Expect(a.Update(ctx, "ann", func(context.Context) error { return errors.New("it ran") })).To(MatchError(tier.ErrUnavailable))
			Expect(a.Warm(ctx, func(yield func(string) bool) { yield("bob") }, nil)).To(MatchError(tier.ErrUnavailable))
		})
	})

	for _, kind := range testenv.Kinds() {
		It("ends by itself after the server hangs, and after it exits, on "+string(kind), Label(string(kind)), func() {
			w := ownWorld(kind)
			a, b := w.startForOutage(), w.startForOutage()
			master := w.redis.MasterOf(w.key("ann"))
			for gold, fault := range []struct{ begin, end func() error }{{master.Pause, master.Resume}, {master.Shutdown, master.Restart}} {
				w.db.set("ann", 100)
				Expect(b.Set(ctx, "ann", 100)).To(Succeed())
				Eventually(a.gold("ann")).Should(Equal(100))
				Eventually(b.Lookup).WithArguments(ctx, "ann").Should(beGoldFrom(tier.SourceL1, 100))

				Expect(fault.begin()).To(Succeed())
				a.awaitBreakerOpen()
				b.awaitBreakerOpen()
				w.db.set("ann", gold)
				Expect(a.Delete(ctx, "ann")).To(MatchError(tier.ErrDeferred))
				Expect(a.Get(ctx, "ann")).To(Equal(gold))
				Expect(b.Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceL1, 100))

				Expect(fault.end()).To(Succeed())
				began := time.Now()
				a.awaitHealthy()
				b.awaitHealthy()
				GinkgoWriter.Println("recovered in", time.Since(began))
				Eventually(b.gold("ann")).Should(Equal(gold))
				Expect(a.Get(ctx, "ann")).To(Equal(gold))
			}
		})
	}
})
