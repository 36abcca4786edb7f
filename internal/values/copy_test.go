package values_test

import (
	"math/big"
	"net/netip"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/testkit/valuetest"
)

type (
	// The Clone methods leave a mark, to show that they ran.
	byValue   struct{ Marks []string }
	byPointer struct{ Marks []string }
	asPointer struct{ Marks []string }

	cloningCodec struct{ gobCodec }

	guildRef *guild
	shelf    struct{ Books []string }
	world    struct {
		shelf

		Nested *region
	}
	region struct {
		Players []player
		ByName  map[string]*guild
		Flat    map[uint8]guild
		Grid    [2][]int
		Loose   map[string]any
		Chain   *node2
		Big     *big.Int
		Named   guildRef
		Spare   []int
	}
	node2 struct {
		Addr netip.Addr
		Next *node2
	}
)

func (byValue) Clone() byValue         { return byValue{[]string{"own"}} }
func (*byPointer) Clone() byPointer    { return byPointer{[]string{"own"}} }
func (p *asPointer) Clone() *asPointer { return &asPointer{append(p.Marks, "own")} }
func (cloningCodec) Clone(any) any     { return []string{"codec"} }

func newRegion() region {
	addr := netip.MustParseAddr("192.0.2.1")
	return region{
		Players: []player{newPlayer(2), {}},
		ByName:  map[string]*guild{"a": {1, "a"}, "b": {2, "b"}, "nil": nil},
		Flat:    map[uint8]guild{1: {1, "a"}, 2: {2, "b"}},
		Grid:    [2][]int{{1}, {}},
		Loose:   map[string]any{"list": []any{map[string]any{"n": 1}}, "nil": nil, "n": 2, "when": time.Unix(1, 0)},
		Chain:   &node2{addr, &node2{addr, &node2{Addr: addr}}},
		Big:     big.NewInt(5),
		Named:   &guild{3, "c"},
		Spare:   make([]int, 0, 4),
	}
}

func vandalise(r *region) {
	p := &r.Players[0]
	p.Guild.ID, p.Items[0].Count, p.Friends[0], p.Stats["str"] = -1, -1, -1, -1
	r.ByName["a"].ID, r.Flat[1], r.Grid[0][0], r.Named.ID = -1, guild{}, -1, -1
	list, _ := r.Loose["list"].([]any)
	inner, _ := list[0].(map[string]any)
	inner["n"], r.Loose["n"] = -1, -1
	r.Chain.Next.Next.Addr = netip.Addr{}
	r.Big.SetInt64(9)
	r.Spare = append(r.Spare, -1)
}

var _ = Describe("A copy", func() {
	It("is not made of a plain or a shared value", func() {
		Expect(handler[string](nil).Copy).To(BeNil())
		Expect(handler[struct {
			Items [2]item
			When  time.Time
			Addr  netip.Addr
		}](nil).Copy).To(BeNil())
		Expect(valuetest.For[player](nil, 0, true)).To(HaveField("Copy", BeNil()))
	})

	It("is equal, and shares nothing with the original or with other copies", func() {
		h, original := handler[region](nil), newRegion()
		Expect(h.Copy(original)).To(Equal(original))
		Expect(h.Copy(region{})).To(BeZero())
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				mine := h.Copy(original)
				vandalise(&mine)
			})
		}
		wg.Wait()
		Expect(original).To(Equal(newRegion()))
		Expect(original.Spare[:1]).To(Equal([]int{0}))
	})

	It("reaches through unexported fields", func() {
		original := world{shelf{[]string{"a"}}, new(newRegion())}
		mine := handler[world](nil).Copy(original)
		mine.Books[0] = "b"
		vandalise(mine.Nested)
		Expect(original).To(Equal(world{shelf{[]string{"a"}}, new(newRegion())}))
	})

	It("keeps an address usable", func() {
		original := newRegion()
		Expect(handler[region](nil).Copy(original).Chain.Next.Next.Addr).To(BeIdenticalTo(original.Chain.Addr))
	})

	It("keeps a time in an any comparable", func() {
		when := time.Unix(1, 0)
		Expect(handler[[]any](nil).Copy([]any{when})[0]).To(BeIdenticalTo(when))
	})

	It("follows back-references that an unmarshaler restored", func() {
		root := &node{}
		root.Next = &node{Parent: root}
		mine := handler[*node](nil).Copy(root)
		Expect(mine).NotTo(BeIdenticalTo(root))
		Expect(mine.Next.Parent).To(BeIdenticalTo(mine))
	})

	It("of nil is nil", func() {
		Expect(handler[any](nil).Copy(nil)).To(BeNil())
		Expect(handler[*player](nil).Copy(nil)).To(BeNil())
		Expect(handler[*asPointer](nil).Copy(nil)).To(BeNil())
	})

	It("comes from the value's Clone first, and then from the codec's", func() {
		c := codec.Compress(cloningCodec{gobCodec{"gob"}})
		Expect(handler[byValue](c).Copy(byValue{}).Marks).To(ConsistOf("own"))
		Expect(handler[byPointer](c).Copy(byPointer{}).Marks).To(ConsistOf("own"))
		Expect(handler[*asPointer](c).Copy(&asPointer{}).Marks).To(ConsistOf("own"))
		Expect(handler[[]string](c).Copy(nil)).To(ConsistOf("codec"))
	})
})
