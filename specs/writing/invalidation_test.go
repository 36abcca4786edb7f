package writing_test

import (
	"context"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("An invalidation", AlsoReal, func() {
	// inOrder writes and reads with no pause, on several keys at once.
	inOrder := func(w *World, rounds int) {
		const keys = 20
		cache := CacheOf(w.Open(w.Directly), func(int) int { return 0 })
		var writers sync.WaitGroup
		for key := range keys {
			writers.Go(func() {
				defer GinkgoRecover()
				for round := range rounds / keys {
					Expect(cache.Set(ctx, key, 1)).To(Succeed())
					Expect(cache.Set(ctx, key, 2)).To(Succeed())
					Expect(cache.Get(ctx, key)).To(Equal(2), "round %d", round)
					Expect(cache.Delete(ctx, key)).To(Succeed())
					Expect(cache.Get(ctx, key)).To(BeZero(), "round %d", round)
				}
			})
		}
		writers.Wait()
		Expect(cache.Stats().Loads).To(BeEquivalentTo(rounds))
	}

	OnEachMode(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("is seen by the next Get, every time", func() {
			if w.Redis == nil { // where rounds are cheap
				inOrder(w, 5000)
			} else {
				inOrder(w, 400)
			}
		})

		It("removes the keys it names and no others", func() {
			a, ids := w.Start(), w.SignUp("player", 3, 7)
			Expect(a.GetMany(ctx, ids)).To(HaveLen(3))
			w.PayAll(ids, 8)
			Expect(a.Delete(ctx)).To(Succeed())
			Expect(a.Delete(ctx, ids[0], ids[2], ids[0], "nobody")).To(Succeed())
			Expect(a.GetMany(ctx, ids)).To(Equal(map[string]int{ids[0]: 8, ids[1]: 7, ids[2]: 8}))
		})

		It("by Set leaves the value in L1", func() {
			a := w.Start()
			Expect(a.Set(ctx, "ann", 50)).To(Succeed())
			Consistently(a.Lookup).WithArguments(ctx, "ann").Should(And(HaveField("Value", 50), HaveField("Source", tier.SourceL1)))
			Expect(w.DB.Loads()).To(BeZero())
		})

		DescribeTable("wins over a load on the same instance, which no later Get joins", func(write func(*Instance) error) {
			a := w.Start()
			load, early := w.HoldGet(a)
			w.DB.Set("ann", 50)
			Expect(write(a)).To(Succeed())
			Eventually(Async(a.Gold("ann"))).Should(Receive(Equal(OK(50))))
			load.Release()
			Eventually(early).Should(Receive(HaveField("Err", BeNil())))
			Expect(a.Get(ctx, "ann")).To(Equal(50))
		},
			Entry("by Delete", func(a *Instance) error { return a.Delete(ctx, "ann") }),
			Entry("by Set", func(a *Instance) error { return a.Set(ctx, "ann", 50) }),
		)
	})

	OnEachTopology(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("wins over a load on another instance", func() {
			a, b := w.Start(), w.Start()
			load, early := w.HoldGet(a)
			w.DB.Set("ann", 50)
			Expect(b.Delete(ctx, "ann")).To(Succeed())
			load.Release()
			Eventually(early).Should(Receive(HaveField("Err", BeNil())))
			Expect(b.Get(ctx, "ann")).To(Equal(50))
			Expect(a.Get(ctx, "ann")).To(Equal(50))
		})

		It("sends those who waited for the overtaken load on without it", func() {
			a, b := w.Start(), w.Start()
			w.HoldGet(a)
			waiter := b.QueueForLease()
			w.DB.Set("ann", 50)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			Eventually(waiter).Should(Receive(Equal(OK(50))))
		})

		DescribeTable("by Set outlasts another instance's refresh", func(lapsed bool) {
			w.LeaveStale(1)
			a, b, refresh := w.StartWithTimeout(time.Minute), w.Start(), w.DB.Hold()
			renewal := a.Link.Hold(testenv.Script("renew"))
			Expect(a.Get(ctx, "ann")).To(Equal(1))
			Eventually(refresh.Caught).Should(BeClosed())
			if lapsed {
				time.Sleep(2100 * time.Millisecond)
			}
			Expect(b.Set(ctx, "ann", 2)).To(Succeed())

			settled := a.Link.Capture(testenv.Script("release"))
			renewal.Release()
			refresh.Release()
			Eventually(settled.Answered()).Should(BeClosed())
			Expect(w.Start().Get(ctx, "ann")).To(Equal(2))
			Eventually(a.Gold("ann")).Should(Equal(2))
			Consistently(a.Gold("ann")).Should(Equal(2))
		},
			Entry("that holds the lease", false),
			Entry("whose lease has run out", true),
		)

		toRead := func() testenv.Match { Must(w.Start().Get(ctx, "ann")); return testenv.Named("GET", "MGET") }
		toFill := func() testenv.Match { return testenv.Script("release") }
		DescribeTable("keeps the old value out of L1 when a reply that carries it is late", func(late func() testenv.Match, elsewhere bool) {
			a, b := w.StartWithTimeout(time.Minute), w.Start()
			reply := a.Link.HoldReply(late(), testenv.Key(w.Key("ann")))
			read := Async(a.Gold("ann"))
			Eventually(reply.Caught()).Should(BeClosed())

			w.DB.Set("ann", 50)
			if elsewhere {
				Expect(b.Delete(ctx, "ann")).To(Succeed())
				Eventually(a.Stats).Should(HaveField("InvalidationsHeard", uint64(1)))
			} else {
				Expect(a.Delete(ctx, "ann")).To(Succeed())
			}
			reply.Release()
			Eventually(read).Should(Receive(HaveField("Err", BeNil())))
			Expect(a.Get(ctx, "ann")).To(Equal(50))
		},
			Entry("to a read, deleted here", toRead, false),
			Entry("to a read, deleted elsewhere", toRead, true),
			Entry("to a fill, deleted here", toFill, false),
			Entry("to a fill, deleted elsewhere", toFill, true),
		)

		It("wins over a Set whose reply is late", func() {
			a, b := w.StartWithTimeout(time.Minute), w.Start()
			reply := a.Link.HoldReply(testenv.Script("invalidate"))
			set := Async(func() (any, error) { return nil, a.Set(ctx, "ann", 60) })
			Eventually(reply.Caught()).Should(BeClosed())
			Expect(b.Set(ctx, "ann", 70)).To(Succeed())
			Eventually(a.Stats).Should(HaveField("InvalidationsHeard", uint64(1)))
			reply.Release()
			Eventually(set).Should(Receive(HaveField("Err", BeNil())))
			Expect(a.Get(ctx, "ann")).To(Equal(70))
		})

		Context("by a Set that Redis does not confirm", func() {
			const timeout = time.Second
			var a, b *Instance
			BeforeEach(func() {
				a, b = w.StartWithTimeout(timeout), w.Start()
				Expect(b.Set(ctx, "ann", 100)).To(Succeed()) // Redis now has the script
			})
			// holdSet returns a Set of 60 gold that its caller has given up on, and Redis has yet to see.
			holdSet := func() *testenv.Trap {
				GinkgoHelper()
				held := a.Link.Hold(testenv.Script("invalidate"))
				request, cancel := context.WithCancel(ctx)
				go func() {
					<-held.Caught()
					cancel()
				}()
				Expect(a.Set(request, "ann", 60)).To(MatchError(tier.ErrDeferred))
				return held
			}

			It("is not sent again, but ends as a Delete", func() {
				lost := a.Link.DropReply(testenv.Script("invalidate"))
				sent := a.Link.Record(testenv.Script("invalidate"))
				Expect(a.Set(ctx, "ann", 60)).To(MatchError(tier.ErrDeferred))
				a.AwaitHealthy()
				Expect(sent.Commands()[1:]).NotTo(ContainElement(HaveField("Args", lost.Command().Args)))
				Expect(a.Get(ctx, "ann")).To(Equal(100))
				Eventually(b.Gold("ann")).Should(Equal(100))
			})

			It("is deleted only after the last moment at which it could be stored", func() {
				held := holdSet()
				Consistently(a.Client.Stats).Should(HaveField("Deferred", 1))
				held.Release()
				Eventually(held.Answered()).Should(BeClosed())
				a.AwaitHealthy()
				Expect(w.Start().Get(ctx, "ann")).To(Equal(100))
			})

			It("cannot undo a later write when it arrives late, or twice", func() {
				held := holdSet()
				a.AwaitHealthy()
				w.DB.Set("ann", 70)
				Expect(b.Set(ctx, "ann", 70)).To(Succeed())

				held.Release()
				Eventually(held.Answered()).Should(BeClosed())
				Expect(w.Start().Get(ctx, "ann")).To(Equal(70))
				Must(held.Command().Replay(ctx))
				Expect(w.Start().Get(ctx, "ann")).To(Equal(70))
			})
		})
	})
})
