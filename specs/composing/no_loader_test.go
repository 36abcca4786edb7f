package composing_test

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

func noLoader(cfg *WalletConfig) { cfg.Load, cfg.NoLoader = nil, true }

func giving(value int) func(context.Context) (int, error) {
	return func(context.Context) (int, error) { return value, nil }
}

var _ = Describe("NoLoader", func() {
	OnEachMode(func(w *World) {
		DescribeTable("keeps what was Set until L2TTL", VirtualOnly, func(refreshAfter time.Duration) {
			settings := []func(*WalletConfig){noLoader, Lasting(time.Second, refreshAfter, 10*time.Second)}
			a := w.Start(settings...)
			b := w.Neighbour(a, settings...)
			Expect(a.Set(ctx, "ann", 100)).To(Succeed())
			seen, _ := watching(a.Cache, "ann")
			yields(seen, 100)
			Consistently(b.Gold("ann"), 9900*time.Millisecond, 100*time.Millisecond).Should(Equal(100))
			Expect(seen).NotTo(Receive())
			time.Sleep(200 * time.Millisecond)
			Expect(b.Get(ctx, "ann")).Error().To(MatchError(tier.ErrNotFound))
			yields(seen, tier.ErrNotFound)
		}, Entry("by default", time.Duration(0)), Entry("though it turns stale", 2*time.Second))

		It("remembers no miss, so that GetOrLoad still loads and what was derived follows", func() {
			a := w.Start(noLoader)
			b := w.Neighbour(a, noLoader)
			totals := derivedOn(a.Server, "total", sumOf(a.Cache))
			Expect(a.Get(ctx, "ann")).Error().To(MatchError(tier.ErrNotFound))
			Expect(totals.Get(ctx, "ann+bob")).To(Equal(0))
			Expect(a.Stats().L1Entries).To(BeZero())
			Expect(a.GetOrLoad(ctx, "ann", giving(100))).To(Equal(100))
			Expect(b.GetMany(ctx, []string{"ann", "bob"})).To(Equal(map[string]int{"ann": 100}))
			Expect(totals.Get(ctx, "ann+bob")).To(Equal(100))
			Expect(b.Set(ctx, "bob", 7)).To(Succeed())
			Eventually(reading(totals, "ann+bob")).Should(Equal(107))
		})

		It("neither waits for a GetOrLoad nor spoils it", func() {
			a, loading := w.Start(noLoader), newPause()
			read := Async(func() (int, error) {
				return a.GetOrLoad(ctx, "ann", func(ctx context.Context) (int, error) { loading.here(ctx); return 100, nil })
			})
			Eventually(loading.reached).Should(Receive())
			Expect(a.Get(bounded(), "ann")).Error().To(MatchError(tier.ErrNotFound))
			close(loading.resume)
			Eventually(read).Should(Receive(Equal(OK(100))))
			Expect(a.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL1, 100))
		})
	})

	OnEachTopology(func(w *World) {
		It("lets a canary of another Version miss a session without erasing it", func() {
			a, canary := w.Start(noLoader), w.Start(noLoader, func(cfg *WalletConfig) { cfg.Version = 2 })
			Expect(a.Set(ctx, "ann", 100)).To(Succeed())
			stored := Must(w.Redis.Client.Get(ctx, w.Key("ann")).Result())
			Expect(canary.GetMany(ctx, []string{"ann", "bob"})).To(BeEmpty())
			Expect(w.Redis.Client.Get(ctx, w.Key("ann")).Result()).To(Equal(stored))
			Expect(w.WalletsInRedis("bob")).To(BeZero())
			Expect(w.Start(noLoader).Get(ctx, "ann")).To(Equal(100))
		})

		It("does not call a session missing when Redis is away", func() {
			a := w.StartForOutage(noLoader)
			Expect(a.Set(ctx, "ann", 100)).To(Succeed())
			a.LoseRedis()
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(a.Get(ctx, "bob")).Error().To(MatchError(tier.ErrUnavailable))
			Expect(a.GetOrLoad(ctx, "bob", giving(7))).To(Equal(7))
		})
	})

	It("refuses by name what needs a loader", Label("local"), func() {
		w := NewWorld(nil)
		a := w.Start(noLoader)
		Expect(a.Warm(ctx, slices.Values([]string{"ann"}), nil)).To(MatchError(ContainSubstring("NoLoader")))
		for name, set := range map[string]func(*WalletConfig){
			"Load": func(cfg *WalletConfig) { cfg.Load = w.DB.Load }, "LoadMany": w.InBatches, "Strong": StrongReads,
			"KeepHot": func(cfg *WalletConfig) { cfg.KeepHot = 1 }, "Filter": func(cfg *WalletConfig) { cfg.Filter = &tier.Filter[string]{} },
		} {
			cfg := WalletConfig{Name: "session", NoLoader: true, L1TTL: time.Second, L2TTL: time.Hour}
			set(&cfg)
			Expect(tier.New(a.Client, cfg)).Error().To(MatchError(ContainSubstring("NoLoader and " + name + " ")))
		}
	})
})

var _ = Describe("GetOrLoad", func() {
	OnEachMode(func(w *World) {
		It("loads once for all callers, on every instance, in place of the cache's loader", func() {
			a := w.Start()
			b := w.Neighbour(a)
			var loads atomic.Int64
			var reads []<-chan Outcome[int]
			for _, i := range []*Instance{a, a, a, b, b, b} {
				reads = append(reads, Async(func() (int, error) {
					return i.GetOrLoad(ctx, "ann", func(context.Context) (int, error) {
						time.Sleep(50 * time.Millisecond)
						return 100 * int(loads.Add(1)), nil
					})
				}))
			}
			for _, read := range reads {
				Eventually(read).Should(Receive(Equal(OK(100))))
			}
			Expect(b.GetOrLoad(ctx, "ann", giving(0))).To(Equal(100))
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			Expect(w.DB.Loads()).To(BeZero())
		})

		It("caches no failure, and refuses a nil loader", func() {
			a := w.Start(noLoader)
			Expect(a.GetOrLoad(ctx, "ann", func(context.Context) (int, error) { return 0, errDatabase })).Error().To(MatchError(errDatabase))
			Expect(a.GetOrLoad(ctx, "ann", nil)).Error().To(MatchError(ContainSubstring("no loader")))
			Expect(a.GetOrLoad(ctx, "ann", giving(100))).To(Equal(100))
		})

		It("is followed by a derived value, also when it hits", func() {
			a := w.Start(noLoader)
			Expect(a.Set(ctx, "ann", 100)).To(Succeed())
			copied := derivedOn(a.Server, "copy", func(ctx context.Context, id string) (int, error) { return a.GetOrLoad(ctx, id, giving(0)) })
			Expect(copied.Get(ctx, "ann")).To(Equal(100))
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			Expect(copied.Get(ctx, "ann")).To(Equal(0))
		})
	})
})
