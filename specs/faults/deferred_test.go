package faults_test

import (
	"context"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	"github.com/tiercache/tiercache/internal/fleet/outbox"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A deferred invalidation", func() {
	// tooMany names take more room than an outbox has.
	tooMany := func(length int) []string { return IDsLike(strings.Repeat("x", length), outbox.Limit/(length+300)) }

	OnEachTopology(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		for _, write := range EveryWalletWrite {
			It("by "+write.Name+" holds here at once, and everywhere after recovery", func() {
				a, b := w.StartForOutage(TaggedByID), w.Start(TaggedByID)
				Expect(b.Get(ctx, "ann")).To(Equal(100))
				Expect(a.Get(ctx, "ann")).To(Equal(100))

				a.Link.Cut(testenv.All)
				w.DB.Set("ann", 50)
				if write.Name == "Update" { // whose caller must not take it for a failure
					Expect(write.Do(a, "ann", 50)).To(Succeed())
				} else {
					Expect(write.Do(a, "ann", 50)).To(MatchError(tier.ErrDeferred))
				}
				Expect(a.Client.Stats().Deferred).To(Equal(1))
				Expect(a.Get(ctx, "ann")).To(Equal(50))
				Expect(b.Get(ctx, "ann")).To(Equal(100))

				a.RegainRedis()
				Expect(a.Get(ctx, "ann")).To(Equal(50))
				Expect(w.Start(TaggedByID).Get(ctx, "ann")).To(Equal(50))
				Eventually(b.Gold("ann")).Should(Equal(50))
			})
		}

		DescribeTable("keeps its instance from believing Redis until it has been replayed",
			func(script string, write func(context.Context, *Instance) error) {
				s := w.Open(func(o *tier.Options) { o.RedisTimeout = time.Minute })
				a := &Instance{Cache: w.Wallets(s, TaggedByID), Server: s}
				Expect(a.Get(ctx, "ann")).To(Equal(100))

				w.DB.Set("ann", 50)
				first, replay := a.Link.Hold(testenv.Script(script)), a.Link.Hold(testenv.Script(script))
				impatient, cancel := context.WithCancel(ctx)
				written := Async(func() (bool, error) { return true, write(impatient, a) })
				Eventually(first.Caught()).Should(BeClosed())
				cancel()
				Eventually(written).Should(Receive(HaveField("Err", MatchError(tier.ErrDeferred))))
				Eventually(replay.Caught()).Should(BeClosed())

				Expect(w.Start(TaggedByID).Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL2, 100))
				Expect(a.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceLoader, 50))
				first.Release()
				replay.Release()
			},
			Entry("for a key", "invalidate", func(ctx context.Context, a *Instance) error { return a.Delete(ctx, "ann") }),
			Entry("for a tag", "record", func(ctx context.Context, a *Instance) error { return a.Client.DeleteTags(ctx, "ann") }),
			Entry("for a cache", "record", func(ctx context.Context, a *Instance) error { return a.Clear(ctx) }),
		)

		It("is merged with others of its key", func() {
			a := w.StartForOutage()
			a.LoseRedis()
			for range 500 {
				Expect(a.Delete(ctx, "ann", "bob")).To(MatchError(tier.ErrDeferred))
				Expect(a.Set(ctx, "cat", 1)).To(MatchError(tier.ErrDeferred))
			}
			Expect(a.Client.Stats().Deferred).To(Equal(3))

			replayed := a.Link.Record(testenv.Script("invalidate"))
			a.RegainRedis()
			Expect(len(replayed.Commands())).To(BeNumerically("~", 5, 4), "at most one for each key, and more only to load the script or to retry")
		})

		It("becomes a Clear of its cache alone when there are too many, and says so", Large, func() {
			a, b := w.StartForOutage(), w.Start()
			bank := w.Wallets(b.Server, func(c *WalletConfig) { c.Name = "bank" })
			Expect(bank.Get(ctx, "ann")).To(Equal(100))
			Expect(b.Get(ctx, "ann")).To(Equal(100))

			a.LoseRedis()
			w.DB.Set("ann", 50)
			Expect(a.Delete(ctx, append(tooMany(1000), "ann")...)).To(MatchError(tier.ErrDeferred))
			Expect(a.Client.Stats().Deferred).To(Equal(1))
			Expect(a.TimesLogged("so the cache will be cleared")).To(Equal(1))

			replayed := a.Link.Record(testenv.Script("invalidate"))
			a.RegainRedis()
			Expect(replayed.Commands()).To(BeEmpty())
			Expect(a.Get(ctx, "ann")).To(Equal(50))
			Eventually(b.Gold("ann")).Should(Equal(50))
			Expect(bank.Get(ctx, "ann")).To(Equal(100))
		})

		It("is delivered by Close if Redis comes back meanwhile", func() {
			a, b := w.StartForOutage(), w.Start()
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			a.Link.Silence(testenv.Commands)
			a.AwaitBreakerOpen()
			w.DB.Set("ann", 50)
			Expect(a.Delete(ctx, "ann")).To(MatchError(tier.ErrDeferred))

			closed := Async(func() (bool, error) { return true, a.Client.Close(ctx) })
			Consistently(closed, 2*OutageTimeout).ShouldNot(Receive())
			a.Link.Heal()
			Eventually(closed).Should(Receive(Equal(OK(true))))
			Eventually(b.Gold("ann")).Should(Equal(50))
		})

		It("makes Close return ErrDeferred if Redis stays away", func() {
			a := w.StartForOutage()
			a.Link.Silence(testenv.All)
			Expect(a.Delete(ctx, "ann", "bob")).To(MatchError(tier.ErrDeferred))

			closing, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			Expect(a.Client.Close(closing)).To(And(MatchError(tier.ErrDeferred), MatchError(ContainSubstring("2 never reached Redis"))))
		})
	})

	OnTopology(testenv.Standalone, func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("of too many keys for a context that has ended clears nothing while Redis answers", RealOnly, func() {
			a := w.StartDirect()
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			ended, cancel := context.WithCancel(ctx)
			cancel()
			Expect(a.Delete(ended, PlayerIDs(11_000)...)).To(MatchError(tier.ErrDeferred))
			a.AwaitHealthy()
			Expect(w.Start().AnsweredBy("ann")).To(Equal(tier.SourceL2))
		})

		It("of a tag for which there is no room reaches every tagged entry", RealOnly, func() {
			a, b := w.StartForOutage(TaggedByID), w.Start(TaggedByID)
			untagged := w.Wallets(b.Server, func(c *WalletConfig) { c.Name = "bank" })
			Expect(untagged.Get(ctx, "ann")).To(Equal(100))
			Expect(b.Get(ctx, "ann")).To(Equal(100))

			a.LoseRedis()
			w.DB.Set("ann", 50)
			Expect(a.Client.DeleteTags(ctx, append(tooMany(240), "ann")...)).To(MatchError(tier.ErrDeferred))
			Expect(a.TimesLogged("every tagged entry will be voided")).To(Equal(1))

			a.RegainRedis()
			Eventually(b.Gold("ann")).Should(Equal(50))
			Expect(untagged.Get(ctx, "ann")).To(Equal(100))
		})

		It("outlives its Cache", func() {
			a, b := w.StartForOutage(), w.Start()
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			a.LoseRedis()
			w.DB.Set("ann", 50)
			Expect(a.Delete(ctx, "ann")).To(MatchError(tier.ErrDeferred))
			Expect(a.Close(ctx)).To(Succeed())

			a.RegainRedis()
			Eventually(b.Gold("ann")).Should(Equal(50))
		})

		It("is sent again if it was renewed while its replay was under way", func() {
			s := w.Open(func(o *tier.Options) { o.RedisTimeout = time.Minute })
			a, b := &Instance{Cache: w.Wallets(s), Server: s}, w.Start()
			ended, cancel := context.WithCancel(ctx)
			cancel()
			deferDelete := func() {
				lost := a.Link.Hold(testenv.Script("invalidate"), testenv.Key(w.Key("ann")))
				DeferCleanup(lost.Release)
				Expect(a.Delete(ended, "ann")).To(MatchError(tier.ErrDeferred))
				Eventually(lost.Caught()).Should(BeClosed())
			}
			// The replayer sends one batch at a time, so holding another key's parks it.
			attempt, parked := a.Link.Hold(testenv.Key(w.Key("bob"))), a.Link.Hold(testenv.Key(w.Key("bob")))
			impatient, giveUp := context.WithCancel(ctx)
			go func() { _ = a.Delete(impatient, "bob") }()
			Eventually(attempt.Caught()).Should(BeClosed())
			giveUp()
			Eventually(parked.Caught()).Should(BeClosed())
			attempt.Release()

			deferDelete()
			replay := a.Link.HoldReply(testenv.Key(w.Key("ann")))
			parked.Release()
			Eventually(replay.Caught()).Should(BeClosed())
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			w.DB.Set("ann", 50)
			deferDelete()

			replay.Release()
			Eventually(b.Gold("ann")).Should(Equal(50))
		})
	})
})
