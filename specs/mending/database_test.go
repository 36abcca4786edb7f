package mending_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	. "github.com/tiercache/tiercache/testkit/world"
)

var _ = Describe("A failing database", VirtualOnly, func() {
	down := errors.New("the database is down")
	slowlyFailing := func(calls *atomic.Int32) func(*WalletConfig) {
		return func(c *WalletConfig) {
			c.Load = func(context.Context, string) (int, error) {
				calls.Add(1)
				time.Sleep(time.Second)
				return 0, down
			}
		}
	}

	OnEachTopology(func(w *World) {
		It("keeps no waiter through more than two failures", func() {
			var calls atomic.Int32
			var fleet []*Instance
			for range 6 {
				fleet = append(fleet, w.Start(slowlyFailing(&calls)))
			}
			began := time.Now()
			var readers sync.WaitGroup
			for _, i := range fleet {
				readers.Go(func() {
					defer GinkgoRecover()
					Expect(i.Get(ctx, "ann")).Error().To(Or(MatchError(down), MatchError(ContainSubstring("failed twice on other instances"))))
				})
			}
			readers.Wait()
			Expect(time.Since(began)).To(BeNumerically("<", 2100*time.Millisecond))
			Expect(calls.Load()).To(BeEquivalentTo(2))
		})

		It("counts a failure that a waiter hears of before it is told to wait", func() {
			var calls atomic.Int32
			first, second, waiter := w.Start(slowlyFailing(&calls)), w.Start(slowlyFailing(&calls)), w.Start(slowlyFailing(&calls))
			failed := Async(first.Gold("ann"))
			Eventually(calls.Load).Should(BeEquivalentTo(1))
			told := waiter.Link.HoldReply(testenv.Script("acquire"))
			waiting := Async(waiter.Gold("ann"))
			Eventually(told.Caught()).Should(BeClosed())
			Eventually(failed, 2*time.Second).Should(Receive())

			Async(second.Gold("ann"))
			Eventually(calls.Load).Should(BeEquivalentTo(2))
			told.Release()
			Eventually(waiting, 3*time.Second).Should(Receive(HaveField("Err", MatchError(ContainSubstring("failed twice on other instances")))))
			Expect(calls.Load()).To(BeEquivalentTo(2))
		})

		It("gives a waiter the value that came after two failures, if it hears all that before it is told to wait", func() {
			var calls atomic.Int32
			w.DB.Set("ann", 100)
			first, second, sound, waiter := w.Start(slowlyFailing(&calls)), w.Start(slowlyFailing(&calls)), w.Start(), w.Start()
			Async(first.Gold("ann"))
			Eventually(calls.Load).Should(BeEquivalentTo(1))
			told := waiter.Link.HoldReply(testenv.Script("acquire"))
			waiting := Async(waiter.Gold("ann"))
			Eventually(told.Caught()).Should(BeClosed())
			second.QueueForLease()
			Eventually(calls.Load).Should(BeEquivalentTo(2))
			Eventually(sound.QueueForLease()).Should(Receive(Equal(OK(100))), "the failure before it asked does not count")

			told.Release()
			Eventually(waiting).Should(Receive(Equal(OK(100))))
		})

		It("does not count against a waiter the failure of its own last load, if it hears of that late", func() {
			var calls atomic.Int32
			w.DB.Set("ann", 100)
			failsOnce := func(c *WalletConfig) {
				sound := c.Load
				c.Load = func(ctx context.Context, id string) (int, error) {
					if calls.CompareAndSwap(0, 1) {
						time.Sleep(time.Second)
						return 0, down
					}
					return sound(ctx, id)
				}
			}
			waiter, other := w.Start(failsOnce), w.Start(slowlyFailing(&calls))
			failed := Async(waiter.Gold("ann"))
			Eventually(calls.Load).Should(BeEquivalentTo(1))
			other.QueueForLease()
			time.Sleep(time.Second / 2)
			waiter.Link.Stall(testenv.Subscriptions)
			Eventually(failed).Should(Receive())
			Eventually(calls.Load).Should(BeEquivalentTo(2))

			told := waiter.Link.HoldReply(testenv.Script("acquire"))
			waiting := Async(waiter.Gold("ann"))
			Eventually(told.Caught()).Should(BeClosed())
			waiter.Link.Heal()
			time.Sleep(time.Second / 10) // in virtual time, its own message has arrived by then
			told.Release()
			Eventually(waiting).Should(Receive(Equal(OK(100))))
		})

		It("fails no other instance if only one cannot reach it, however often that one tries", func() {
			var calls atomic.Int32
			w.DB.Set("ann", 100)
			broken, sound := w.Start(slowlyFailing(&calls)), w.Start()
			sound.Link.Delay(testenv.All, 20*time.Millisecond) // so it loses every race for the lease
			trying, stop := context.WithCancel(ctx)
			defer stop()
			go func() {
				for trying.Err() == nil {
					_, _ = broken.Get(trying, "ann")
				}
			}()
			Eventually(calls.Load).ShouldNot(BeZero())
			Eventually(Async(sound.Gold("ann")), 2500*time.Millisecond).Should(Receive(Equal(OK(100))))
		})
	})
})
