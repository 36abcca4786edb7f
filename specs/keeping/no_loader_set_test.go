package keeping_test

import (
	"context"
	"errors"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/fleet/outbox"
	"github.com/tiercache/tiercache/l2"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	. "github.com/tiercache/tiercache/testkit/world"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Set without a loader", func() {
	OnEachTopology(func(w *World) {
		stored := func() (int, error) { return w.Start(noLoader).Get(ctx, "ann") }

		It("fails in an outage, and sends nothing later", func() {
			a, b := w.StartForOutage(noLoader), w.Start(noLoader)
			Expect(a.Set(ctx, "ann", 100)).To(Succeed())
			a.LoseRedis()
			Expect(a.Set(ctx, "ann", 50)).To(MatchError(tier.ErrUnavailable))
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(a.Client.Stats().Deferred).To(BeZero())
			Expect(b.Set(ctx, "ann", 7)).To(Succeed())
			a.RegainRedis()
			Expect(stored()).To(Equal(7))
		})

		It("clears nothing, however many fail", Large, func() {
			a := w.StartForOutage(noLoader)
			Expect(a.Set(ctx, "ann", 100)).To(Succeed())
			a.LoseRedis()
			for _, id := range PlayerIDs(10_001) {
				Expect(a.Set(ctx, id, 1)).NotTo(Succeed())
			}
			a.RegainRedis()
			Expect(stored()).To(Equal(100))
		})

		It("leaves the old value if its context has ended", func() {
			a := w.Start(noLoader)
			Expect(a.Set(ctx, "ann", 100)).To(Succeed())
			ended, cancel := context.WithCancel(ctx)
			cancel()
			Expect(a.Set(ended, "ann", 50)).To(MatchError(context.Canceled))
			a.AwaitHealthy()
			Expect(stored()).To(Equal(100))
		})

		It("is not undone by an earlier one whose caller left", AlsoReal, func() {
			a := w.Start(noLoader)
			Expect(a.Set(ctx, "ann", 100)).To(Succeed())
			held := a.Link.Hold(testenv.Script("put"))
			leaving, leave := context.WithCancel(ctx)
			first := BeginWrite(func() error { return a.Set(leaving, "ann", 50) })
			Eventually(held.Caught()).Should(BeClosed())
			leave()
			Eventually(first).Should(Receive(MatchError(context.Canceled)))
			second := BeginWrite(func() error { return a.Set(ctx, "ann", 7) })
			held.Release()
			Eventually(second).Should(Receive(Succeed()))
			Expect(a.Get(ctx, "ann")).To(Equal(7))
			Expect(stored()).To(Equal(7))
		})

		It("is never sent if its caller leaves while it is queued", VirtualOnly, func() {
			leaving, leave := context.WithCancel(ctx)
			var a *Instance
			var busy []*testenv.Trap
			a = w.Start(noLoader, func(cfg *WalletConfig) {
				cfg.ExpiresAt = func(id string, gold int) time.Time { // asked just before the value is queued
					for gold == 50 && len(busy) < 4 { // every round trip to the key's master
						busy = append(busy, a.Link.Hold(testenv.Script("invalidate")))
						BeginWrite(func() error { return a.Delete(ctx, id) })
						<-busy[len(busy)-1].Caught()
					}
					time.AfterFunc(time.Second, leave)
					return time.Time{}
				}
			})
			Expect(a.Set(leaving, "ann", 50)).To(MatchError(context.Canceled))
			for _, trip := range busy {
				trip.Release()
			}
			Consistently(func() int64 { return w.WalletsInRedis("ann") }).Should(BeZero())
		})

		DescribeTable("that is slow puts no void value in place of a later one", AlsoReal, func(write WalletWrite) {
			a, b := w.Start(noLoader, TaggedByID), w.Start(noLoader, TaggedByID)
			Expect(a.Set(ctx, "ann", 100)).To(Succeed())
			held := a.Link.Hold(testenv.Script("put"))
			slow := BeginWrite(func() error { return a.Set(ctx, "ann", 50) })
			Eventually(held.Caught()).Should(BeClosed())
			Expect(write.Do(b, "ann", 0)).To(Succeed())
			Expect(b.Set(ctx, "ann", 7)).To(Succeed())
			held.Release()
			Eventually(slow).Should(Receive(Succeed()))
			Expect(stored()).To(Equal(50))
			Expect(a.Get(ctx, "ann")).To(Equal(50))
		}, Entry("after DeleteTags", EveryWalletWrite[3]), Entry("after Clear", EveryWalletWrite[4]))

		It("succeeds for each of many that race for one key", AlsoReal, func() {
			instances := []*Instance{w.Start(noLoader), w.Start(noLoader)}
			var writes []<-chan error
			for gold := range 200 {
				writes = append(writes, BeginWrite(func() error { return instances[gold%2].Set(ctx, "ann", gold) }))
			}
			for _, write := range writes {
				Eventually(write).Should(Receive(Succeed()))
			}
			last := Must(stored())
			Eventually(instances[0].Gold("ann")).Should(Equal(last))
			Eventually(instances[1].Gold("ann")).Should(Equal(last))
		})

		It("outlives the second try of a Delete that had spared another", AlsoReal, func() {
			a := w.StartForOutage(noLoader)
			b := w.Start(noLoader)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			first := a.Link.Hold(testenv.Script("invalidate"))
			deleting := BeginWrite(func() error { return a.Delete(ctx, "ann") })
			Eventually(first.Caught()).Should(BeClosed())
			time.Sleep(200 * time.Millisecond) // more than the clocks can be apart
			Expect(b.Set(ctx, "ann", 1)).To(Succeed())
			second := a.Link.Hold(testenv.Script("invalidate"))
			first.Release()
			Eventually(deleting).Should(Receive(MatchError(tier.ErrDeferred)))
			a.AwaitHealthy()
			Expect(a.Set(ctx, "ann", 7)).To(Succeed())
			second.Release()
			Eventually(second.Answered()).Should(BeClosed())
			Expect(stored()).To(Equal(7))
		})

		It("whose reply was lost does not leave the old copy to a later outage", VirtualOnly, func() {
			a := w.StartForOutage(noLoader)
			Expect(a.Set(ctx, "ann", 100)).To(Succeed())
			a.Link.HoldReply(testenv.Script("put"))
			Expect(a.Set(ctx, "ann", 50)).To(MatchError(tier.ErrUnavailable))
			time.Sleep(5 * time.Second)
			a.LoseRedis()
			Expect(a.Get(ctx, "ann")).Error().To(MatchError(tier.ErrUnavailable))
		})

		It("leaves the new value if only its reply is lost, and then serves that", AlsoReal, func() {
			a := w.StartForOutage(noLoader)
			Expect(a.Set(ctx, "ann", 100)).To(Succeed())
			a.Link.HoldReply(testenv.Script("put"))
			Expect(a.Set(ctx, "ann", 50)).To(MatchError(tier.ErrUnavailable))
			a.AwaitHealthy()
			Expect(a.Get(ctx, "ann")).To(Equal(50))
			Expect(stored()).To(Equal(50))
		})

		It("does not bring back a deleted value when the network delivers it late", AlsoReal, func() {
			a := w.StartForOutage(noLoader)
			Expect(a.Set(ctx, "ann", 100)).To(Succeed())
			held := a.Link.Hold(testenv.Script("put"))
			Expect(a.Set(ctx, "ann", 50)).To(MatchError(tier.ErrUnavailable))
			Expect(w.Start(noLoader).Delete(ctx, "ann")).To(Succeed())
			held.Release()
			Eventually(held.Answered()).Should(BeClosed())
			Expect(stored()).Error().To(MatchError(tier.ErrNotFound))
		})

		It("outlives a Delete from before it that reaches Redis after it", AlsoReal, func() {
			a, b := w.StartForOutage(noLoader), w.Start(noLoader)
			Expect(errors.Join(b.Set(ctx, "ann", 100), b.Set(ctx, "bob", 100))).To(Succeed())
			a.LoseRedis()
			Expect(a.Delete(ctx, "ann", "bob")).To(MatchError(tier.ErrDeferred))
			time.Sleep(200 * time.Millisecond) // more than the clocks can be apart
			Expect(b.Set(ctx, "ann", 7)).To(Succeed())
			a.RegainRedis()
			Expect(w.Start(noLoader).GetMany(ctx, []string{"ann", "bob"})).To(Equal(map[string]int{"ann": 7}))
		})

		It("outlives a Clear that this instance has yet to hear of", func() {
			a, b := w.Start(noLoader), w.Start(noLoader)
			a.MissWrites()
			Expect(b.Clear(ctx)).To(Succeed())
			Expect(a.Set(ctx, "ann", 100)).To(Succeed())
			Expect(stored()).To(Equal(100))
		})

		It("refuses Deletes that it cannot hold, where another cache would be cleared", Large, RealOnly, func() {
			a := w.StartForOutage(noLoader)
			Expect(a.Set(ctx, "ann", 100)).To(Succeed())
			a.LoseRedis()
			Expect(a.Delete(ctx, PlayerIDs(10_001)...)).To(MatchError(tier.ErrDeferred))
			tooMany := IDsLike(strings.Repeat("x", 1000), outbox.Limit/1000)
			Expect(a.Delete(ctx, tooMany...)).To(And(MatchError(tier.ErrOverloaded), Not(MatchError(tier.ErrDeferred))))
			Expect(a.TimesLogged("will be cleared")).To(BeZero())
			Expect(a.Get(ctx, "ann")).To(Equal(100))
		})
	})

	OnEachMode(func(w *World) {
		It("keeps the old value if the new one is refused", func() {
			a := w.Start(noLoader, func(cfg *WalletConfig) {
				cfg.Tags = func(_ string, gold int) []string { return []string{strings.Repeat("x", gold)} }
			})
			Expect(a.Set(ctx, "ann", 100)).To(Succeed())
			Expect(a.Set(ctx, "ann", 300)).To(MatchError(ContainSubstring("the limit is 255")))
			Expect(w.Neighbour(a, noLoader).Get(ctx, "ann")).To(Equal(100))
		})

		It("says so if an Update has the key", func() {
			a := w.Start(noLoader)
			update := w.Neighbour(a, noLoader).EnterUpdate("ann")
			Expect(a.Set(ctx, "ann", 100)).To(MatchError(tier.ErrUnavailable))
			update.Succeed()
			Expect(a.Set(ctx, "ann", 100)).To(Succeed())
		})

		It("outlives the write in which it follows a Delete or a Clear", func() {
			a := w.Start(noLoader)
			Expect(a.Client.Update(ctx, func(ctx context.Context) error {
				return errors.Join(a.Delete(ctx, "ann"), a.Clear(ctx), a.Set(ctx, "ann", 100))
			})).To(Succeed())
			Expect(w.Neighbour(a, noLoader).Get(ctx, "ann")).To(Equal(100))
		})

		It("lasts its whole L2TTL", VirtualOnly, func() {
			a, ids := w.Start(noLoader, func(cfg *WalletConfig) { cfg.L1TTL, cfg.L2TTL = 0, time.Minute }), PlayerIDs(100)
			for _, id := range ids {
				Expect(a.Set(ctx, id, 1)).To(Succeed())
			}
			time.Sleep(59 * time.Second)
			Expect(a.GetMany(ctx, ids)).To(HaveLen(len(ids)))
		})
	})

	It("has its whole time to reach Redis, however long it was queued", VirtualOnly, Label("standalone"), func() {
		w, ids := OwnWorld(testenv.Standalone), PlayerIDs(5000)
		a := w.StartWithTimeout(100*time.Millisecond, noLoader)
		a.Link.Delay(testenv.Commands, 30*time.Millisecond)
		var confirmed []string
		var writes []<-chan error
		for _, id := range ids {
			writes = append(writes, BeginWrite(func() error { return a.Set(ctx, id, 1) }))
		}
		for i, write := range writes {
			if <-write == nil {
				confirmed = append(confirmed, ids[i])
			}
		}
		Expect(len(confirmed)).To(BeNumerically(">", len(ids)*3/4), "only a connection's first round trip is too slow")
		Expect(w.WalletsInRedis(confirmed...)).To(BeEquivalentTo(len(confirmed)))
	})

	It("says that Redis is full, and keeps the old value", RealOnly, Label("standalone"), func() {
		w := OwnWorld(testenv.Standalone)
		a := w.Start(noLoader)
		Expect(a.Set(ctx, "ann", 100)).To(Succeed())
		Expect(w.Redis.OnMasters("CONFIG", "SET", "maxmemory", "1")).To(Succeed())
		Expect(a.Set(ctx, "ann", 50)).To(And(MatchError(tier.ErrUnavailable), MatchError(ContainSubstring("maxmemory"))))
		Expect(w.Redis.OnMasters("CONFIG", "SET", "maxmemory", "0")).To(Succeed())
		Expect(w.Start(noLoader).Get(ctx, "ann")).To(Equal(100))
	})

	DescribeTable("with LocalOnly comes after what happens during it", Label("local"), func(meanwhile func(*Instance) error, want OmegaMatcher) {
		var a *Instance
		a = NewWorld(nil).Start(noLoader, func(cfg *WalletConfig) {
			cfg.Tags = func(string, int) []string { _ = meanwhile(a); return nil }
		})
		err := a.Set(ctx, "ann", 50)
		if err == nil {
			_, err = a.Get(ctx, "ann")
		}
		Expect(err).To(want)
	},
		Entry("a Clear", func(a *Instance) error { return a.Clear(ctx) }, Succeed()),
		Entry("a Close", func(a *Instance) error {
			brief, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			return a.Close(brief)
		}, MatchError(tier.ErrClosed)),
	)

	Context("with LocalOnly", Label("local"), func() {
		var a *Instance
		ids := PlayerIDs(100)
		BeforeEach(func() {
			a = NewWorld(nil).Start(noLoader, func(cfg *WalletConfig) { cfg.L1Entries = len(ids) })
			for _, id := range ids {
				Expect(a.GetOrLoad(ctx, "no "+id, func(context.Context) (int, error) { return 0, tier.ErrNotFound })).Error().To(HaveOccurred())
				Expect(a.Set(ctx, id, 1)).To(Succeed())
			}
		})

		It("is refused when L1 is full, and evicts nothing", func() {
			Expect(a.Set(ctx, "ann", 1)).To(And(MatchError(tier.ErrOverloaded), MatchError(ContainSubstring("L1Entries"))))
			Expect(a.GetOrLoad(ctx, "ann", func(context.Context) (int, error) { return 7, nil })).To(Equal(7))
			Expect(a.Set(ctx, ids[0], 1)).To(Succeed())
			Expect(a.GetMany(ctx, ids)).To(Equal(AllHolding(ids, 1)))
		})

		It("has room again at once after a Delete or a Clear", func() {
			Expect(a.Delete(ctx, ids[0])).To(Succeed())
			Expect(a.Set(ctx, "ann", 1)).To(Succeed())
			Expect(a.Clear(ctx)).To(Succeed())
			Expect(a.Set(ctx, "bob", 1)).To(Succeed())
		})
	})
})

var _ = Describe("A tagged value without a loader", Large, func() {
	deleteManyTags := func(a *Instance) {
		Expect(errors.Join(a.Set(ctx, "ann", 100), a.Set(ctx, "bob", 100))).To(Succeed())
		Expect(a.Client.DeleteTags(ctx, "bob")).To(Succeed())
		Expect(a.Client.DeleteTags(ctx, PlayerIDs(l2.MaxTagRecords+10)...)).To(Succeed())
	}
	both, onlyAnn := []string{"ann", "bob"}, map[string]int{"ann": 100}

	OnEachTopology(func(w *World) {
		// The Redis in memory would sort all the records again for each script.
		It("ends with its own tags, and with no number of others", RealOnly, func() {
			a := w.StartDirect(noLoader, TaggedByID)
			deleteManyTags(a)
			Expect(a.GetMany(ctx, both)).To(Equal(onlyAnn))
			Expect(w.StartDirect(noLoader, TaggedByID).GetMany(ctx, both)).To(Equal(onlyAnn))
		})
	})

	It("does the same with LocalOnly", Label("local"), func() {
		a := NewWorld(nil).Start(noLoader, TaggedByID)
		deleteManyTags(a)
		Expect(a.GetMany(ctx, both)).To(Equal(onlyAnn))
	})
})
