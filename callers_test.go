package tiercache_test

import (
	"context"
	"runtime"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Callers", func() {
	// hurried makes a call that has 10 ms.
	hurried := func(call func(context.Context) error) <-chan outcome[any] {
		return async(func() (any, error) {
			request, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
			defer cancel()
			return nil, call(request)
		})
	}
	getAnn := func(i *instance) func(context.Context) error {
		return func(request context.Context) error { _, err := i.Get(request, "ann"); return err }
	}
	timedOut := HaveField("Err", MatchError(context.DeadlineExceeded))

	onEachMode(func(w *world) {
		BeforeEach(func() { w.db.set("ann", 100) })

		It("share a load that outlives the deadline of the first, who alone fails", func() {
			a, load := w.start(), w.db.hold()
			Eventually(func() <-chan struct{} { // on a busy machine, the 10 ms can pass before the call begins
				Eventually(hurried(getAnn(a)), busyMachine).Should(Receive(timedOut))
				return load.caught
			}).Should(BeClosed())
			var others []<-chan outcome[int]
			for range 49 {
				others = append(others, joinGet(a.Cache, "ann"))
			}
			load.release()
			for _, read := range others {
				Eventually(read).Should(Receive(Equal(ok(100))))
			}
			Expect(w.db.loads()).To(Equal(1))
		})

		It("leave the load to fill the cache when all of them have gone", func() {
			a, load := w.start(), w.db.hold()
			request, cancel := context.WithCancel(ctx)
			read := async(func() (int, error) { return a.Get(request, "ann") })
			Eventually(load.caught).Should(BeClosed())
			cancel()
			Eventually(read).Should(Receive(HaveField("Err", MatchError(context.Canceled))))
			load.release()
			Eventually(a.Stats).Should(HaveField("L1Entries", 1))
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(w.db.loads()).To(Equal(1))
		})

		It("start no load with a context that has ended", func() {
			request, cancel := context.WithCancel(ctx)
			cancel()
			Expect(w.start().Get(request, "ann")).Error().To(MatchError(context.Canceled))
			Consistently(w.db.loads).Should(BeZero())
		})

		DescribeTable("get an error from a loader that does not return, and the cache goes on", func(escape func(), complaint string) {
			one := cacheOf(w.open(), func(key int) int {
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

	onEachTopology(func(w *world) {
		BeforeEach(func() { w.db.set("ann", 100) })

		It("return by their deadline while another instance loads", func() {
			a, b := w.start(), w.start()
			load, _ := w.holdGet(a)
			patient := b.queueForLease()
			Eventually(hurried(getAnn(b)), busyMachine).Should(Receive(timedOut))
			load.release()
			Eventually(patient).Should(Receive(Equal(ok(100))))
		})

		It("are not failed by the cancellation of the one whose read of Redis they share", func() {
			Expect(w.start().Get(ctx, "ann")).To(Equal(100))
			b := w.startWithTimeout(time.Minute)
			reply := b.link.HoldReply(testenv.Key(w.key("ann")))
			request, cancel := context.WithCancel(ctx)
			first := async(func() (int, error) { return b.Get(request, "ann") })
			Eventually(reply.Caught()).Should(BeClosed())
			second := joinGet(b.Cache, "ann")
			cancel()
			Eventually(first).Should(Receive(HaveField("Err", MatchError(context.Canceled))))
			reply.Release()
			Eventually(second).Should(Receive(Equal(ok(100))))
			Expect(w.db.loads()).To(Equal(1))
		})

		It("return by their deadline from a hung Redis, whose client ignores contexts", func() {
			a := w.startWithTimeout(time.Minute)
			a.link.Stall(testenv.Commands)
			DeferCleanup(a.link.Heal)
			deferred := HaveField("Err", MatchError(tier.ErrDeferred))
			Eventually(hurried(getAnn(a)), busyMachine).Should(Receive(timedOut))
			Eventually(hurried(func(r context.Context) error { return a.Set(r, "bob", 1) }), busyMachine).Should(Receive(deferred))
			Eventually(hurried(func(r context.Context) error { return a.Delete(r, "cid") }), busyMachine).Should(Receive(deferred))
		})
	})
})
