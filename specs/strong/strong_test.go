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

var _ = Describe("A Strong cache", func() {
	OnEachMode(func(w *World) {
		It("reads from L1, and takes a Set for a Delete", func() {
			w.DB.Set("ann", 100)
			a := w.Start(StrongReads)
			if w.Redis != nil {
				w.AgeRoster()
			}
			a.HoldsInL1("ann", 100)
			w.DB.Set("ann", 50)
			Expect(a.Set(ctx, "ann", 999)).To(Succeed())
			Expect(a.Lookup(ctx, "ann")).To(And(HaveField("Value", 50), HaveField("Source", tier.SourceLoader)))
			a.HoldsInL1("ann", 50)
		})
	})

	OnEachTopology(func(w *World) {
		var a, b *Instance
		BeforeEach(func() {
			w.DB.Set("ann", 100)
			a, b = w.Start(StrongReads, TaggedByOwner), w.Start(StrongReads, TaggedByOwner)
			w.AgeRoster()
			a.HoldsInL1("ann", 100)
			b.HoldsInL1("ann", 100)
		})

		// waitsForNobody expects a write to be content with its first look at the roster.
		waitsForNobody := func() {
			GinkgoHelper()
			asked := a.Link.Record(AskingForAcks)
			Expect(a.Update(ctx, "ann", w.Commit("ann", 1))).To(Succeed())
			Expect(asked.Commands()).To(HaveLen(1))
		}

		It("never shows the old value on an instance that hears late", func() {
			b.Link.Delay(testenv.Subscriptions, 10*time.Millisecond)
			for gold := range 10 {
				Expect(a.Update(ctx, "ann", w.Commit("ann", gold))).To(Succeed())
				Expect(b.Get(ctx, "ann")).To(Equal(gold))
				b.HoldsInL1("ann", gold)
			}
		})

		DescribeTable("returns only once every instance has dropped its copy, from", func(write func() error) {
			missed := b.MissWrites()
			w.DB.Set("ann", 50)
			done := BeginWrite(write)
			KeepsAsking(missed)
			Expect(done).NotTo(Receive())

			missed.Stop()
			Eventually(done).Should(Receive(Succeed()))
			Expect(b.Get(ctx, "ann")).To(Equal(50))
			Expect(a.Get(ctx, "ann")).To(Equal(50))
		},
			Entry("Set", func() error { return a.Set(ctx, "ann", 50) }),
			Entry("Delete", func() error { return a.Delete(ctx, "bob", "ann") }),
			Entry("Clear", func() error { return a.Clear(ctx) }),
			Entry("DeleteTags", func() error { return a.Client.DeleteTags(ctx, "owner:ann") }),
		)

		It("makes DeleteTags wait also on a Client that has no strong cache", func() {
			tool, missed := w.Open(), b.MissWrites()
			w.DB.Set("ann", 50)
			done := BeginWrite(func() error { return tool.Client.DeleteTags(ctx, "owner:ann") })
			KeepsAsking(missed)
			Expect(done).NotTo(Receive())
			missed.Stop()
			Eventually(done).Should(Receive(Succeed()))
			Expect(b.Get(ctx, "ann")).To(Equal(50))
		})

		It("runs Update's write only once every instance has dropped its copy, and holds their reads", func() {
			missed := b.MissWrites()
			u := a.BeginUpdate("ann")
			KeepsAsking(missed)
			Expect(u.Writing).NotTo(BeClosed())

			missed.Stop()
			Eventually(u.Writing).Should(BeClosed())
			read := Async(b.Gold("ann"))
			Consistently(read).ShouldNot(Receive())
			w.DB.Set("ann", 50)
			u.Succeed()
			Eventually(read).Should(Receive(Equal(OK(50))))
		})

		It("does not report success for a write whose context ends before it is acknowledged", func() {
			missed := b.MissWrites()
			request, cancel := context.WithCancel(ctx)
			defer cancel()
			deleted := BeginWrite(func() error { return a.Delete(request, "bob") })
			updated := BeginWrite(func() error { return a.Update(request, "ann", w.Commit("ann", 50)) })
			KeepsAsking(missed)
			cancel()
			Eventually(deleted).Should(Receive(MatchError(tier.ErrDeferred)))
			Eventually(updated).Should(Receive(And(MatchError(context.Canceled), Not(MatchError(tier.ErrDeferred)))))
			Expect(a.Get(ctx, "ann")).To(Equal(100), "write never ran")
		})

		DescribeTable("leaves the roster at once on closing", func(closeB func() error) {
			Expect(w.RosterPlaces()).To(HaveLen(2))
			Expect(closeB()).To(Succeed())
			Expect(w.RosterPlaces()).To(HaveLen(1))
			Expect(b.Get(ctx, "ann")).Error().To(MatchError(tier.ErrClosed))
			waitsForNobody()
		},
			Entry("the Client", func() error { return b.Client.Close(ctx) }),
			Entry("its last strong cache", func() error { return b.Close(ctx) }),
		)

		It("does not wait for an instance that has no strong cache", func() {
			Expect(b.Close(ctx)).To(Succeed())
			enrolments := b.Link.Record(testenv.Script("roster"))
			scores := w.Wallets(b.Server, func(cfg *WalletConfig) { cfg.Name = "score" })
			Expect(scores.Get(ctx, "ann")).To(Equal(100))
			b.MissWrites()
			waitsForNobody()
			Expect(enrolments.Commands()).To(BeEmpty())
		})

		It("lets the roster of dead instances expire, although others keep writing", func() {
			dead := w.StartForOutage(StrongReads)
			dead.HoldsInL1("ann", 100)
			Expect(a.Close(ctx)).To(Succeed())
			Expect(b.Close(ctx)).To(Succeed())
			dead.LoseRedis()
			end := func() time.Duration { return Must(w.Redis.Client.PExpireTime(ctx, w.RosterKey()).Result()) }
			due := end()
			Expect(due).To(BeNumerically(">", 0))

			asked := a.Link.Record(AskingForAcks)
			Expect(a.Client.DeleteTags(ctx, "ann")).To(Succeed())
			Expect(asked.Commands()).NotTo(BeEmpty())
			Expect(end()).To(BeNumerically("<=", due))
		})

		It("gets past an instance that has gone deaf, which then serves no copy", func() {
			b.Link.Silence(testenv.Subscriptions)
			Expect(a.Update(ctx, "ann", w.Commit("ann", 50))).To(Succeed())
			Expect(b.Get(ctx, "ann")).To(Equal(50))
		})

		It("takes no lock on an instance that could not hear the acknowledgements", func() {
			b.Link.Cut(testenv.Subscriptions)
			Eventually(b.Client.Stats).Should(HaveField("BusUp", false))
			locks := b.Link.Record(testenv.Script("lock"))
			Expect(b.Update(ctx, "ann", w.Commit("ann", 50))).To(MatchError(tier.ErrUnavailable))
			Expect(locks.Commands()).To(BeEmpty())
			Expect(a.Get(ctx, "ann")).To(Equal(100))
		})

		Context("without Redis", func() {
			BeforeEach(func() {
				b.Link.Cut(testenv.All)
				Eventually(b.Client.Stats).Should(HaveField("RedisUp", false))
			})

			It("serves no copy, even while the loader fails, and caches again afterwards", func() {
				for gold := range 3 {
					w.DB.Set("ann", gold)
					Expect(b.Lookup(ctx, "ann")).To(And(HaveField("Value", gold), HaveField("Source", tier.SourceLoader)))
				}
				w.DB.Fail(ErrRolledBack)
				Expect(b.Get(ctx, "ann")).Error().To(MatchError(ErrRolledBack))
				_, served := b.TryGet("ann")
				Expect(served).To(BeFalse())

				w.DB.Fail(nil)
				Expect(b.Delete(ctx, "ann")).To(MatchError(tier.ErrDeferred))
				b.Link.Heal()
				b.AwaitHealthy()
				b.HoldsInL1("ann", 2)
			})

			It("refuses an Update with ErrUnavailable, and does not run write", func() {
				Expect(b.Update(ctx, "ann", w.Commit("ann", 50))).To(And(MatchError(tier.ErrUnavailable), Not(MatchError(tier.ErrDeferred))))
				Expect(w.DB.Load(ctx, "ann")).To(Equal(100))
			})
		})

		Context("with a member in another process", RealOnly, func() {
			var (
				db     fileWallets
				reader readingProcess
			)
			BeforeEach(func() {
				Expect(b.Close(ctx)).To(Succeed())
				db = newFileWallets("cat")
				reader = spawnReader(w, db, true, "cat")
				Eventually(reader.history).Should(ContainElement(HaveField("Source", tier.SourceL1)))
			})

			// outwait expects a write to get past the stopped process, whose place ends within a lease.
			outwait := func() {
				GinkgoHelper()
				places := Must(w.RosterPlaces())
				now := Must(w.Redis.MasterOf(w.RosterKey()).Client.Time(ctx).Result())
				Expect(places).To(HaveEach(HaveField("Score", BeNumerically("<=", now.Add(2100*time.Millisecond).UnixMicro()))))
				Expect(a.Update(ctx, "cat", func(context.Context) error { return db.store("cat", 50) })).To(Succeed())
				waitsForNobody()
			}

			It("waits one lease for it when it is killed, and then no more", func() {
				reader.Kill()
				outwait()
			})

			It("waits one lease for it when it is paused, and it wakes to the new value", func() {
				Expect(reader.Pause()).To(Succeed())
				outwait()
				written := machineClock()
				Expect(reader.Resume()).To(Succeed())

				var later []walletCall
				Eventually(reader.history).Should(ContainElement(HaveField("Began", BeNumerically(">", written)), &later))
				Expect(later).To(HaveEach(HaveField("Saw", 50)))
			})
		})
	})
})
