package reading_test

import (
	"errors"
	"runtime"
	"strings"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	"github.com/tiercache/tiercache/codec"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("An entry that cannot be used", AlsoReal, func() {
	OnEachTopology(func(w *World) {
		put := func(value string) error { return w.Redis.Client.Set(ctx, w.Key("ann"), value, 0).Err() }
		// damage leaves 100 gold in Redis, spoiled, and 50 in the database.
		damage := func(spoil func(entry string) error) {
			GinkgoHelper()
			w.DB.Set("ann", 100)
			Expect(w.Start().Get(ctx, "ann")).To(Equal(100))
			w.AwaitFills("ann")
			Expect(spoil(Must(w.Redis.Client.GetDel(ctx, w.Key("ann")).Result()))).To(Succeed())
			w.DB.Set("ann", 50)
		}
		asHash := func(string) error { return w.Redis.Client.HSet(ctx, w.Key("ann"), "gold", 100).Err() }
		const hugeArray = "\xdd\x7f\xff\xff\xff"

		DescribeTable("is a miss, and is replaced", func(spoil func(entry string) error) {
			a, b := w.Start(), w.Start()
			damage(spoil)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			Expect(a.Lookup(ctx, "ann")).To(And(HaveField("Value", 50), HaveField("Source", tier.SourceLoader)))
			runtime.ReadMemStats(&after)
			Expect(after.TotalAlloc - before.TotalAlloc).To(BeNumerically("<", 32<<20))
			w.AwaitFills("ann")
			Expect(b.Lookup(ctx, "ann")).To(And(HaveField("Value", 50), HaveField("Source", tier.SourceL2)))
			Expect(a.Log.Contents()).NotTo(ContainSubstring("unavailable"))
		},
			Entry("five bytes that claim a huge array", func(string) error { return put(hugeArray) }),
			Entry("those bytes behind a real header", func(entry string) error { return put(entry[:49] + hugeArray) }),
			Entry("text", func(string) error { return put(strings.Repeat("100 gold ", 100)) }),
			Entry("an empty string", func(string) error { return put("") }),
			Entry("a Redis hash", asHash),
			Entry("a changed value", func(entry string) error { return put(entry[:len(entry)-1] + "\x07") }),
			Entry("half a header", func(entry string) error { return put(entry[:20]) }),
			Entry("a later format", func(entry string) error { return put("\xf2" + entry[1:]) }),
			Entry("a lock that is garbage", func(string) error { return put("\xf1W" + strings.Repeat("x", 300)) }),
			Entry("a lease that would last for centuries", func(string) error { return put("\xf1L" + strings.Repeat("9", 144)) }),
		)

		It("can be Set and deleted", func() {
			a := w.Start()
			damage(asHash)
			Expect(a.Set(ctx, "ann", 60)).To(Succeed())
			Expect(w.Start().Get(ctx, "ann")).To(Equal(60))
			Expect(put("text")).To(Succeed())
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			Expect(w.WalletsInRedis("ann")).To(BeZero())
		})

		It("does not spoil the reads that share its round trip", func() {
			ids := w.SignUp("player", 20, 50)
			Expect(w.Start().GetMany(ctx, ids)).To(HaveLen(20))
			damage(asHash)
			b := w.Start()
			Expect(b.GetMany(ctx, append(ids, "ann"))).To(Equal(AllHolding(append(ids, "ann"), 50)))
			Expect(b.Stats()).To(And(HaveField("L2Hits", uint64(20)), HaveField("Loads", uint64(1))))
		})

		It("is a miss when the codec fails halfway through it", func() {
			type pair struct{ Gold, Gems int }
			Expect(CacheOf(w.Open(), func(string) pair { return pair{1, 1} }, encodedWith[pair](pickyCodec{Codec: codec.JSON()})).Get(ctx, "ann")).
				To(Equal(pair{1, 1}))
			Expect(CacheOf(w.Open(), func(string) pair { return pair{2, 2} }, encodedWith[pair](pickyCodec{codec.JSON(), `"Gems":1`})).Get(ctx, "ann")).
				To(Equal(pair{2, 2}))
		})

		Describe("in a rolling deploy", func() {
			type player struct{ Gold int }
			type renamed struct{ Coins int }
			type retyped struct{ Gold float64 }
			type grown struct{ Gold, Level int }
			old := func(gold int) player { return player{gold} }

			It("has a field renamed", func() { provesCoexistence(w, old, func(gold int) renamed { return renamed{gold} }) })
			It("has a field retyped", func() { provesCoexistence(w, old, func(gold int) retyped { return retyped{float64(gold) + 0.5} }) })
			It("has a field added", func() { provesCoexistence(w, old, func(gold int) grown { return grown{gold, 9} }) })
			It("has another codec", func() { provesCoexistence(w, old, old, encodedWith[player](codec.JSON())) })
			It("has another Version", func() {
				provesCoexistence(w, old, func(gold int) player { return player{100 * gold} }, func(cfg *tier.Config[string, player]) { cfg.Version = 2 })
			})

			It("is still a hit when only the type's name has changed", func() {
				type hero struct{ Gold int }
				Must(CacheOf(w.Open(), func(string) player { return player{100} }).Get(ctx, "ann"))
				Expect(CacheOf(w.Open(), func(string) hero { return hero{} }).Get(ctx, "ann")).To(Equal(hero{100}))
			})
		})
	})
})

// pickyCodec decodes data that holds the text it dislikes, and then fails.
type pickyCodec struct {
	codec.Codec
	dislikes string
}

func (c pickyCodec) Unmarshal(data []byte, v any) error {
	err := c.Codec.Unmarshal(data, v)
	if c.dislikes != "" && strings.Contains(string(data), c.dislikes) {
		return errors.New("invalid gems")
	}
	return err
}

// provesCoexistence runs two versions of a cache: each gets its own values, and a Delete on either reaches both.
func provesCoexistence[Old, New any](w *World, asOld func(gold int) Old, asNew func(gold int) New, settings ...func(*tier.Config[string, New])) {
	GinkgoHelper()
	var gold atomic.Int64
	a := CacheOf(w.Open(), func(string) Old { return asOld(int(gold.Load())) })
	b := CacheOf(w.Open(), func(string) New { return asNew(int(gold.Load())) }, settings...)
	gold.Store(1)
	Expect(a.Get(ctx, "ann")).To(Equal(asOld(1)))
	Expect(b.Lookup(ctx, "ann")).To(And(HaveField("Value", asNew(1)), HaveField("Source", tier.SourceLoader)))

	gold.Store(2)
	Expect(a.Delete(ctx, "ann")).To(Succeed())
	Eventually(b.Get).WithArguments(ctx, "ann").Should(Equal(asNew(2)))
	Expect(a.Get(ctx, "ann")).To(Equal(asOld(2)))

	gold.Store(3)
	Expect(b.Delete(ctx, "ann")).To(Succeed())
	Eventually(a.Get).WithArguments(ctx, "ann").Should(Equal(asOld(3)))
	Expect(b.Get(ctx, "ann")).To(Equal(asNew(3)))
}
