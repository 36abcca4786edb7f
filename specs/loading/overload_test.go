package loading_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Protecting the database", func() {
	// storm reads n cold keys at once.
	storm := func(w *World, a *Instance, n int) <-chan error {
		errs := make(chan error, n)
		for _, id := range PlayerIDs(n) {
			w.DB.Set(id, 7)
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
			case <-time.After(Patience):
				Fail("a caller was not answered")
			}
		}
	}

	OnEachTopology(func(w *World) {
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
			a := w.StartForOutage(func(c *WalletConfig) {
				c.Load = func(ctx context.Context, id string) (int, error) {
					count(1)
					defer count(-1)
					<-proceed
					return w.DB.Load(ctx, id)
				}
			})
			most := func() int {
				mu.Lock()
				defer mu.Unlock()
				return peak
			}
			a.Link.Silence(testenv.All)
			errs := storm(w, a, 1000)
			Eventually(most).Should(BeNumerically(">=", 32))
			Consistently(most).Should(Equal(32))
			close(proceed)
			expectEach(errs, 1000, Succeed())
			Expect(most()).To(Equal(32))
		})
	})

	OnEachMode(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("sheds at once what does not fit in the queue, and answers the rest", Large, func() {
			a := w.Start(func(c *WalletConfig) { c.MaxLoads = 1 })
			load := w.DB.Hold()
			errs := storm(w, a, 1+1024+20)
			expectEach(errs, 20, And(MatchError(tier.ErrOverloaded), MatchError(ContainSubstring("MaxLoads"))))
			Consistently(errs).ShouldNot(Receive())
			Expect(a.Stats().ShedLoads).To(BeEquivalentTo(20))

			load.Release()
			expectEach(errs, 1+1024, Succeed())
		})

		It("sheds a load that is still queued at LoadTimeout, and leaves its key free", func() {
			stuck, caught := make(chan struct{}), make(chan struct{})
			a := w.Start(func(c *WalletConfig) {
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
			if w.Redis != nil {
				Expect(w.Redis.Client.Exists(ctx, w.Key("ann")).Result()).To(BeZero())
			}
		})

		It("starts no more than LoadRate loads a second", func() {
			a := w.Start(func(c *WalletConfig) { c.LoadRate = 50 })
			began := time.Now()
			expectEach(storm(w, a, 30), 30, Succeed())
			Expect(time.Since(began)).To(BeNumerically(">=", (30-5)*time.Second/50), "after a burst of 5")
		})

		It("sheds at once a load for which LoadRate has no turn in time, and still serves hits", func() {
			a := w.Start(func(c *WalletConfig) { c.LoadRate = 0.001 })
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			expectEach(storm(w, a, 5), 5, And(MatchError(tier.ErrOverloaded), MatchError(ContainSubstring("LoadRate"))))
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(w.DB.Loads()).To(Equal(1))
		})

		Describe("background refreshes", func() {
			const keys = 40
			// refreshAll queues a refresh for each of the keys.
			refreshAll := func(a *Instance, before func()) {
				GinkgoHelper()
				for _, id := range PlayerIDs(keys) {
					w.DB.Set(id, 7)
					Expect(a.Set(ctx, id, 7)).To(Succeed())
				}
				time.Sleep(20 * time.Millisecond) // past RefreshAfter
				before()
				for _, id := range PlayerIDs(keys) {
					Expect(a.Lookup(ctx, id)).To(HaveField("Stale", true))
				}
			}
			soonStale := func(c *WalletConfig) { c.L1TTL = 10 * time.Millisecond }

			It("leave half of MaxLoads to callers with nothing to serve", func() {
				a := w.Start(soonStale, func(c *WalletConfig) { c.MaxLoads = 4 })
				refreshAll(a, func() { w.DB.Hold(); w.DB.Hold() })
				Eventually(w.DB.Loads).Should(BeNumerically(">=", 2))
				Consistently(w.DB.Loads).Should(Equal(2))

				Expect(a.Get(ctx, "ann")).To(Equal(100))
				w.DB.ReleaseAll()
				Eventually(w.DB.Loads).Should(Equal(keys + 1))
			})

			DescribeTable("let such a caller go first", func(limit func(*WalletConfig)) {
				begin := make(chan struct{})
				a := w.Start(soonStale, limit, func(c *WalletConfig) {
					c.Load = func(ctx context.Context, id string) (int, error) {
						gold, err := w.DB.Load(ctx, id)
						<-begin
						time.Sleep(100 * time.Millisecond)
						return gold, err
					}
				})
				refreshAll(a, func() {})
				ahead := w.DB.Loads()
				close(begin)
				Expect(a.Get(ctx, "ann")).To(Equal(100))
				turn := slices.IndexFunc(w.DB.Batches(), func(ids []string) bool { return ids[0] == "ann" })
				Expect(turn - ahead).To(BeNumerically("<", keys/4))
			},
				Entry("in the queue for MaxLoads", func(c *WalletConfig) { c.MaxLoads = 1 }),
				Entry("and for LoadRate", func(c *WalletConfig) { c.LoadRate = 5 }),
			)
		})

		Describe("Fallback", func() {
			var causes chan error
			down := errors.New("the database is down")
			fallback := func(c *WalletConfig) {
				causes = make(chan error, 10)
				c.Fallback = func(_ context.Context, _ string, cause error) (int, error) {
					causes <- cause
					return -1, nil
				}
			}

			It("answers for a failed load, and is never cached", func() {
				a := w.Start(fallback)
				w.DB.Fail(down)
				Expect(a.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceFallback, -1))
				Expect(causes).To(Receive(MatchError(down)))
				Expect(a.GetMany(ctx, []string{"ann"})).To(Equal(map[string]int{"ann": -1}))
				Expect(a.Stats().Fallbacks).To(BeEquivalentTo(2))

				w.DB.Fail(nil)
				Expect(a.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceLoader, 100))
			})

			It("answers for a shed load", func() {
				a := w.Start(fallback, func(c *WalletConfig) { c.LoadRate = 0.001 })
				Expect(a.Get(ctx, "ann")).To(Equal(100))
				Expect(a.Get(ctx, "bob")).To(Equal(-1))
				Expect(causes).To(Receive(MatchError(tier.ErrOverloaded)))
			})

			It("answers for a load that timed out", func() {
				a := w.Start(fallback, func(c *WalletConfig) { c.LoadTimeout = 200 * time.Millisecond })
				w.DB.Hold()
				Expect(a.Get(ctx, "ann")).To(Equal(-1))
				Expect(causes).To(Receive(MatchError(context.DeadlineExceeded)))
			})

			It("may fail in its turn", func() {
				noDefault := errors.New("no default")
				a := w.Start(func(c *WalletConfig) {
					c.Fallback = func(context.Context, string, error) (int, error) { return 0, noDefault }
				})
				w.DB.Fail(down)
				Expect(a.Get(ctx, "ann")).Error().To(MatchError(noDefault))
			})

			It("is not called for a missing row, a caller who gave up, or a closed cache", func() {
				a := w.Start(fallback)
				Expect(a.Get(ctx, "nobody")).Error().To(MatchError(tier.ErrNotFound))

				load := w.DB.Hold()
				impatient, cancel := context.WithCancel(ctx)
				gaveUp := Async(func() (int, error) { return a.Get(impatient, "ann") })
				Eventually(load.Caught).Should(BeClosed())
				cancel()
				Eventually(gaveUp).Should(Receive(HaveField("Err", MatchError(context.Canceled))))

				load = w.DB.Hold()
				interrupted := Async(a.Gold("bob"))
				Eventually(load.Caught).Should(BeClosed())
				Expect(a.Close(impatient)).To(MatchError(context.Canceled))
				Eventually(interrupted).Should(Receive(HaveField("Err", MatchError(tier.ErrClosed))))
				Expect(a.Get(ctx, "cat")).Error().To(MatchError(tier.ErrClosed))
				Expect(causes).To(BeEmpty())
			})
		})
	})
})
