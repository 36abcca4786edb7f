package tiercache_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Filter", func() {
	// scans counts, holds and fails the calls of Filter.Keys, once they have listed the rows.
	var scans *database
	BeforeEach(func() { scans = newDatabase() })

	// guarded has so few false positives that a spec may count on any one id being rejected.
	guarded := func(w *world, settings ...func(*tier.Filter[string])) func(*walletConfig) {
		filter := &tier.Filter[string]{Capacity: 10_000, FalsePositive: 1e-6}
		filter.Keys = func(ctx context.Context) iter.Seq2[string, error] {
			return func(yield func(string, error) bool) {
				ids := w.db.playerIDs()
				if _, err := scans.loadMany(ctx, nil); err != nil {
					yield("", err)
					return
				}
				for _, id := range ids {
					if !yield(id, nil) {
						return
					}
				}
			}
		}
		for _, set := range settings {
			set(filter)
		}
		return func(cfg *walletConfig) { cfg.Filter = filter }
	}
	often := func(f *tier.Filter[string]) { f.Rebuild = 100 * time.Millisecond }
	ready := func(i *instance) *instance {
		GinkgoHelper()
		Eventually(i.Stats).Should(HaveField("FilterReady", true))
		return i
	}
	// finish lets a build end, and holds the next one, so that its bitmap stays in use.
	finish := func(build *heldLoad) {
		GinkgoHelper()
		next := scans.hold()
		build.release()
		Eventually(next.caught).Should(BeClosed())
	}
	// evict removes the entry, which would answer before the filter is asked.
	evict := func(w *world, id string) {
		if w.redis != nil {
			must(w.redis.Client.Del(ctx, w.key(id)).Result())
		}
	}
	bitmaps := func(w *world) []string {
		return []string{w.prefix + ":#filter:wallet:0", w.prefix + ":#filter:wallet:1"}
	}
	announcements := []struct {
		name, script string
		announce     func(*instance, string) error
	}{
		{"Set", "invalidate", func(i *instance, id string) error { return i.Set(ctx, id, 7) }},
		{"Delete", "invalidate", func(i *instance, id string) error { return i.Delete(ctx, id) }},
		{"Update", "lock", func(i *instance, id string) error {
			return i.Update(ctx, id, func(context.Context) error { return nil })
		}},
		{"a feed", "invalidate", func(i *instance, id string) error {
			changes := must(feed.New(feed.Table(i.Cache, "game.wallets", "id")))
			return changes.Apply(ctx, []byte(`{"database":"game","table":"wallets","type":"INSERT","data":[{"id":"`+id+`"}]}`))
		}},
	}

	onEachMode(func(w *world) {
		// reader has no L1 copy of what the writer has Set, where there can be two instances.
		reader := func(writer *instance) *instance {
			if w.redis == nil {
				return writer
			}
			return w.start(guarded(w, often))
		}

		It("admits every key that exists, and a made-up one costs no load, no Redis key and no L1 entry", func() {
			players, madeUp := w.signUp("player", 300, 5), idsLike("made-up", 600)
			a := ready(w.startDirect(guarded(w), w.inBatches, func(cfg *walletConfig) { cfg.L1Entries = 400 }))
			Expect(a.GetMany(ctx, players)).To(Equal(allHolding(players, 5)))

			Expect(a.GetMany(ctx, madeUp)).To(BeEmpty())
			Expect(a.Get(ctx, "nobody")).Error().To(MatchError(tier.ErrNotFound))
			Expect(w.db.loads()).To(Equal(1))
			Expect(a.Stats()).To(And(
				HaveField("FilterRejections", BeEquivalentTo(601)), HaveField("FilterKeys", BeEquivalentTo(300)),
				HaveField("L1Entries", 300), HaveField("L1Evictions", BeZero()), HaveField("FilterOverCapacity", false),
			))
			if w.redis != nil {
				Expect(w.walletsInRedis(madeUp...)).To(BeZero())
			}
		})

		for _, by := range announcements {
			It("admits a new row once "+by.name+" has announced it", func() {
				a := ready(w.start(guarded(w)))
				w.db.set("new", 7)
				Expect(a.answeredBy("new")).To(Equal(tier.SourceFilter))
				Expect(by.announce(a, "new")).To(Succeed())
				evict(w, "new")
				Expect(reader(a).Get(ctx, "new")).To(Equal(7))
			})

			It("keeps a key that "+by.name+" announced after a rebuild had scanned past it", func() {
				a := ready(w.start(guarded(w, often)))
				rebuild := scans.hold()
				Eventually(rebuild.caught).Should(BeClosed())
				w.db.set("new", 7)
				Expect(by.announce(a, "new")).To(Succeed())
				finish(rebuild)

				evict(w, "new")
				Expect(reader(a).Get(ctx, "new")).To(Equal(7))
				Expect(a.answeredBy("nobody")).To(Equal(tier.SourceFilter))
			})
		}

		It("keeps a row that an Update wrote after a rebuild, begun meanwhile, had scanned past it", func() {
			a := ready(w.start(guarded(w, often)))
			earlier, rebuild := scans.hold(), scans.hold()
			Eventually(earlier.caught).Should(BeClosed())
			Expect(a.Update(ctx, "new", func(context.Context) error {
				earlier.release()
				Eventually(rebuild.caught).Should(BeClosed())
				w.db.set("new", 7)
				return nil
			})).To(Succeed())
			finish(rebuild)
			evict(w, "new")
			Expect(a.Get(ctx, "new")).To(Equal(7))
		})

		It("goes on rejecting during a rebuild, which forgets deleted rows and finds unannounced ones", func() {
			w.db.set("deleted", 1)
			a := ready(w.start(guarded(w, often)))
			earlier, rebuild := scans.hold(), scans.hold()
			Eventually(earlier.caught).Should(BeClosed())
			w.db.remove("deleted")
			w.db.set("imported", 2)
			earlier.release()
			Eventually(rebuild.caught).Should(BeClosed())
			Expect(a.answeredBy("imported")).To(Equal(tier.SourceFilter))

			finish(rebuild)
			Expect(a.Get(ctx, "imported")).To(Equal(2))
			Expect(a.answeredBy("deleted")).To(Equal(tier.SourceFilter))
		})

		It("admits everything until the first build is whole", func() {
			w.db.set("ann", 5)
			build := scans.hold()
			a := w.start(guarded(w))
			Eventually(build.caught).Should(BeClosed())
			Expect(a.Get(ctx, "ann")).To(Equal(5))
			Expect(a.Stats().FilterReady).To(BeFalse())

			build.release()
			Expect(ready(a).answeredBy("nobody")).To(Equal(tier.SourceFilter))
		})

		It("uses nothing of a scan that failed, says why, and tries again", func() {
			w.db.set("ann", 5)
			scans.fail(errors.New("the cursor broke"))
			a := w.start(guarded(w, often))
			Eventually(a.log).Should(gbytes.Say("filter could not be built.*the cursor broke"))
			Expect(a.Get(ctx, "ann")).To(Equal(5))

			scans.fail(nil)
			Expect(ready(a).answeredBy("nobody")).To(Equal(tier.SourceFilter))
		})

		It("admits everything after a Clear, until it is built again", func() {
			a := ready(w.start(guarded(w)))
			rebuild := scans.hold()
			w.db.set("imported", 2)
			Expect(a.Clear(ctx)).To(Succeed())
			Expect(a.Get(ctx, "imported")).To(Equal(2))

			Eventually(rebuild.caught).Should(BeClosed())
			rebuild.release()
			Expect(ready(a).answeredBy("nobody")).To(Equal(tier.SourceFilter))
		})

		It("does not use a build that began before a Clear", func() {
			build := scans.hold()
			a := w.start(guarded(w, often))
			Eventually(build.caught).Should(BeClosed())
			w.db.set("imported", 2)
			Expect(a.Clear(ctx)).To(Succeed())
			finish(build)
			Expect(a.Get(ctx, "imported")).To(Equal(2))
		})

		It("says when it is over capacity, and still admits every key", func() {
			players := w.signUp("player", 90, 5)
			a := ready(w.start(w.inBatches, guarded(w, func(f *tier.Filter[string]) { f.Capacity = 100 })))
			Expect(a.Stats().FilterOverCapacity).To(BeFalse())
			newcomers := w.signUp("newcomer", 30, 5)
			Expect(a.Delete(ctx, newcomers...)).To(Succeed())

			Eventually(a.log).Should(gbytes.Say("over capacity.*raise Filter.Capacity"))
			Expect(a.Stats().FilterOverCapacity).To(BeTrue())
			Expect(a.GetMany(ctx, append(players, newcomers...))).To(HaveLen(120))
		})
	})

	onEachTopology(func(w *world) {
		It("is built by one instance for all, however long the scan takes", func() {
			build := scans.hold()
			a, b := w.start(guarded(w)), w.start(guarded(w))
			Eventually(build.caught).Should(BeClosed())
			Consistently(scans.loads, 4200*time.Millisecond).Should(Equal(1), "a builder's lease is 3 s, and others look every second")
			build.release()
			Expect(ready(a).answeredBy("nobody")).To(Equal(tier.SourceFilter))
			Expect(ready(b).answeredBy("nobody")).To(Equal(tier.SourceFilter))
			Expect(scans.loads()).To(Equal(1))
		})

		It("is built by another instance when the builder is cut off, whose scan is then void", func() {
			build := scans.hold()
			a := w.startWithoutRetries(guarded(w))
			Eventually(build.caught).Should(BeClosed())
			a.cutOffFromRedis()
			w.db.set("ann", 5)
			b := ready(w.startWithoutRetries(guarded(w)))
			a.reconnectToRedis()
			build.release()
			Expect(ready(a).Get(ctx, "ann")).To(Equal(5))
			Expect(b.answeredBy("nobody")).To(Equal(tier.SourceFilter))
		})

		It("finishes a build while keys are announced faster than its round trips, and loses none", func() {
			build := scans.hold()
			a := w.start(guarded(w))
			Eventually(build.caught).Should(BeClosed())
			b := w.start(guarded(w), w.inBatches)
			a.link.Delay(testenv.Commands, 50*time.Millisecond)
			build.release()

			var newcomers []string
			Eventually(func() bool {
				newcomers = append(newcomers, w.signUp(fmt.Sprint("new", len(newcomers)), 1, 7)...)
				Expect(b.Delete(ctx, newcomers[len(newcomers)-1])).To(Succeed())
				return a.Stats().FilterReady
			}).Should(BeTrue())
			Expect(b.GetMany(ctx, newcomers)).To(Equal(allHolding(newcomers, 7)))
		})

		It("is asked only after an L2 miss", func() {
			w.db.set("ann", 5)
			a, b := ready(w.start(guarded(w))), w.start(guarded(w))
			asksForKeys := func(c testenv.Command) bool { return c.Args[len(c.Args)-1] != "ask" }
			fromA, fromB := a.link.Record(testenv.Script("probe"), asksForKeys), b.link.Record(testenv.Script("probe"), asksForKeys)
			Expect(a.answeredBy("ann")).To(Equal(tier.SourceLoader))
			Expect(b.answeredBy("ann")).To(Equal(tier.SourceL2))
			Expect(fromA.Commands()).NotTo(BeEmpty())
			Expect(fromB.Commands()).To(BeEmpty())
		})

		for _, by := range announcements {
			It("has the key before anyone can hear of the write made by "+by.name, func() {
				a, b := ready(w.start(guarded(w))), w.start(guarded(w))
				w.db.set("new", 7)
				write := a.link.Hold(testenv.Script(by.script))
				done := async(func() (bool, error) { return true, by.announce(a, "new") })
				Eventually(write.Caught()).Should(BeClosed())
				Expect(b.Get(ctx, "new")).To(Equal(7))
				write.Release()
				Eventually(done).Should(Receive(Equal(ok(true))))
			})
		}

		It("admits everything when Redis evicts the bitmap, and builds it again", func() {
			w.db.set("ann", 5)
			a := ready(w.start(guarded(w)))
			rebuild := scans.hold()
			for _, key := range bitmaps(w) {
				must(w.redis.Client.Del(ctx, key).Result())
			}
			Expect(a.Delete(ctx, "bob")).To(Succeed(), "which must not begin a bitmap that holds one key")
			Expect(a.Get(ctx, "ann")).To(Equal(5))

			Eventually(rebuild.caught).Should(BeClosed())
			rebuild.release()
			Expect(ready(a).answeredBy("nobody")).To(Equal(tier.SourceFilter))
		})

		It("gives up a build whose bitmap was evicted with the keys announced to it", func() {
			build := scans.hold()
			a := w.start(guarded(w, often))
			Eventually(build.caught).Should(BeClosed())
			w.db.set("new", 7)
			Expect(a.Delete(ctx, "new")).To(Succeed())
			next := scans.hold()
			Expect(w.redis.Client.Del(ctx, bitmaps(w)[0]).Result()).To(BeEquivalentTo(1))
			build.release()
			Eventually(next.caught).Should(BeClosed())
			Expect(a.Get(ctx, "new")).To(Equal(7))
		})

		It("admits a key whose probe gets no answer", func() {
			a := ready(w.startWithoutRetries(guarded(w)))
			w.db.set("unannounced", 5)
			probe := a.link.Hold(testenv.Script("probe"), func(c testenv.Command) bool { return c.Args[len(c.Args)-1] != "ask" })
			read := async(a.gold("unannounced"))
			Eventually(probe.Caught()).Should(BeClosed())
			a.link.Cut(testenv.All)
			Eventually(read, 2*patience).Should(Receive(Equal(ok(5))))
		})

		It("admits everything while Redis is away, and learns afterwards of the keys announced meanwhile", func() {
			a, b := ready(w.startWithoutRetries(guarded(w))), w.startWithoutRetries(guarded(w))
			a.cutOffFromRedis()
			w.db.set("unannounced", 5)
			w.db.set("new", 7)
			Expect(a.Get(ctx, "unannounced")).To(Equal(5))
			Expect(a.Delete(ctx, "new")).To(MatchError(tier.ErrDeferred))

			a.reconnectToRedis()
			Expect(b.Get(ctx, "new")).To(Equal(7))
			Expect(ready(a).answeredBy("nobody")).To(Equal(tier.SourceFilter))
		})

		It("lets few made-up ids through at capacity", func() {
			w.signUp("player", 2000, 5)
			a := ready(w.startDirect(w.inBatches, guarded(w, func(f *tier.Filter[string]) { f.Capacity, f.FalsePositive = 2000, 0.1 })))
			Expect(a.GetMany(ctx, idsLike("made-up", 3000))).To(BeEmpty())
			Expect(len(w.keysLoaded())).To(BeNumerically("~", 300, 60), "within a fifth of the setting")
		})
	})
})

var _ = Describe("Without a Filter", func() {
	onEachMode(func(w *world) {
		It("not-found entries push no value out of L1, even when they are read more often", func() {
			online := w.signUp("online", 100, 5)
			a := w.startDirect(w.inBatches, func(cfg *walletConfig) { cfg.L1Entries, cfg.NotFoundTTL = 200, time.Hour })
			for range 3 {
				must(a.GetMany(ctx, online))
			}
			for wave := range 30 {
				for range 20 {
					Expect(a.GetMany(ctx, idsLike(fmt.Sprint("made-up", wave), 20))).To(BeEmpty())
				}
			}
			hits := a.Stats().L1Hits
			must(a.GetMany(ctx, online))
			Expect(a.Stats().L1Hits - hits).To(BeEquivalentTo(len(online)))
		})
	})
})
