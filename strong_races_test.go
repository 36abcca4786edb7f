package tiercache_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A Strong cache in a race", func() {
	onEachTopology(func(w *world) {
		var a, b *instance
		// A command that a spec holds back must not look like an outage, which would hide the race.
		patient := func(o *tier.Options) { o.RedisTimeout = time.Minute }
		join := func(s *server) *instance { return &instance{w.wallets(s, strongReads, taggedByOwner), s} }
		BeforeEach(func() {
			for _, id := range []string{"ann", "bob", "cat", "dan"} {
				w.db.set(id, 100)
			}
			a, b = join(w.open(patient)), join(w.open(patient))
			w.ageRoster()
		})

		hold := func(trap *testenv.Trap) *testenv.Trap {
			GinkgoHelper()
			DeferCleanup(trap.Release)
			Eventually(trap.Caught()).Should(BeClosed())
			return trap
		}

		It("waits for an instance that joined while the lock was on its way", func() {
			newcomer := w.open()
			locking := a.link.Hold(testenv.Script("lock"))
			u := a.beginUpdate("ann")
			hold(locking)
			c := join(newcomer)
			c.holdsInL1("ann", 100)
			missed := c.missWrites()

			locking.Release()
			keepsAsking(missed)
			Expect(u.writing).NotTo(BeClosed())
			missed.Stop()
			Eventually(u.writing).Should(BeClosed())
			w.db.set("ann", 50)
			u.succeed()
			Expect(c.Get(ctx, "ann")).To(Equal(50))
		})

		DescribeTable("uses no copy or fetch from before its place in the roster lapsed", func(restored bool) {
			// slowRead has read 100 from Redis, and ends when its trap is released.
			slowRead := func(id string) (*testenv.Trap, <-chan outcome[int]) {
				a.holdsInL1(id, 100)
				reply := b.link.HoldReply(testenv.Named("GET", "MGET"), testenv.Key(w.key(id)))
				read := async(b.gold(id))
				return hold(reply), read
			}
			b.holdsInL1("cat", 100)
			annReply, annRead := slowRead("ann")
			slowRead("bob")
			b.missWrites()
			renewal := hold(b.link.Hold(testenv.Script("roster")))
			for _, id := range []string{"ann", "bob", "cat"} {
				w.db.set(id, 50)
			}
			Expect(a.Delete(ctx, "ann", "bob", "cat")).To(Succeed())

			By("joining no fetch and serving no copy while it has no place")
			Eventually(async(b.gold("ann"))).Should(Receive(Equal(ok(50))))
			Expect(b.Get(ctx, "cat")).To(Equal(50))

			By("doing neither once it has a place again")
			if restored {
				must(renewal.Command().Replay(ctx))
			}
			renewal.Release()
			b.holdsInL1("dan", 100)
			Eventually(async(b.gold("bob"))).Should(Receive(Equal(ok(50))))
			Expect(b.Get(ctx, "cat")).To(Equal(50))

			By("installing nothing that the fetch brings")
			annReply.Release()
			Eventually(annRead).Should(Receive(Equal(ok(100))))
			Expect(b.Get(ctx, "ann")).To(Equal(50))
		},
			Entry("when Redis says so", false),
			Entry("when a delayed renewal hides that from Redis", true),
		)

		It("learns of a Clear that did not wait for it before it reads Redis again", func() {
			b.holdsInL1("ann", 100)
			b.missWrites()
			hold(b.link.Hold(testenv.Script("roster")))
			Eventually(w.rosterPlaces).WithPolling(50 * time.Millisecond).Should(HaveLen(1))

			w.db.set("ann", 50)
			Expect(a.Clear(ctx)).To(Succeed())
			Expect(b.Get(ctx, "ann")).To(Equal(50))
		})

		It("neither shares nor caches a load made without a lease", func() {
			u := a.enterUpdate("ann") // b has acknowledged, and is not asked again
			b.missWrites()
			// A deferred Delete keeps b from Redis for this key, and leaves it its place in the roster.
			for range 2 { // the Delete and its replay
				DeferCleanup(b.link.Hold(testenv.Script("invalidate")).Release)
			}
			ended, cancel := context.WithCancel(ctx)
			cancel()
			Expect(b.Delete(ended, "ann")).To(MatchError(tier.ErrDeferred))

			load := w.db.hold()
			early := async(b.gold("ann"))
			Eventually(load.caught).Should(BeClosed())
			w.db.set("ann", 50)
			u.succeed()

			Eventually(async(b.gold("ann"))).Should(Receive(Equal(ok(50))))
			load.release()
			Eventually(early).Should(Receive(Equal(ok(100))))
			Expect(b.Lookup(ctx, "ann")).To(And(HaveField("Value", 50), HaveField("Source", tier.SourceLoader)))
		})

		It("keeps the lock through every kind of invalidation", func() {
			u := a.enterUpdate("ann")
			Expect(b.Delete(ctx, "ann")).To(Succeed())
			Expect(b.Set(ctx, "ann", 1)).To(Succeed())
			Expect(b.Clear(ctx)).To(Succeed())
			Expect(b.client.DeleteTags(ctx, "owner:ann")).To(Succeed())
			Expect(w.start().Set(ctx, "ann", 1)).To(Succeed(), "an instance without Strong, whose Set carries a value")

			read, next := async(b.gold("ann")), b.beginUpdate("ann")
			Consistently(read).ShouldNot(Receive())
			Expect(next.writing).NotTo(BeClosed())
			w.db.set("ann", 50)
			u.succeed()
			next.succeed()
			Eventually(read).Should(Receive(Equal(ok(50))))
		})

		Context("when Redis loses the lock and the old value is cached again", func() {
			var (
				locking *testenv.Trap
				u       *pendingUpdate
				missed  *testenv.MessageFilter
			)
			BeforeEach(func() {
				locking = a.link.Capture(testenv.Script("lock"))
				u = a.enterUpdate("ann")
				Expect(w.redis.Client.Del(ctx, w.key("ann")).Result()).To(BeEquivalentTo(1))
				b.holdsInL1("ann", 100)
				missed = b.missWrites()
				w.db.set("ann", 50)
			})

			invalidatesAndWaits := func(end func() error, result OmegaMatcher) {
				u.ending <- end
				keepsAsking(missed)
				Expect(u.done).NotTo(Receive())
				missed.Stop()
				Eventually(u.done).Should(Receive(result))
				Expect(b.Get(ctx, "ann")).To(Equal(50))
				Expect(a.Get(ctx, "ann")).To(Equal(50))
			}

			DescribeTable("invalidates and waits again after write", invalidatesAndWaits,
				Entry("succeeds", func() error { return nil }, Succeed()),
				Entry("fails", func() error { return errRolledBack }, MatchError(errRolledBack)),
				Entry("panics", func() error { panic(errRolledBack) }, MatchError(errRolledBack)),
			)

			It("waits again if a delayed copy of its lock command hid the loss", func() {
				must(locking.Command().Replay(ctx))
				Expect(w.writeLocked("ann")).To(BeTrue())
				invalidatesAndWaits(func() error { return nil }, Succeed())
			})
		})

		It("takes a roster that Redis lost for full, until its members' leases have ended", func() {
			b.holdsInL1("ann", 100)
			b.missWrites()
			hold(b.link.Hold(testenv.Script("roster")))
			Expect(w.redis.Client.Del(ctx, w.rosterKey()).Result()).To(BeEquivalentTo(1))

			Expect(a.Update(ctx, "ann", w.commit("ann", 50))).To(Succeed())
			Expect(b.Get(ctx, "ann")).To(Equal(50))
		})
	})
})
