package composing_test

import (
	"context"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"weak"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	"github.com/tiercache/tiercache/codec"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A derived value", func() {
	OnEachMode(func(w *World) {
		var a, b *Instance
		var totals *cache
		start := func(settings ...func(*WalletConfig)) {
			a = w.Start(append(settings, TaggedByID)...)
			b = w.Neighbour(a, append(settings, TaggedByID)...)
			totals = derivedOn(a.Server, "total", sumOf(a.Cache))
		}
		BeforeEach(func() {
			w.DB.Set("ann", 100)
			w.DB.Set("bob", 7)
		})

		for _, write := range EveryWalletWrite {
			It("follows a source's "+write.Name+" through a chain, at once here and soon elsewhere", func() {
				start()
				pages := derivedOn(a.Server, "page", totals.Get)
				Expect(pages.Get(ctx, "ann+bob")).To(Equal(107))
				Expect(pages.Lookup(ctx, "ann+bob")).To(BeGoldFrom(tier.SourceL1, 107))
				w.DB.Set("ann", 50)
				Expect(write.Do(a, "ann", 50)).To(Succeed())
				Expect(pages.Get(ctx, "ann+bob")).To(Equal(57))
				w.DB.Set("bob", 8)
				Expect(write.Do(b, "bob", 8)).To(Succeed())
				Eventually(reading(pages, "ann+bob")).Should(Equal(58))
			})

			It("is not kept if a "+write.Name+" comes during its computation, nor given to those who come after", func() {
				start()
				computing := newPause()
				slow := derivedOn(a.Server, "slow", func(ctx context.Context, id string) (int, error) {
					defer computing.here(ctx)
					return a.Get(ctx, id)
				})
				early := Async(reading(slow, "ann"))
				Eventually(computing.reached).Should(Receive())
				w.DB.Set("ann", 50)
				Expect(write.Do(a, "ann", 50)).To(Succeed())
				late := JoinGet(slow, "ann")
				close(computing.resume)
				Eventually(early).Should(Receive(Equal(OK(100))))
				Eventually(late).Should(Receive(Equal(OK(50))))
				Expect(slow.Get(ctx, "ann")).To(Equal(50))
			})
		}

		It("follows a row that was missing", func() {
			start()
			copied := derivedOn(a.Server, "copy", a.Get)
			Expect(totals.Get(ctx, "ann+cat")).To(Equal(100))
			Expect(copied.Get(ctx, "cat")).Error().To(MatchError(tier.ErrNotFound))
			Expect(copied.Get(ctx, "cat")).Error().To(MatchError(tier.ErrNotFound))
			Expect(loadsOf(copied)).To(Equal(1))
			Expect(a.Update(ctx, "cat", w.Commit("cat", 1))).To(Succeed())
			Expect(totals.Get(ctx, "ann+cat")).To(Equal(101))
			Expect(copied.Get(ctx, "cat")).To(Equal(1))
		})

		It("follows only what its latest computation read", func() {
			start()
			richest := derivedOn(a.Server, "choice", func(ctx context.Context, _ string) (int, error) {
				if Must(a.Get(ctx, "ann")) > 0 {
					return a.Get(ctx, "bob")
				}
				return 0, nil
			})
			Expect(richest.Get(ctx, "")).To(Equal(7))
			Expect(a.Update(ctx, "ann", w.Commit("ann", 0))).To(Succeed())
			Expect(richest.Get(ctx, "")).To(Equal(0))
			Expect(a.Delete(ctx, "bob")).To(Succeed())
			Expect(richest.Lookup(ctx, "")).To(BeGoldFrom(tier.SourceL1, 0))
		})

		It("is left alone by writes to other keys, tags and caches, even for those who cannot wait", func() {
			start()
			pages := derivedOn(a.Server, "page", totals.Get)
			pinned := Must(pages.Pin(ctx, "ann+bob"))
			Expect(a.Delete(ctx, "cat")).To(Succeed())
			Expect(a.Client.DeleteTags(ctx, "cat")).To(Succeed())
			Expect(cacheOn(a.Server, "guild", w.DB.Load).Clear(ctx)).To(Succeed())

			_, current := pinned.Value()
			_, held := pages.TryGet("ann+bob")
			Expect([]bool{current, held}).To(HaveEach(BeTrue()))
			Expect(pages.Get(ctx, "ann+bob")).To(Equal(107))
			Expect([]int{loadsOf(totals), loadsOf(pages)}).To(HaveEach(1))
		})

		It("is kept without computing while its sources are reloaded unchanged, and follows one that was not announced", VirtualOnly, func() {
			start(Lasting(time.Second, time.Second, time.Hour))
			Consistently(reading(totals, "ann+bob"), 5*time.Second, 100*time.Millisecond).Should(Equal(107))
			Expect(w.DB.Loads()).To(BeNumerically(">", 6))
			Expect(loadsOf(totals)).To(Equal(1))
			w.DB.Set("ann", 50)
			Eventually(reading(totals, "ann+bob"), 1100*time.Millisecond).Should(Equal(57))
		})

		It("ends with a source's hard end", VirtualOnly, func() {
			end := time.Now().Add(5 * time.Second)
			start(func(cfg *WalletConfig) { cfg.ExpiresAt = func(string, int) time.Time { return end } })
			Expect(totals.Get(ctx, "ann")).To(Equal(100))
			w.DB.Set("ann", 50)
			time.Sleep(time.Until(end) + time.Millisecond)
			Expect(totals.Get(ctx, "ann")).To(Equal(50))
		})

		It("is computed again at its own L1TTL", VirtualOnly, func() {
			start()
			aging := derivedOn(a.Server, "aging", a.Get, func(cfg *WalletConfig) { cfg.L1TTL, cfg.Jitter = time.Second, -1 })
			Consistently(reading(aging, "ann"), 2500*time.Millisecond, 50*time.Millisecond).Should(Equal(100))
			Expect(loadsOf(aging)).To(Equal(3))
		})

		It("outlives its sources' eviction, and still follows them", func() {
			start(func(cfg *WalletConfig) { cfg.L1Entries = 2 })
			ids := w.SignUp("member", 20, 1)
			guild := strings.Join(ids, "+")
			Expect(totals.Get(ctx, guild)).To(Equal(20))
			Expect(a.Stats().L1Evictions).To(BeNumerically(">=", 18))
			Expect(totals.Lookup(ctx, guild)).To(BeGoldFrom(tier.SourceL1, 20))
			for i, id := range ids[:3] {
				Expect(a.Update(ctx, id, w.Commit(id, 2))).To(Succeed())
				Expect(totals.Get(ctx, guild)).To(Equal(21 + i))
			}
		})

		It("still follows its sources when it is evicted, and another was built on it", func() {
			start()
			parts := derivedOn(a.Server, "part", a.Get, func(cfg *WalletConfig) { cfg.L1Entries = 1 })
			wholes, ids := derivedOn(a.Server, "whole", sumOf(parts)), w.SignUp("member", 3, 1)
			guild := strings.Join(ids, "+")
			for i, id := range ids {
				Expect(wholes.Get(ctx, guild)).To(Equal(3 + i))
				runtime.GC()
				Expect(a.Update(ctx, id, w.Commit(id, 2))).To(Succeed())
			}
			Expect(wholes.Get(ctx, guild)).To(Equal(6))
		})

		It("is not kept if a read failed, though its loader made do", func() {
			start()
			lenient := derivedOn(a.Server, "lenient", func(ctx context.Context, id string) (int, error) {
				gold, _ := a.Get(ctx, id) // a page with a gap
				return gold, nil
			})
			pages := derivedOn(a.Server, "page", lenient.Get)
			w.DB.Fail(errDatabase)
			Expect(pages.Get(ctx, "ann")).To(Equal(0))
			w.DB.Fail(nil)
			Expect(pages.Get(ctx, "ann")).To(Equal(100))
		})

		It("is not kept if its loader left a read unfinished", VirtualOnly, func() {
			start()
			load := w.DB.Hold()
			hasty := derivedOn(a.Server, "hasty", func(ctx context.Context, id string) (int, error) {
				select {
				case read := <-Async(func() (int, error) { return a.Get(context.WithoutCancel(ctx), id) }):
					return read.Value, read.Err
				case <-time.After(time.Second):
					return 0, nil
				}
			})
			Expect(hasty.Get(ctx, "ann")).To(BeZero())
			load.Release()
			a.HoldsInL1("ann", 100)
			Expect(hasty.Get(ctx, "ann")).To(Equal(100))
		})

		It("is not kept through a bypass by a read that finds its source unchanged", func() {
			start()
			Expect(totals.Get(ctx, "ann")).To(Equal(100))
			Expect(a.Bypass(ctx, time.Hour)).To(Succeed())
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			w.DB.Set("ann", 50)
			Expect(totals.Get(ctx, "ann")).To(Equal(50))
		})

		It("ends with a source that was read again from a replica that may be behind", VirtualOnly, func() {
			start(func(cfg *WalletConfig) { cfg.ReplicaLag = time.Second })
			Expect(totals.Get(ctx, "ann")).To(Equal(100))
			Expect(a.Clear(ctx)).To(Succeed())
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			w.DB.Set("ann", 50)
			time.Sleep(1100 * time.Millisecond)
			Expect(totals.Get(ctx, "ann")).To(Equal(50))
		})

		It("ends when a source is closed", func() {
			start()
			Expect(totals.Get(ctx, "ann")).To(Equal(100))
			Expect(a.Close(ctx)).To(Succeed())
			Expect(totals.Get(ctx, "ann")).Error().To(MatchError(tier.ErrClosed))
		})

		It("is read by GetMany, TryGet and Pin, and counted in Stats", func() {
			start()
			Expect(totals.GetMany(ctx, []string{"ann", "ann+bob"})).To(Equal(map[string]int{"ann": 100, "ann+bob": 107}))
			Expect(totals.Get(ctx, "ann")).To(Equal(100))
			Expect(a.Client.Stats().Caches["total"]).To(And(
				HaveField("Misses", BeEquivalentTo(2)), HaveField("Loads", BeEquivalentTo(2)), HaveField("L1Hits", BeEquivalentTo(1)), HaveField("L1Entries", 2)))

			pinned := Must(totals.Pin(ctx, "ann+bob"))
			Expect(b.Update(ctx, "bob", w.Commit("bob", 8))).To(Succeed())
			Eventually(func() int { gold, _ := pinned.Value(); return gold }).Should(Equal(108))
			Eventually(func() int { gold, _ := totals.TryGet("bob"); return gold }).Should(Equal(8))
		})

		It("stays current while it is pinned, also if it reads others of its own cache", VirtualOnly, func() {
			start(Lasting(2*time.Second, time.Minute, time.Hour))
			var ranks *cache
			ranks = derivedOn(a.Server, "rank", func(ctx context.Context, key string) (int, error) {
				if below, above := strings.CutPrefix(key, "above:"); above {
					return ranks.Get(ctx, below)
				}
				return a.Get(ctx, key)
			})
			pins := []*tier.Pinned[int]{Must(ranks.Pin(ctx, "above:ann")), Must(ranks.Pin(ctx, "ann"))}
			Consistently(func() bool {
				return slices.ContainsFunc(pins, func(p *tier.Pinned[int]) bool { _, current := p.Value(); return !current })
			}, 7*time.Second, 10*time.Millisecond).Should(BeFalse())
			Expect(loadsOf(ranks)).To(Equal(2))
		})

		It("is written on this instance alone, or not at all", func() {
			start()
			pages := derivedOn(a.Server, "page", totals.Get)
			theirs := totals
			if w.Redis != nil {
				theirs = derivedOn(b.Server, "total", sumOf(b.Cache))
				Expect(theirs.Get(ctx, "ann")).To(Equal(100))
			}
			Expect(totals.Warm(ctx, slices.Values([]string{"ann"}), nil)).To(Succeed())
			Expect(totals.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL1, 100))
			for i, drop := range []func() error{func() error { return totals.Delete(ctx, "ann") }, func() error { return totals.Clear(ctx) }} {
				Expect(pages.Get(ctx, "ann")).To(Equal(100))
				Expect(drop()).To(Succeed())
				Expect(pages.Get(ctx, "ann")).To(Equal(100))
				Expect(loadsOf(totals)).To(Equal(2 + i))
			}
			refused := MatchError(ContainSubstring(`"total" is derived`))
			Expect(totals.Set(ctx, "ann", 1)).To(refused)
			Expect(totals.Update(ctx, "ann", mustNotRun)).To(refused)
			Consistently(func() (tier.Result[int], error) { return theirs.Lookup(ctx, "ann") }).Should(BeGoldFrom(tier.SourceL1, 100))
		})
	})
})

var _ = Describe("Derive", Label("local"), func() {
	var w *World
	var a *Instance
	BeforeEach(func() {
		w = NewWorld(nil)
		w.DB.Set("ann", 100)
		a = w.Start()
	})

	DescribeTable("refuses by name", func(name string, set func(*WalletConfig)) {
		cfg := WalletConfig{Name: "total", Load: a.Get}
		set(&cfg)
		Expect(tier.Derive(a.Client, cfg)).Error().To(MatchError(ContainSubstring(name)))
	},
		EntryDescription("%[1]s"),
		Entry(nil, "L2TTL", func(cfg *WalletConfig) { cfg.L2TTL = time.Hour }),
		Entry(nil, "RefreshAfter", func(cfg *WalletConfig) { cfg.RefreshAfter = time.Hour }),
		Entry(nil, "Codec", func(cfg *WalletConfig) { cfg.Codec = codec.JSON() }),
		Entry(nil, "Version", func(cfg *WalletConfig) { cfg.Version = 2 }),
		Entry(nil, "Strong", StrongReads),
		Entry(nil, "Tags", TaggedByID),
		Entry(nil, "ReplicaLag", func(cfg *WalletConfig) { cfg.ReplicaLag = time.Second }),
		Entry(nil, "Filter", func(cfg *WalletConfig) { cfg.Filter = &tier.Filter[string]{} }),
		Entry(nil, "needs Load", func(cfg *WalletConfig) { cfg.Load = nil }),
		Entry(nil, `already has a cache named "wallet"`, func(cfg *WalletConfig) { cfg.Name = "wallet" }),
	)

	It("takes any type with Shared, and otherwise gives each caller a copy", func() {
		lookUp := func(ctx context.Context, id string) (func() int, error) {
			gold, err := a.Get(ctx, id)
			return func() int { return gold }, err
		}
		Expect(tier.Derive(a.Client, tier.Config[string, func() int]{Name: "func", Load: lookUp})).Error().To(MatchError(ContainSubstring("Shared")))
		funcs := Must(tier.Derive(a.Client, tier.Config[string, func() int]{Name: "func", Load: lookUp, Shared: true}))
		Expect(Must(funcs.Get(ctx, "ann"))()).To(Equal(100))

		boards := Must(tier.Derive(a.Client, tier.Config[string, []int]{Name: "board", Load: func(ctx context.Context, id string) ([]int, error) {
			gold, err := a.Get(ctx, id)
			return []int{gold}, err
		}}))
		Must(boards.Get(ctx, "ann"))[0] = 0
		Expect(boards.Get(ctx, "ann")).To(Equal([]int{100}))
	})

	It("fails a value that reads another Client's cache, though its loader ignores the error", func() {
		foreign := w.Start()
		totals := derivedOn(a.Server, "total", func(ctx context.Context, id string) (int, error) {
			gold, _ := foreign.Get(ctx, id) // what the spec is about
			return gold, nil
		})
		Expect(totals.Get(ctx, "ann")).Error().To(MatchError(ContainSubstring(`"wallet", which belongs to another Client`)))
	})

	It("lets a value read 100,000 keys, however often, and no more", func() {
		numbers := CacheOf(a.Server, func(int) int { return 1 }, func(cfg *tier.Config[int, int]) {
			cfg.LoadMany = func(context.Context, []int) (map[int]int, error) { return nil, nil }
		})
		keys := make([]int, 100_000)
		for i := range keys {
			keys[i] = i
		}
		var atLimit, past error
		greedy := derivedOn(a.Server, "greedy", func(ctx context.Context, _ string) (int, error) {
			Must(numbers.GetMany(ctx, keys[:10]))
			_, atLimit = numbers.GetMany(ctx, keys)
			_, past = a.Get(ctx, "ann")
			return 0, nil
		})
		Expect(greedy.Get(ctx, "")).Error().To(MatchError(ContainSubstring(`more than 100000 keys, the last in "wallet"`)))
		Expect(atLimit).To(Succeed())
		Expect(past).To(HaveOccurred())
	})

	It("frees what an evicted value had read", func() {
		type blob [1 << 10]byte
		blobs := CacheOf(a.Server, func(int) *blob { return new(blob) }, func(cfg *tier.Config[int, *blob]) { cfg.Shared, cfg.L1Entries = true, 2 })
		var read []weak.Pointer[blob]
		sizes := Must(tier.Derive(a.Client, tier.Config[int, int]{Name: "size", L1Entries: 2, Load: func(ctx context.Context, id int) (int, error) {
			b, err := blobs.Get(ctx, id)
			read = append(read, weak.Make(b))
			return len(b), err
		}}))
		for id := range 100 {
			Must(sizes.Get(ctx, id))
		}
		Eventually(func() int {
			runtime.GC()
			return len(slices.DeleteFunc(slices.Clone(read), func(p weak.Pointer[blob]) bool { return p.Value() == nil }))
		}, time.Second).Should(BeNumerically("<=", 10))
	})

	It("never serves a value older than a write that has returned, under many readers", func() {
		parts := derivedOn(a.Server, "part", a.Get)
		wholes := derivedOn(a.Server, "whole", sumOf(parts))
		var written atomic.Int64
		written.Store(100)
		Relentlessly(4, time.Millisecond, func(context.Context) {
			for range 5 {
				least := written.Load()
				Expect(wholes.Get(ctx, "ann+bob")).To(BeNumerically(">=", least))
			}
		})
		for gold := 101; gold < 400; gold++ {
			time.Sleep(time.Millisecond) // it wakes with the readers
			w.DB.Set("ann", gold)
			Expect(EveryWalletWrite[gold%3].Do(a, "ann", gold)).To(Succeed())
			written.Store(int64(gold))
		}
	})
})
