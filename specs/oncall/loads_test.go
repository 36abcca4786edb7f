package oncall_test

import (
	"context"
	"maps"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"
	"github.com/tiercache/tiercache/tier"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

var _ = Describe("LoadsBy", func() {
	type counts = map[string]uint64
	// causes leaves out the zeros, and makes sure that the rest add up.
	causes := func(i *Instance) func(Gomega) counts {
		return func(g Gomega) counts {
			stats, sum := i.Stats(), uint64(0)
			maps.DeleteFunc(stats.LoadsBy, func(_ string, n uint64) bool { sum += n; return n == 0 })
			g.Expect(sum).To(Equal(stats.Loads))
			return stats.LoadsBy
		}
	}

	OnEachMode(func(w *World) {
		DescribeTable("names the cause of a load", VirtualOnly, func(want counts, cause func(a *Instance) error) {
			w.DB.Set("ann", 100)
			a := w.Start(TaggedByID, Lasting(time.Second, time.Second, time.Hour))
			Must(a.Get(ctx, "ann"))
			Expect(a.AnsweredBy("ann")).To(Equal(tier.SourceL1))
			Expect(cause(a)).To(Succeed())
			Must(a.Get(ctx, "ann"))
			Eventually(causes(a), time.Second).Should(Equal(want))
		},
			Entry("after a Delete", counts{"absent": 2}, func(a *Instance) error { return a.Delete(ctx, "ann") }),
			Entry("past RefreshAfter", counts{"absent": 1, "stale": 1}, func(*Instance) error { time.Sleep(1100 * time.Millisecond); return nil }),
			Entry("after a Clear", counts{"absent": 1, "void": 1}, func(a *Instance) error { return a.Clear(ctx) }),
			Entry("after a tag's deletion", counts{"absent": 1, "void": 1}, func(a *Instance) error { return a.Client.DeleteTags(ctx, "ann") }),
			Entry("in a bypass", counts{"absent": 1, "bypass": 1}, func(a *Instance) error { return a.Bypass(ctx, time.Hour) }),
			Entry("inside a write", counts{"absent": 2, "locked": 1}, func(a *Instance) error {
				return a.Update(ctx, "ann", func(ctx context.Context) error { _, err := a.Get(ctx, "ann"); return err })
			}),
		)
	})

	OnTopology(testenv.Standalone, func(w *World) {
		It("tells a deploy from an outage", func() {
			w.PayAll([]string{"ann", "bob"}, 100)
			Must(w.Start().Get(ctx, "ann"))
			next := w.StartForOutage(func(cfg *WalletConfig) { cfg.Version = 2 })
			Must(next.Get(ctx, "ann"))
			next.LoseRedis()
			Must(next.Get(ctx, "bob"))
			Eventually(causes(next)).Should(Equal(counts{"shape": 1, "outage": 1}))
		})
	})

	It("has every cause from the start, so that no series appears late", Label("local"), func() {
		Expect(NewWorld(nil).Start().Stats().LoadsBy).To(Equal(counts{
			"absent": 0, "stale": 0, "void": 0, "shape": 0, "outage": 0, "locked": 0, "verify": 0, "bypass": 0,
		}))
	})
})

var _ = Describe("The warning about refreshes", VirtualOnly, func() {
	const warning = "refreshes that change nothing"
	// play reads 100 wallets once in each of some lifetimes, and returns how often the cache has warned.
	play := func(w *World, lifetimes int, between func(a *Instance, ids []string, round int)) (*Instance, int) {
		a, ids := w.Start(w.InBatches, Lasting(time.Second, time.Second, time.Hour)), w.SignUp("player", 100, 5)
		for round := range lifetimes {
			Must(a.GetMany(ctx, ids))
			time.Sleep(1100 * time.Millisecond)
			between(a, ids, round)
		}
		return a, a.TimesLogged(warning)
	}
	idle := func(*Instance, []string, int) {}

	OnTopology(testenv.Standalone, func(w *World) {
		It("comes when most loads change nothing, and names RefreshAfter", func() {
			a, warned := play(w, 4, idle)
			Expect(warned).To(Equal(1))
			Expect(string(a.Log.Contents())).To(ContainSubstring("cache=wallet RefreshAfter=1s"))
		})
	})

	Context("with LocalOnly", Label("local"), func() {
		It("comes once", func() {
			_, warned := play(NewWorld(nil), 10, idle)
			Expect(warned).To(Equal(1))
		})

		It("does not come when refreshes find changes", func() {
			w := NewWorld(nil)
			_, warned := play(w, 10, func(_ *Instance, ids []string, round int) { w.PayAll(ids[:50], round) })
			Expect(warned).To(BeZero())
		})

		It("does not come when writes cause the loads", func() {
			_, warned := play(NewWorld(nil), 10, func(a *Instance, ids []string, _ int) { Expect(a.Delete(ctx, ids[:50]...)).To(Succeed()) })
			Expect(warned).To(BeZero())
		})
	})
})
