package tiercache_test

import (
	"context"
	"iter"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gleak"

	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Close", func() {
	closing := func(closer interface{ Close(context.Context) error }) <-chan outcome[any] {
		return async(func() (any, error) { return nil, closer.Close(ctx) })
	}
	ended := func() context.Context {
		request, cancel := context.WithCancel(ctx)
		cancel()
		return request
	}

	onEachMode(func(w *world) {
		BeforeEach(func() { w.db.set("ann", 100) })

		It("makes every later call return ErrClosed, also for a key in L1", func() {
			a := w.start()
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(a.client.Close(ctx)).To(Succeed())

			closed := MatchError(tier.ErrClosed)
			Expect(a.Get(ctx, "ann")).Error().To(closed)
			Expect(a.Lookup(ctx, "ann")).Error().To(closed)
			Eventually(a.getManyAsync(ctx, "ann")).Should(Receive(And(HaveField("Value", BeEmpty()), HaveField("Err", closed))))
			Expect(a.Pin(ctx, "ann")).Error().To(closed)
			Expect(a.Set(ctx, "ann", 1)).To(closed)
			Expect(a.Delete(ctx, "ann")).To(closed)
			Expect(a.Update(ctx, "ann", func(context.Context) error { return nil })).To(closed)
			Expect(a.Clear(ctx)).To(closed)
			Expect(a.client.DeleteTags(ctx, "guild")).To(closed)
			Expect(refusalOf[string, int](a.client)).To(closed)
			Expect(a.Stats().Loads).To(BeEquivalentTo(1))
			Expect(a.Close(ctx)).To(Succeed())
			Expect(a.client.Close(ctx)).To(Succeed())
		})

		It("of one cache leaves the others open, and frees its Name", func() {
			a := w.start()
			levels := cacheOf(a.server, func(string) int { return 9 })
			Expect(a.Close(ctx)).To(Succeed())
			Expect(a.Get(ctx, "ann")).Error().To(MatchError(tier.ErrClosed))
			Expect(levels.Get(ctx, "ann")).To(Equal(9))
			Expect(a.client.Stats().Caches).NotTo(HaveKey("wallet"))
			Expect(w.wallets(a.server).Get(ctx, "ann")).To(Equal(100))
		})

		It("lets a load finish for its caller", func() {
			a := w.start()
			load, read := w.holdGet(a)
			first, second := closing(a.client), closing(a.client)
			Consistently(first).ShouldNot(Receive())
			Expect(second).NotTo(Receive())
			load.release()
			Eventually(read).Should(Receive(Equal(ok(100))))
			Eventually(first).Should(Receive(HaveField("Err", BeNil())))
			Eventually(second).Should(Receive(HaveField("Err", BeNil())))
			Expect(a.Get(ctx, "ann")).Error().To(MatchError(tier.ErrClosed))
		})

		It("cancels the loads when its context ends", func() {
			a := w.start()
			_, read := w.holdGet(a)
			Expect(a.client.Close(ended())).To(MatchError(context.Canceled))
			Eventually(read).Should(Receive(HaveField("Err", MatchError(tier.ErrClosed))))
		})

		DescribeTable("leaves no goroutine, and the Redis client open", func(impatient bool) {
			if w.redis != nil {
				Expect(w.redis.Client.Ping(ctx).Err()).To(Succeed())
			}
			before := gleak.Goroutines()
			s := w.openOn(nil, w.directly) // a link has goroutines of its own
			a := &instance{w.wallets(s, lasting(50*time.Millisecond, 0, time.Hour), func(cfg *walletConfig) {
				cfg.KeepHot, cfg.Strong = 10, true
				cfg.Filter = &tier.Filter[string]{Capacity: 10, Keys: func(context.Context) iter.Seq2[string, error] {
					return func(yield func(string, error) bool) { yield("ann", nil) }
				}}
			}), s}
			must(a.Pin(ctx, "ann"))
			refresh := w.db.hold()
			Eventually(refresh.caught).Should(BeClosed())
			time.Sleep(600 * time.Millisecond) // its lease is now being renewed

			if impatient {
				Expect(s.client.Close(ended())).To(MatchError(context.Canceled))
			} else {
				refresh.release()
				Expect(s.client.Close(ctx)).To(Succeed())
			}
			Eventually(gleak.Goroutines).ShouldNot(gleak.HaveLeaked(before))
			if w.redis != nil {
				Expect(w.redis.Client.Ping(ctx).Err()).To(Succeed())
			}
		},
			Entry("after draining", false),
			Entry("after giving up on a load", true),
		)
	})

	onEachTopology(func(w *world) {
		BeforeEach(func() { w.db.set("ann", 100) })

		It("leaves in Redis the value of a load that it waited for", func() {
			a := w.start()
			load, _ := w.holdGet(a)
			closed := closing(a.client)
			Eventually(a.Delete).WithArguments(ctx).Should(MatchError(tier.ErrClosed))
			load.release()
			Eventually(closed).Should(Receive(HaveField("Err", BeNil())))
			Expect(w.start().answeredBy("ann")).To(Equal(tier.SourceL2))
		})

		It("does not wait for another instance's refresh", func() {
			w.leaveStale(100)
			a, b, refresh := w.start(), w.start(), w.db.hold()
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Eventually(refresh.caught).Should(BeClosed())
			b.queueForLease()
			Eventually(closing(b.client)).Should(Receive(HaveField("Err", BeNil())))
		})
	})
})
