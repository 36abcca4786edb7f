package loading_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("GetMany", func() {
	errBroken := errors.New("the database is down")

	OnEachMode(func(w *World) {
		It("loads 100 cold keys in one call, and then has them in L1", func() {
			friends, a := w.SignUp("friend", 100, 5), w.Start(w.InBatches)
			Expect(a.GetMany(ctx, friends)).To(Equal(AllHolding(friends, 5)))
			Expect(a.GetMany(ctx, friends)).To(Equal(AllHolding(friends, 5)))
			Expect(w.BatchSizes()).To(Equal([]int{100}))
			Expect(a.Stats()).To(And(HaveField("Misses", BeEquivalentTo(100)), HaveField("L1Hits", BeEquivalentTo(100))))
		})

		It("loads a repeated key once, and leaves out and remembers those that do not exist", func() {
			w.DB.Set("ann", 0)
			a := w.Start(w.InBatches)
			Expect(a.GetMany(ctx, []string{"ann", "nobody", "ann"})).To(Equal(map[string]int{"ann": 0}))
			Expect(a.Get(ctx, "nobody")).Error().To(MatchError(tier.ErrNotFound))
			Expect(a.GetMany(ctx, nil)).To(BeEmpty())
			Expect(w.DB.Batches()).To(Equal([][]string{{"ann", "nobody"}}))
		})

		It("splits a large request into batches of 500", func() {
			players, a := w.SignUp("player", 1200, 5), w.StartDirect(w.InBatches)
			Expect(a.GetMany(ctx, players)).To(Equal(AllHolding(players, 5)))
			Expect(w.BatchSizes()).To(ConsistOf(500, 500, 200))
		})

		It("works with Load alone, as Get does with LoadMany alone", func() {
			friends := w.SignUp("friend", 20, 5)
			Expect(w.Start().GetMany(ctx, friends)).To(Equal(AllHolding(friends, 5)))
			Expect(w.BatchSizes()).To(And(HaveLen(20), HaveEach(1)))

			w.DB.Set("ann", 7)
			Expect(w.Start(w.InBatches).Get(ctx, "ann")).To(Equal(7))
		})

		It("lets a loader reorder the keys that it is given", func() {
			w.DB.Set("ann", 1)
			w.DB.Set("bob", 2)
			a := w.Start(func(cfg *WalletConfig) {
				cfg.LoadMany = func(ctx context.Context, ids []string) (map[string]int, error) {
					slices.Reverse(ids)
					return w.DB.LoadMany(ctx, ids)
				}
			})
			Expect(a.GetMany(ctx, []string{"ann", "bob"})).To(Equal(map[string]int{"ann": 1, "bob": 2}))
		})

		It("shares a key's load with a Get that came first", func() {
			friends, a, load := w.SignUp("friend", 3, 5), w.Start(w.InBatches), w.DB.Hold()
			single := Async(a.Gold(friends[0]))
			Eventually(load.Caught).Should(BeClosed())
			batch := a.GetManyAsync(ctx, friends...)
			Eventually(w.DB.Loads).Should(Equal(2))
			load.Release()

			Eventually(single).Should(Receive(Equal(OK(5))))
			Eventually(batch).Should(Receive(Equal(OK(AllHolding(friends, 5)))))
			Expect(w.KeysLoaded()).To(Equal(friends))
		})

		It("returns what it has with the loader's error, and caches no failure", func() {
			friends, a := w.SignUp("friend", 4, 5), w.Start(w.InBatches)
			Must(a.GetMany(ctx, friends[:2]))
			w.DB.Fail(errBroken)
			found, err := a.GetMany(ctx, friends)
			Expect(err).To(MatchError(errBroken))
			Expect(found).To(Equal(AllHolding(friends[:2], 5)))

			w.DB.Fail(nil)
			Expect(a.GetMany(ctx, friends)).To(Equal(AllHolding(friends, 5)))
		})

		It("takes ErrNotFound for a failure of several keys, since it names no row", func() {
			friends, a := w.SignUp("friend", 3, 5), w.Start(w.InBatches)
			w.DB.Fail(errors.Join(errBroken, tier.ErrNotFound))
			_, err := a.GetMany(ctx, friends)
			Expect(err).To(And(MatchError(errBroken), Not(MatchError(tier.ErrNotFound))))
			Expect(a.Get(ctx, "nobody")).Error().To(MatchError(tier.ErrNotFound))

			w.DB.Fail(nil)
			Expect(a.GetMany(ctx, friends)).To(Equal(AllHolding(friends, 5)))
		})

		It("asks Fallback for each key whose load failed", func() {
			friends := w.SignUp("friend", 3, 5)
			a := w.Start(w.InBatches, func(cfg *WalletConfig) {
				cfg.Fallback = func(context.Context, string, error) (int, error) { return -1, nil }
			})
			Must(a.Get(ctx, friends[0]))
			w.DB.Fail(errBroken)
			Expect(a.GetMany(ctx, friends)).To(Equal(map[string]int{friends[0]: 5, friends[1]: -1, friends[2]: -1}))
		})

		It("answers the other keys when one is too long", func() {
			friends, a := w.SignUp("friend", 2, 5), w.Start(w.InBatches)
			found, err := a.GetMany(ctx, append([]string{strings.Repeat("x", 2000)}, friends...))
			Expect(err).To(MatchError(ContainSubstring("key")))
			Expect(found).To(Equal(AllHolding(friends, 5)))
		})

		It("returns what it has when its caller leaves, and the load goes on", func() {
			friends, a := w.SignUp("friend", 4, 5), w.Start(w.InBatches)
			Must(a.Get(ctx, friends[0]))
			load := w.DB.Hold()
			request, cancel := context.WithCancel(ctx)
			batch := a.GetManyAsync(request, friends...)
			Eventually(load.Caught).Should(BeClosed())
			cancel()
			Eventually(batch).Should(Receive(Equal(Outcome[map[string]int]{Value: AllHolding(friends[:1], 5), Err: context.Canceled})))

			load.Release()
			Expect(a.GetMany(ctx, friends)).To(Equal(AllHolding(friends, 5)))
			Expect(w.KeysLoaded()).To(Equal(friends))
		})

		It("keeps all of a batch but the key that was deleted while it loaded", func() {
			friends, a, load := w.SignUp("friend", 3, 100), w.Start(w.InBatches), w.DB.Hold()
			batch := a.GetManyAsync(ctx, friends...)
			Eventually(load.Caught).Should(BeClosed())
			w.DB.Set(friends[1], 50)
			Expect(a.Delete(ctx, friends[1])).To(Succeed())
			load.Release()
			Eventually(batch).Should(Receive(HaveField("Err", Succeed())))

			Expect(a.GetMany(ctx, friends)).To(Equal(map[string]int{friends[0]: 100, friends[1]: 50, friends[2]: 100}))
			Expect(w.DB.Batches()).To(Equal([][]string{friends, {friends[1]}}))
		})

		It("serves stale keys at once, and refreshes them in one batch", func() {
			const life = 300 * time.Millisecond
			friends := w.SignUp("friend", 100, 5)
			shortLived := func(cfg *WalletConfig) { cfg.RefreshAfter = life }
			a := w.Start(w.InBatches, shortLived)
			Must(a.GetMany(ctx, friends))
			if w.Redis != nil { // after a slow fill, the first L1 holds some as stale for a second without asking
				a = w.Start(w.InBatches, shortLived)
			}
			w.PayAll(friends, 6)
			refresh := w.DB.Hold()
			time.Sleep(life)

			Expect(a.GetMany(ctx, friends)).To(Equal(AllHolding(friends, 5)))
			Eventually(refresh.Caught).Should(BeClosed())
			Consistently(w.BatchSizes).Should(Equal([]int{100, 100}))
			refresh.Release()
			Eventually(a.GetMany).WithArguments(ctx, friends).Should(Equal(AllHolding(friends, 6)))
		})

		It("reads its own key uncached inside an Update, and the others as usual", func() {
			friends, a := w.SignUp("friend", 3, 5), w.Start(w.InBatches)
			Expect(a.Update(ctx, friends[0], func(ctx context.Context) error {
				Expect(a.GetMany(ctx, friends)).To(Equal(AllHolding(friends, 5)))
				w.DB.Set(friends[0], 6)
				return nil
			})).To(Succeed())
			Expect(a.Get(ctx, friends[0])).To(Equal(6))
			Eventually(a.Stats).Should(HaveField("L1Entries", BeEquivalentTo(len(friends))), "by a load in the background")
		})
	})

	OnEachTopology(func(w *World) {
		It("loads only the keys that neither tier has", func() {
			friends, a, b := w.SignUp("friend", 9, 5), w.Start(w.InBatches), w.Start(w.InBatches)
			Must(a.GetMany(ctx, friends[:3]))
			Must(b.GetMany(ctx, friends[3:6]))
			Expect(a.GetMany(ctx, friends)).To(Equal(AllHolding(friends, 5)))
			Expect(w.DB.Batches()).To(Equal([][]string{friends[:3], friends[3:6], friends[6:]}))
		})

		It("needs a few round trips for 100 cold keys", func() {
			friends, a := w.SignUp("friend", 100, 5), w.Start(w.InBatches)
			Must(a.GetMany(ctx, IDsLike("loads-the-scripts", 30)))
			traffic := a.Link.Record(testenv.KeyPrefix(w.Key("friend")))
			Must(a.GetMany(ctx, friends))
			w.AwaitFills(friends...)
			// To read, lease and fill; the reads spread over the round trips that are free to start.
			Expect(traffic.RoundTrips()).To(And(BeNumerically(">=", 3), BeNumerically("<=", 12*w.Redis.Shards())))
		})

		It("leases each key, so that a Get elsewhere waits for the batch", func() {
			friends, a, b, load := w.SignUp("friend", 10, 5), w.Start(w.InBatches), w.Start(w.InBatches), w.DB.Hold()
			batch := a.GetManyAsync(ctx, friends...)
			Eventually(load.Caught).Should(BeClosed())
			asked := b.Link.Capture(testenv.Script("acquire"))
			single := Async(b.Gold(friends[7]))
			Eventually(asked.Answered()).Should(BeClosed())
			load.Release()

			Eventually(single).Should(Receive(Equal(OK(5))))
			Eventually(batch).Should(Receive(HaveField("Err", Succeed())))
			Expect(w.DB.Loads()).To(Equal(1))
		})

		It("neither deadlocks nor loads twice when each of two batches needs keys that the other holds", func() {
			friends, a, b := w.SignUp("friend", 10, 5), w.Start(w.InBatches), w.Start(w.InBatches)
			first, second := w.DB.Hold(), w.DB.Hold()
			fromA := a.GetManyAsync(ctx, friends[:6]...)
			Eventually(first.Caught).Should(BeClosed())
			fromB := b.GetManyAsync(ctx, friends...)
			Eventually(second.Caught).Should(BeClosed(), "B loads its share without waiting for A's")
			crossing := a.GetManyAsync(ctx, friends...)
			second.Release()
			first.Release()

			Eventually(fromA).Should(Receive(Equal(OK(AllHolding(friends[:6], 5)))))
			Eventually(fromB).Should(Receive(Equal(OK(AllHolding(friends, 5)))))
			Eventually(crossing).Should(Receive(Equal(OK(AllHolding(friends, 5)))))
			Expect(w.DB.Batches()).To(Equal([][]string{friends[:6], friends[6:]}))
		})

		It("loads each key once when two instances ask for the same keys in opposite orders", func() {
			players, a, b := w.SignUp("player", 200, 5), w.StartDirect(w.InBatches), w.StartDirect(w.InBatches)
			backward := slices.Clone(players)
			slices.Reverse(backward)
			fromA, fromB := a.GetManyAsync(ctx, players...), b.GetManyAsync(ctx, backward...)
			Eventually(fromA).Should(Receive(Equal(OK(AllHolding(players, 5)))))
			Eventually(fromB).Should(Receive(Equal(OK(AllHolding(players, 5)))))
			Expect(w.KeysLoaded()).To(Equal(slices.Sorted(slices.Values(players))))
		})

		It("loads only the missing keys, still in one call, while Redis is away", func() {
			friends, a := w.SignUp("friend", 100, 5), w.StartWithoutRetries(w.InBatches)
			Must(a.GetMany(ctx, friends[:40]))
			a.CutOffFromRedis()
			Expect(a.GetMany(ctx, friends)).To(Equal(AllHolding(friends, 5)))
			Expect(a.GetMany(ctx, friends)).To(Equal(AllHolding(friends, 5)))
			Expect(w.DB.Batches()).To(Equal([][]string{friends[:40], friends[40:]}))
		})
	})
})
