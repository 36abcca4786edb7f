package reading_test

import (
	"context"
	"errors"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"

	. "github.com/tiercache/tiercache/testkit/world"

	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A stale value", func() {
	const brief = 100 * time.Millisecond
	broken := errors.New("the database is down")
	beStale := func(gold int) types.GomegaMatcher { return And(HaveField("Value", gold), HaveField("Stale", true)) }
	waitingFor := func(d time.Duration) func(*WalletConfig) { return func(cfg *WalletConfig) { cfg.WaitFresh = d } }

	OnEachMode(func(w *World) {
		// aged returns an instance that loaded 100 gold a brief time ago. The database now has 50.
		aged := func(settings ...func(*WalletConfig)) *Instance {
			GinkgoHelper()
			a := w.Start(append([]func(*WalletConfig){Lasting(brief, 0, time.Hour)}, settings...)...)
			w.DB.Set("ann", 100)
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			w.DB.Set("ann", 50)
			time.Sleep(brief)
			return a
		}

		It("is served without waiting from L1TTL on, while one load refreshes it", func() {
			a, refresh := aged(), w.DB.Hold()
			Expect(a.Lookup(ctx, "ann")).To(beStale(100))
			Eventually(refresh.Caught).Should(BeClosed())
			Consistently(a.Lookup).WithArguments(ctx, "ann").Should(beStale(100))
			Expect(w.DB.Loads()).To(Equal(2))
			Expect(a.Stats().StaleAnswers).To(BeNumerically(">=", 2))

			refresh.Release()
			Eventually(a.Gold("ann")).Should(Equal(50))
		})

		It("is refreshed when L2TTL is Forever", func() {
			a := aged(Lasting(brief, 0, tier.Forever))
			Expect(a.Lookup(ctx, "ann")).To(beStale(100))
			Eventually(a.Gold("ann")).Should(Equal(50))
		})

		It("gives way to a not-found when the row has gone", func() {
			a := aged()
			w.DB.Remove("ann")
			Expect(a.Lookup(ctx, "ann")).To(beStale(100))
			Eventually(func() error { _, err := a.Get(ctx, "ann"); return err }).Should(MatchError(tier.ErrNotFound))
		})

		It("is gone once it is invalidated, even if the loader fails", func() {
			a := aged()
			w.DB.Fail(broken)
			Expect(a.Lookup(ctx, "ann")).To(beStale(100))
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			Expect(a.Get(ctx, "ann")).Error().To(MatchError(broken))
		})

		It("is served while the loader fails, but never past L2TTL", func() {
			const l2TTL = 2500 * time.Millisecond
			a := aged(Lasting(brief, 0, l2TTL))
			end := time.Now().Add(l2TTL - brief)
			w.DB.Fail(broken)
			Expect(a.Lookup(ctx, "ann")).To(beStale(100))
			for time.Now().Before(end) { // reads keep it in L1 up to the last moment
				_, _ = a.Get(ctx, "ann")
				time.Sleep(5 * time.Millisecond)
			}
			Expect(a.Get(ctx, "ann")).Error().To(MatchError(broken))
		})

		It("does not exist when RefreshAfter equals L2TTL: readers wait for one load", func() {
			a := aged(Lasting(brief, brief, brief))
			load, first := w.HoldGet(a)
			second := JoinGet(a.Cache, "ann")
			Consistently(second).ShouldNot(Receive())
			load.Release()
			Eventually(first).Should(Receive(Equal(OK(50))))
			Eventually(second).Should(Receive(Equal(OK(50))))
			Expect(a.Stats()).To(And(HaveField("Loads", uint64(2)), HaveField("StaleAnswers", uint64(0))))
		})

		Context("with WaitFresh", func() {
			It("is traded for a refresh that comes in time", func() {
				a := aged(waitingFor(time.Minute))
				refresh, read := w.HoldGet(a)
				Consistently(read).ShouldNot(Receive())
				refresh.Release()
				Eventually(read).Should(Receive(Equal(OK(50))))
			})

			It("is served once the wait is over", func() {
				a := aged(waitingFor(brief))
				w.DB.Hold()
				began := time.Now()
				Expect(a.Lookup(ctx, "ann")).To(beStale(100))
				Expect(time.Since(began)).To(BeNumerically(">=", brief))
			})

			It("is served as soon as the refresh fails", func() {
				a := aged(waitingFor(time.Minute))
				w.DB.Fail(broken)
				Eventually(Async(a.Gold("ann"))).Should(Receive(Equal(OK(100))))
			})

			It("is served when the caller can wait no longer", func() {
				a, refresh := aged(waitingFor(time.Minute)), w.DB.Hold()
				request, cancel := context.WithCancel(ctx)
				defer cancel()
				read := Async(func() (int, error) { return a.Get(request, "ann") })
				Eventually(refresh.Caught).Should(BeClosed())
				Consistently(read).ShouldNot(Receive())
				cancel()
				Eventually(read).Should(Receive(Equal(OK(100))))
			})
		})
	})

	OnEachTopology(func(w *World) {
		BeforeEach(func() {
			w.LeaveStale(100)
			w.DB.Set("ann", 50)
		})

		It("is refreshed by one instance for all", func() {
			fleet, refresh := []*Instance{w.Start(), w.Start(), w.Start()}, w.DB.Hold()
			for _, i := range fleet {
				asked := i.Link.Capture(testenv.Script("acquire"))
				Expect(i.Lookup(ctx, "ann")).To(beStale(100))
				Eventually(asked.Answered()).Should(BeClosed())
			}
			refresh.Release()
			for _, i := range fleet {
				Eventually(i.Lookup).WithArguments(ctx, "ann").Should(And(HaveField("Value", 50), HaveField("Stale", false)))
			}
			Expect(w.DB.Loads()).To(Equal(2))
		})

		It("is refreshed even if the request that found it is cancelled at once", func() {
			a, b, refresh := w.Start(), w.Start(), w.DB.Hold()
			request, cancel := context.WithCancel(ctx)
			Expect(a.Lookup(request, "ann")).To(beStale(100))
			cancel()
			Eventually(refresh.Caught).Should(BeClosed())
			refresh.Release()
			Eventually(w.Leased).WithArguments("ann").Should(BeFalse())
			Expect(b.Lookup(ctx, "ann")).To(And(HaveField("Value", 50), HaveField("Source", tier.SourceL2)))
			Expect(w.DB.Loads()).To(Equal(2))
		})

		It("is traded, with WaitFresh, for another instance's refresh", func() {
			a, b, refresh := w.Start(), w.Start(waitingFor(time.Minute)), w.DB.Hold()
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Eventually(refresh.Caught).Should(BeClosed())
			read := b.QueueForLease()
			refresh.Release()
			Eventually(read).Should(Receive(Equal(OK(50))))
			Expect(w.DB.Loads()).To(Equal(2))
		})

		It("is held in L1 while the fleet retries a failing refresh about once a second", func() {
			fleet := []*Instance{w.Start(), w.Start(), w.Start()}
			w.DB.Fail(broken)
			began := time.Now()
			Eventually(func() int {
				for _, i := range fleet {
					Expect(i.Lookup(ctx, "ann")).To(beStale(100))
				}
				return w.DB.Loads() - 1
			}).Should(BeNumerically(">=", 3))
			seconds := time.Since(began).Seconds()
			Expect(w.DB.Loads()-1).To(BeNumerically("<=", 1+seconds/0.9), "one that has not failed goes 100 ms sooner")
			for _, i := range fleet {
				Expect(i.Stats().L2Hits).To(BeNumerically("<=", 2+seconds))
			}

			w.DB.Fail(nil)
			for _, i := range fleet {
				Eventually(i.Gold("ann")).Should(Equal(50))
			}
		})
	})
})
