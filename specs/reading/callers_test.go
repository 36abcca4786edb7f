package reading_test

import (
	"context"
	"runtime"
	"testing/synctest"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// overdue is like the child of a write's context that is used after its Update has returned.
type overdue struct{ context.Context }

func (overdue) Deadline() (time.Time, bool) { return time.Now().Add(-time.Second), true }

var _ = Describe("Callers", func() {
	// hurried makes a call that has 10 ms.
	hurried := func(call func(context.Context) error) <-chan Outcome[any] {
		return Async(func() (any, error) {
			request, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
			defer cancel()
			return nil, call(request)
		})
	}
	getAnn := func(i *Instance) func(context.Context) error {
		return func(request context.Context) error { _, err := i.Get(request, "ann"); return err }
	}
	timedOut := HaveField("Err", MatchError(context.DeadlineExceeded))

	OnEachMode(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("share a load that outlives the deadline of the first, who alone fails", func() {
			a, load := w.Start(), w.DB.Hold()
			Eventually(func() <-chan struct{} { // on a busy machine, the 10 ms can pass before the call begins
				Eventually(hurried(getAnn(a)), BusyMachine).Should(Receive(timedOut))
				return load.Caught
			}).Should(BeClosed())
			var others []<-chan Outcome[int]
			for range 49 {
				others = append(others, JoinGet(a.Cache, "ann"))
			}
			load.Release()
			for _, read := range others {
				Eventually(read).Should(Receive(Equal(OK(100))))
			}
			Expect(w.DB.Loads()).To(Equal(1))
		})

		It("leave the load to fill the cache when all of them have gone", func() {
			a, load := w.Start(), w.DB.Hold()
			request, cancel := context.WithCancel(ctx)
			read := Async(func() (int, error) { return a.Get(request, "ann") })
			Eventually(load.Caught).Should(BeClosed())
			cancel()
			Eventually(read).Should(Receive(HaveField("Err", MatchError(context.Canceled))))
			load.Release()
			Eventually(a.Stats).Should(HaveField("L1Entries", 1))
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(w.DB.Loads()).To(Equal(1))
		})

		It("start no load with a context that has ended", func() {
			request, cancel := context.WithCancel(ctx)
			cancel()
			Expect(w.Start().Get(request, "ann")).Error().To(MatchError(context.Canceled))
			Consistently(w.DB.Loads).Should(BeZero())
		})

		DescribeTable("get an error from a loader that does not return, and the cache goes on", func(escape func(), complaint string) {
			one := CacheOf(w.Open(), func(key int) int {
				if key == 0 {
					escape()
				}
				return key
			}, func(cfg *tier.Config[int, int]) { cfg.MaxLoads = 1 })
			for range 2 {
				Expect(one.Get(ctx, 0)).Error().To(MatchError(MatchRegexp(complaint)))
			}
			Expect(one.Get(ctx, 7)).To(Equal(7))
			Expect(one.Stats().LoadErrors).To(BeEquivalentTo(2))
		},
			Entry("with the stack of a panic", func() { panic("nil guild") }, `(?s)nil guild.*callers_test\.go`),
			Entry("naming Goexit", runtime.Goexit, "Goexit"),
		)
	})

	OnEachTopology(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("return by their deadline while another instance loads", func() {
			a, b := w.Start(), w.Start()
			load, _ := w.HoldGet(a)
			patient := b.QueueForLease()
			Eventually(hurried(getAnn(b)), BusyMachine).Should(Receive(timedOut))
			load.Release()
			Eventually(patient).Should(Receive(Equal(OK(100))))
		})

		It("are not failed by the cancellation of the one whose read of Redis they share", func() {
			Expect(w.Start().Get(ctx, "ann")).To(Equal(100))
			b := w.StartWithTimeout(time.Minute)
			reply := b.Link.HoldReply(testenv.Key(w.Key("ann")))
			request, cancel := context.WithCancel(ctx)
			first := Async(func() (int, error) { return b.Get(request, "ann") })
			Eventually(reply.Caught()).Should(BeClosed())
			second := JoinGet(b.Cache, "ann")
			cancel()
			Eventually(first).Should(Receive(HaveField("Err", MatchError(context.Canceled))))
			reply.Release()
			Eventually(second).Should(Receive(Equal(OK(100))))
			Expect(w.DB.Loads()).To(Equal(1))
		})

		It("return by their deadline from a hung Redis, whose client ignores contexts", func() {
			a := w.StartWithTimeout(time.Minute)
			a.Link.Stall(testenv.Commands)
			DeferCleanup(a.Link.Heal)
			deferred := HaveField("Err", MatchError(tier.ErrDeferred))
			Eventually(hurried(getAnn(a)), BusyMachine).Should(Receive(timedOut))
			Eventually(hurried(func(r context.Context) error { return a.Set(r, "bob", 1) }), BusyMachine).Should(Receive(deferred))
			Eventually(hurried(func(r context.Context) error { return a.Delete(r, "cid") }), BusyMachine).Should(Receive(deferred))
		})
	})

	OnTopology(testenv.Standalone, func(w *World) {
		var tables *tier.Cache[int, []byte]
		DescribeTable("return by their deadline when they have the connection to themselves", VirtualOnly, func(call func(context.Context, *Instance) error) {
			a := w.StartWithTimeout(100 * time.Millisecond)
			tables = CacheOf(a.Server, func(int) []byte { return nil })
			synctest.Wait()
			a.Link.Stall(testenv.Commands)
			DeferCleanup(a.Link.Heal)
			Eventually(hurried(func(r context.Context) error { return call(r, a) }), 50*time.Millisecond).Should(Receive(timedOut))
		},
			Entry("from an Update", func(r context.Context, a *Instance) error { return a.Update(r, "ann", w.Commit("ann", 1)) }),
			Entry("from the first Set of a large value", func(r context.Context, _ *Instance) error { return tables.Set(r, 1, make([]byte, 1<<20)) }),
		)

		It("are answered though their context has passed its deadline and never ends", VirtualOnly, func() {
			w.DB.Set("ann", 100)
			a := w.StartWithTimeout(100 * time.Millisecond)
			synctest.Wait()
			Eventually(Async(func() (int, error) { return a.Get(overdue{ctx}, "ann") })).Should(Receive(Equal(OK(100))))
		})
	})
})
