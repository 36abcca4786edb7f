package tiercache_test

import (
	"context"
	"errors"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Warm", func() {
	warmAsync := func(ctx context.Context, i *instance, ids []string) <-chan outcome[int] {
		return async(func() (done int, err error) {
			err = i.Warm(ctx, slices.Values(ids), func(n int) { done = n })
			return done, err
		})
	}
	oneAtATime := func(cfg *walletConfig) { cfg.MaxLoads = 1 }

	onEachMode(func(w *world) {
		It("streams keys to the loader 500 at a time, and reports progress", func() {
			players, a := w.signUp("player", 1200, 5), w.startDirect(w.inBatches)
			var pulled int
			var reports [][2]int
			Expect(a.Warm(ctx, func(yield func(string) bool) {
				for pulled < len(players) {
					if pulled++; !yield(players[pulled-1]) {
						return
					}
				}
			}, func(done int) { reports = append(reports, [2]int{done, pulled}) })).To(Succeed())

			Expect(reports).To(Equal([][2]int{{500, 500}, {1000, 1000}, {1200, 1200}}))
			Expect(a.GetMany(ctx, players)).To(Equal(allHolding(players, 5)))
			Expect(w.batchSizes()).To(Equal([]int{500, 500, 200}))
		})

		It("skips keys that are fresh or repeated, and minds none that does not exist", func() {
			players, a := w.signUp("player", 6, 5), w.start(w.inBatches)
			must(a.GetMany(ctx, players[:4]))
			campaign := slices.Values(slices.Concat(players, players, []string{"nobody"}))
			Expect(a.Warm(ctx, campaign, nil)).To(Succeed())
			Expect(a.Warm(ctx, campaign, nil)).To(Succeed())
			Expect(w.db.batches()).To(Equal([][]string{players[:4], {players[4], players[5], "nobody"}}))
		})

		It("reloads keys that are stale", func() {
			const life = 100 * time.Millisecond
			players, a := w.signUp("player", 3, 5), w.start(w.inBatches, func(cfg *walletConfig) { cfg.RefreshAfter = life })
			Expect(a.Warm(ctx, slices.Values(players), nil)).To(Succeed())
			time.Sleep(life)
			Expect(a.Warm(ctx, slices.Values(players), nil)).To(Succeed())
			Expect(w.db.batches()).To(Equal([][]string{players, players}))
		})

		It("uses half of MaxLoads, so that a live read need not wait", func() {
			w.db.set("ann", 7)
			players, a := w.signUp("player", 20, 5), w.start(func(cfg *walletConfig) { cfg.MaxLoads = 4 })
			w.db.hold()
			second := w.db.hold()
			warming := warmAsync(ctx, a, players)
			Eventually(second.caught).Should(BeClosed())
			Consistently(w.db.loads).Should(Equal(2))
			Expect(a.Get(ctx, "ann")).To(Equal(7))

			w.db.releaseAll()
			Eventually(warming).Should(Receive(Equal(ok(20))))
		})

		It("lets a refresh, and a read of a key that it has yet to reach, go first", func() {
			w.db.set("pinned", 1)
			players, a := w.signUp("player", 20, 5), w.start(oneAtATime)
			must(a.Pin(ctx, "pinned"))
			first := w.db.hold()
			warming := warmAsync(ctx, a, players)
			Eventually(first.caught).Should(BeClosed())
			live := players[0]
			if w.db.batches()[1][0] == live {
				live = players[1]
			}
			Expect(a.Delete(ctx, "pinned")).To(Succeed())
			read := async(a.gold(live))
			Consistently(w.db.loads, time.Second).Should(Equal(2), "which gives both the time to queue")

			first.release()
			Eventually(read).Should(Receive(Equal(ok(5))))
			Eventually(warming).Should(Receive(Equal(ok(20))))
			Expect(w.db.batches()[2:4]).To(Equal([][]string{{live}, {"pinned"}}))
		})

		It("keeps to LoadRate, and waits for it past LoadTimeout", func() {
			players := w.signUp("player", 13, 5)
			a := w.start(func(cfg *walletConfig) { cfg.LoadRate, cfg.LoadTimeout = 8, time.Second })
			began := time.Now()
			Expect(a.Warm(ctx, slices.Values(players), nil)).To(Succeed())
			Expect(time.Since(began)).To(BeNumerically(">=", 12*time.Second/8-time.Millisecond))
			Expect(w.keysLoaded()).To(ConsistOf(players))
		})

		It("stops when cancelled, and starts no more loads", func() {
			players, a, load := w.signUp("player", 600, 5), w.startDirect(oneAtATime), w.db.hold()
			campaign, cancel := context.WithCancel(ctx)
			warming := warmAsync(campaign, a, players)
			Eventually(load.caught).Should(BeClosed())
			cancel()
			Eventually(warming).Should(Receive(Equal(outcome[int]{0, context.Canceled})))
			Consistently(w.db.loads).Should(Equal(1))
			load.release()
			Consistently(w.db.loads).Should(Equal(1))
		})

		It("stops at the loader's first error, and a second call does only the rest", func() {
			players, a, broken := w.signUp("player", 1100, 5), w.startDirect(w.inBatches), errors.New("the database is down")
			Expect(a.Warm(ctx, slices.Values(players), func(int) { w.db.fail(broken) })).To(MatchError(broken))
			w.db.fail(nil)
			Expect(a.Warm(ctx, slices.Values(players), nil)).To(Succeed())
			Expect(w.db.batches()).To(Equal([][]string{players[:500], players[500:1000], players[500:1000], players[1000:]}))
		})

		It("does not bring back a value that was deleted while it loaded", func() {
			players, a, load := w.signUp("player", 2, 100), w.start(w.inBatches), w.db.hold()
			warming := warmAsync(ctx, a, players)
			Eventually(load.caught).Should(BeClosed())
			w.db.set(players[0], 50)
			Expect(a.Delete(ctx, players[0])).To(Succeed())
			load.release()
			Eventually(warming).Should(Receive(Equal(ok(2))))
			Expect(a.Get(ctx, players[0])).To(Equal(50))
		})

		It("refuses a nil iterator, and a closed cache", func() {
			a := w.start()
			Expect(a.Warm(ctx, nil, nil)).To(MatchError(ContainSubstring("slices.Values")))
			Expect(a.Close(ctx)).To(Succeed())
			Expect(a.Warm(ctx, slices.Values([]string{"ann"}), nil)).To(MatchError(tier.ErrClosed))
		})
	})

	onEachTopology(func(w *world) {
		It("fills Redis for every instance, and puts nothing in L1", func() {
			players, a, b := w.signUp("player", 50, 5), w.start(w.inBatches), w.start(w.inBatches)
			Expect(a.Warm(ctx, slices.Values(players), nil)).To(Succeed())
			Expect(a.Warm(ctx, slices.Values(players), nil)).To(Succeed())
			Expect(a.Stats().L1Entries).To(BeZero())
			Expect(b.GetMany(ctx, players)).To(Equal(allHolding(players, 5)))
			Expect(w.db.loads()).To(Equal(1))
		})

		It("passes over a key that another instance is loading", func() {
			players, a, b, load := w.signUp("player", 3, 5), w.start(w.inBatches), w.start(w.inBatches), w.db.hold()
			async(b.gold(players[0]))
			Eventually(load.caught).Should(BeClosed())
			Eventually(warmAsync(ctx, a, players)).Should(Receive(Equal(ok(3))))
			Expect(w.db.batches()).To(Equal([][]string{players[:1], players[1:]}))
		})

		It("returns ErrUnavailable when Redis goes away, and then loads nothing", func() {
			players, a, load := w.signUp("player", 3, 5), w.startWithoutRetries(w.inBatches), w.db.hold()
			warming := warmAsync(ctx, a, players)
			Eventually(load.caught).Should(BeClosed())
			a.cutOffFromRedis()
			load.release()
			Eventually(warming).Should(Receive(HaveField("Err", MatchError(tier.ErrUnavailable))))
			Expect(a.Warm(ctx, slices.Values(players), nil)).To(MatchError(tier.ErrUnavailable))
			Expect(w.db.loads()).To(Equal(1))
		})
	})

	// What L1 keeps does not depend on the topology, and these are large.
	DescribeTable("leaves 1,000 keys in steady use in L1 through 50,000 warmed keys and 15,000 made-up ids",
		func(local bool) {
			w := newWorld(nil)
			if !local {
				w = ownWorld(testenv.Standalone)
			}
			online, returning := w.signUp("online", 1000, 5), w.signUp("returning", 50_000, 5)
			a := w.startDirect(w.inBatches, func(cfg *walletConfig) { cfg.L1Entries = 10_000 })
			var asked, hits uint64
			play := func() {
				before := a.Stats().L1Hits
				Expect(a.GetMany(ctx, online)).To(HaveLen(len(online)))
				asked, hits = asked+uint64(len(online)), hits+a.Stats().L1Hits-before
			}
			for range 3 {
				must(a.GetMany(ctx, online))
			}

			loads := w.db.loads()
			Expect(a.Warm(ctx, slices.Values(returning), func(done int) {
				if done%2500 == 0 {
					play()
				}
			})).To(Succeed())
			Expect(w.db.loads() - loads).To(BeNumerically("~", 100, 5))
			Expect(hits).To(BeNumerically(">=", asked*95/100))

			// No read falls in the flood, so that nothing is brought back by being used.
			Expect(a.GetMany(ctx, idsLike("made-up", 15_000))).To(BeEmpty())
			asked, hits = 0, 0
			play()
			Expect(hits).To(BeNumerically(">=", 950))
		},
		Entry("with Redis", Label("standalone"), false),
		Entry("with LocalOnly", Label("local"), true),
	)
})
