package tiercache_test

import (
	"context"
	"errors"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Hot keys", func() {
	read := func(i *instance, id string, times int) {
		GinkgoHelper()
		for range times {
			must(i.Get(ctx, id))
		}
	}
	// keepReading reads a key 50 times a second until stop is called.
	keepReading := func(id string, instances ...*instance) (stop func()) {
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
	staleAfter := func(life time.Duration, keepHot int) func(*walletConfig) {
		return func(cfg *walletConfig) { cfg.RefreshAfter, cfg.Jitter, cfg.KeepHot = life, -1, keepHot }
	}

	Describe("HotKeys", func() {
		onEachMode(func(w *world) {
			It("lists the 100 hottest keys, hottest first, with their rates", func() {
				w.db.set("boss", 1)
				w.db.set("shop", 1)
				crowd, a := w.signUp("player", 300, 1), w.start(w.inBatches)
				Expect(a.HotKeys()).To(BeEmpty())
				must(a.GetMany(ctx, append(crowd, "boss", "shop")))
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
		onEachMode(func(w *world) {
			It("refreshes only the hottest key, before it is stale, with no read in its last moments", func() {
				w.db.set("boss", 1)
				w.db.set("minion", 1)
				a, slow := w.start(w.inBatches, staleAfter(3*time.Second, 1)), w.db.hold()
				time.AfterFunc(800*time.Millisecond, slow.release) // the slower the loader, the earlier the refresh
				must(a.GetMany(ctx, []string{"boss", "minion"}))
				refresh := w.db.hold()
				read(a, "boss", 100)
				read(a, "minion", 5)

				Eventually(refresh.caught).Should(BeClosed())
				Expect(a.Lookup(ctx, "boss")).To(And(HaveField("Stale", false), HaveField("Age", BeNumerically(">", time.Second))))
				Consistently(w.db.batches).Should(Equal([][]string{{"boss", "minion"}, {"boss"}}))
			})
		})

		onEachTopology(func(w *world) {
			It("refreshes once for the whole fleet", func() {
				w.db.set("boss", 1)
				a, b := w.start(staleAfter(2*time.Second, 1)), w.start(staleAfter(2*time.Second, 1))
				read(a, "boss", 50)
				w.db.set("boss", 2)
				refresh := w.db.hold()
				w.db.hold()
				read(b, "boss", 50)

				Eventually(refresh.caught).Should(BeClosed())
				Consistently(w.db.loads, 600*time.Millisecond).Should(Equal(2))
				refresh.release()
				Eventually(a.gold("boss")).Should(Equal(2))
				Eventually(b.gold("boss")).Should(Equal(2))
			})

			It("extends the key's life in Redis while it is hot, and lets it go when it cools", func() {
				w.db.set("boss", 1)
				a := w.start(staleAfter(500*time.Millisecond, 1), func(cfg *walletConfig) {
					cfg.L1TTL, cfg.L2TTL = 500*time.Millisecond, 1500*time.Millisecond
				})
				expiry := func() time.Duration { return must(w.redis.Client.PExpireTime(ctx, w.key("boss")).Result()) }
				read(a, "boss", 50)
				first := expiry()
				// A lease alone would keep the key for 2 s, so count the loads too.
				Eventually(w.db.loads).Should(BeNumerically(">=", 4))
				Eventually(expiry).Should(BeNumerically(">", first+time.Second))

				Eventually(a.HotKeys).Should(BeEmpty())
				Eventually(w.walletsInRedis).WithArguments("boss").Should(BeZero())
				Consistently(w.db.loads, 600*time.Millisecond).Should(Equal(w.db.loads()))
			})

			It("goes on refreshing L1 while Redis is away", func() {
				w.db.set("boss", 1)
				a := w.startWithoutRetries(staleAfter(time.Second, 1))
				a.cutOffFromRedis()
				read(a, "boss", 50)
				w.db.set("boss", 2)
				Eventually(w.db.loads).Should(BeNumerically(">=", 3))
				Expect(a.Lookup(ctx, "boss")).To(And(HaveField("Value", 2), HaveField("Source", tier.SourceL1)))
			})

			It("replaces a hot copy whose invalidation was lost, within L1TTL", func() {
				w.db.set("boss", 1)
				a := w.start(staleAfter(time.Hour, 1), func(cfg *walletConfig) { cfg.L1TTL = 300 * time.Millisecond })
				read(a, "boss", 50)
				keepReading("boss", a)
				w.db.set("boss", 2)
				must(w.redis.Client.Del(ctx, w.key("boss")).Result()) // an invalidation without its message
				time.Sleep(300 * time.Millisecond)
				Eventually(a.gold("boss"), 3*time.Second).Should(Equal(2))
			})
		})

		It("tries a failing refresh about once a second, and serves the value meanwhile", Label("local"), func() {
			w := newWorld(nil)
			w.db.set("boss", 1)
			a := w.start(staleAfter(200*time.Millisecond, 1))
			read(a, "boss", 50)
			w.db.fail(errors.New("the database is down"))
			before, began := w.db.loads(), time.Now()
			Eventually(w.db.loads).Should(BeNumerically(">=", before+3))
			Expect(time.Since(began)).To(BeNumerically(">=", 900*time.Millisecond))
			Expect(a.Get(ctx, "boss")).To(Equal(1))
		})
	})

	Describe("RefreshAhead", func() {
		// A value is due after 1 s, long before it is stale.
		const due = time.Second
		ahead := func(cfg *walletConfig) {
			cfg.RefreshAfter, cfg.RefreshAhead, cfg.Jitter = 10*due, 9*due, -1
		}

		onEachMode(func(w *world) {
			It("makes a read close to stale start one refresh, and does nothing for a key that is not read", func() {
				players, a := w.signUp("player", 4, 1), w.start(w.inBatches, ahead)
				must(a.GetMany(ctx, players))
				w.payAll(players, 2)
				time.Sleep(due)
				Expect(w.db.loads()).To(Equal(1))

				single, batch := w.db.hold(), w.db.hold()
				for range 10 {
					Expect(a.Lookup(ctx, players[0])).To(And(HaveField("Value", 1), HaveField("Stale", false)))
				}
				Eventually(single.caught).Should(BeClosed())
				Expect(a.GetMany(ctx, players[:3])).To(Equal(allHolding(players[:3], 1)))
				Eventually(batch.caught).Should(BeClosed())
				Expect(w.db.batches()).To(Equal([][]string{players, players[:1], players[1:3]}))

				w.db.releaseAll()
				Eventually(a.GetMany).WithArguments(ctx, players[:3]).Should(Equal(allHolding(players[:3], 2)))
			})

			It("starts none for a young value", func() {
				w.db.set("ann", 1)
				a := w.start(func(cfg *walletConfig) { cfg.RefreshAhead = 30 * time.Minute })
				read(a, "ann", 10)
				Consistently(w.db.loads).Should(Equal(1))
			})
		})

		onEachTopology(func(w *world) {
			It("counts a read that Redis answers, and refreshes once for the fleet", func() {
				w.db.set("ann", 1)
				a, b := w.start(ahead), w.start(ahead)
				read(a, "ann", 1)
				refresh := w.db.hold()
				time.Sleep(due)
				Expect(b.Lookup(ctx, "ann")).To(And(HaveField("Source", tier.SourceL2), HaveField("Stale", false)))
				Eventually(refresh.caught).Should(BeClosed())
				read(a, "ann", 1)
				Consistently(w.db.loads).Should(Equal(2))
			})
		})
	})
})
