package keeping_test

import (
	"context"
	"errors"
	"iter"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	. "github.com/tiercache/tiercache/testkit/world"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A Config with only a name and a loader", VirtualOnly, func() {
	OnEachMode(func(w *World) {
		It("has a value turn stale after 5 s, and end after an hour", func() {
			w.DB.Set("ann", 100)
			a := w.Start(func(cfg *WalletConfig) { *cfg = WalletConfig{Name: cfg.Name, Load: cfg.Load} })
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			w.DB.Fail(ErrRolledBack)
			time.Sleep(4 * time.Second)
			Expect(a.Lookup(ctx, "ann")).To(HaveField("Stale", false))
			time.Sleep(time.Second)
			Expect(a.Lookup(ctx, "ann")).To(HaveField("Stale", true))
			if w.Redis == nil { // an hour of heartbeats is slow
				time.Sleep(53 * time.Minute)
				Expect(a.Get(ctx, "ann")).To(Equal(100))
				time.Sleep(7 * time.Minute)
				Expect(a.Get(ctx, "ann")).Error().To(MatchError(ErrRolledBack))
			}
		})
	})

	DescribeTable("fits its defaults to the one lifetime that is given", Label("local"), func(cfg WalletConfig) {
		w := NewWorld(nil)
		cfg.Name, cfg.Load = "wallet", w.DB.Load
		Expect(tier.New(w.Open().Client, cfg)).Error().NotTo(HaveOccurred())
	},
		Entry("a short L2TTL", WalletConfig{L2TTL: time.Second}),
		Entry("a long L1TTL", WalletConfig{L1TTL: 2 * time.Hour}),
		Entry("a long RefreshAfter", WalletConfig{RefreshAfter: tier.Forever}),
	)
})

var _ = Describe("An old value", VirtualOnly, func() {
	OnEachMode(func(w *World) {
		DescribeTable("from the Set that lost a race is gone after L1TTL", func(refreshAfter time.Duration) {
			settings := Lasting(time.Second, refreshAfter, 2*time.Hour)
			a := w.Start(settings)
			b := w.Neighbour(a, settings)
			w.DB.Set("ann", 50)
			Expect(errors.Join(a.Set(ctx, "ann", 50), b.Set(ctx, "ann", 100))).To(Succeed())
			Eventually(a.Gold("ann")).Should(Equal(100))
			Eventually(a.Gold("ann"), 1100*time.Millisecond).Should(Equal(50))
			Consistently(a.Gold("ann"), 10*time.Second, time.Second).Should(Equal(50))
			Expect(w.DB.Loads()).To(Equal(1))
		}, Entry("where values turn stale", time.Hour), Entry("where they never do", 2*time.Hour))

		It("that a derived loader read unrecorded is gone after a minute", func() {
			w.DB.Set("ann", 100)
			a := w.Start()
			pin := Must(a.Pin(ctx, "ann"))
			defer pin.Close()
			copied := Must(tier.Derive(a.Client, tier.Config[int, int]{Name: "copy", Load: func(context.Context, int) (int, error) {
				gold, _ := pin.Value()
				return gold, nil
			}}))
			Expect(copied.Get(ctx, 1)).To(Equal(100))
			Expect(a.Update(ctx, "ann", w.Commit("ann", 50))).To(Succeed())
			time.Sleep(time.Minute)
			Expect(copied.Get(ctx, 1)).To(Equal(50))
		})

		It("is not what a derivation fails on for a Get that came after the write", func() {
			w.DB.Set("ann", 0)
			a, read, resume := w.Start(), make(chan struct{}, 2), make(chan struct{})
			shares := Must(tier.Derive(a.Client, tier.Config[int, int]{Name: "share", Load: func(ctx context.Context, total int) (int, error) {
				gold, err := a.Get(ctx, "ann")
				read <- struct{}{}
				<-resume
				return total / gold, err
			}}))
			JoinGet(shares, 100)
			Eventually(read).Should(Receive())
			Expect(a.Update(ctx, "ann", w.Commit("ann", 50))).To(Succeed())
			later := JoinGet(shares, 100)
			close(resume)
			Eventually(later).Should(Receive(Equal(OK(2))))
		})

		It("is not what a load fails on for a Get that came after DeleteTags", func() {
			a := w.Start(TaggedByID)
			w.DB.Fail(ErrRolledBack)
			load, _ := w.HoldGet(a)
			w.DB.Fail(nil)
			w.DB.Set("ann", 50)
			Expect(a.Client.DeleteTags(ctx, "ann")).To(Succeed())
			later := JoinGet(a.Cache, "ann")
			load.Release()
			Eventually(later).Should(Receive(Equal(OK(50))))
		})

		It("does not reach a slow watcher after a Clear", func() {
			w.DB.Set("ann", 100)
			a := w.Start()
			next, stop := iter.Pull2(a.Watch(ctx, "ann"))
			defer stop()
			_, _, _ = next()
			Expect(a.Update(ctx, "ann", w.Commit("ann", 75))).To(Succeed())
			a.HoldsInL1("ann", 75)
			w.DB.Set("ann", 50)
			Expect(a.Clear(ctx)).To(Succeed())
			gold, _, _ := next()
			Expect(gold).To(Equal(50))
		})
	})

	OnEachTopology(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("that missed its write in one outage is not served in the next", func() {
			a, b := w.StartForOutage(), w.Start()
			a.HoldsInL1("ann", 100)
			a.LoseRedis()
			Expect(b.Update(ctx, "ann", w.Commit("ann", 50))).To(Succeed())
			time.Sleep(2 * time.Second)
			a.RegainRedis()
			a.LoseRedis()
			Expect(a.Get(ctx, "ann")).To(Equal(50))
		})

		It("in Redis does not replace the newer one that was loaded in an outage", func() {
			Expect(w.Start().Get(ctx, "ann")).To(Equal(100))
			a := w.StartForOutage()
			a.LoseRedis()
			time.Sleep(time.Second)
			w.DB.Set("ann", 50) // by a writer whose Delete is still deferred
			Expect(a.Get(ctx, "ann")).To(Equal(50))
			a.RegainRedis()
			Consistently(a.Gold("ann"), 3*time.Second, 100*time.Millisecond).Should(Equal(50))
		})

		It("does not come back when the fill of its refresh is lost", func() {
			a := w.StartForOutage(Lasting(time.Second, time.Second, time.Hour), func(cfg *WalletConfig) { cfg.WaitFresh = 5 * time.Second })
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			time.Sleep(2 * time.Second)
			w.DB.Set("ann", 50)
			a.Link.Hold(testenv.Script("release"))
			Expect(a.Get(ctx, "ann")).To(Equal(50))
			w.DB.Fail(ErrRolledBack)
			gold, _ := a.Get(ctx, "ann")
			Expect(gold).NotTo(Equal(100))
		})
	})
})

var _ = Describe("A refresh on a full Redis", RealOnly, Label("standalone"), func() {
	It("replaces the old value for everybody", func() {
		w := OwnWorld(testenv.Standalone)
		w.LeaveStale(100)
		a, b := w.Start(), w.Start()
		Expect(w.Redis.OnMasters("CONFIG", "SET", "maxmemory", "1")).To(Succeed())
		w.DB.Set("ann", 50)
		Eventually(a.Gold("ann")).Should(Equal(50))
		Expect(b.Get(ctx, "ann")).To(Equal(50))
	})
})

var _ = Describe("Close during an outage", VirtualOnly, func() {
	OnEachTopology(func(w *World) {
		It("uses its whole deadline to deliver", func() {
			w.DB.Set("ann", 100)
			a := w.StartForOutage()
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			a.LoseRedis()
			w.DB.Set("ann", 50)
			Expect(a.Delete(ctx, "ann")).To(MatchError(tier.ErrDeferred))
			time.AfterFunc(5*time.Second, a.Link.Heal)
			closing, cancel := context.WithTimeout(ctx, 14*time.Second)
			defer cancel()
			Expect(a.Client.Close(closing)).To(Succeed())
			Expect(w.Start().Get(ctx, "ann")).To(Equal(50))
		})
	})
})
