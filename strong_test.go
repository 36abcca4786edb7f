package tiercache_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A Strong cache", func() {
	onEachMode(func(w *world) {
		It("reads from L1, and takes a Set for a Delete", func() {
			w.db.set("ann", 100)
			a := w.start(strongReads)
			if w.redis != nil {
				w.ageRoster()
			}
			a.holdsInL1("ann", 100)
			w.db.set("ann", 50)
			Expect(a.Set(ctx, "ann", 999)).To(Succeed())
			Expect(a.Lookup(ctx, "ann")).To(And(HaveField("Value", 50), HaveField("Source", tier.SourceLoader)))
			a.holdsInL1("ann", 50)
		})
	})

	onEachTopology(func(w *world) {
		var a, b *instance
		BeforeEach(func() {
			w.db.set("ann", 100)
			a, b = w.start(strongReads, taggedByOwner), w.start(strongReads, taggedByOwner)
			w.ageRoster()
			a.holdsInL1("ann", 100)
			b.holdsInL1("ann", 100)
		})

		// waitsForNobody expects a write to be content with its first look at the roster.
		waitsForNobody := func() {
			GinkgoHelper()
			asked := a.link.Record(askingForAcks)
			Expect(a.Update(ctx, "ann", w.commit("ann", 1))).To(Succeed())
			Expect(asked.Commands()).To(HaveLen(1))
		}

		It("never shows the old value on an instance that hears late", func() {
			b.link.Delay(testenv.Subscriptions, 10*time.Millisecond)
			for gold := range 10 {
				Expect(a.Update(ctx, "ann", w.commit("ann", gold))).To(Succeed())
				Expect(b.Get(ctx, "ann")).To(Equal(gold))
				b.holdsInL1("ann", gold)
			}
		})

		DescribeTable("returns only once every instance has dropped its copy, from", func(write func() error) {
			missed := b.missWrites()
			w.db.set("ann", 50)
			done := beginWrite(write)
			keepsAsking(missed)
			Expect(done).NotTo(Receive())

			missed.Stop()
			Eventually(done).Should(Receive(Succeed()))
			Expect(b.Get(ctx, "ann")).To(Equal(50))
			Expect(a.Get(ctx, "ann")).To(Equal(50))
		},
			Entry("Set", func() error { return a.Set(ctx, "ann", 50) }),
			Entry("Delete", func() error { return a.Delete(ctx, "bob", "ann") }),
			Entry("Clear", func() error { return a.Clear(ctx) }),
			Entry("DeleteTags", func() error { return a.client.DeleteTags(ctx, "owner:ann") }),
		)

		It("makes DeleteTags wait also on a Client that has no strong cache", func() {
			tool, missed := w.open(), b.missWrites()
			w.db.set("ann", 50)
			done := beginWrite(func() error { return tool.client.DeleteTags(ctx, "owner:ann") })
			keepsAsking(missed)
			Expect(done).NotTo(Receive())
			missed.Stop()
			Eventually(done).Should(Receive(Succeed()))
			Expect(b.Get(ctx, "ann")).To(Equal(50))
		})

		It("runs Update's write only once every instance has dropped its copy, and holds their reads", func() {
			missed := b.missWrites()
			u := a.beginUpdate("ann")
			keepsAsking(missed)
			Expect(u.writing).NotTo(BeClosed())

			missed.Stop()
			Eventually(u.writing).Should(BeClosed())
			read := async(b.gold("ann"))
			Consistently(read).ShouldNot(Receive())
			w.db.set("ann", 50)
			u.succeed()
			Eventually(read).Should(Receive(Equal(ok(50))))
		})

		It("does not report success for a write whose context ends before it is acknowledged", func() {
			missed := b.missWrites()
			request, cancel := context.WithCancel(ctx)
			defer cancel()
			deleted := beginWrite(func() error { return a.Delete(request, "bob") })
			updated := beginWrite(func() error { return a.Update(request, "ann", w.commit("ann", 50)) })
			keepsAsking(missed)
			cancel()
			Eventually(deleted).Should(Receive(MatchError(tier.ErrDeferred)))
			Eventually(updated).Should(Receive(And(MatchError(context.Canceled), Not(MatchError(tier.ErrDeferred)))))
			Expect(a.Get(ctx, "ann")).To(Equal(100), "write never ran")
		})

		DescribeTable("leaves the roster at once on closing", func(closeB func() error) {
			Expect(w.rosterPlaces()).To(HaveLen(2))
			Expect(closeB()).To(Succeed())
			Expect(w.rosterPlaces()).To(HaveLen(1))
			Expect(b.Get(ctx, "ann")).Error().To(MatchError(tier.ErrClosed))
			waitsForNobody()
		},
			Entry("the Client", func() error { return b.client.Close(ctx) }),
			Entry("its last strong cache", func() error { return b.Close(ctx) }),
		)

		It("does not wait for an instance that has no strong cache", func() {
			Expect(b.Close(ctx)).To(Succeed())
			enrolments := b.link.Record(testenv.Script("roster"))
			scores := w.wallets(b.server, func(cfg *walletConfig) { cfg.Name = "score" })
			Expect(scores.Get(ctx, "ann")).To(Equal(100))
			b.missWrites()
			waitsForNobody()
			Expect(enrolments.Commands()).To(BeEmpty())
		})

		It("lets the roster of dead instances expire, although others keep writing", func() {
			dead := w.startForOutage(strongReads)
			dead.holdsInL1("ann", 100)
			Expect(a.Close(ctx)).To(Succeed())
			Expect(b.Close(ctx)).To(Succeed())
			dead.loseRedis()
			end := func() time.Duration { return must(w.redis.Client.PExpireTime(ctx, w.rosterKey()).Result()) }
			due := end()
			Expect(due).To(BeNumerically(">", 0))

			asked := a.link.Record(askingForAcks)
			Expect(a.client.DeleteTags(ctx, "ann")).To(Succeed())
			Expect(asked.Commands()).NotTo(BeEmpty())
			Expect(end()).To(BeNumerically("<=", due))
		})

		It("gets past an instance that has gone deaf, which then serves no copy", func() {
			b.link.Silence(testenv.Subscriptions)
			Expect(a.Update(ctx, "ann", w.commit("ann", 50))).To(Succeed())
			Expect(b.Get(ctx, "ann")).To(Equal(50))
		})

		It("takes no lock on an instance that could not hear the acknowledgements", func() {
			b.link.Cut(testenv.Subscriptions)
			Eventually(b.client.Stats).Should(HaveField("BusUp", false))
			locks := b.link.Record(testenv.Script("lock"))
			Expect(b.Update(ctx, "ann", w.commit("ann", 50))).To(MatchError(tier.ErrUnavailable))
			Expect(locks.Commands()).To(BeEmpty())
			Expect(a.Get(ctx, "ann")).To(Equal(100))
		})

		Context("without Redis", func() {
			BeforeEach(func() {
				b.link.Cut(testenv.All)
				Eventually(b.client.Stats).Should(HaveField("RedisUp", false))
			})

			It("serves no copy, even while the loader fails, and caches again afterwards", func() {
				for gold := range 3 {
					w.db.set("ann", gold)
					Expect(b.Lookup(ctx, "ann")).To(And(HaveField("Value", gold), HaveField("Source", tier.SourceLoader)))
				}
				w.db.fail(errRolledBack)
				Expect(b.Get(ctx, "ann")).Error().To(MatchError(errRolledBack))
				_, served := b.TryGet("ann")
				Expect(served).To(BeFalse())

				w.db.fail(nil)
				Expect(b.Delete(ctx, "ann")).To(MatchError(tier.ErrDeferred))
				b.link.Heal()
				b.awaitHealthy()
				b.holdsInL1("ann", 2)
			})

			It("refuses an Update with ErrUnavailable, and does not run write", func() {
				Expect(b.Update(ctx, "ann", w.commit("ann", 50))).To(And(MatchError(tier.ErrUnavailable), Not(MatchError(tier.ErrDeferred))))
				Expect(w.db.load(ctx, "ann")).To(Equal(100))
			})
		})

		Context("with a member in another process", func() {
			var (
				db     fileWallets
				reader readingProcess
			)
			BeforeEach(func() {
				Expect(b.Close(ctx)).To(Succeed())
				db = newFileWallets("cat")
				reader = w.spawnReader(db, true, "cat")
				Eventually(reader.history).Should(ContainElement(HaveField("Source", tier.SourceL1)))
			})

			// outwait expects a write to get past the stopped process, whose place ends within a lease.
			outwait := func() {
				GinkgoHelper()
				places := must(w.rosterPlaces())
				now := must(w.redis.MasterOf(w.rosterKey()).Client.Time(ctx).Result())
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
