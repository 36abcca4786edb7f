package keeping_test

import (
	"context"
	"os"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	. "github.com/tiercache/tiercache/testkit/world"
)

func giving(gold int) func(context.Context) (int, error) {
	return func(context.Context) (int, error) { return gold, nil }
}

// tardy is a context whose timer has yet to fire.
type tardy struct {
	context.Context
	deadline time.Time
}

func (c tardy) Deadline() (time.Time, bool) { return c.deadline, true }

// goroutine is the start of a stack trace, which has its number.
func goroutine() string { return strings.Fields(string(debug.Stack()))[1] }

var _ = Describe("The function of GetOrLoad", func() {
	OnEachMode(func(w *World) {
		DescribeTable("runs inside the call, on the caller's goroutine", VirtualOnly, func(age time.Duration, ahead time.Duration) {
			a := w.Start(Lasting(time.Second, time.Second, time.Minute), func(cfg *WalletConfig) { cfg.RefreshAhead = ahead })
			Expect(a.GetOrLoad(ctx, "ann", giving(100))).To(Equal(100))
			time.Sleep(age)
			var ranOn []string
			Expect(a.GetOrLoad(ctx, "ann", func(context.Context) (int, error) {
				ranOn = append(ranOn, goroutine())
				return 50, nil
			})).To(Equal(50))
			time.Sleep(time.Minute)
			Expect(ranOn).To(Equal([]string{goroutine()}))
		},
			Entry("for a missing value", 2*time.Minute, time.Duration(0)),
			Entry("for a stale one", 2*time.Second, time.Duration(0)),
			Entry("for one that is nearly stale", 900*time.Millisecond, 500*time.Millisecond),
		)

		It("leaves the stale value to its caller if it fails", VirtualOnly, func() {
			a := w.Start(Lasting(time.Second, time.Second, time.Minute))
			Expect(a.GetOrLoad(ctx, "ann", giving(100))).To(Equal(100))
			time.Sleep(2 * time.Second)
			Expect(a.GetOrLoad(ctx, "ann", func(context.Context) (int, error) { return 0, ErrRolledBack })).To(Equal(100))
		})

		It("ends with its caller, and another who shared it takes over", func() {
			a, loading := w.Start(), make(chan struct{})
			leaving, leave := context.WithCancel(ctx)
			var returned atomic.Bool
			first := Async(func() (bool, error) {
				_, err := a.GetOrLoad(leaving, "ann", func(ctx context.Context) (int, error) {
					defer returned.Store(true)
					close(loading)
					<-ctx.Done()
					return 0, ctx.Err()
				})
				return returned.Load(), err
			})
			Eventually(loading).Should(BeClosed())
			w.DB.Set("ann", 100)
			second := JoinGet(a.Cache, "ann")
			leave()
			Eventually(first).Should(Receive(And(HaveField("Value", true), HaveField("Err", MatchError(context.Canceled)))))
			Eventually(second).Should(Receive(Equal(OK(100))))
		})

		It("fails nobody else if it meets its caller's deadline before the context does", VirtualOnly, func() {
			a, loading := w.Start(), make(chan struct{})
			deadline := time.Now().Add(time.Second)
			first := Async(func() (int, error) {
				return a.GetOrLoad(tardy{ctx, deadline}, "ann", func(context.Context) (int, error) {
					close(loading)
					time.Sleep(time.Until(deadline))
					return 0, os.ErrDeadlineExceeded
				})
			})
			Eventually(loading).Should(BeClosed())
			w.DB.Set("ann", 100)
			Eventually(JoinGet(a.Cache, "ann")).Should(Receive(Equal(OK(100))))
			Eventually(first).Should(Receive(HaveField("Err", MatchError(context.DeadlineExceeded))))
		})

		It("is never called once its caller has given up waiting for a place", VirtualOnly, func() {
			a := w.Start(func(cfg *WalletConfig) { cfg.MaxLoads = 1 })
			load, _ := w.HoldGet(a)
			brief, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			var called atomic.Bool
			Expect(a.GetOrLoad(brief, "bob", func(context.Context) (int, error) { called.Store(true); return 1, nil })).
				Error().To(MatchError(context.DeadlineExceeded))
			load.Release()
			Consistently(called.Load, time.Minute, time.Second).Should(BeFalse())
		})

		It("has its panic returned as an error", func() {
			Expect(w.Start().GetOrLoad(ctx, "ann", func(context.Context) (int, error) { panic("no such table") })).
				Error().To(MatchError(ContainSubstring("no such table")))
		})
	})
})
