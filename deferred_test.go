package tiercache_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

// taggedByID gives each wallet its id as a tag.
func taggedByID(c *walletConfig) { c.Tags = func(id string, _ int) []string { return []string{id} } }

// walletWrite is one way to tell a cache that is taggedByID about a wallet's new gold.
type walletWrite struct {
	name string
	do   func(i *instance, id string, gold int) error
}

var everyWalletWrite = []walletWrite{
	{"Delete", func(i *instance, id string, _ int) error { return i.Delete(ctx, id) }},
	{"Set", func(i *instance, id string, gold int) error { return i.Set(ctx, id, gold) }},
	{"Update", func(i *instance, id string, _ int) error {
		return i.Update(ctx, id, func(context.Context) error { return nil })
	}},
	{"DeleteTags", func(i *instance, id string, _ int) error { return i.client.DeleteTags(ctx, id) }},
	{"Clear", func(i *instance, _ string, _ int) error { return i.Clear(ctx) }},
}

var _ = Describe("A deferred invalidation", func() {
	const bound = 10_000

	onEachTopology(func(w *world) {
		BeforeEach(func() { w.db.set("ann", 100) })

		for _, write := range everyWalletWrite {
			It("by "+write.name+" holds here at once, and everywhere after recovery", func() {
				a, b := w.startForOutage(taggedByID), w.start(taggedByID)
				Expect(b.Get(ctx, "ann")).To(Equal(100))
				Expect(a.Get(ctx, "ann")).To(Equal(100))

				a.link.Cut(testenv.All)
				w.db.set("ann", 50)
				Expect(write.do(a, "ann", 50)).To(MatchError(tier.ErrDeferred))
				Expect(a.client.Stats().Deferred).To(Equal(1))
				Expect(a.Get(ctx, "ann")).To(Equal(50))
				Expect(b.Get(ctx, "ann")).To(Equal(100))

				a.regainRedis()
				Expect(a.Get(ctx, "ann")).To(Equal(50))
				Expect(w.start(taggedByID).Get(ctx, "ann")).To(Equal(50))
				Eventually(b.gold("ann")).Should(Equal(50))
			})
		}

		DescribeTable("keeps its instance from believing Redis until it has been replayed",
			func(script string, write func(context.Context, *instance) error) {
				s := w.open(func(o *tier.Options) { o.RedisTimeout = time.Minute })
				a := &instance{w.wallets(s, taggedByID), s}
				Expect(a.Get(ctx, "ann")).To(Equal(100))

				w.db.set("ann", 50)
				first, replay := a.link.Hold(testenv.Script(script)), a.link.Hold(testenv.Script(script))
				impatient, cancel := context.WithCancel(ctx)
				written := async(func() (bool, error) { return true, write(impatient, a) })
				Eventually(first.Caught()).Should(BeClosed())
				cancel()
				Eventually(written).Should(Receive(HaveField("Err", MatchError(tier.ErrDeferred))))
				Eventually(replay.Caught()).Should(BeClosed())

				Expect(w.start(taggedByID).Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceL2, 100))
				Expect(a.Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceLoader, 50))
				first.Release()
				replay.Release()
			},
			Entry("for a key", "invalidate", func(ctx context.Context, a *instance) error { return a.Delete(ctx, "ann") }),
			Entry("for a tag", "record", func(ctx context.Context, a *instance) error { return a.client.DeleteTags(ctx, "ann") }),
			Entry("for a cache", "record", func(ctx context.Context, a *instance) error { return a.Clear(ctx) }),
		)

		It("is merged with others of its key", func() {
			a := w.startForOutage()
			a.loseRedis()
			for range 500 {
				Expect(a.Delete(ctx, "ann", "bob")).To(MatchError(tier.ErrDeferred))
				Expect(a.Set(ctx, "cat", 1)).To(MatchError(tier.ErrDeferred))
			}
			Expect(a.client.Stats().Deferred).To(Equal(3))

			replayed := a.link.Record(testenv.Script("invalidate"))
			a.regainRedis()
			Expect(len(replayed.Commands())).To(BeNumerically("~", 6, 3), "one for each key, and more only to load the script or to retry")
		})

		It("becomes a Clear of its cache alone when there are too many", func() {
			a, b := w.startForOutage(), w.start()
			bank := w.wallets(b.server, func(c *walletConfig) { c.Name = "bank" })
			Expect(bank.Get(ctx, "ann")).To(Equal(100))
			Expect(b.Get(ctx, "ann")).To(Equal(100))

			a.loseRedis()
			w.db.set("ann", 50)
			Expect(a.Delete(ctx, append(playerIDs(bound-1), "ann")...)).To(MatchError(tier.ErrDeferred))
			Expect(a.client.Stats().Deferred).To(Equal(bound))
			for _, id := range []string{"one more", "and another"} {
				Expect(a.Delete(ctx, id)).To(MatchError(tier.ErrDeferred))
				Expect(a.client.Stats().Deferred).To(Equal(1))
			}

			replayed := a.link.Record(testenv.Script("invalidate"))
			a.regainRedis()
			Expect(replayed.Commands()).To(BeEmpty())
			Expect(a.Get(ctx, "ann")).To(Equal(50))
			Eventually(b.gold("ann")).Should(Equal(50))
			Expect(bank.Get(ctx, "ann")).To(Equal(100))
		})

		It("is delivered by Close if Redis comes back meanwhile", func() {
			a, b := w.startForOutage(), w.start()
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			a.link.Silence(testenv.Commands)
			a.awaitBreakerOpen()
			w.db.set("ann", 50)
			Expect(a.Delete(ctx, "ann")).To(MatchError(tier.ErrDeferred))

			closed := async(func() (bool, error) { return true, a.client.Close(ctx) })
			Consistently(closed, 2*outageTimeout).ShouldNot(Receive())
			a.link.Heal()
			Eventually(closed).Should(Receive(Equal(ok(true))))
			Eventually(b.gold("ann")).Should(Equal(50))
		})

		It("makes Close return ErrDeferred if Redis stays away", func() {
			a := w.startForOutage()
			a.link.Silence(testenv.All)
			Expect(a.Delete(ctx, "ann", "bob")).To(MatchError(tier.ErrDeferred))

			closing, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			Expect(a.client.Close(closing)).To(And(MatchError(tier.ErrDeferred), MatchError(ContainSubstring("2 never reached Redis"))))
		})
	})

	onTopology(testenv.Standalone, func(w *world) {
		BeforeEach(func() { w.db.set("ann", 100) })

		It("of too many tags becomes one of every tagged entry", func() {
			a, b := w.startForOutage(taggedByID), w.start(taggedByID)
			untagged := w.wallets(b.server, func(c *walletConfig) { c.Name = "bank" })
			Expect(untagged.Get(ctx, "ann")).To(Equal(100))
			Expect(b.Get(ctx, "ann")).To(Equal(100))

			a.loseRedis()
			w.db.set("ann", 50)
			Expect(a.client.DeleteTags(ctx, append(playerIDs(bound), "ann")...)).To(MatchError(tier.ErrDeferred))
			Expect(a.client.Stats().Deferred).To(Equal(1))

			a.regainRedis()
			Eventually(b.gold("ann")).Should(Equal(50))
			Expect(untagged.Get(ctx, "ann")).To(Equal(100))
		})

		It("outlives its Cache", func() {
			a, b := w.startForOutage(), w.start()
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			a.loseRedis()
			w.db.set("ann", 50)
			Expect(a.Delete(ctx, "ann")).To(MatchError(tier.ErrDeferred))
			Expect(a.Close(ctx)).To(Succeed())

			a.regainRedis()
			Eventually(b.gold("ann")).Should(Equal(50))
		})

		It("is sent again if it was renewed while its replay was under way", func() {
			s := w.open(func(o *tier.Options) { o.RedisTimeout = time.Minute })
			a, b := &instance{w.wallets(s), s}, w.start()
			ended, cancel := context.WithCancel(ctx)
			cancel()
			deferDelete := func() {
				lost := a.link.Hold(testenv.Script("invalidate"), testenv.Key(w.key("ann")))
				DeferCleanup(lost.Release)
				Expect(a.Delete(ended, "ann")).To(MatchError(tier.ErrDeferred))
				Eventually(lost.Caught()).Should(BeClosed())
			}
			// The replayer sends one batch at a time, so holding another key's parks it.
			attempt, parked := a.link.Hold(testenv.Key(w.key("bob"))), a.link.Hold(testenv.Key(w.key("bob")))
			impatient, giveUp := context.WithCancel(ctx)
			go func() { _ = a.Delete(impatient, "bob") }()
			Eventually(attempt.Caught()).Should(BeClosed())
			giveUp()
			Eventually(parked.Caught()).Should(BeClosed())
			attempt.Release()

			deferDelete()
			replay := a.link.HoldReply(testenv.Key(w.key("ann")))
			parked.Release()
			Eventually(replay.Caught()).Should(BeClosed())
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			w.db.set("ann", 50)
			deferDelete()

			replay.Release()
			Eventually(b.gold("ann")).Should(Equal(50))
		})
	})
})
