package loading_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	. "github.com/tiercache/tiercache/testkit/world"

	"github.com/tiercache/tiercache/invalidation/feed"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Filter", func() {
	// scans counts, holds and fails the calls of Filter.Keys, once they have listed the rows.
	var scans *Database
	BeforeEach(func() { scans = NewDatabase() })

	// guarded has so few false positives that a spec may count on any one id being rejected.
	guarded := func(w *World, settings ...func(*tier.Filter[string])) func(*WalletConfig) {
		filter := &tier.Filter[string]{Capacity: 10_000, FalsePositive: 1e-6}
		filter.Keys = func(ctx context.Context) iter.Seq2[string, error] {
			return func(yield func(string, error) bool) {
				ids := w.DB.PlayerIDs()
				if _, err := scans.LoadMany(ctx, nil); err != nil {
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
		return func(cfg *WalletConfig) { cfg.Filter = filter }
	}
	often := func(f *tier.Filter[string]) { f.Rebuild = 100 * time.Millisecond }
	ready := func(i *Instance) *Instance {
		GinkgoHelper()
		Eventually(i.Stats).Should(HaveField("FilterReady", true))
		return i
	}
	// finish lets a build end, and holds the next one, so that its bitmap stays in use.
	finish := func(build *HeldLoad) {
		GinkgoHelper()
		next := scans.Hold()
		build.Release()
		Eventually(next.Caught).Should(BeClosed())
	}
	// evict removes the entry, which would answer before the filter is asked.
	evict := func(w *World, id string) {
		if w.Redis != nil {
			Must(w.Redis.Client.Del(ctx, w.Key(id)).Result())
		}
	}
	bitmaps := func(w *World) []string {
		return []string{w.Prefix + ":#filter:wallet:0", w.Prefix + ":#filter:wallet:1"}
	}
	announcements := []struct {
		name, script string
		announce     func(*Instance, string) error
	}{
		{"Set", "invalidate", func(i *Instance, id string) error { return i.Set(ctx, id, 7) }},
		{"Delete", "invalidate", func(i *Instance, id string) error { return i.Delete(ctx, id) }},
		{"Update", "lock", func(i *Instance, id string) error {
			return i.Update(ctx, id, func(context.Context) error { return nil })
		}},
		{"a feed", "invalidate", func(i *Instance, id string) error {
			changes := Must(feed.New(feed.Table(i.Cache, "game.wallets", "id")))
			return changes.Apply(ctx, []byte(`{"database":"game","table":"wallets","type":"INSERT","data":[{"id":"`+id+`"}]}`))
		}},
	}

	OnEachMode(func(w *World) {
		// reader has no L1 copy of what the writer has Set, where there can be two instances.
		reader := func(writer *Instance) *Instance {
			if w.Redis == nil {
				return writer
			}
			return w.Start(guarded(w, often))
		}

		It("admits every key that exists, and a made-up one costs no load, no Redis key and no L1 entry", func() {
			players, madeUp := w.SignUp("player", 300, 5), IDsLike("made-up", 600)
			a := ready(w.StartDirect(guarded(w), w.InBatches, func(cfg *WalletConfig) { cfg.L1Entries = 400 }))
			Expect(a.GetMany(ctx, players)).To(Equal(AllHolding(players, 5)))

			Expect(a.GetMany(ctx, madeUp)).To(BeEmpty())
			Expect(a.Get(ctx, "nobody")).Error().To(MatchError(tier.ErrNotFound))
			Expect(w.DB.Loads()).To(Equal(1))
			Expect(a.Stats()).To(And(
				HaveField("FilterRejections", BeEquivalentTo(601)), HaveField("FilterKeys", BeEquivalentTo(300)),
				HaveField("L1Entries", 300), HaveField("L1Evictions", BeZero()), HaveField("FilterOverCapacity", false),
			))
			if w.Redis != nil {
				Expect(w.WalletsInRedis(madeUp...)).To(BeZero())
			}
		})

		for _, by := range announcements {
			It("admits a new row once "+by.name+" has announced it", func() {
				a := ready(w.Start(guarded(w)))
				w.DB.Set("new", 7)
				Expect(a.AnsweredBy("new")).To(Equal(tier.SourceFilter))
				Expect(by.announce(a, "new")).To(Succeed())
				evict(w, "new")
				Expect(reader(a).Get(ctx, "new")).To(Equal(7))
			})

			It("keeps a key that "+by.name+" announced after a rebuild had scanned past it", func() {
				a := ready(w.Start(guarded(w, often)))
				rebuild := scans.Hold()
				Eventually(rebuild.Caught).Should(BeClosed())
				w.DB.Set("new", 7)
				Expect(by.announce(a, "new")).To(Succeed())
				finish(rebuild)

				evict(w, "new")
				Expect(reader(a).Get(ctx, "new")).To(Equal(7))
				Expect(a.AnsweredBy("nobody")).To(Equal(tier.SourceFilter))
			})
		}

		It("keeps a row that an Update wrote after a rebuild, begun meanwhile, had scanned past it", func() {
			a := ready(w.Start(guarded(w, often)))
			earlier, rebuild := scans.Hold(), scans.Hold()
			Eventually(earlier.Caught).Should(BeClosed())
			Expect(a.Update(ctx, "new", func(context.Context) error {
				earlier.Release()
				Eventually(rebuild.Caught).Should(BeClosed())
				w.DB.Set("new", 7)
				return nil
			})).To(Succeed())
			finish(rebuild)
			evict(w, "new")
			Expect(a.Get(ctx, "new")).To(Equal(7))
		})

		It("goes on rejecting during a rebuild, which forgets deleted rows and finds unannounced ones", func() {
			w.DB.Set("deleted", 1)
			a := ready(w.Start(guarded(w, often)))
			earlier, rebuild := scans.Hold(), scans.Hold()
			Eventually(earlier.Caught).Should(BeClosed())
			w.DB.Remove("deleted")
			w.DB.Set("imported", 2)
			earlier.Release()
			Eventually(rebuild.Caught).Should(BeClosed())
			Expect(a.AnsweredBy("imported")).To(Equal(tier.SourceFilter))

			finish(rebuild)
			Expect(a.Get(ctx, "imported")).To(Equal(2))
			Expect(a.AnsweredBy("deleted")).To(Equal(tier.SourceFilter))
		})

		It("admits everything until the first build is whole", func() {
			w.DB.Set("ann", 5)
			build := scans.Hold()
			a := w.Start(guarded(w))
			Eventually(build.Caught).Should(BeClosed())
			Expect(a.Get(ctx, "ann")).To(Equal(5))
			Expect(a.Stats().FilterReady).To(BeFalse())

			build.Release()
			Expect(ready(a).AnsweredBy("nobody")).To(Equal(tier.SourceFilter))
		})

		It("uses nothing of a scan that failed, says why, and tries again", func() {
			w.DB.Set("ann", 5)
			scans.Fail(errors.New("the cursor broke"))
			a := w.Start(guarded(w, often))
			Eventually(a.Log).Should(gbytes.Say("filter could not be built.*the cursor broke"))
			Expect(a.Get(ctx, "ann")).To(Equal(5))

			scans.Fail(nil)
			Expect(ready(a).AnsweredBy("nobody")).To(Equal(tier.SourceFilter))
		})

		It("admits everything after a Clear, until it is built again", func() {
			a := ready(w.Start(guarded(w)))
			rebuild := scans.Hold()
			w.DB.Set("imported", 2)
			Expect(a.Clear(ctx)).To(Succeed())
			Expect(a.Get(ctx, "imported")).To(Equal(2))

			Eventually(rebuild.Caught).Should(BeClosed())
			rebuild.Release()
			Expect(ready(a).AnsweredBy("nobody")).To(Equal(tier.SourceFilter))
		})

		It("does not use a build that began before a Clear", func() {
			build := scans.Hold()
			a := w.Start(guarded(w, often))
			Eventually(build.Caught).Should(BeClosed())
			w.DB.Set("imported", 2)
			Expect(a.Clear(ctx)).To(Succeed())
			finish(build)
			Expect(a.Get(ctx, "imported")).To(Equal(2))
		})

		It("says when it is over capacity, and still admits every key", func() {
			players := w.SignUp("player", 90, 5)
			a := ready(w.Start(w.InBatches, guarded(w, func(f *tier.Filter[string]) { f.Capacity = 100 })))
			Expect(a.Stats().FilterOverCapacity).To(BeFalse())
			newcomers := w.SignUp("newcomer", 30, 5)
			Expect(a.Delete(ctx, newcomers...)).To(Succeed())

			Eventually(a.Log).Should(gbytes.Say("over capacity.*raise Filter.Capacity"))
			Expect(a.Stats().FilterOverCapacity).To(BeTrue())
			Expect(a.GetMany(ctx, append(players, newcomers...))).To(HaveLen(120))
		})
	})

	OnEachTopology(func(w *World) {
		It("is built by one instance for all, however long the scan takes", func() {
			build := scans.Hold()
			a, b := w.Start(guarded(w)), w.Start(guarded(w))
			Eventually(build.Caught).Should(BeClosed())
			Consistently(scans.Loads, 4200*time.Millisecond).Should(Equal(1), "a builder's lease is 3 s, and others look every second")
			build.Release()
			Expect(ready(a).AnsweredBy("nobody")).To(Equal(tier.SourceFilter))
			Expect(ready(b).AnsweredBy("nobody")).To(Equal(tier.SourceFilter))
			Expect(scans.Loads()).To(Equal(1))
		})

		It("is built by another instance when the builder is cut off, whose scan is then void", func() {
			build := scans.Hold()
			a := w.StartWithoutRetries(guarded(w))
			Eventually(build.Caught).Should(BeClosed())
			a.CutOffFromRedis()
			w.DB.Set("ann", 5)
			b := ready(w.StartWithoutRetries(guarded(w)))
			a.ReconnectToRedis()
			build.Release()
			Eventually(a.Stats, 2*Patience).Should(HaveField("FilterReady", true))
			Expect(a.Get(ctx, "ann")).To(Equal(5))
			Expect(b.AnsweredBy("nobody")).To(Equal(tier.SourceFilter))
		})

		It("finishes a build while keys are announced faster than its round trips, and loses none", AlsoReal, func() {
			build := scans.Hold()
			a := w.Start(guarded(w))
			Eventually(build.Caught).Should(BeClosed())
			b := w.Start(guarded(w), w.InBatches)
			a.Link.Delay(testenv.Commands, 50*time.Millisecond)
			build.Release()

			var newcomers []string
			Eventually(func() bool {
				newcomers = append(newcomers, w.SignUp(fmt.Sprint("new", len(newcomers)), 1, 7)...)
				Expect(b.Delete(ctx, newcomers[len(newcomers)-1])).To(Succeed())
				return a.Stats().FilterReady
			}).Should(BeTrue())
			Expect(b.GetMany(ctx, newcomers)).To(Equal(AllHolding(newcomers, 7)))
		})

		It("keeps a row whose Update began before a rebuild, committed after its scan, and died", func() {
			reader := ready(w.Start(guarded(w, func(f *tier.Filter[string]) { f.Rebuild = 5 * time.Second })))
			writer, rebuild := w.Start(guarded(w)), scans.Hold()
			writer.EnterUpdate("new")
			Eventually(rebuild.Caught, 2*Patience).Should(BeClosed())
			w.DB.Set("new", 7)
			writer.Link.Cut(testenv.All)
			rebuild.Release()
			Eventually(w.WriteLocked).WithArguments("new").Should(BeFalse())
			Expect(reader.Get(ctx, "new")).To(Equal(7))
			Expect(reader.AnsweredBy("made-up")).To(Equal(tier.SourceFilter))
		})

		It("is asked only after an L2 miss", func() {
			w.DB.Set("ann", 5)
			a, b := ready(w.Start(guarded(w))), w.Start(guarded(w))
			asksForKeys := func(c testenv.Command) bool { return c.Args[len(c.Args)-1] != "ask" }
			fromA, fromB := a.Link.Record(testenv.Script("probe"), asksForKeys), b.Link.Record(testenv.Script("probe"), asksForKeys)
			Expect(a.AnsweredBy("ann")).To(Equal(tier.SourceLoader))
			Expect(b.AnsweredBy("ann")).To(Equal(tier.SourceL2))
			Expect(fromA.Commands()).NotTo(BeEmpty())
			Expect(fromB.Commands()).To(BeEmpty())
		})

		for _, by := range announcements {
			It("has the key before anyone can hear of the write made by "+by.name, func() {
				a, b := ready(w.Start(guarded(w))), w.Start(guarded(w))
				w.DB.Set("new", 7)
				write := a.Link.Hold(testenv.Script(by.script))
				done := Async(func() (bool, error) { return true, by.announce(a, "new") })
				Eventually(write.Caught()).Should(BeClosed())
				Expect(b.Get(ctx, "new")).To(Equal(7))
				write.Release()
				Eventually(done).Should(Receive(Equal(OK(true))))
			})
		}

		It("admits everything when Redis evicts the bitmap, and builds it again", AlsoReal, func() {
			w.DB.Set("ann", 5)
			a := ready(w.Start(guarded(w)))
			rebuild := scans.Hold()
			for _, key := range bitmaps(w) {
				Must(w.Redis.Client.Del(ctx, key).Result())
			}
			Expect(a.Delete(ctx, "bob")).To(Succeed(), "which must not begin a bitmap that holds one key")
			Expect(a.Get(ctx, "ann")).To(Equal(5))

			Eventually(rebuild.Caught).Should(BeClosed())
			rebuild.Release()
			Expect(ready(a).AnsweredBy("nobody")).To(Equal(tier.SourceFilter))
		})

		It("gives up a build whose bitmap was evicted with the keys announced to it", func() {
			build := scans.Hold()
			a := w.Start(guarded(w, often))
			Eventually(build.Caught).Should(BeClosed())
			w.DB.Set("new", 7)
			Expect(a.Delete(ctx, "new")).To(Succeed())
			next := scans.Hold()
			Expect(w.Redis.Client.Del(ctx, bitmaps(w)[0]).Result()).To(BeEquivalentTo(1))
			build.Release()
			Eventually(next.Caught).Should(BeClosed())
			Expect(a.Get(ctx, "new")).To(Equal(7))
		})

		It("admits a key whose probe gets no answer", func() {
			a := ready(w.StartWithoutRetries(guarded(w)))
			w.DB.Set("unannounced", 5)
			probe := a.Link.Hold(testenv.Script("probe"), func(c testenv.Command) bool { return c.Args[len(c.Args)-1] != "ask" })
			read := Async(a.Gold("unannounced"))
			Eventually(probe.Caught()).Should(BeClosed())
			a.Link.Cut(testenv.All)
			Eventually(read, 2*Patience).Should(Receive(Equal(OK(5))))
		})

		It("admits everything while Redis is away, and learns afterwards of the keys announced meanwhile", func() {
			a, b := ready(w.StartWithoutRetries(guarded(w))), w.StartWithoutRetries(guarded(w))
			a.CutOffFromRedis()
			w.DB.Set("unannounced", 5)
			w.DB.Set("new", 7)
			Expect(a.Get(ctx, "unannounced")).To(Equal(5))
			Expect(a.Delete(ctx, "new")).To(MatchError(tier.ErrDeferred))

			a.ReconnectToRedis()
			Expect(b.Get(ctx, "new")).To(Equal(7))
			Expect(ready(a).AnsweredBy("nobody")).To(Equal(tier.SourceFilter))
		})

		It("lets few made-up ids through at capacity", Large, AlsoReal, func() {
			w.SignUp("player", 2000, 5)
			a := ready(w.StartDirect(w.InBatches, guarded(w, func(f *tier.Filter[string]) { f.Capacity, f.FalsePositive = 2000, 0.1 })))
			Expect(a.GetMany(ctx, IDsLike("made-up", 3000))).To(BeEmpty())
			Expect(len(w.KeysLoaded())).To(BeNumerically("~", 300, 60), "within a fifth of the setting")
		})
	})
})

var _ = Describe("Without a Filter", func() {
	OnEachMode(func(w *World) {
		It("not-found entries push no value out of L1, even when they are read more often", func() {
			online := w.SignUp("online", 100, 5)
			a := w.StartDirect(w.InBatches, func(cfg *WalletConfig) { cfg.L1Entries, cfg.NotFoundTTL = 200, time.Hour })
			for range 3 {
				Must(a.GetMany(ctx, online))
			}
			for wave := range 30 {
				for range 20 {
					Expect(a.GetMany(ctx, IDsLike(fmt.Sprint("made-up", wave), 20))).To(BeEmpty())
				}
			}
			hits := a.Stats().L1Hits
			Must(a.GetMany(ctx, online))
			Expect(a.Stats().L1Hits - hits).To(BeEquivalentTo(len(online)))
		})
	})
})
