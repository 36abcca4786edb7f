package writing_test

import (
	"context"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("ReplicaLag", func() {
	const lag = 600 * time.Millisecond

	// The replica shows 100 until a little under the lag after the spend, and 50 from then on. As it
	// goes by the clock, a slow machine can miss the old value but cannot fail a spec.
	var caughtUp atomic.Pointer[time.Time]
	BeforeEach(func() { caughtUp.Store(nil) })
	spend := func() { caughtUp.Store(new(time.Now().Add(lag * 4 / 5))) }
	readingReplica := func(cfg *WalletConfig) {
		query := cfg.Load // for its count and its holds
		cfg.ReplicaLag, cfg.Load = lag, func(ctx context.Context, id string) (int, error) {
			gold := 100
			if at := caughtUp.Load(); at != nil && time.Now().After(*at) {
				gold = 50
			}
			_, err := query(ctx, id)
			return gold, err
		}
		TaggedByOwner(cfg)
	}

	// healAfterLag lets each instance cache what the replica has, and expects that to end with the lag.
	healAfterLag := func(instances ...*Instance) {
		GinkgoHelper()
		for _, i := range instances {
			Must(i.Get(ctx, "ann"))
		}
		time.Sleep(lag)
		for _, i := range instances {
			Expect(i.Lookup(ctx, "ann")).To(And(HaveField("Value", 50), HaveField("Stale", false)))
		}
	}

	OnEachMode(func(w *World) {
		var a, b *Instance
		BeforeEach(func() { w.DB.Set("ann", 100) })

		Context("with a replica that is behind", func() {
			BeforeEach(func() {
				a = w.Start(readingReplica)
				b = w.Neighbour(a, readingReplica)
			})

			DescribeTable("ends in both tiers what was loaded from a lagging replica after", func(write func() error) {
				spend()
				Expect(write()).To(Succeed())
				healAfterLag(a, b)
				b.HoldsInL1("ann", 50)
			},
				Entry("Delete", func() error { return a.Delete(ctx, "ann") }),
				Entry("Clear", func() error { return a.Clear(ctx) }),
				Entry("DeleteTags", func() error { return a.Client.DeleteTags(ctx, "owner:ann") }),
			)

			It("counts the lag from the end of an Update", func() {
				u := a.EnterUpdate("ann")
				time.Sleep(lag / 2)
				spend()
				u.Succeed()
				healAfterLag(a, b)
			})

			Context("with a load that begins within the lag and ends after it", func() {
				var (
					load  *HeldLoad
					early <-chan Outcome[int]
				)
				BeforeEach(func() {
					spend()
					Expect(a.Delete(ctx, "ann")).To(Succeed())
					load = w.DB.Hold()
					early = Async(a.Gold("ann"))
					Eventually(load.Caught).Should(BeClosed())
					time.Sleep(lag)
				})

				It("caches its value in neither tier", func() {
					load.Release()
					Eventually(early).Should(Receive(HaveField("Err", Succeed())))
					Expect(b.Get(ctx, "ann")).To(Equal(50))
					Expect(a.Get(ctx, "ann")).To(Equal(50))
				})

				It("gives its value to no Get that begins after the lag", func() {
					late := Async(a.Gold("ann"))
					time.Sleep(100 * time.Millisecond) // nothing shows that it has joined
					load.Release()
					Eventually(late).Should(Receive(Equal(OK(50))))
				})
			})
		})

		It("still caches within the lag", func() {
			long := func(cfg *WalletConfig) { cfg.ReplicaLag = time.Minute }
			a = w.Start(long)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			a.HoldsInL1("ann", 100)
			w.Neighbour(a, long).HoldsInL1("ann", 100)
			Expect(w.DB.Loads()).To(Equal(1))
		})

		It("leaves alone other keys, and loads that begin after the lag", func() {
			w.DB.Set("bob", 7)
			a = w.Start(func(cfg *WalletConfig) { cfg.ReplicaLag = lag / 5 })
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			Expect(a.Get(ctx, "bob")).To(Equal(7))
			time.Sleep(lag / 4)
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			time.Sleep(lag / 4)
			Expect(a.GetMany(ctx, []string{"ann", "bob"})).To(HaveLen(2))
			Expect(w.DB.Loads()).To(Equal(2))
		})
	})

	OnEachTopology(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("keeps its marker through a Set, failed loads and fills", AlsoReal, func() {
			a := w.Start(func(cfg *WalletConfig) { cfg.ReplicaLag, cfg.L1TTL = time.Minute, 20*time.Millisecond })
			Expect(a.Set(ctx, "ann", 1)).To(Succeed())
			w.DB.Fail(ErrRolledBack)
			Eventually(func() int { Must(a.Get(ctx, "ann")); return w.DB.Loads() }).Should(BeNumerically(">", 0))
			w.DB.Fail(nil)
			for gold := range 2 {
				w.DB.Set("ann", 50+gold)
				Eventually(a.Gold("ann")).Should(Equal(50 + gold))
				Expect(w.Redis.Client.PTTL(ctx, w.Key("ann")).Result()).To(BeNumerically("~", time.Minute, 30*time.Second))
			}
		})

		DescribeTable("holds on an instance that starts when the writer has gone, after", func(write func(*Instance) error) {
			writer := w.Start(readingReplica)
			spend()
			Expect(write(writer)).To(Succeed())
			writer.Link.Cut(testenv.All)
			healAfterLag(w.Start(readingReplica))
		},
			Entry("Delete", func(i *Instance) error { return i.Delete(ctx, "ann") }),
			Entry("Clear", func(i *Instance) error { return i.Clear(ctx) }),
			Entry("DeleteTags", func(i *Instance) error { return i.Client.DeleteTags(ctx, "owner:ann") }),
		)

		It("holds when the writer's process is killed in the middle of an Update", RealOnly, func() {
			// Longer than the dead writer's lock, which keeps readers from the replica at first.
			const longLag = 3 * time.Second
			a := w.Start(readingReplica, func(cfg *WalletConfig) { cfg.ReplicaLag = longLag })
			writer := w.Spawn(StuckWriter, WriterLagVariable+"="+longLag.String())
			Eventually(writer.Out).Should(gbytes.Say("writing"))
			caughtUp.Store(new(time.Now().Add(longLag)))
			writer.Kill()
			Eventually(a.Gold("ann")).WithPolling(50 * time.Millisecond).Should(Equal(50))
		})

		It("holds for a load made without Redis", func() {
			a, b := w.Start(readingReplica), w.Start(readingReplica)
			b.Link.Cut(testenv.All)
			Eventually(b.Client.Stats).Should(HaveField("RedisUp", false))
			spend()
			Expect(b.Delete(ctx, "ann")).To(MatchError(tier.ErrDeferred))
			healAfterLag(b)
			b.Link.Heal()
			b.AwaitHealthy()
			Expect(a.Get(ctx, "ann")).To(Equal(50))
		})
	})
})
