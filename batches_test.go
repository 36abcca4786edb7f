package tiercache_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("GetMany", func() {
	errBroken := errors.New("the database is down")

	onEachMode(func(w *world) {
		It("loads 100 cold keys in one call, and then has them in L1", func() {
			friends, a := w.signUp("friend", 100, 5), w.start(w.inBatches)
			Expect(a.GetMany(ctx, friends)).To(Equal(allHolding(friends, 5)))
			Expect(a.GetMany(ctx, friends)).To(Equal(allHolding(friends, 5)))
			Expect(w.batchSizes()).To(Equal([]int{100}))
			Expect(a.Stats()).To(And(HaveField("Misses", BeEquivalentTo(100)), HaveField("L1Hits", BeEquivalentTo(100))))
		})

		It("loads a repeated key once, and leaves out and remembers those that do not exist", func() {
			w.db.set("ann", 0)
			a := w.start(w.inBatches)
			Expect(a.GetMany(ctx, []string{"ann", "nobody", "ann"})).To(Equal(map[string]int{"ann": 0}))
			Expect(a.Get(ctx, "nobody")).Error().To(MatchError(tier.ErrNotFound))
			Expect(a.GetMany(ctx, nil)).To(BeEmpty())
			Expect(w.db.batches()).To(Equal([][]string{{"ann", "nobody"}}))
		})

		It("splits a large request into batches of 500", func() {
			players, a := w.signUp("player", 1200, 5), w.startDirect(w.inBatches)
			Expect(a.GetMany(ctx, players)).To(Equal(allHolding(players, 5)))
			Expect(w.batchSizes()).To(ConsistOf(500, 500, 200))
		})

		It("works with Load alone, as Get does with LoadMany alone", func() {
			friends := w.signUp("friend", 20, 5)
			Expect(w.start().GetMany(ctx, friends)).To(Equal(allHolding(friends, 5)))
			Expect(w.batchSizes()).To(And(HaveLen(20), HaveEach(1)))

			w.db.set("ann", 7)
			Expect(w.start(w.inBatches).Get(ctx, "ann")).To(Equal(7))
		})

		It("lets a loader reorder the keys that it is given", func() {
			w.db.set("ann", 1)
			w.db.set("bob", 2)
			a := w.start(func(cfg *walletConfig) {
				cfg.LoadMany = func(ctx context.Context, ids []string) (map[string]int, error) {
					slices.Reverse(ids)
					return w.db.loadMany(ctx, ids)
				}
			})
			Expect(a.GetMany(ctx, []string{"ann", "bob"})).To(Equal(map[string]int{"ann": 1, "bob": 2}))
		})

		It("shares a key's load with a Get that came first", func() {
			friends, a, load := w.signUp("friend", 3, 5), w.start(w.inBatches), w.db.hold()
			single := async(a.gold(friends[0]))
			Eventually(load.caught).Should(BeClosed())
			batch := a.getManyAsync(ctx, friends...)
			Eventually(w.db.loads).Should(Equal(2))
			load.release()

			Eventually(single).Should(Receive(Equal(ok(5))))
			Eventually(batch).Should(Receive(Equal(ok(allHolding(friends, 5)))))
			Expect(w.keysLoaded()).To(Equal(friends))
		})

		It("returns what it has with the loader's error, and caches no failure", func() {
			friends, a := w.signUp("friend", 4, 5), w.start(w.inBatches)
			must(a.GetMany(ctx, friends[:2]))
			w.db.fail(errBroken)
			found, err := a.GetMany(ctx, friends)
			Expect(err).To(MatchError(errBroken))
			Expect(found).To(Equal(allHolding(friends[:2], 5)))

			w.db.fail(nil)
			Expect(a.GetMany(ctx, friends)).To(Equal(allHolding(friends, 5)))
		})

		It("asks Fallback for each key whose load failed", func() {
			friends := w.signUp("friend", 3, 5)
			a := w.start(w.inBatches, func(cfg *walletConfig) {
				cfg.Fallback = func(context.Context, string, error) (int, error) { return -1, nil }
			})
			must(a.Get(ctx, friends[0]))
			w.db.fail(errBroken)
			Expect(a.GetMany(ctx, friends)).To(Equal(map[string]int{friends[0]: 5, friends[1]: -1, friends[2]: -1}))
		})

		It("answers the other keys when one is too long", func() {
			friends, a := w.signUp("friend", 2, 5), w.start(w.inBatches)
			found, err := a.GetMany(ctx, append([]string{strings.Repeat("x", 2000)}, friends...))
			Expect(err).To(MatchError(ContainSubstring("key")))
			Expect(found).To(Equal(allHolding(friends, 5)))
		})

		It("returns what it has when its caller leaves, and the load goes on", func() {
			friends, a := w.signUp("friend", 4, 5), w.start(w.inBatches)
			must(a.Get(ctx, friends[0]))
			load := w.db.hold()
			request, cancel := context.WithCancel(ctx)
			batch := a.getManyAsync(request, friends...)
			Eventually(load.caught).Should(BeClosed())
			cancel()
			Eventually(batch).Should(Receive(Equal(outcome[map[string]int]{allHolding(friends[:1], 5), context.Canceled})))

			load.release()
			Expect(a.GetMany(ctx, friends)).To(Equal(allHolding(friends, 5)))
			Expect(w.keysLoaded()).To(Equal(friends))
		})

		It("keeps all of a batch but the key that was deleted while it loaded", func() {
			friends, a, load := w.signUp("friend", 3, 100), w.start(w.inBatches), w.db.hold()
			batch := a.getManyAsync(ctx, friends...)
			Eventually(load.caught).Should(BeClosed())
			w.db.set(friends[1], 50)
			Expect(a.Delete(ctx, friends[1])).To(Succeed())
			load.release()
			Eventually(batch).Should(Receive(HaveField("Err", Succeed())))

			Expect(a.GetMany(ctx, friends)).To(Equal(map[string]int{friends[0]: 100, friends[1]: 50, friends[2]: 100}))
			Expect(w.db.batches()).To(Equal([][]string{friends, {friends[1]}}))
		})

		It("serves stale keys at once, and refreshes them in one batch", func() {
			const life = 300 * time.Millisecond
			friends := w.signUp("friend", 100, 5)
			shortLived := func(cfg *walletConfig) { cfg.RefreshAfter = life }
			a := w.start(w.inBatches, shortLived)
			must(a.GetMany(ctx, friends))
			if w.redis != nil { // after a slow fill, the first L1 holds some as stale for a second without asking
				a = w.start(w.inBatches, shortLived)
			}
			w.payAll(friends, 6)
			refresh := w.db.hold()
			time.Sleep(life)

			Expect(a.GetMany(ctx, friends)).To(Equal(allHolding(friends, 5)))
			Eventually(refresh.caught).Should(BeClosed())
			Consistently(w.batchSizes).Should(Equal([]int{100, 100}))
			refresh.release()
			Eventually(a.GetMany).WithArguments(ctx, friends).Should(Equal(allHolding(friends, 6)))
		})

		It("reads its own key uncached inside an Update, and the others as usual", func() {
			friends, a := w.signUp("friend", 3, 5), w.start(w.inBatches)
			Expect(a.Update(ctx, friends[0], func(ctx context.Context) error {
				Expect(a.GetMany(ctx, friends)).To(Equal(allHolding(friends, 5)))
				w.db.set(friends[0], 6)
				return nil
			})).To(Succeed())
			Expect(a.Get(ctx, friends[0])).To(Equal(6))
			Expect(a.answeredBy(friends[1])).To(Equal(tier.SourceL1))
		})
	})

	onEachTopology(func(w *world) {
		It("loads only the keys that neither tier has", func() {
			friends, a, b := w.signUp("friend", 9, 5), w.start(w.inBatches), w.start(w.inBatches)
			must(a.GetMany(ctx, friends[:3]))
			must(b.GetMany(ctx, friends[3:6]))
			Expect(a.GetMany(ctx, friends)).To(Equal(allHolding(friends, 5)))
			Expect(w.db.batches()).To(Equal([][]string{friends[:3], friends[3:6], friends[6:]}))
		})

		It("needs a few round trips for 100 cold keys", func() {
			friends, a := w.signUp("friend", 100, 5), w.start(w.inBatches)
			must(a.GetMany(ctx, idsLike("loads-the-scripts", 30)))
			traffic := a.link.Record(testenv.KeyPrefix(w.key("friend")))
			must(a.GetMany(ctx, friends))
			// To read, lease and fill; the reads spread over the round trips that are free to start.
			Expect(traffic.RoundTrips()).To(And(BeNumerically(">=", 3), BeNumerically("<=", 12*len(w.redis.Masters()))))
		})

		It("leases each key, so that a Get elsewhere waits for the batch", func() {
			friends, a, b, load := w.signUp("friend", 10, 5), w.start(w.inBatches), w.start(w.inBatches), w.db.hold()
			batch := a.getManyAsync(ctx, friends...)
			Eventually(load.caught).Should(BeClosed())
			asked := b.link.Capture(testenv.Script("acquire"))
			single := async(b.gold(friends[7]))
			Eventually(asked.Answered()).Should(BeClosed())
			load.release()

			Eventually(single).Should(Receive(Equal(ok(5))))
			Eventually(batch).Should(Receive(HaveField("Err", Succeed())))
			Expect(w.db.loads()).To(Equal(1))
		})

		It("neither deadlocks nor loads twice when each of two batches needs keys that the other holds", func() {
			friends, a, b := w.signUp("friend", 10, 5), w.start(w.inBatches), w.start(w.inBatches)
			first, second := w.db.hold(), w.db.hold()
			fromA := a.getManyAsync(ctx, friends[:6]...)
			Eventually(first.caught).Should(BeClosed())
			fromB := b.getManyAsync(ctx, friends...)
			Eventually(second.caught).Should(BeClosed(), "B loads its share without waiting for A's")
			crossing := a.getManyAsync(ctx, friends...)
			second.release()
			first.release()

			Eventually(fromA).Should(Receive(Equal(ok(allHolding(friends[:6], 5)))))
			Eventually(fromB).Should(Receive(Equal(ok(allHolding(friends, 5)))))
			Eventually(crossing).Should(Receive(Equal(ok(allHolding(friends, 5)))))
			Expect(w.db.batches()).To(Equal([][]string{friends[:6], friends[6:]}))
		})

		It("loads each key once when two instances ask for the same keys in opposite orders", func() {
			players, a, b := w.signUp("player", 200, 5), w.startDirect(w.inBatches), w.startDirect(w.inBatches)
			backward := slices.Clone(players)
			slices.Reverse(backward)
			fromA, fromB := a.getManyAsync(ctx, players...), b.getManyAsync(ctx, backward...)
			Eventually(fromA).Should(Receive(Equal(ok(allHolding(players, 5)))))
			Eventually(fromB).Should(Receive(Equal(ok(allHolding(players, 5)))))
			Expect(w.keysLoaded()).To(Equal(slices.Sorted(slices.Values(players))))
		})

		It("loads only the missing keys, still in one call, while Redis is away", func() {
			friends, a := w.signUp("friend", 100, 5), w.startWithoutRetries(w.inBatches)
			must(a.GetMany(ctx, friends[:40]))
			a.cutOffFromRedis()
			Expect(a.GetMany(ctx, friends)).To(Equal(allHolding(friends, 5)))
			Expect(a.GetMany(ctx, friends)).To(Equal(allHolding(friends, 5)))
			Expect(w.db.batches()).To(Equal([][]string{friends[:40], friends[40:]}))
		})
	})
})
