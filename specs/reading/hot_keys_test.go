package reading_test

import (
	"context"
	"errors"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Hot keys", func() {
	read := func(i *Instance, id string, times int) {
		GinkgoHelper()
		for range times {
			Must(i.Get(ctx, id))
		}
	}
	// keepReading reads a key 50 times a second until stop is called.
	keepReading := func(id string, instances ...*Instance) (stop func()) {
		reading, cancel := context.WithCancel(ctx)
		var readers sync.WaitGroup
		for _, i := range instances {
			readers.Go(func() {
				for ; reading.Err() == nil; time.Sleep(20 * time.Millisecond) {
					_, _ = i.Get(reading, id) // the spec looks at the loads
				}
			})
		}
		stop = func() {
			cancel()
			readers.Wait()
		}
		DeferCleanup(stop)
		return stop
	}
	staleAfter := func(life time.Duration, keepHot int) func(*WalletConfig) {
		return func(cfg *WalletConfig) { cfg.RefreshAfter, cfg.Jitter, cfg.KeepHot = life, -1, keepHot }
	}

	Describe("HotKeys", func() {
		OnEachMode(func(w *World) {
			It("lists the 100 hottest keys, hottest first, with their rates", Large, func() {
				w.DB.Set("boss", 1)
				w.DB.Set("shop", 1)
				crowd, a := w.SignUp("player", 300, 1), w.Start(w.InBatches)
				Expect(a.HotKeys()).To(BeEmpty())
				Must(a.GetMany(ctx, append(crowd, "boss", "shop")))
				for _, id := range crowd {
					read(a, id, 1)
					read(a, "shop", 5)
					read(a, "boss", 20)
				}
				hot := a.HotKeys()
				Expect(len(hot)).To(BeNumerically("<=", 100))
				Expect(hot[:2]).To(HaveExactElements(HaveField("Key", "boss"), HaveField("Key", "shop")))
				Expect(hot[0].PerSecond / hot[1].PerSecond).To(BeNumerically("~", 4, 1.5))
			})
		})
	})

	Describe("KeepHot", func() {
		OnEachMode(func(w *World) {
			It("refreshes only the hottest key, before it is stale, with no read in its last moments", func() {
				w.DB.Set("boss", 1)
				w.DB.Set("minion", 1)
				a, slow := w.Start(w.InBatches, staleAfter(3*time.Second, 1)), w.DB.Hold()
				time.AfterFunc(800*time.Millisecond, slow.Release) // the slower the loader, the earlier the refresh
				Must(a.GetMany(ctx, []string{"boss", "minion"}))
				refresh := w.DB.Hold()
				read(a, "boss", 100)
				read(a, "minion", 5)

				Eventually(refresh.Caught).Should(BeClosed())
				Expect(a.Lookup(ctx, "boss")).To(And(HaveField("Stale", false), HaveField("Age", BeNumerically(">", time.Second))))
				Consistently(w.DB.Batches).Should(Equal([][]string{{"boss", "minion"}, {"boss"}}))
			})
		})

		OnEachTopology(func(w *World) {
			It("refreshes once for the whole fleet", func() {
				w.DB.Set("boss", 1)
				a, b := w.Start(staleAfter(2*time.Second, 1)), w.Start(staleAfter(2*time.Second, 1))
				read(a, "boss", 50)
				w.DB.Set("boss", 2)
				refresh := w.DB.Hold()
				w.DB.Hold()
				read(b, "boss", 50)

				Eventually(refresh.Caught).Should(BeClosed())
				Consistently(w.DB.Loads, 600*time.Millisecond).Should(Equal(2))
				refresh.Release()
				Eventually(a.Gold("boss")).Should(Equal(2))
				Eventually(b.Gold("boss")).Should(Equal(2))
			})

			It("extends the key's life in Redis while it is hot, and lets it go when it cools", func() {
				w.DB.Set("boss", 1)
				a := w.Start(staleAfter(500*time.Millisecond, 1), func(cfg *WalletConfig) {
					cfg.L1TTL, cfg.L2TTL = 500*time.Millisecond, 1500*time.Millisecond
				})
				expiry := func() time.Duration { return Must(w.Redis.Client.PExpireTime(ctx, w.Key("boss")).Result()) }
				read(a, "boss", 50)
				first := expiry()
				// A lease alone would keep the key for 2 s, so count the loads too.
				Eventually(w.DB.Loads).Should(BeNumerically(">=", 4))
				Eventually(expiry).Should(BeNumerically(">", first+time.Second))

				Eventually(a.HotKeys).Should(BeEmpty())
				Eventually(w.WalletsInRedis).WithArguments("boss").Should(BeZero())
				Consistently(w.DB.Loads, 600*time.Millisecond).Should(Equal(w.DB.Loads()))
			})

			It("goes on refreshing L1 while Redis is away", func() {
				w.DB.Set("boss", 1)
				a := w.StartWithoutRetries(staleAfter(time.Second, 1))
				a.CutOffFromRedis()
				read(a, "boss", 50)
				w.DB.Set("boss", 2)
				Eventually(w.DB.Loads).Should(BeNumerically(">=", 3))
				Expect(a.Lookup(ctx, "boss")).To(And(HaveField("Value", 2), HaveField("Source", tier.SourceL1)))
			})

			It("replaces a hot copy whose invalidation was lost, within L1TTL", func() {
				w.DB.Set("boss", 1)
				a := w.Start(staleAfter(time.Hour, 1), func(cfg *WalletConfig) { cfg.L1TTL = 300 * time.Millisecond })
				read(a, "boss", 50)
				keepReading("boss", a)
				w.DB.Set("boss", 2)
				Must(w.Redis.Client.Del(ctx, w.Key("boss")).Result()) // an invalidation without its message
				time.Sleep(300 * time.Millisecond)
				Eventually(a.Gold("boss"), 3*time.Second).Should(Equal(2))
			})
		})

		It("tries a failing refresh about once a second, and serves the value meanwhile", Label("local"), func() {
			w := NewWorld(nil)
			w.DB.Set("boss", 1)
			a := w.Start(staleAfter(200*time.Millisecond, 1))
			read(a, "boss", 50)
			w.DB.Fail(errors.New("the database is down"))
			before, began := w.DB.Loads(), time.Now()
			Eventually(w.DB.Loads).Should(BeNumerically(">=", before+3))
			Expect(time.Since(began)).To(BeNumerically(">=", 900*time.Millisecond))
			Expect(a.Get(ctx, "boss")).To(Equal(1))
		})
	})

	Describe("RefreshAhead", func() {
		// A value is due after 1 s, long before it is stale.
		const due = time.Second
		ahead := func(cfg *WalletConfig) {
			cfg.RefreshAfter, cfg.RefreshAhead, cfg.Jitter = 10*due, 9*due, -1
		}

		OnEachMode(func(w *World) {
			It("makes a read close to stale start one refresh, and does nothing for a key that is not read", func() {
				players, a := w.SignUp("player", 4, 1), w.Start(w.InBatches, ahead)
				Must(a.GetMany(ctx, players))
				w.PayAll(players, 2)
				time.Sleep(due)
				Expect(w.DB.Loads()).To(Equal(1))

				single, batch := w.DB.Hold(), w.DB.Hold()
				for range 10 {
					Expect(a.Lookup(ctx, players[0])).To(And(HaveField("Value", 1), HaveField("Stale", false)))
				}
				Eventually(single.Caught).Should(BeClosed())
				Expect(a.GetMany(ctx, players[:3])).To(Equal(AllHolding(players[:3], 1)))
				Eventually(batch.Caught).Should(BeClosed())
				Expect(w.DB.Batches()).To(Equal([][]string{players, players[:1], players[1:3]}))

				w.DB.ReleaseAll()
				Eventually(a.GetMany).WithArguments(ctx, players[:3]).Should(Equal(AllHolding(players[:3], 2)))
			})

			It("starts none for a young value", func() {
				w.DB.Set("ann", 1)
				a := w.Start(func(cfg *WalletConfig) { cfg.RefreshAhead = 30 * time.Minute })
				read(a, "ann", 10)
				Consistently(w.DB.Loads).Should(Equal(1))
			})
		})

		OnEachTopology(func(w *World) {
			It("counts a read that Redis answers, and refreshes once for the fleet", func() {
				w.DB.Set("ann", 1)
				a, b := w.Start(ahead), w.Start(ahead)
				read(a, "ann", 1)
				refresh := w.DB.Hold()
				time.Sleep(due)
				Expect(b.Lookup(ctx, "ann")).To(And(HaveField("Source", tier.SourceL2), HaveField("Stale", false)))
				Eventually(refresh.Caught).Should(BeClosed())
				read(a, "ann", 1)
				Consistently(w.DB.Loads).Should(Equal(2))
			})
		})
	})
})
