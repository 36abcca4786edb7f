package composing_test

import (
	"context"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

var _ = Describe("Inside an Update's write", func() {
	OnEachMode(func(w *World) {
		var a, b *Instance
		start := func(settings ...func(*WalletConfig)) {
			a = w.Start(settings...)
			b = w.Neighbour(a, settings...)
		}
		BeforeEach(func() { w.PayAll([]string{"ann", "bob"}, 100) })

		DescribeTable("what is built on a locked key is loaded each time, and not cached", func(add adder, id string, before int) {
			start(func(cfg *WalletConfig) { cfg.NotFoundTTL = -1 })
			pages := add(a.Server, "page", add(a.Server, "view", sumOf(a.Cache)).Get)
			Expect(a.Update(bounded(), id, func(ctx context.Context) error {
				Expect(pages.Get(ctx, id)).To(Equal(before))
				w.DB.Set(id, 70)
				Expect(pages.Get(ctx, id)).To(Equal(70))
				w.DB.Set(id, 50)
				return nil
			})).To(Succeed())
			Expect(pages.Get(ctx, id)).To(Equal(50))
		},
			Entry("through nested loaders", cacheOn, "ann", 100), Entry("through derived values", derivedOn, "ann", 100),
			Entry("though its row is missing", cacheOn, "new", 0),
		)

		DescribeTable("a read does not wait for a load that is waiting for the lock", func(add adder) {
			start()
			views := add(a.Server, "view", a.Get, maxLoads(1))
			var waiting <-chan Outcome[int]
			Expect(a.Update(bounded(), "ann", func(ctx context.Context) error {
				waiting = Async(reading(views, "ann"))
				Consistently(waiting).ShouldNot(Receive())
				Expect(views.Get(ctx, "ann")).To(Equal(100))
				Expect(views.Get(ctx, "bob")).To(Equal(100), "nor for its permit")
				w.DB.Set("ann", 50)
				return nil
			})).To(Succeed())
			Eventually(waiting).Should(Receive(Equal(OK(50))))
		}, Entry("of an ordinary cache", cacheOn), Entry("of a derived one", derivedOn))

		DescribeTable("two writes may read each other's key, and cache nothing of it", func(strong bool) {
			start(func(cfg *WalletConfig) { cfg.Strong = strong })
			var locked, read sync.WaitGroup
			locked.Add(2)
			read.Add(2)
			limited := bounded()
			cross := func(i *Instance, mine, theirs string) <-chan error {
				return BeginWrite(func() error {
					return i.Update(limited, mine, func(ctx context.Context) error {
						locked.Done()
						locked.Wait()
						gold, err := i.Get(ctx, theirs)
						read.Done()
						read.Wait()
						w.DB.Set(mine, gold+1)
						return err
					})
				})
			}
			first, second := cross(a, "ann", "bob"), cross(b, "bob", "ann")
			Eventually(first).Should(Receive(Succeed()))
			Eventually(second).Should(Receive(Succeed()))
			Expect(a.Get(ctx, "bob")).To(Equal(101))
			Expect(b.Get(ctx, "ann")).To(Equal(101))
		}, Entry("by default", false), Entry("with Strong", true))

		invalidations := map[string]func(context.Context) error{
			"Delete":     func(ctx context.Context) error { return a.Delete(ctx, "bob") },
			"DeleteTags": func(ctx context.Context) error { return a.Client.DeleteTags(ctx, "bob") },
			"Clear":      func(ctx context.Context) error { return a.Clear(ctx) },
		}
		for name, invalidate := range invalidations {
			It("a "+name+" is made again after the commit", func() {
				start(TaggedByID)
				Expect(a.Update(ctx, "ann", func(inside context.Context) error {
					Expect(invalidate(inside)).To(Succeed())
					b.HoldsInL1("bob", 100)
					w.DB.Set("bob", 50)
					return nil
				})).To(Succeed())
				Expect(a.Get(ctx, "bob")).To(Equal(50))
				Eventually(b.Gold("bob")).Should(Equal(50))
			})

			It("a "+name+" outlasts a commit that lands late", func() {
				start(TaggedByID)
				Expect(a.Update(ctx, "ann", func(inside context.Context) error {
					Expect(invalidate(inside)).To(Succeed())
					return context.DeadlineExceeded
				})).To(MatchError(context.DeadlineExceeded))
				b.HoldsInL1("bob", 100)
				w.DB.Set("bob", 50)
				Eventually(b.Gold("bob")).Should(Equal(50))
			})
		}

		It("a locked key that is built on such a source ends with it", VirtualOnly, func() {
			start()
			views := cacheOn(a.Server, "view", a.Get)
			Expect(views.Update(ctx, "bob", func(inside context.Context) error {
				Expect(a.Delete(inside, "bob")).To(Succeed())
				return context.DeadlineExceeded
			})).To(MatchError(context.DeadlineExceeded))
			a.HoldsInL1("bob", 100)
			w.DB.Set("bob", 50)
			Expect(views.Get(ctx, "bob")).To(Equal(100))
			Eventually(reading(views, "bob")).Should(Equal(50))
		})

		It("a Strong cache's Set is a Delete that is made again", func() {
			start(StrongReads)
			Expect(a.Update(ctx, "ann", func(inside context.Context) error {
				Expect(a.Set(inside, "bob", 50)).To(Succeed())
				Expect(b.Get(ctx, "bob")).To(Equal(100))
				w.DB.Set("bob", 50)
				return nil
			})).To(Succeed())
			Expect(b.Get(ctx, "bob")).To(Equal(50))
		})

		It("a Delete in a nested Update is made again after the outer commit", func() {
			start()
			Expect(a.Update(ctx, "ann", func(inside context.Context) error {
				Expect(a.Update(inside, "cat", invalidations["Delete"])).To(Succeed())
				a.HoldsInL1("bob", 100)
				w.DB.Set("bob", 50)
				return nil
			})).To(Succeed())
			Expect(a.Get(ctx, "bob")).To(Equal(50))
		})

		It("the context has the caller's values and deadline, and outlives the write", func() {
			start()
			type label struct{}
			request, cancel := context.WithTimeout(context.WithValue(ctx, label{}, "trade"), time.Second)
			defer cancel()
			var kept context.Context
			Expect(a.Update(request, "ann", func(inside context.Context) error { kept = inside; return nil })).To(Succeed())
			Expect(kept.Value(label{})).To(Equal("trade"))
			Expect(kept.Err()).To(Succeed())

			Expect(a.Update(request, "ann", func(inside context.Context) error {
				query, cancel := context.WithCancel(inside)
				defer cancel()
				<-query.Done()
				return query.Err()
			})).To(MatchError(context.DeadlineExceeded))
			Expect(kept.Done()).To(BeClosed())
		})
	})

	OnEachTopology(func(w *World) {
		It("a source's Delete is made again before a locked key that is built on it is freed", func() {
			w.DB.Set("bob", 100)
			a, b := w.Start(), w.Start()
			viewsA, viewsB := cacheOn(a.Server, "view", a.Get), cacheOn(b.Server, "view", b.Get)
			repeated := make(chan *testenv.Trap, 1)
			done := BeginWrite(func() error {
				defer GinkgoRecover()
				return viewsA.Update(ctx, "bob", func(inside context.Context) error {
					Expect(a.Delete(inside, "bob")).To(Succeed())
					b.HoldsInL1("bob", 100)
					w.DB.Set("bob", 50)
					repeated <- a.Link.Hold(testenv.Key(w.Key("bob")))
					return nil
				})
			})
			var again *testenv.Trap
			Eventually(repeated).Should(Receive(&again))
			Eventually(again.Caught()).Should(BeClosed())
			read := Async(reading(viewsB, "bob"))
			Consistently(read).ShouldNot(Receive())
			again.Release()
			Eventually(done).Should(Receive(Succeed()))
			Eventually(read).Should(Receive(Equal(OK(50))))
		})

		It("a failed write's Delete outlasts its instance", VirtualOnly, func() {
			w.DB.Set("bob", 100)
			a, b := w.Start(), w.Start()
			Expect(a.Update(ctx, "ann", func(inside context.Context) error {
				Expect(a.Delete(inside, "bob")).To(Succeed())
				return context.DeadlineExceeded
			})).To(MatchError(context.DeadlineExceeded))
			b.HoldsInL1("bob", 100)
			w.DB.Set("bob", 50)
			Expect(a.Client.Close(ctx)).To(Succeed())
			Eventually(b.Gold("bob")).Should(Equal(50))
		})

		It("a key that was locked in an outage stays locked on this instance when Redis is back", func() {
			var waiting <-chan Outcome[int]
			w.DB.Set("ann", 100)
			a := w.StartForOutage()
			a.LoseRedis()
			Expect(a.Update(ctx, "ann", func(inside context.Context) error {
				a.RegainRedis()
				w.Start().HoldsInL1("ann", 100)
				waiting = Async(a.Gold("ann"))
				Consistently(waiting).ShouldNot(Receive())
				w.DB.Set("ann", 50)
				Expect(a.Get(inside, "ann")).To(Equal(50))
				return nil
			})).To(Succeed())
			Eventually(waiting).Should(Receive(Equal(OK(50))))
		})

		It("a Delete that cannot be made again is deferred, which Stats and the log show", func() {
			w.DB.Set("bob", 100)
			a, b := w.StartForOutage(), w.Start()
			Expect(a.Client.Update(ctx, func(inside context.Context) error {
				Expect(a.Delete(inside, "bob")).To(Succeed())
				b.HoldsInL1("bob", 100)
				w.DB.Set("bob", 50)
				a.LoseRedis()
				return nil
			})).To(Succeed())
			Expect(a.Client.Stats().Deferred).To(Equal(1))
			Expect(a.TimesLogged("Redis has yet to take")).To(Equal(1))
			a.RegainRedis()
			Eventually(b.Gold("bob")).Should(Equal(50))
		})
	})
})
