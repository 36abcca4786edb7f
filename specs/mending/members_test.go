package mending_test

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/testkit/testenv"
	. "github.com/tiercache/tiercache/testkit/world"
	"github.com/tiercache/tiercache/tier"

	. "github.com/tiercache/tiercache/testkit/harness"
)

// crash ends an instance without a word to Redis.
func crash(i *Instance) {
	i.Link.Cut(testenv.All)
	ended, cancel := context.WithCancel(ctx)
	cancel()
	_ = i.Client.Close(ended) // what it owes is lost with it
}

var _ = Describe("An instance that vanishes", VirtualOnly, func() {
	const lapse = 4 * time.Second
	mayBeStale := Lasting(time.Hour, time.Hour, 2*time.Hour)
	// refreshes counts the loads of reading every player, until those in the background have ended.
	refreshes := func(f *warmFleet, i *Instance) int {
		before := f.DB.Loads()
		for _, id := range f.ids {
			Must(i.Get(ctx, id))
			time.Sleep(10 * time.Millisecond)
		}
		return f.DB.Loads() - before
	}

	for _, kind := range []testenv.Kind{testenv.Standalone, testenv.Cluster} {
		Context("on "+string(kind), func() {
			It("costs nothing if it owed nothing while another had Redis", func() {
				f := startWarm(kind, mayBeStale)
				crash(f.a)
				time.Sleep(lapse)
				Expect(refreshes(f, f.b)).To(BeZero())
			})

			It("is not what an outage of them all is taken for", func() {
				f := startWarm(kind, mayBeStale)
				f.a.LoseRedis()
				f.b.LoseRedis()
				time.Sleep(time.Minute)
				f.a.Link.Heal()
				time.Sleep(500 * time.Millisecond) // go-redis may add a second, since it dials a dead server only so often
				f.b.RegainRedis()
				time.Sleep(lapse)
				Expect(refreshes(f, f.b)).To(BeZero())
			})

			It("is what one is taken for that has left, if Redis forgets that and nobody has heard", func() {
				f := startWarm(kind, mayBeStale)
				goBack := f.markPresent(f.own("control"))
				f.a.LoseRedis()
				f.leave(f.b)
				goBack()
				f.a.RegainRedis()
				time.Sleep(lapse)
				Expect(refreshes(f, f.a)).To(Equal(len(f.ids)))
			})

			It("is not what one is taken for that is a moment late after a short outage", func() {
				f := startWarm(kind, mayBeStale)
				f.a.Link.Cut(testenv.All)
				f.b.Link.Cut(testenv.All)
				time.Sleep(1100 * time.Millisecond)
				f.a.Link.Heal()
				time.Sleep(1400 * time.Millisecond)
				f.b.Link.Heal()
				time.Sleep(lapse)
				Expect(refreshes(f, f.a)).To(BeZero())
			})

			It("is not what one is taken for that closes with a renewal on its way", func() {
				f := startWarm(kind, mayBeStale)
				Expect(f.b.Client.Close(ctx)).To(Succeed())
				renewal := f.a.Link.Hold(testenv.Script("beat"))
				Eventually(renewal.Caught()).WithPolling(time.Millisecond).Should(BeClosed())
				time.AfterFunc(5*time.Millisecond, renewal.Release)
				Expect(f.a.Client.Close(ctx)).To(Succeed())
				time.Sleep(time.Minute)
				next := f.Start(mayBeStale)
				time.Sleep(lapse)
				Expect(refreshes(f, next)).To(BeZero())
			})

			It("in an outage has its caches refreshed once, with no wait for their readers, and no other cache", func() {
				f := startWarm(kind, mayBeStale)
				other := f.Wallets(f.b.Server, func(c *WalletConfig) { c.Name = "other" })
				Must(other.Get(ctx, f.ids[0]))
				Expect(f.Wallets(f.a.Server, asSessions).Set(ctx, "ann", 7)).To(Succeed())
				f.b.LoseRedis()
				f.a.LoseRedis()
				f.DB.Set(f.ids[0], 50)
				Expect(f.a.Delete(ctx, f.ids[0])).To(MatchError(tier.ErrDeferred))
				crash(f.a)
				f.b.RegainRedis()
				time.Sleep(lapse)

				Expect(f.b.Lookup(ctx, f.ids[0])).To(HaveField("Stale", true))
				Eventually(f.b.Gold(f.ids[0])).Should(Equal(50))
				Expect(refreshes(f, f.b)).To(Equal(len(f.ids) - 1))
				Expect(refreshes(f, f.Start(mayBeStale))).To(BeZero())
				Expect(other.Lookup(ctx, f.ids[0])).To(HaveField("Stale", false))
				Expect(f.Start(asSessions).Get(ctx, "ann")).To(Equal(7))
			})

			It("in an outage has its caches' filters built again, since it may have known of a new row", func() {
				w := OwnWorld(kind)
				a, b := w.StartForOutage(filteredBy(w)), w.StartForOutage(filteredBy(w))
				Eventually(b.Stats).Should(HaveField("FilterReady", true))
				b.LoseRedis()
				a.LoseRedis()
				w.DB.Set("ann", 50)
				Expect(a.Delete(ctx, "ann")).To(MatchError(tier.ErrDeferred))
				crash(a)
				b.RegainRedis()
				time.Sleep(lapse)
				Expect(b.Get(ctx, "ann")).To(Equal(50))
				Eventually(func() tier.Source { return b.AnsweredBy("nobody" + time.Now().String()) }).WithPolling(time.Second).Should(Equal(tier.SourceFilter))
			})
		})
	}

	DescribeTable("with its Redis has no old value served by a cache that is", func(settings ...func(*WalletConfig)) {
		f := startWarm(testenv.Standalone, settings...)
		goBack := f.markPresent(f.own("control"))
		f.pay(f.a, f.ids[0], 50)
		crash(f.a)
		crash(f.b)
		goBack()
		next := f.Start(settings...)
		time.Sleep(lapse)
		Expect(next.Get(ctx, f.ids[0])).To(Equal(50))
	},
		Entry("strong", mayBeStale, StrongReads),
		Entry("never stale", Lasting(time.Hour, time.Hour, time.Hour)),
	)

	It("with invalidations for a master that is away has its caches refreshed, though the others have Redis", func() {
		f := startWarm(testenv.Cluster, mayBeStale)
		memory, control := f.Redis.Memory, f.Redis.Memory.MasterOf(f.own("control"))
		id := f.ids[0]
		for n := 0; f.masterOf(id) == control; n++ {
			id = f.ids[n]
		}
		held := func(c testenv.Command) bool {
			return c.Script == "invalidate" && c.Addr == memory.Addrs()[f.masterOf(id)]
		}
		for range 10 { // only its own writes fail to arrive
			f.a.Link.Hold(held)
		}
		f.DB.Set(id, 50)
		Expect(f.a.Delete(ctx, id)).To(MatchError(tier.ErrDeferred))
		time.Sleep(time.Second)
		crash(f.a)
		time.Sleep(lapse)
		Eventually(f.b.Gold(id), time.Second).Should(Equal(50))
	})
})

func filteredBy(w *World) func(*WalletConfig) {
	return func(c *WalletConfig) {
		c.Filter = &tier.Filter[string]{Capacity: 1000, Keys: func(context.Context) iter.Seq2[string, error] {
			return func(yield func(string, error) bool) {
				_ = slices.ContainsFunc(w.DB.PlayerIDs(), func(id string) bool { return !yield(id, nil) })
			}
		}}
	}
}

var _ = Describe("Instances whose settings differ", func() {
	It("have one that cannot renew its membership defer a write that a new Filter must learn of", VirtualOnly, func() {
		f := startWarm(testenv.Cluster)
		control := f.Redis.Memory.MasterOf(f.own("control"))
		for range 3000 {
			f.a.Link.Hold(testenv.To(f.Redis.Memory.Addrs()[control]), testenv.Script("log"))
		}
		time.Sleep(4 * time.Second)
		Eventually(f.Start(filteredBy(f.World)).Stats, 20*time.Second).Should(HaveField("FilterReady", true))
		ids := IDsLike("new", 20)
		id := ids[slices.IndexFunc(ids, func(id string) bool { return f.masterOf(id) != control })]
		f.DB.Set(id, 1)
		Expect(f.a.Delete(ctx, id)).To(MatchError(tier.ErrDeferred))
		crash(f.a)
	})

	OnEachTopology(func(w *World) {
		var plain *Instance
		BeforeEach(func() {
			w.DB.Set("ann", 100)
			plain = w.Start()
		})

		It("all wait for one that is Strong, until it has left", AlsoReal, func() {
			strong := w.Start(StrongReads)
			strong.HoldsInL1("ann", 100)
			w.AgeRoster()
			missed := strong.MissWrites()
			write := BeginWrite(func() error { return plain.Update(ctx, "ann", w.Commit("ann", 50)) })
			KeepsAsking(missed)
			Expect(write).NotTo(Receive())
			missed.Stop()
			Eventually(write).Should(Receive(Succeed()))
			Expect(strong.Get(ctx, "ann")).To(Equal(50))

			Expect(strong.Client.Close(ctx)).To(Succeed())
			Eventually(func() []testenv.Command {
				asked := plain.Link.Record(testenv.Script("roster"))
				Expect(plain.Delete(ctx, "ann")).To(Succeed())
				return asked.Commands()
			}).WithPolling(100 * time.Millisecond).Should(BeEmpty())
		})

		It("have one serve no strong copy until each has heard of it", VirtualOnly, func() {
			plain.Link.Stall(testenv.All)
			strong := w.Start(StrongReads)
			Consistently(strong.AnsweredBy, time.Second).WithArguments("ann").WithPolling(100 * time.Millisecond).ShouldNot(Equal(tier.SourceL1))
			plain.Link.Heal()
			strong.HoldsInL1("ann", 100)
		})

		DescribeTable("have one whose membership has lapsed learn of the others' before it returns from", VirtualOnly, func(write func(*Instance) error) {
			paused := w.StartWithTimeout(time.Minute)
			beat := paused.Link.Hold(testenv.Script("beat"))
			Eventually(beat.Caught()).Should(BeClosed())
			strong := w.Start(StrongReads)
			strong.HoldsInL1("ann", 100)
			strong.Link.Delay(testenv.Subscriptions, 100*time.Millisecond)
			time.AfterFunc(10*time.Millisecond, beat.Release)
			w.DB.Set("ann", 50)
			Expect(write(paused)).To(Succeed())
			Expect(strong.Get(ctx, "ann")).To(Equal(50))
		},
			Entry("Delete", func(i *Instance) error { return i.Delete(ctx, "ann") }),
			Entry("Clear", func(i *Instance) error { return i.Clear(ctx) }),
		)

		It("all leave the longest ReplicaLag", VirtualOnly, func() {
			lagging := w.Start(func(c *WalletConfig) { c.ReplicaLag = time.Minute })
			time.Sleep(2 * time.Minute)
			Expect(plain.Delete(ctx, "ann")).To(Succeed())
			Expect(plain.Get(ctx, "ann")).To(Equal(100))
			w.DB.Set("ann", 50)
			time.Sleep(time.Minute)
			Expect(lagging.Get(ctx, "ann")).To(Equal(50))
		})

		It("all tell a Filter of new rows, and none trusts one that they have ceased to tell", VirtualOnly, func() {
			filtered := filteredBy(w)
			signUp := func(id string) {
				w.DB.Set(id, 1)
				Expect(plain.Delete(ctx, id)).To(Succeed())
			}
			first := w.Start(filtered)
			Eventually(first.Stats).Should(HaveField("FilterReady", true))
			signUp("bob")
			Expect(first.Get(ctx, "bob")).To(Equal(1))

			Expect(first.Client.Close(ctx)).To(Succeed())
			time.Sleep(2 * time.Second)
			signUp("cat")
			second := w.Start(filtered)
			time.Sleep(time.Second)
			Expect(second.Get(ctx, "cat")).To(Equal(1))
			Eventually(second.Stats).Should(HaveField("FilterReady", true))
		})

		Context("on Normalize", VirtualOnly, func() {
			lifetimes := Lasting(time.Minute, time.Hour, 2*time.Hour)
			var exact, lowering *Instance
			BeforeEach(func() {
				Expect(plain.Client.Close(ctx)).To(Succeed())
				w.DB.Set("Ann", 100)
				exact, lowering = w.Start(lifetimes), w.Start(lifetimes, func(c *WalletConfig) { c.Normalize = strings.ToLower })
				exact.HoldsInL1("Ann", 100)
				lowering.HoldsInL1("Ann", 100)
				w.PayAll([]string{"ann", "Ann"}, 50)
			})

			for _, write := range EveryWalletWrite[:3] {
				It("have "+write.Name+" reach the spelling that it was given too", func() {
					Expect(write.Do(lowering, "Ann", 50)).To(Succeed())
					Eventually(exact.Gold("Ann"), time.Second).Should(Equal(50))
				})
			}

			It("have values stale after L1TTL", func() {
				Expect(exact.Delete(ctx, "Ann")).To(Succeed())
				time.Sleep(time.Minute)
				Eventually(lowering.Gold("Ann"), time.Second).Should(Equal(50))
			})
		})
	})
})
