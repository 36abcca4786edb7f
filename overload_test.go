package tiercache_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Protecting the database", func() {
	// storm reads n cold keys at once.
	storm := func(w *world, a *instance, n int) <-chan error {
		errs := make(chan error, n)
		for _, id := range playerIDs(n) {
			w.db.set(id, 7)
			go func() {
				gold, err := a.Get(ctx, id)
				if err == nil && gold != 7 {
					err = errors.New("a wrong value")
				}
				errs <- err
			}()
		}
		return errs
	}
	expectEach := func(errs <-chan error, n int, matcher OmegaMatcher) {
		GinkgoHelper()
		for range n {
			select {
			case err := <-errs:
				Expect(err).To(matcher)
			case <-time.After(patience):
				Fail("a caller was not answered")
			}
		}
	}

	onEachTopology(func(w *world) {
		It("answers 1,000 cold keys while Redis hangs, with no more than MaxLoads loading at once", func() {
			var mu sync.Mutex
			var running, peak int
			count := func(step int) {
				mu.Lock()
				defer mu.Unlock()
				running += step
				peak = max(peak, running)
			}
			proceed := make(chan struct{})
			a := w.startForOutage(func(c *walletConfig) {
				c.Load = func(ctx context.Context, id string) (int, error) {
					count(1)
					defer count(-1)
					<-proceed
					return w.db.load(ctx, id)
				}
			})
			most := func() int {
				mu.Lock()
				defer mu.Unlock()
				return peak
			}
			a.link.Silence(testenv.All)
			errs := storm(w, a, 1000)
			Eventually(most).Should(BeNumerically(">=", 32))
			Consistently(most).Should(Equal(32))
			close(proceed)
			expectEach(errs, 1000, Succeed())
			Expect(most()).To(Equal(32))
		})
	})

	onEachMode(func(w *world) {
		BeforeEach(func() { w.db.set("ann", 100) })

		It("sheds at once what does not fit in the queue, and answers the rest", func() {
			a := w.start(func(c *walletConfig) { c.MaxLoads = 1 })
			load := w.db.hold()
			errs := storm(w, a, 1+1024+20)
			expectEach(errs, 20, And(MatchError(tier.ErrOverloaded), MatchError(ContainSubstring("MaxLoads"))))
			Consistently(errs).ShouldNot(Receive())
			Expect(a.Stats().ShedLoads).To(BeEquivalentTo(20))

			load.release()
			expectEach(errs, 1+1024, Succeed())
		})

		It("sheds a load that is still queued at LoadTimeout, and leaves its key free", func() {
			stuck, caught := make(chan struct{}), make(chan struct{})
			a := w.start(func(c *walletConfig) {
				c.MaxLoads, c.LoadTimeout = 1, 300*time.Millisecond
				c.Load = func(context.Context, string) (int, error) { // which ignores its context
					close(caught)
					<-stuck
					return 0, nil
				}
			})
			defer close(stuck)
			a.TryGet("bob")
			Eventually(caught).Should(BeClosed())

			Expect(a.Get(ctx, "ann")).Error().To(MatchError(tier.ErrOverloaded))
			if w.redis != nil {
				Expect(w.redis.Client.Exists(ctx, w.key("ann")).Result()).To(BeZero())
			}
		})

		It("starts no more than LoadRate loads a second", func() {
			a := w.start(func(c *walletConfig) { c.LoadRate = 50 })
			began := time.Now()
			expectEach(storm(w, a, 30), 30, Succeed())
			Expect(time.Since(began)).To(BeNumerically(">=", (30-5)*time.Second/50), "after a burst of 5")
		})

		It("sheds at once a load for which LoadRate has no turn in time, and still serves hits", func() {
			a := w.start(func(c *walletConfig) { c.LoadRate = 0.001 })
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			expectEach(storm(w, a, 5), 5, And(MatchError(tier.ErrOverloaded), MatchError(ContainSubstring("LoadRate"))))
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(w.db.loads()).To(Equal(1))
		})

		Describe("background refreshes", func() {
			const keys = 40
			// refreshAll queues a refresh for each of the keys.
			refreshAll := func(a *instance, before func()) {
				GinkgoHelper()
				for _, id := range playerIDs(keys) {
					w.db.set(id, 7)
					Expect(a.Set(ctx, id, 7)).To(Succeed())
				}
				time.Sleep(20 * time.Millisecond) // past RefreshAfter
				before()
				for _, id := range playerIDs(keys) {
					Expect(a.Lookup(ctx, id)).To(HaveField("Stale", true))
				}
			}
			soonStale := func(c *walletConfig) { c.L1TTL = 10 * time.Millisecond }

			It("leave half of MaxLoads to callers with nothing to serve", func() {
				a := w.start(soonStale, func(c *walletConfig) { c.MaxLoads = 4 })
				refreshAll(a, func() { w.db.hold(); w.db.hold() })
				Eventually(w.db.loads).Should(BeNumerically(">=", 2))
				Consistently(w.db.loads).Should(Equal(2))

				Expect(a.Get(ctx, "ann")).To(Equal(100))
				w.db.releaseAll()
				Eventually(w.db.loads).Should(Equal(keys + 1))
			})

			DescribeTable("let such a caller go first", func(limit func(*walletConfig)) {
				begin := make(chan struct{})
				a := w.start(soonStale, limit, func(c *walletConfig) {
					c.Load = func(ctx context.Context, id string) (int, error) {
						gold, err := w.db.load(ctx, id)
						<-begin
						time.Sleep(100 * time.Millisecond)
						return gold, err
					}
				})
				refreshAll(a, func() {})
				ahead := w.db.loads()
				close(begin)
				Expect(a.Get(ctx, "ann")).To(Equal(100))
				turn := slices.IndexFunc(w.db.batches(), func(ids []string) bool { return ids[0] == "ann" })
				Expect(turn - ahead).To(BeNumerically("<", keys/4))
			},
				Entry("in the queue for MaxLoads", func(c *walletConfig) { c.MaxLoads = 1 }),
				Entry("and for LoadRate", func(c *walletConfig) { c.LoadRate = 5 }),
			)
		})

		Describe("Fallback", func() {
			var causes chan error
			down := errors.New("the database is down")
			fallback := func(c *walletConfig) {
				causes = make(chan error, 10)
				c.Fallback = func(_ context.Context, _ string, cause error) (int, error) {
					causes <- cause
					return -1, nil
				}
			}

			It("answers for a failed load, and is never cached", func() {
				a := w.start(fallback)
				w.db.fail(down)
				Expect(a.Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceFallback, -1))
				Expect(causes).To(Receive(MatchError(down)))
				Expect(a.GetMany(ctx, []string{"ann"})).To(Equal(map[string]int{"ann": -1}))
				Expect(a.Stats().Fallbacks).To(BeEquivalentTo(2))

				w.db.fail(nil)
				Expect(a.Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceLoader, 100))
			})

			It("answers for a shed load", func() {
				a := w.start(fallback, func(c *walletConfig) { c.LoadRate = 0.001 })
				Expect(a.Get(ctx, "ann")).To(Equal(100))
				Expect(a.Get(ctx, "bob")).To(Equal(-1))
				Expect(causes).To(Receive(MatchError(tier.ErrOverloaded)))
			})

			It("answers for a load that timed out", func() {
				a := w.start(fallback, func(c *walletConfig) { c.LoadTimeout = 200 * time.Millisecond })
				w.db.hold()
				Expect(a.Get(ctx, "ann")).To(Equal(-1))
				Expect(causes).To(Receive(MatchError(context.DeadlineExceeded)))
			})

			It("may fail in its turn", func() {
				noDefault := errors.New("no default")
				a := w.start(func(c *walletConfig) {
					c.Fallback = func(context.Context, string, error) (int, error) { return 0, noDefault }
				})
				w.db.fail(down)
				Expect(a.Get(ctx, "ann")).Error().To(MatchError(noDefault))
			})

			It("is not called for a missing row, a caller who gave up, or a closed cache", func() {
				a := w.start(fallback)
				Expect(a.Get(ctx, "nobody")).Error().To(MatchError(tier.ErrNotFound))

				load := w.db.hold()
				impatient, cancel := context.WithCancel(ctx)
				gaveUp := async(func() (int, error) { return a.Get(impatient, "ann") })
				Eventually(load.caught).Should(BeClosed())
				cancel()
				Eventually(gaveUp).Should(Receive(HaveField("Err", MatchError(context.Canceled))))

				load = w.db.hold()
				interrupted := async(a.gold("bob"))
				Eventually(load.caught).Should(BeClosed())
				Expect(a.Close(impatient)).To(MatchError(context.Canceled))
				Eventually(interrupted).Should(Receive(HaveField("Err", MatchError(tier.ErrClosed))))
				Expect(a.Get(ctx, "cat")).Error().To(MatchError(tier.ErrClosed))
				Expect(causes).To(BeEmpty())
			})
		})
	})
})
