package loading_test

import (
	"context"
	"errors"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Warm", func() {
	warmAsync := func(ctx context.Context, i *Instance, ids []string) <-chan Outcome[int] {
		return Async(func() (done int, err error) {
			err = i.Warm(ctx, slices.Values(ids), func(n int) { done = n })
			return done, err
		})
	}
	oneAtATime := func(cfg *WalletConfig) { cfg.MaxLoads = 1 }

	OnEachMode(func(w *World) {
		It("streams keys to the loader 500 at a time, and reports progress", Large, func() {
			players, a := w.SignUp("player", 1200, 5), w.StartDirect(w.InBatches)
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
			Expect(a.GetMany(ctx, players)).To(Equal(AllHolding(players, 5)))
			Expect(w.BatchSizes()).To(Equal([]int{500, 500, 200}))
		})

		It("skips keys that are fresh or repeated, and minds none that does not exist", func() {
			players, a := w.SignUp("player", 6, 5), w.Start(w.InBatches)
			Must(a.GetMany(ctx, players[:4]))
			campaign := slices.Values(slices.Concat(players, players, []string{"nobody"}))
			Expect(a.Warm(ctx, campaign, nil)).To(Succeed())
			Expect(a.Warm(ctx, campaign, nil)).To(Succeed())
			Expect(w.DB.Batches()).To(Equal([][]string{players[:4], {players[4], players[5], "nobody"}}))
		})

		It("reloads keys that are stale", func() {
			const life = 100 * time.Millisecond
			players, a := w.SignUp("player", 3, 5), w.Start(w.InBatches, func(cfg *WalletConfig) { cfg.RefreshAfter = life })
			Expect(a.Warm(ctx, slices.Values(players), nil)).To(Succeed())
			time.Sleep(life)
			Expect(a.Warm(ctx, slices.Values(players), nil)).To(Succeed())
			Expect(w.DB.Batches()).To(Equal([][]string{players, players}))
		})

		It("uses half of MaxLoads, so that a live read need not wait", func() {
			w.DB.Set("ann", 7)
			players, a := w.SignUp("player", 20, 5), w.Start(func(cfg *WalletConfig) { cfg.MaxLoads = 4 })
			w.DB.Hold()
			second := w.DB.Hold()
			warming := warmAsync(ctx, a, players)
			Eventually(second.Caught).Should(BeClosed())
			Consistently(w.DB.Loads).Should(Equal(2))
			Expect(a.Get(ctx, "ann")).To(Equal(7))

			w.DB.ReleaseAll()
			Eventually(warming).Should(Receive(Equal(OK(20))))
		})

		It("lets a refresh, and a read of a key that it has yet to reach, go first", func() {
			w.DB.Set("pinned", 1)
			players, a := w.SignUp("player", 20, 5), w.Start(oneAtATime)
			Must(a.Pin(ctx, "pinned"))
			first := w.DB.Hold()
			warming := warmAsync(ctx, a, players)
			Eventually(first.Caught).Should(BeClosed())
			live := players[0]
			if w.DB.Batches()[1][0] == live {
				live = players[1]
			}
			Expect(a.Delete(ctx, "pinned")).To(Succeed())
			read := Async(a.Gold(live))
			Consistently(w.DB.Loads, time.Second).Should(Equal(2), "which gives both the time to queue")

			first.Release()
			Eventually(read).Should(Receive(Equal(OK(5))))
			Eventually(warming).Should(Receive(Equal(OK(20))))
			Expect(w.DB.Batches()[2:4]).To(Equal([][]string{{live}, {"pinned"}}))
		})

		It("keeps to LoadRate, and waits for it past LoadTimeout", func() {
			players := w.SignUp("player", 13, 5)
			a := w.Start(func(cfg *WalletConfig) { cfg.LoadRate, cfg.LoadTimeout = 8, time.Second })
			began := time.Now()
			Expect(a.Warm(ctx, slices.Values(players), nil)).To(Succeed())
			Expect(time.Since(began)).To(BeNumerically(">=", 12*time.Second/8-time.Millisecond))
			Expect(w.KeysLoaded()).To(ConsistOf(players))
		})

		It("stops when cancelled, and starts no more loads", func() {
			players, a, load := w.SignUp("player", 600, 5), w.StartDirect(oneAtATime), w.DB.Hold()
			campaign, cancel := context.WithCancel(ctx)
			warming := warmAsync(campaign, a, players)
			Eventually(load.Caught).Should(BeClosed())
			cancel()
			Eventually(warming).Should(Receive(Equal(Outcome[int]{Value: 0, Err: context.Canceled})))
			Consistently(w.DB.Loads).Should(Equal(1))
			load.Release()
			Consistently(w.DB.Loads).Should(Equal(1))
		})

		It("stops at the loader's first error, and a second call does only the rest", Large, func() {
			players, a, broken := w.SignUp("player", 1100, 5), w.StartDirect(w.InBatches), errors.New("the database is down")
			Expect(a.Warm(ctx, slices.Values(players), func(int) { w.DB.Fail(broken) })).To(MatchError(broken))
			w.DB.Fail(nil)
			Expect(a.Warm(ctx, slices.Values(players), nil)).To(Succeed())
			Expect(w.DB.Batches()).To(Equal([][]string{players[:500], players[500:1000], players[500:1000], players[1000:]}))
		})

		It("does not bring back a value that was deleted while it loaded", func() {
			players, a, load := w.SignUp("player", 2, 100), w.Start(w.InBatches), w.DB.Hold()
			warming := warmAsync(ctx, a, players)
			Eventually(load.Caught).Should(BeClosed())
			w.DB.Set(players[0], 50)
			Expect(a.Delete(ctx, players[0])).To(Succeed())
			load.Release()
			Eventually(warming).Should(Receive(Equal(OK(2))))
			Expect(a.Get(ctx, players[0])).To(Equal(50))
		})

		It("refuses a nil iterator, and a closed cache", func() {
			a := w.Start()
			Expect(a.Warm(ctx, nil, nil)).To(MatchError(ContainSubstring("slices.Values")))
			Expect(a.Close(ctx)).To(Succeed())
			Expect(a.Warm(ctx, slices.Values([]string{"ann"}), nil)).To(MatchError(tier.ErrClosed))
		})
	})

	OnEachTopology(func(w *World) {
		It("fills Redis for every instance, and puts nothing in L1", func() {
			players, a, b := w.SignUp("player", 50, 5), w.Start(w.InBatches), w.Start(w.InBatches)
			Expect(a.Warm(ctx, slices.Values(players), nil)).To(Succeed())
			Expect(a.Warm(ctx, slices.Values(players), nil)).To(Succeed())
			Expect(a.Stats().L1Entries).To(BeZero())
			Expect(b.GetMany(ctx, players)).To(Equal(AllHolding(players, 5)))
			Expect(w.DB.Loads()).To(Equal(1))
		})

		It("passes over a key that another instance is loading", func() {
			players, a, b, load := w.SignUp("player", 3, 5), w.Start(w.InBatches), w.Start(w.InBatches), w.DB.Hold()
			Async(b.Gold(players[0]))
			Eventually(load.Caught).Should(BeClosed())
			Eventually(warmAsync(ctx, a, players)).Should(Receive(Equal(OK(3))))
			Expect(w.DB.Batches()).To(Equal([][]string{players[:1], players[1:]}))
		})

		It("goes on past a key whose Set was cancelled before Redis confirmed it", func() {
			players, a := w.SignUp("player", 3, 5), w.StartForOutage(w.InBatches)
			unconfirmed := a.Link.Hold(testenv.Key(w.Key(players[1])))
			request, cancel := context.WithCancel(ctx)
			set := BeginWrite(func() error { return a.Set(request, players[1], 5) })
			Eventually(unconfirmed.Caught()).Should(BeClosed())
			cancel()
			Eventually(set).Should(Receive(HaveOccurred()))
			unconfirmed.Release()

			Expect(a.Warm(ctx, slices.Values(players), nil)).To(Succeed())
			loads := w.DB.Loads()
			Expect(w.Start(w.InBatches).GetMany(ctx, players)).To(Equal(AllHolding(players, 5)))
			Expect(w.DB.Loads()).To(Equal(loads))
		})

		It("goes on after one slow reply", func() {
			players, a := w.SignUp("player", 3, 5), w.StartForOutage(w.InBatches)
			slow := a.Link.HoldReply(testenv.KeyPrefix(w.Key("player")))
			Expect(a.Warm(ctx, slices.Values(players), nil)).To(Succeed())
			Expect(slow.Caught()).To(BeClosed())
			Expect(w.KeysLoaded()).To(ContainElements(players))
		})

		It("returns ErrUnavailable when Redis goes away, and then loads nothing", func() {
			players, a, load := w.SignUp("player", 3, 5), w.StartWithoutRetries(w.InBatches), w.DB.Hold()
			warming := warmAsync(ctx, a, players)
			Eventually(load.Caught).Should(BeClosed())
			a.CutOffFromRedis()
			load.Release()
			Eventually(warming).Should(Receive(HaveField("Err", MatchError(tier.ErrUnavailable))))
			Expect(a.Warm(ctx, slices.Values(players), nil)).To(MatchError(tier.ErrUnavailable))
			Expect(w.DB.Loads()).To(Equal(1))
		})
	})

	// What L1 keeps does not depend on the topology, and these are large: a real Redis runs their scripts sooner.
	DescribeTable("leaves 1,000 keys in steady use in L1 through 50,000 warmed keys and 15,000 made-up ids",
		func(local bool) {
			w := NewWorld(nil)
			if !local {
				w = OwnWorld(testenv.Standalone)
			}
			online, returning := w.SignUp("online", 1000, 5), w.SignUp("returning", 50_000, 5)
			a := w.StartDirect(w.InBatches, func(cfg *WalletConfig) { cfg.L1Entries = 10_000 })
			var asked, hits uint64
			play := func() {
				before := a.Stats().L1Hits
				Expect(a.GetMany(ctx, online)).To(HaveLen(len(online)))
				asked, hits = asked+uint64(len(online)), hits+a.Stats().L1Hits-before
			}
			for range 3 {
				Must(a.GetMany(ctx, online))
			}

			loads := w.DB.Loads()
			Expect(a.Warm(ctx, slices.Values(returning), func(done int) {
				if done%2500 == 0 {
					play()
				}
			})).To(Succeed())
			Expect(w.DB.Loads() - loads).To(BeNumerically("~", 100, 5))
			Expect(hits).To(BeNumerically(">=", asked*95/100))

			// No read falls in the flood, so that nothing is brought back by being used.
			Expect(a.GetMany(ctx, IDsLike("made-up", 15_000))).To(BeEmpty())
			asked, hits = 0, 0
			play()
			Expect(hits).To(BeNumerically(">=", 950))
		},
		Entry("with Redis", RealOnly, Label("standalone"), false),
		Entry("with LocalOnly", Label("local"), true),
	)
})
