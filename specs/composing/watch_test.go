package composing_test

import (
	"context"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// watching is a consumer that takes each value when the spec does. The channel closes with the watch.
func watching(c *cache, key string) (seen <-chan Outcome[int], stop func()) {
	running, stop := context.WithCancel(ctx)
	DeferCleanup(stop)
	out := make(chan Outcome[int])
	go func() {
		defer close(out)
		for value, err := range c.Watch(running, key) {
			select {
			case out <- Outcome[int]{Value: value, Err: err}:
			case <-running.Done():
			}
		}
	}()
	return out, stop
}

// yields expects a watch's next value, or error.
func yields(seen <-chan Outcome[int], want any) {
	GinkgoHelper()
	var next Outcome[int]
	Eventually(seen).Should(Receive(&next))
	if err, isError := want.(error); isError {
		Expect(next.Err).To(MatchError(err))
	} else {
		Expect(next.Value, next.Err).To(Equal(want))
	}
}

var _ = Describe("Watch", func() {
	OnEachMode(func(w *World) {
		var a, b *Instance
		start := func(settings ...func(*WalletConfig)) {
			a = w.Start(append(settings, TaggedByID)...)
			b = w.Neighbour(a, append(settings, TaggedByID)...)
		}
		BeforeEach(func() { w.DB.Set("ann", 100) })

		DescribeTable("yields the value, and then that of each kind of write", func(watched func() *cache, settings ...func(*WalletConfig)) {
			start(settings...)
			seen, stop := watching(watched(), "ann")
			yields(seen, 100)
			for gold, write := range EveryWalletWrite {
				w.DB.Set("ann", gold)
				Expect(write.Do(b, "ann", gold)).To(Succeed())
				yields(seen, gold)
			}
			stop()
			Eventually(seen).Should(BeClosed())
		},
			Entry("on an ordinary cache", func() *cache { return a.Cache }),
			Entry("on a Strong one", func() *cache { return a.Cache }, StrongReads),
			Entry("on a derived one", func() *cache { return derivedOn(a.Server, "page", derivedOn(a.Server, "total", sumOf(a.Cache)).Get) }),
		)

		It("yields nothing for a reload that changes nothing, and finds a change that nobody announced", VirtualOnly, func() {
			start(Lasting(time.Second, time.Second, time.Hour))
			seen, _ := watching(a.Cache, "ann")
			yields(seen, 100)
			Expect(b.Delete(ctx, "ann")).To(Succeed())
			Consistently(seen, 3*time.Second).ShouldNot(Receive())
			Expect(w.DB.Loads()).To(BeNumerically(">", 3))
			w.DB.Set("ann", 50)
			Eventually(seen, time.Second).Should(Receive(Equal(OK(50))))
		})

		It("gives a slow consumer the latest value, and holds nobody up", func() {
			start(StrongReads)
			slow, _ := watching(a.Cache, "ann")
			quick, _ := watching(a.Cache, "ann")
			yields(quick, 100)
			for gold := range 10 {
				Expect(b.Update(bounded(), "ann", w.Commit("ann", gold))).To(Succeed())
				yields(quick, gold)
			}
			Eventually(slow).Should(Receive()) // the one that it was busy with
			yields(slow, 9)
			Consistently(slow).ShouldNot(Receive())
		})

		It("yields ErrNotFound once for a row that is gone, and goes on", func() {
			start()
			seen, _ := watching(a.Cache, "bob")
			yields(seen, tier.ErrNotFound)
			Expect(b.Update(ctx, "bob", w.Commit("bob", 7))).To(Succeed())
			yields(seen, 7)
			w.DB.Remove("bob")
			Expect(b.Delete(ctx, "bob")).To(Succeed())
			yields(seen, tier.ErrNotFound)
			Expect(b.Delete(ctx, "bob")).To(Succeed())
			Consistently(seen).ShouldNot(Receive())
			Expect(b.Update(ctx, "bob", w.Commit("bob", 7))).To(Succeed())
			yields(seen, 7)
		})

		It("yields the first read's error, and no later one", func() {
			start()
			w.DB.Fail(errDatabase)
			seen, _ := watching(a.Cache, "ann")
			yields(seen, errDatabase)
			w.DB.Fail(nil)
			yields(seen, 100)

			w.DB.Fail(errDatabase)
			Expect(b.Update(ctx, "ann", w.Commit("ann", 50))).To(Succeed())
			loads := w.DB.Loads()
			Consistently(seen, 3*time.Second).ShouldNot(Receive())
			Expect(w.DB.Loads() - loads).To(BeNumerically("<=", 5))
			w.DB.Fail(nil)
			yields(seen, 50)
		})

		It("keeps yielding while writes come faster than loads", VirtualOnly, func() {
			start(func(cfg *WalletConfig) {
				cfg.Load = func(ctx context.Context, id string) (int, error) {
					defer time.Sleep(50 * time.Millisecond)
					return w.DB.Load(ctx, id)
				}
			})
			var gold atomic.Int64
			Relentlessly(1, 20*time.Millisecond, func(context.Context) {
				w.DB.Set("ann", int(gold.Add(1)))
				Expect(b.Delete(ctx, "ann")).To(Succeed())
			})
			seen, _ := watching(a.Cache, "ann")
			for range 3 {
				Eventually(seen, time.Second).Should(Receive(HaveField("Value", BeNumerically(">", gold.Load()))))
			}
		})

		It("yields nothing once its context has ended, and stops reloading", func() {
			start()
			for gold := range 20 { // a select among what is ready would choose wrongly now and then
				running, stop := context.WithCancel(ctx)
				yielded := 0
				for range a.Watch(running, "ann") {
					yielded++
					Expect(a.Set(ctx, "ann", gold)).To(Succeed())
					stop()
				}
				stop()
				Expect(yielded).To(Equal(1))
			}
			for range a.Watch(ctx, "ann") {
				break
			}
			loads := w.DB.Loads()
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			Consistently(w.DB.Loads).Should(Equal(loads))
		})

		It("ends with ErrClosed, or with a bad key's error", func() {
			start()
			bad, _ := watching(a.Cache, strings.Repeat("x", 2000))
			Eventually(bad).Should(Receive(HaveField("Err", MatchError(ContainSubstring("key")))))
			Eventually(bad).Should(BeClosed())

			early, _ := watching(a.Cache, "ann")
			yields(early, 100)
			Expect(a.Client.Close(bounded())).To(Succeed())
			late, _ := watching(a.Cache, "ann")
			for _, seen := range []<-chan Outcome[int]{early, late} {
				yields(seen, tier.ErrClosed)
				Eventually(seen).Should(BeClosed())
			}
		})
	})

	OnEachTopology(func(w *World) {
		It("catches up on a write that was made while it could not hear", func() {
			w.DB.Set("ann", 100)
			a, b := w.StartForOutage(), w.Start()
			seen, _ := watching(a.Cache, "ann")
			yields(seen, 100)
			a.LoseRedis()
			Expect(b.Update(ctx, "ann", w.Commit("ann", 50))).To(Succeed())
			a.RegainRedis()
			yields(seen, 50)
		})
	})

	OnTopology(testenv.Standalone, func(w *World) {
		It("costs no goroutine, no command and no load while nothing changes", VirtualOnly, func() {
			ids := w.SignUp("player", 500, 1)
			a := w.Start(w.InBatches)
			Must(a.GetMany(ctx, ids))
			w.AwaitFills(ids...)
			running, stop := context.WithCancel(ctx)
			var watchers sync.WaitGroup
			defer watchers.Wait()
			defer stop()
			before, asked := runtime.NumGoroutine(), a.Link.Record(testenv.KeyPrefix(w.Key("")))
			var yielded atomic.Int64
			for _, id := range ids {
				watchers.Go(func() {
					for range a.Watch(running, id) {
						yielded.Add(1)
					}
				})
			}
			time.Sleep(10 * time.Second)
			Expect(yielded.Load()).To(BeEquivalentTo(len(ids)))
			Expect(runtime.NumGoroutine() - before).To(BeNumerically("~", len(ids), 10))
			Expect(asked.Commands()).To(BeEmpty())
			Expect(w.DB.Loads()).To(Equal(1))
		})
	})
})
