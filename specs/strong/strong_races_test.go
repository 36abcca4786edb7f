package strong_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A Strong cache in a race", AlsoReal, func() {
	OnEachTopology(func(w *World) {
		var a, b *Instance
		// A command that a spec holds back must not look like an outage, which would hide the race.
		patient := func(o *tier.Options) { o.RedisTimeout = time.Minute }
		join := func(s *Server) *Instance {
			return &Instance{Cache: w.Wallets(s, StrongReads, TaggedByOwner), Server: s}
		}
		BeforeEach(func() {
			for _, id := range []string{"ann", "bob", "cat", "dan"} {
				w.DB.Set(id, 100)
			}
			a, b = join(w.Open(patient)), join(w.Open(patient))
			w.AgeRoster()
		})

		hold := func(trap *testenv.Trap) *testenv.Trap {
			GinkgoHelper()
			DeferCleanup(trap.Release)
			Eventually(trap.Caught()).Should(BeClosed())
			return trap
		}

		It("waits for an instance that joined while the lock was on its way", func() {
			newcomer := w.Open()
			locking := a.Link.Hold(testenv.Script("lock"))
			u := a.BeginUpdate("ann")
			hold(locking)
			c := join(newcomer)
			c.HoldsInL1("ann", 100)
			missed := c.MissWrites()

			locking.Release()
			KeepsAsking(missed)
			Expect(u.Writing).NotTo(BeClosed())
			missed.Stop()
			Eventually(u.Writing).Should(BeClosed())
			w.DB.Set("ann", 50)
			u.Succeed()
			Expect(c.Get(ctx, "ann")).To(Equal(50))
		})

		DescribeTable("uses no copy or fetch from before its place in the roster lapsed", func(restored bool) {
			// slowRead has read 100 from Redis, and ends when its trap is released.
			slowRead := func(id string) (*testenv.Trap, <-chan Outcome[int]) {
				a.HoldsInL1(id, 100)
				reply := b.Link.HoldReply(testenv.Named("GET", "MGET"), testenv.Key(w.Key(id)))
				read := Async(b.Gold(id))
				return hold(reply), read
			}
			b.HoldsInL1("cat", 100)
			annReply, annRead := slowRead("ann")
			slowRead("bob")
			b.MissWrites()
			renewal := hold(b.Link.Hold(testenv.Script("roster")))
			for _, id := range []string{"ann", "bob", "cat"} {
				w.DB.Set(id, 50)
			}
			Expect(a.Delete(ctx, "ann", "bob", "cat")).To(Succeed())

			By("joining no fetch and serving no copy while it has no place")
			Eventually(Async(b.Gold("ann"))).Should(Receive(Equal(OK(50))))
			Expect(b.Get(ctx, "cat")).To(Equal(50))

			By("doing neither once it has a place again")
			if restored {
				Must(renewal.Command().Replay(ctx))
			}
			renewal.Release()
			b.HoldsInL1("dan", 100)
			Eventually(Async(b.Gold("bob"))).Should(Receive(Equal(OK(50))))
			Expect(b.Get(ctx, "cat")).To(Equal(50))

			By("installing nothing that the fetch brings")
			annReply.Release()
			Eventually(annRead).Should(Receive(Equal(OK(100))))
			Expect(b.Get(ctx, "ann")).To(Equal(50))
		},
			Entry("when Redis says so", false),
			Entry("when a delayed renewal hides that from Redis", true),
		)

		It("learns of a Clear that did not wait for it before it reads Redis again", func() {
			b.HoldsInL1("ann", 100)
			b.MissWrites()
			hold(b.Link.Hold(testenv.Script("roster")))
			Eventually(w.RosterPlaces).WithPolling(50 * time.Millisecond).Should(HaveLen(1))

			w.DB.Set("ann", 50)
			Expect(a.Clear(ctx)).To(Succeed())
			Expect(b.Get(ctx, "ann")).To(Equal(50))
		})

		It("neither shares nor caches a load made without a lease", func() {
			u := a.EnterUpdate("ann") // b has acknowledged, and is not asked again
			b.MissWrites()
			// A deferred Delete keeps b from Redis for this key, and leaves it its place in the roster.
			for range 2 { // the Delete and its replay
				DeferCleanup(b.Link.Hold(testenv.Script("invalidate")).Release)
			}
			ended, cancel := context.WithCancel(ctx)
			cancel()
			Expect(b.Delete(ended, "ann")).To(MatchError(tier.ErrDeferred))

			load := w.DB.Hold()
			early := Async(b.Gold("ann"))
			Eventually(load.Caught).Should(BeClosed())
			w.DB.Set("ann", 50)
			u.Succeed()

			Eventually(Async(b.Gold("ann"))).Should(Receive(Equal(OK(50))))
			load.Release()
			Eventually(early).Should(Receive(Equal(OK(100))))
			Expect(b.Lookup(ctx, "ann")).To(And(HaveField("Value", 50), HaveField("Source", tier.SourceLoader)))
		})

		It("keeps the lock through every kind of invalidation", func() {
			u := a.EnterUpdate("ann")
			Expect(b.Delete(ctx, "ann")).To(Succeed())
			Expect(b.Set(ctx, "ann", 1)).To(Succeed())
			Expect(b.Clear(ctx)).To(Succeed())
			Expect(b.Client.DeleteTags(ctx, "owner:ann")).To(Succeed())
			Expect(w.Start().Set(ctx, "ann", 1)).To(Succeed(), "an instance without Strong, whose Set carries a value")

			read, next := Async(b.Gold("ann")), b.BeginUpdate("ann")
			Consistently(read).ShouldNot(Receive())
			Expect(next.Writing).NotTo(BeClosed())
			w.DB.Set("ann", 50)
			u.Succeed()
			next.Succeed()
			Eventually(read).Should(Receive(Equal(OK(50))))
		})

		Context("when Redis loses the lock and the old value is cached again", func() {
			var (
				locking *testenv.Trap
				u       *PendingUpdate
				missed  *testenv.MessageFilter
			)
			BeforeEach(func() {
				locking = a.Link.Capture(testenv.Script("lock"))
				u = a.EnterUpdate("ann")
				Expect(w.Redis.Client.Del(ctx, w.Key("ann")).Result()).To(BeEquivalentTo(1))
				b.HoldsInL1("ann", 100)
				missed = b.MissWrites()
				w.DB.Set("ann", 50)
			})

			invalidatesAndWaits := func(end func() error, result OmegaMatcher) {
				u.Ending <- end
				KeepsAsking(missed)
				Expect(u.Done).NotTo(Receive())
				missed.Stop()
				Eventually(u.Done).Should(Receive(result))
				Expect(b.Get(ctx, "ann")).To(Equal(50))
				Expect(a.Get(ctx, "ann")).To(Equal(50))
			}

			DescribeTable("invalidates and waits again after write", invalidatesAndWaits,
				Entry("succeeds", func() error { return nil }, Succeed()),
				Entry("fails", func() error { return ErrRolledBack }, MatchError(ErrRolledBack)),
				Entry("panics", func() error { panic(ErrRolledBack) }, MatchError(ErrRolledBack)),
			)

			It("waits again if a delayed copy of its lock command hid the loss", func() {
				Must(locking.Command().Replay(ctx))
				Expect(w.WriteLocked("ann")).To(BeTrue())
				invalidatesAndWaits(func() error { return nil }, Succeed())
			})
		})

		It("takes a roster that Redis lost for full, until its members' leases have ended", func() {
			b.HoldsInL1("ann", 100)
			b.MissWrites()
			hold(b.Link.Hold(testenv.Script("roster")))
			Expect(w.Redis.Client.Del(ctx, w.RosterKey()).Result()).To(BeEquivalentTo(1))

			Expect(a.Update(ctx, "ann", w.Commit("ann", 50))).To(Succeed())
			Expect(b.Get(ctx, "ann")).To(Equal(50))
		})
	})
})
