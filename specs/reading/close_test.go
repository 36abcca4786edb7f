package reading_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gleak"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Close", func() {
	closing := func(closer interface{ Close(context.Context) error }) <-chan Outcome[any] {
		return Async(func() (any, error) { return nil, closer.Close(ctx) })
	}
	ended := func() context.Context {
		request, cancel := context.WithCancel(ctx)
		cancel()
		return request
	}

	OnEachMode(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("makes every later call return ErrClosed, also for a key in L1", func() {
			a := w.Start()
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(a.Client.Close(ctx)).To(Succeed())

			closed := MatchError(tier.ErrClosed)
			Expect(a.Get(ctx, "ann")).Error().To(closed)
			Expect(a.Lookup(ctx, "ann")).Error().To(closed)
			Eventually(a.GetManyAsync(ctx, "ann")).Should(Receive(And(HaveField("Value", BeEmpty()), HaveField("Err", closed))))
			Expect(a.Pin(ctx, "ann")).Error().To(closed)
			Expect(a.Set(ctx, "ann", 1)).To(closed)
			Expect(a.Delete(ctx, "ann")).To(closed)
			Expect(a.Update(ctx, "ann", func(context.Context) error { return nil })).To(closed)
			Expect(a.Clear(ctx)).To(closed)
			Expect(a.Client.DeleteTags(ctx, "guild")).To(closed)
			Expect(refusalOf[string, int](a.Client)).To(closed)
			Expect(a.Stats().Loads).To(BeEquivalentTo(1))
			Expect(a.Close(ctx)).To(Succeed())
			Expect(a.Client.Close(ctx)).To(Succeed())
		})

		It("of one cache leaves the others open, and frees its Name", func() {
			a := w.Start()
			levels := CacheOf(a.Server, func(string) int { return 9 })
			Expect(a.Close(ctx)).To(Succeed())
			Expect(a.Get(ctx, "ann")).Error().To(MatchError(tier.ErrClosed))
			Expect(levels.Get(ctx, "ann")).To(Equal(9))
			Expect(a.Client.Stats().Caches).NotTo(HaveKey("wallet"))
			Expect(w.Wallets(a.Server).Get(ctx, "ann")).To(Equal(100))
		})

		It("lets a load finish for its caller", func() {
			a := w.Start()
			load, read := w.HoldGet(a)
			first, second := closing(a.Client), closing(a.Client)
			Consistently(first).ShouldNot(Receive())
			Expect(second).NotTo(Receive())
			load.Release()
			Eventually(read).Should(Receive(Equal(OK(100))))
			Eventually(first).Should(Receive(HaveField("Err", BeNil())))
			Eventually(second).Should(Receive(HaveField("Err", BeNil())))
			Expect(a.Get(ctx, "ann")).Error().To(MatchError(tier.ErrClosed))
		})

		It("cancels the loads when its context ends", func() {
			a := w.Start()
			_, read := w.HoldGet(a)
			Expect(a.Client.Close(ended())).To(MatchError(context.Canceled))
			Eventually(read).Should(Receive(HaveField("Err", MatchError(tier.ErrClosed))))
		})

		DescribeTable("leaves no goroutine, and the Redis client open", func(impatient bool) {
			if w.Redis != nil {
				Expect(w.Redis.Client.Ping(ctx).Err()).To(Succeed())
			}
			before := gleak.Goroutines()
			s := w.OpenOn(nil, w.Directly) // a link has goroutines of its own
			a := &Instance{Server: s, Cache: w.Wallets(s, Lasting(50*time.Millisecond, 0, time.Hour), func(cfg *WalletConfig) {
				cfg.KeepHot, cfg.Strong = 10, true
				cfg.Filter = &tier.Filter[string]{Capacity: 10, Keys: OnlyKey("ann")}
			})}
			Must(a.Pin(ctx, "ann"))
			refresh := w.DB.Hold()
			Eventually(refresh.Caught).Should(BeClosed())
			time.Sleep(600 * time.Millisecond) // its lease is now being renewed

			if impatient {
				Expect(s.Client.Close(ended())).To(MatchError(context.Canceled))
			} else {
				refresh.Release()
				Expect(s.Client.Close(ctx)).To(Succeed())
			}
			Eventually(gleak.Goroutines).ShouldNot(gleak.HaveLeaked(before, gleak.IgnoringCreator("github.com/alicebob/miniredis/v2/server...")))
			if w.Redis != nil {
				Expect(w.Redis.Client.Ping(ctx).Err()).To(Succeed())
			}
		},
			Entry("after draining", false),
			Entry("after giving up on a load", true),
		)
	})

	OnEachTopology(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("leaves in Redis the value of a load that it waited for", func() {
			a := w.Start()
			load, _ := w.HoldGet(a)
			closed := closing(a.Client)
			Eventually(a.Delete).WithArguments(ctx).Should(MatchError(tier.ErrClosed))
			load.Release()
			Eventually(closed).Should(Receive(HaveField("Err", BeNil())))
			Expect(w.Start().AnsweredBy("ann")).To(Equal(tier.SourceL2))
		})

		It("does not wait for another instance's refresh", func() {
			w.LeaveStale(100)
			a, b, refresh := w.Start(), w.Start(), w.DB.Hold()
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Eventually(refresh.Caught).Should(BeClosed())
			b.QueueForLease()
			Eventually(closing(b.Client)).Should(Receive(HaveField("Err", BeNil())))
		})
	})
})
