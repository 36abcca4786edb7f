package reading_test

import (
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"google.golang.org/protobuf/types/known/structpb"

	. "github.com/tiercache/tiercache/testkit/world"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/codec/proto"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

// countedBag has a Clone method that counts its calls.
type countedBag map[string]int

var bagClones atomic.Int64

func (b countedBag) Clone() countedBag {
	bagClones.Add(1)
	return maps.Clone(b)
}

func encodedWith[V any](c codec.Codec) func(*tier.Config[string, V]) {
	return func(cfg *tier.Config[string, V]) { cfg.Codec = c }
}

// byEveryPath returns what the loader's caller gets, having checked that both tiers and Set give the same.
func byEveryPath[V any](w *World, c codec.Codec, value V) V {
	GinkgoHelper()
	load := func(string) V { return value }
	a, b := CacheOf(w.Open(), load, encodedWith[V](c)), CacheOf(w.Open(), load, encodedWith[V](c))
	first := Must(a.Lookup(ctx, "loaded"))
	Expect(first.Source).To(Equal(tier.SourceLoader))
	Expect(a.Set(ctx, "set", value)).To(Succeed())
	for _, key := range []string{"loaded", "set"} {
		Expect([]tier.Result[V]{Must(a.Lookup(ctx, key)), Must(b.Lookup(ctx, key)), Must(b.Lookup(ctx, key))}).
			To(HaveEach(HaveField("Value", Equal(first.Value))))
	}
	Expect(a.Stats().Loads + b.Stats().Loads).To(BeEquivalentTo(1))
	return first.Value
}

var _ = Describe("A value", func() {
	type bag struct {
		Items map[string]int
		Gems  []*int
	}
	newBag := func(string) bag { return bag{map[string]int{"sword": 1}, []*int{new(3)}} }
	spoil := func(b bag) { b.Items["sword"], *b.Gems[0] = 99, 99 }

	OnEachMode(func(w *World) {
		It("can be changed by whoever read it, unseen by others", func() {
			for _, s := range []*Server{w.Open(), w.Open()} {
				bags := CacheOf(s, newBag)
				for range 3 {
					got := Must(bags.Get(ctx, "ann"))
					Expect(got).To(Equal(newBag("")))
					spoil(got)
					spoil(Must(bags.Lookup(ctx, "ann")).Value)
				}
			}
		})

		It("can be changed after it was given to Set, or returned by the loader", func() {
			loaded, given := newBag(""), newBag("")
			bags := CacheOf(w.Open(), func(string) bag { return loaded })
			Must(bags.Get(ctx, "ann"))
			Expect(bags.Set(ctx, "bob", given)).To(Succeed())
			spoil(loaded)
			spoil(given)
			Expect(bags.Get(ctx, "ann")).To(Equal(newBag("")))
			Expect(bags.Get(ctx, "bob")).To(Equal(newBag("")))
		})

		It("is each waiter's own", func() {
			finish := make(chan struct{})
			bags := CacheOf(w.Open(), func(string) bag { <-finish; return newBag("") })
			var waiters sync.WaitGroup
			for range 20 {
				read := JoinGet(bags, "ann")
				waiters.Go(func() {
					defer GinkgoRecover()
					got := <-read
					Expect(got).To(Equal(OK(newBag(""))))
					spoil(got.Value)
				})
			}
			close(finish)
			waiters.Wait()
			Expect(bags.Get(ctx, "ann")).To(Equal(newBag("")))
		})

		It("is copied by its own Clone method", func() {
			bags := CacheOf(w.Open(), func(string) countedBag { return countedBag{"sword": 1} })
			Must(bags.Get(ctx, "ann"))["sword"] = 99
			before := bagClones.Load()
			Expect(bags.Get(ctx, "ann")).To(Equal(countedBag{"sword": 1}))
			Expect(bagClones.Load()).To(Equal(before + 1))
		})

		It("is not copied when it is Shared", func() {
			bags := CacheOf(w.Open(), newBag, func(cfg *tier.Config[string, bag]) { cfg.Shared = true })
			Expect(Must(bags.Get(ctx, "ann")).Gems[0]).To(BeIdenticalTo(Must(bags.Get(ctx, "ann")).Gems[0]))
		})

		It("lacks a field that is left out, on the first load too", func() {
			type account struct {
				Name   string
				Secret string `msgpack:"-"`
			}
			accounts := CacheOf(w.Open(), func(name string) account { return account{name, "hunter2"} })
			Expect(accounts.Get(ctx, "ann")).To(Equal(account{Name: "ann"}))
		})
	})

	OnEachTopology(func(w *World) {
		DescribeTableSubtree("is the same from the loader, L1 and Redis", func(c codec.Codec) {
			It("with a zoned time, a nil pointer, an empty slice and numbers in an any", func() {
				type profile struct {
					Seen         time.Time
					Guild        *string
					Empty, Unset []int
					Motto        string
					Extra        map[string]any
				}
				seen := time.Date(2024, 2, 29, 23, 59, 59, 123456789, time.FixedZone("JST", 9*3600))
				loaded := profile{Seen: seen, Empty: []int{}, Extra: map[string]any{"small": 1, "large": int64(1 << 40), "list": []float64{2}}}
				Expect(byEveryPath(w, c, loaded)).To(Equal(loaded))
			})

			It("when it is the empty string", func() { Expect(byEveryPath(w, c, "")).To(BeEmpty()) })
			It("when it is an empty slice", func() { Expect(byEveryPath(w, c, []byte{})).To(Equal([]byte{})) })
			It("when it is a nil pointer", func() { Expect(byEveryPath[*bag](w, c, nil)).To(BeNil()) })
		},
			Entry("under msgpack", nil),
			Entry("under compressed JSON", codec.Compress(codec.JSON())),
		)

		It("is readable in Redis under JSON", func() {
			Expect(byEveryPath(w, codec.JSON(), newBag(""))).To(Equal(newBag("")))
			Expect(w.Redis.Client.Get(ctx, w.Prefix+":thing:loaded").Result()).To(HaveSuffix(`{"Items":{"sword":1},"Gems":[3]}`))
		})

		It("takes less of Redis when it is large and compressed", func() {
			chat := strings.Repeat("gg wp ", 50_000)
			Expect(byEveryPath(w, codec.Compress(nil), chat)).To(Equal(chat))
			Expect(w.Redis.Client.StrLen(ctx, w.Prefix+":thing:loaded").Result()).To(BeNumerically("~", 500, 499))
		})

		It("can be a protobuf message with a oneof, under the protobuf codec", func() {
			for _, source := range []tier.Source{tier.SourceLoader, tier.SourceL2} {
				items := CacheOf(w.Open(), structpb.NewStringValue, encodedWith[*structpb.Value](proto.Codec()))
				first := Must(items.Lookup(ctx, "sword"))
				Expect(first.Source).To(Equal(source))
				Expect(first.Value.GetStringValue()).To(Equal("sword"))
				first.Value.Kind = nil
				Expect(Must(items.Get(ctx, "sword")).GetStringValue()).To(Equal("sword"))
			}
		})
	})
})
