package tiercache_test

import (
	"context"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("ReplicaLag", func() {
	const lag = 600 * time.Millisecond

	// The replica shows 100 until a little under the lag after the spend, and 50 from then on. As it
	// goes by the clock, a slow machine can miss the old value but cannot fail a spec.
	var caughtUp atomic.Pointer[time.Time]
	BeforeEach(func() { caughtUp.Store(nil) })
	spend := func() { caughtUp.Store(new(time.Now().Add(lag * 4 / 5))) }
	readingReplica := func(cfg *walletConfig) {
		query := cfg.Load // for its count and its holds
		cfg.ReplicaLag, cfg.Load = lag, func(ctx context.Context, id string) (int, error) {
			gold := 100
			if at := caughtUp.Load(); at != nil && time.Now().After(*at) {
				gold = 50
			}
			_, err := query(ctx, id)
			return gold, err
		}
		taggedByOwner(cfg)
	}

	// healAfterLag lets each instance cache what the replica has, and expects that to end with the lag.
	healAfterLag := func(instances ...*instance) {
		GinkgoHelper()
		for _, i := range instances {
			must(i.Get(ctx, "ann"))
		}
		time.Sleep(lag)
		for _, i := range instances {
			Expect(i.Lookup(ctx, "ann")).To(And(HaveField("Value", 50), HaveField("Stale", false)))
		}
	}

	onEachMode(func(w *world) {
		var a, b *instance
		BeforeEach(func() { w.db.set("ann", 100) })

		Context("with a replica that is behind", func() {
			BeforeEach(func() {
				a = w.start(readingReplica)
				b = w.neighbour(a, readingReplica)
			})

			DescribeTable("ends in both tiers what was loaded from a lagging replica after", func(write func() error) {
				spend()
				Expect(write()).To(Succeed())
				healAfterLag(a, b)
				b.holdsInL1("ann", 50)
			},
				Entry("Delete", func() error { return a.Delete(ctx, "ann") }),
				Entry("Clear", func() error { return a.Clear(ctx) }),
				Entry("DeleteTags", func() error { return a.client.DeleteTags(ctx, "owner:ann") }),
			)

			It("counts the lag from the end of an Update", func() {
				u := a.enterUpdate("ann")
				time.Sleep(lag / 2)
				spend()
				u.succeed()
				healAfterLag(a, b)
			})

			Context("with a load that begins within the lag and ends after it", func() {
				var (
					load  *heldLoad
					early <-chan outcome[int]
				)
				BeforeEach(func() {
					spend()
					Expect(a.Delete(ctx, "ann")).To(Succeed())
					load = w.db.hold()
					early = async(a.gold("ann"))
					Eventually(load.caught).Should(BeClosed())
					time.Sleep(lag)
				})

				It("caches its value in neither tier", func() {
					load.release()
					Eventually(early).Should(Receive(HaveField("Err", Succeed())))
					Expect(b.Get(ctx, "ann")).To(Equal(50))
					Expect(a.Get(ctx, "ann")).To(Equal(50))
				})

				It("gives its value to no Get that begins after the lag", func() {
					late := async(a.gold("ann"))
					time.Sleep(100 * time.Millisecond) // nothing shows that it has joined
					load.release()
					Eventually(late).Should(Receive(Equal(ok(50))))
				})
			})
		})

		It("still caches within the lag", func() {
			long := func(cfg *walletConfig) { cfg.ReplicaLag = time.Minute }
			a = w.start(long)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			a.holdsInL1("ann", 100)
			w.neighbour(a, long).holdsInL1("ann", 100)
			Expect(w.db.loads()).To(Equal(1))
		})

		It("leaves alone other keys, and loads that begin after the lag", func() {
			w.db.set("bob", 7)
			a = w.start(func(cfg *walletConfig) { cfg.ReplicaLag = lag / 5 })
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			Expect(a.Get(ctx, "bob")).To(Equal(7))
			time.Sleep(lag / 4)
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			time.Sleep(lag / 4)
			Expect(a.GetMany(ctx, []string{"ann", "bob"})).To(HaveLen(2))
			Expect(w.db.loads()).To(Equal(2))
		})
	})

	onEachTopology(func(w *world) {
		BeforeEach(func() { w.db.set("ann", 100) })

		It("keeps its marker through a Set, failed loads and fills", func() {
			a := w.start(func(cfg *walletConfig) { cfg.ReplicaLag, cfg.L1TTL = time.Minute, 20*time.Millisecond })
			Expect(a.Set(ctx, "ann", 1)).To(Succeed())
			w.db.fail(errRolledBack)
			Eventually(func() int { must(a.Get(ctx, "ann")); return w.db.loads() }).Should(BeNumerically(">", 0))
			w.db.fail(nil)
			for gold := range 2 {
				w.db.set("ann", 50+gold)
				Eventually(a.gold("ann")).Should(Equal(50 + gold))
				Expect(w.redis.Client.PTTL(ctx, w.key("ann")).Result()).To(BeNumerically("~", time.Minute, 30*time.Second))
			}
		})

		DescribeTable("holds on an instance that starts when the writer has gone, after", func(write func(*instance) error) {
			writer := w.start(readingReplica)
			spend()
			Expect(write(writer)).To(Succeed())
			writer.link.Cut(testenv.All)
			healAfterLag(w.start(readingReplica))
		},
			Entry("Delete", func(i *instance) error { return i.Delete(ctx, "ann") }),
			Entry("Clear", func(i *instance) error { return i.Clear(ctx) }),
			Entry("DeleteTags", func(i *instance) error { return i.client.DeleteTags(ctx, "owner:ann") }),
		)

		It("holds when the writer's process is killed in the middle of an Update", func() {
			// Longer than the dead writer's lock, which keeps readers from the replica at first.
			const longLag = 3 * time.Second
			a := w.start(readingReplica, func(cfg *walletConfig) { cfg.ReplicaLag = longLag })
			writer := w.spawn(stuckWriter, writerLagVariable+"="+longLag.String())
			Eventually(writer.out).Should(gbytes.Say("writing"))
			caughtUp.Store(new(time.Now().Add(longLag)))
			writer.Kill()
			Eventually(a.gold("ann")).Should(Equal(50))
		})

		It("holds for a load made without Redis", func() {
			a, b := w.start(readingReplica), w.start(readingReplica)
			b.link.Cut(testenv.All)
			Eventually(b.client.Stats).Should(HaveField("RedisUp", false))
			spend()
			Expect(b.Delete(ctx, "ann")).To(MatchError(tier.ErrDeferred))
			healAfterLag(b)
			b.link.Heal()
			b.awaitHealthy()
			Expect(a.Get(ctx, "ann")).To(Equal(50))
		})
	})
})
