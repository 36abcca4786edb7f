package keeping_test

import (
	"context"
	"iter"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unsafe"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	. "github.com/tiercache/tiercache/testkit/world"
	"github.com/tiercache/tiercache/tier"
)

// request is a buffer that a server reuses, and a string that points into it.
type request []byte

func (r request) text() string { return unsafe.String(&r[0], len(r)) }

func (r request) reuse() { copy(r, strings.Repeat("#", len(r))) }

var _ = Describe("A key that points into a reused buffer", func() {
	const id = "a key that is too long to lie within its entry"

	OnEachMode(func(w *World) {
		BeforeEach(func() { w.DB.Set(id, 100) })

		DescribeTable("is the cache's own once the call returns", func(call func(a *Instance, key string)) {
			a, buffer := w.Start(TaggedByID), request(id)
			call(a, buffer.text())
			buffer.reuse()
			if w.Redis == nil || a.Stats().L1Entries > 0 {
				Eventually(func() int { return a.Stats().L1Entries }).Should(Equal(1))
				Expect(a.Lookup(ctx, id)).To(BeGoldFrom(tier.SourceL1, 100))
			}
			Expect(a.Get(ctx, id)).To(Equal(100))
			Expect(w.KeysLoaded()).To(Or(BeEmpty(), ConsistOf(id)))
			w.DB.Set(id, 50)
			Expect(a.Client.DeleteTags(ctx, id)).To(Succeed())
			Expect(a.Get(ctx, id)).To(Equal(50))
		},
			Entry("from Get", func(a *Instance, key string) { Must(a.Get(ctx, key)) }),
			Entry("from GetMany", func(a *Instance, key string) { Must(a.GetMany(ctx, []string{key})) }),
			Entry("from GetOrLoad", func(a *Instance, key string) { Must(a.GetOrLoad(ctx, key, giving(100))) }),
			Entry("from TryGet", func(a *Instance, key string) { a.TryGet(key) }),
			Entry("from Set", func(a *Instance, key string) { Expect(a.Set(ctx, key, 100)).To(Succeed()) }),
			Entry("from Warm", func(a *Instance, key string) { Expect(a.Warm(ctx, slices.Values([]string{key}), nil)).To(Succeed()) }),
		)

		It("is still followed by a pin, a watch and a derived value", func() {
			a, buffer := w.Start(), request(id)
			pin, watch := Must(a.Pin(ctx, buffer.text())), a.Watch(ctx, buffer.text())
			defer pin.Close()
			copied := Must(tier.Derive(a.Client, tier.Config[int, int]{Name: "copy", L1TTL: time.Hour, Load: func(ctx context.Context, _ int) (int, error) {
				inner := request(id)
				defer inner.reuse()
				return a.Get(ctx, inner.text())
			}}))
			Expect(copied.Get(ctx, 1)).To(Equal(100))
			buffer.reuse()

			w.DB.Set(id, 50)
			Expect(a.Delete(ctx, id)).To(Succeed())
			Expect(copied.Get(ctx, 1)).To(Equal(50))
			Eventually(func() int { gold, _ := pin.Value(); return gold }).Should(Equal(50))
			next, stop := iter.Pull2(watch)
			defer stop()
			gold, _, _ := next()
			Expect(gold).To(Equal(50))
		})
	})

	OnEachTopology(func(w *World) {
		DescribeTable("reaches Redis after an outage", func(write func(a *Instance, key string) error) {
			a, buffer := w.StartForOutage(TaggedByID), request(id)
			w.DB.Set(id, 100)
			Expect(a.Get(ctx, id)).To(Equal(100))
			a.LoseRedis()
			w.DB.Set(id, 50)
			Expect(write(a, buffer.text())).To(MatchError(tier.ErrDeferred))
			buffer.reuse()
			a.RegainRedis()
			Expect(w.Start(TaggedByID).Get(ctx, id)).To(Equal(50))
		},
			Entry("from Delete", func(a *Instance, key string) error { return a.Delete(ctx, key) }),
			Entry("as a tag", func(a *Instance, key string) error { return a.Client.DeleteTags(ctx, key) }),
		)
	})
})

func ignoringCase(cfg *WalletConfig) { cfg.Normalize = strings.ToLower }

var _ = Describe("Normalize", func() {
	OnEachMode(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("has every spelling share one load", func() {
			a := w.Start(ignoringCase)
			Expect(a.Get(ctx, "Ann")).To(Equal(100))
			Expect(a.Lookup(ctx, "ANN")).To(BeGoldFrom(tier.SourceL1, 100))
			Expect(a.GetOrLoad(ctx, "aNN", giving(0))).To(Equal(100))
			Expect(a.GetMany(ctx, []string{"Ann", "ANN"})).To(Equal(map[string]int{"Ann": 100, "ANN": 100}))
			gold, _ := a.TryGet("AnN")
			Expect(gold).To(Equal(100))
			Expect(w.KeysLoaded()).To(Equal([]string{"ann"}))
		})

		It("has a write of any spelling reach them all", func() {
			a := w.Start(ignoringCase)
			b := w.Neighbour(a, ignoringCase)
			pin := Must(b.Pin(ctx, "aNN"))
			defer pin.Close()
			for gold, write := range EveryWalletWrite[:3] {
				w.DB.Set("ann", gold)
				Expect(write.Do(a, "ANN", gold)).To(Succeed())
				Eventually(b.Gold("Ann")).Should(Equal(gold), write.Name)
				Eventually(func() int { gold, _ := pin.Value(); return gold }).Should(Equal(gold), write.Name)
			}
		})

		It("spells the keys of a Filter", func() {
			a := w.Start(ignoringCase, func(cfg *WalletConfig) { cfg.Filter = &tier.Filter[string]{Keys: OnlyKey("ANN"), Capacity: 100} })
			n := 0
			Eventually(func() tier.Source { n++; return a.AnsweredBy(strconv.Itoa(n)) }).Should(Equal(tier.SourceFilter))
			Expect(a.Get(ctx, "Ann")).To(Equal(100))
		})

		asStored := func(cfg *WalletConfig) {
			cfg.Load, cfg.LoadMany = nil, func(context.Context, []string) (map[string]int, error) { return map[string]int{"Ann": 100}, nil }
		}

		It("takes a row that LoadMany spells otherwise", func() {
			Expect(w.Start(ignoringCase, asStored).GetMany(ctx, []string{"ANN", "bob"})).To(Equal(map[string]int{"ANN": 100}))
		})

		It("is named in the error for such a row without it, and no absence is cached", func() {
			a := w.Start(asStored)
			Expect(a.Get(ctx, "ann")).Error().To(MatchError(And(ContainSubstring(`"Ann"`), ContainSubstring("Normalize"))))
			Expect(a.GetOrLoad(ctx, "ann", giving(100))).To(Equal(100))
		})
	})

	It("allocates nothing for a hit on a key that is already spelled so", Label("local"), func() {
		w := NewWorld(nil)
		w.DB.Set("ann", 100)
		a := w.Start(ignoringCase)
		a.HoldsInL1("ann", 100)
		Expect(testing.AllocsPerRun(1000, func() { _, _ = a.Get(ctx, "ann") })).To(BeZero())
	})

	It("is refused with NoLoader", Label("local"), func() {
		Expect(tier.New(NewWorld(nil).Open().Client, WalletConfig{Name: "session", NoLoader: true, L2TTL: time.Hour, Normalize: strings.ToLower})).
			Error().To(MatchError(ContainSubstring("NoLoader and Normalize")))
	})
})
