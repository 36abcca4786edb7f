package reading_test

import (
	"errors"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("ExpiresAt", func() {
	const today, tomorrow = 1, 2
	var midnight time.Time
	shop := func(cfg *WalletConfig) {
		cfg.ExpiresAt = func(_ string, day int) time.Time {
			if day == today {
				return midnight
			}
			return time.Time{}
		}
	}
	// closingIn sets the end as a wall-clock time, as one read from a database would be.
	closingIn := func(d time.Duration) { midnight = time.Now().Add(d).Round(0) }
	untilMidnight := func() { time.Sleep(time.Until(midnight)) }
	// The time that a spec has to fill both tiers, on a busy machine too.
	const evening = 1500 * time.Millisecond

	endsEverywhere := func(w *World) {
		w.DB.Set("shop", today)
		a, b, c := w.Start(shop), w.Start(shop), w.Start(shop)
		closingIn(evening)
		Expect(a.Get(ctx, "shop")).To(Equal(today))
		w.DB.Set("shop", tomorrow)
		Expect(b.Lookup(ctx, "shop")).To(And(HaveField("Value", today), HaveField("Source", tier.SourceL2)))
		Expect(b.AnsweredBy("shop")).To(Equal(tier.SourceL1))

		untilMidnight()
		for _, i := range []*Instance{c, b, a} {
			Expect(i.Get(ctx, "shop")).To(Equal(tomorrow))
		}
		Expect(w.DB.Loads()).To(Equal(2))
	}

	OnEachMode(func(w *World) {
		It("serves values from the cache up to their end and never after, whatever the jitter", func() {
			shops, a := w.SignUp("shop", 50, today), w.Start(shop, w.InBatches, func(cfg *WalletConfig) { cfg.Jitter = 0.9 })
			closingIn(evening)
			Must(a.GetMany(ctx, shops[1:]))
			Expect(a.Set(ctx, shops[0], today)).To(Succeed())
			w.PayAll(shops, tomorrow)
			Expect(a.GetMany(ctx, shops)).To(Equal(AllHolding(shops, today)))

			untilMidnight()
			_, found := a.TryGet(shops[1])
			Expect(found).To(BeFalse())
			Expect(a.GetMany(ctx, shops)).To(Equal(AllHolding(shops, tomorrow)))
			Expect(a.AnsweredBy(shops[0])).To(Equal(tier.SourceL1), "the zero time is no end")
		})

		It("does not serve an ended value as stale while the loader fails", func() {
			broken := errors.New("the database is down")
			w.DB.Set("shop", today)
			a := w.Start(shop, func(cfg *WalletConfig) { cfg.RefreshAfter = 50 * time.Millisecond })
			closingIn(evening)
			Must(a.Get(ctx, "shop"))
			w.DB.Fail(broken)
			time.Sleep(max(50*time.Millisecond, time.Until(midnight)-800*time.Millisecond))
			Expect(a.Lookup(ctx, "shop")).To(HaveField("Stale", true))
			untilMidnight()
			Expect(a.Get(ctx, "shop")).Error().To(MatchError(broken))
		})

		It("returns a value whose end has passed, and caches it nowhere", func() {
			w.DB.Set("shop", today)
			a := w.Start(shop)
			closingIn(-time.Second)
			Expect(a.Get(ctx, "shop")).To(Equal(today))
			Expect(a.Get(ctx, "shop")).To(Equal(today))
			Expect(w.DB.Loads()).To(Equal(2))
			Expect(a.Stats().L1Entries).To(BeZero())

			Expect(a.Set(ctx, "shop", tomorrow)).To(Succeed())
			Expect(a.Set(ctx, "shop", today)).To(Succeed())
			if w.Redis != nil {
				Expect(w.WalletsInRedis("shop")).To(BeZero())
			}
			Expect(a.AnsweredBy("shop")).To(Equal(tier.SourceLoader))
		})

		It("does not extend L2TTL", func() {
			const life = 100 * time.Millisecond
			w.DB.Set("shop", today)
			a := w.Start(shop, func(cfg *WalletConfig) { cfg.L1TTL, cfg.L2TTL = life, life })
			midnight = time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)
			Must(a.Get(ctx, "shop"))
			w.DB.Set("shop", tomorrow)
			time.Sleep(life)
			Expect(a.Get(ctx, "shop")).To(Equal(tomorrow))
		})

		It("ends a pinned, hot value too, and does not reload it early in vain", func() {
			w.DB.Set("shop", today)
			a := w.Start(shop, func(cfg *WalletConfig) { cfg.KeepHot, cfg.RefreshAhead = 1, time.Minute })
			closingIn(evening)
			pinned, reload := Must(a.Pin(ctx, "shop")), w.DB.Hold()
			w.DB.Set("shop", tomorrow)
			Expect(a.AnsweredBy("shop")).To(Equal(tier.SourceL1))

			Eventually(reload.Caught).Should(BeClosed())
			Expect(time.Now()).To(BeTemporally(">", midnight.Add(-10*time.Millisecond)))
			untilMidnight()
			_, current := pinned.Value()
			Expect(current).To(BeFalse())
			reload.Release()
			Eventually(func() int {
				day, _ := pinned.Value()
				return day
			}).Should(Equal(tomorrow))
		})
	})

	OnEachTopology(func(w *World) {
		It("ends at the same instant in Redis and on an instance that copied the value later", func() { endsEverywhere(w) })

		It("holds while Redis is away", func() {
			w.DB.Set("shop", today)
			a := w.StartWithoutRetries(shop)
			closingIn(evening)
			Must(a.Get(ctx, "shop"))
			w.DB.Set("shop", tomorrow)
			a.CutOffFromRedis()
			untilMidnight()
			Expect(a.Get(ctx, "shop")).To(Equal(tomorrow))
		})
	})

	DescribeTable("is read on the loading instance's clock", RealOnly, Label("standalone"),
		func(skew time.Duration) {
			topology := Must(testenv.StartSkewed(testenv.Standalone, skew))
			DeferCleanup(topology.Stop)
			endsEverywhere(NewWorld(topology))
		},
		Entry("when Redis is an hour ahead", time.Hour),
		Entry("when Redis is an hour behind", -time.Hour),
	)
})
