package values_test

import (
	"math"
	"math/big"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	protobuf "google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tiercache/tiercache/codec/proto"
	"github.com/tiercache/tiercache/testkit/valuetest"
)

// stamped says itself which of its fields matter.
type stamped struct{ Gold, LoadedAt int }

func (s *stamped) Equal(other *stamped) bool { return s.Gold == other.Gold }

type touchy struct{ N int }

func (touchy) Equal(touchy) bool { panic("comparing") }

func unencoded[V any](shared bool) *valuetest.Handler[V] {
	GinkgoHelper()
	h, err := valuetest.Unencoded[V](shared)
	Expect(err).NotTo(HaveOccurred())
	return h
}

var _ = Describe("Comparing values", func() {
	type stack struct{ Count int }
	type hero struct {
		Seen    time.Time
		Rating  float64
		Bag     map[string]stack
		Friends []int
		Avatar  []byte
		Worth   *big.Int
		Wallet  stamped
		Extra   any
		Memo    int `msgpack:"-"`
	}
	base := func() hero {
		return hero{time.Unix(1, 0), math.NaN(), map[string]stack{"secret": {1}, "b": {2}}, []int{1, 2}, []byte{1}, big.NewInt(1), stamped{1, 1}, []any{1}, 0}
	}

	DescribeTable("names the fields that differ", func(change func(*hero), paths ...string) {
		h, changed := handler[hero](nil), base()
		change(&changed)
		Expect(h.Differences(base(), changed)).To(HaveExactElements(paths))
		Expect(h.Equal(base(), changed)).To(Equal(len(paths) == 0))
	},
		Entry("none", func(*hero) {}),
		Entry("none for another zone", func(h *hero) { h.Seen = h.Seen.In(time.FixedZone("KST", 9*3600)) }),
		Entry("none that an Equal method or the codec ignores", func(h *hero) { h.Wallet.LoadedAt, h.Memo = 2, 2 }),
		Entry("a time and a number", func(h *hero) { h.Seen, h.Rating = time.Unix(2, 0), 1 }, "Seen", "Rating"),
		Entry("once for a map's values", func(h *hero) { h.Bag = map[string]stack{"secret": {3}, "b": {4}} }, "Bag[].Count"),
		Entry("a map's keys", func(h *hero) { h.Bag = map[string]stack{"c": {1}, "b": {2}} }, "Bag"),
		Entry("slices", func(h *hero) { h.Friends[1], h.Avatar[0] = 3, 2 }, "Friends[]", "Avatar"),
		Entry("a length", func(h *hero) { h.Friends = h.Friends[:1] }, "Friends"),
		Entry("unexported fields", func(h *hero) { h.Worth = big.NewInt(-1) }, "Worth"),
		Entry("nil", func(h *hero) { h.Worth, h.Extra = nil, nil }, "Worth", "Extra"),
		Entry("the type in an any", func(h *hero) { h.Extra = []any{"1"} }, "Extra[]"),
	)

	It("names at most eight", func() {
		type wide struct{ A, B, C, D, E, F, G, H, I int }
		Expect(handler[wide](nil).Differences(wide{}, wide{1, 1, 1, 1, 1, 1, 1, 1, 1})).To(HaveLen(8))
	})

	It("lets the value's own Equal decide, and still says where", func() {
		h := handler[*stamped](nil)
		Expect(h.Equal(&stamped{1, 1}, &stamped{1, 2})).To(BeTrue())
		Expect(h.Differences(&stamped{1, 1}, &stamped{2, 1})).To(ConsistOf("Gold"))
		Expect(h.Differences(nil, &stamped{})).To(ConsistOf("(value)"))
		Expect(handler[touchy](nil).Differences(touchy{}, touchy{})).To(ConsistOf("(value)"))
	})

	It("compares protobuf messages by their contents, whether or not they have been encoded", func() {
		fresh, used := durationpb.New(time.Second), durationpb.New(time.Second)
		Expect(protobuf.Marshal(used)).NotTo(BeEmpty())
		for _, h := range []*valuetest.Handler[*durationpb.Duration]{unencoded[*durationpb.Duration](true), handler[*durationpb.Duration](proto.Codec())} {
			Expect(h.Equal(fresh, used)).To(BeTrue())
			Expect(h.Differences(used, durationpb.New(time.Minute))).To(ConsistOf("Seconds"))
		}
	})
})

var _ = Describe("A value that is never encoded", func() {
	type ring struct {
		next *ring
		at   time.Time
		rank []int
	}
	newRing := func(rank int) *ring {
		r := &ring{at: time.Unix(1, 0), rank: []int{rank}}
		r.next = r
		return r
	}

	It("is compared and copied through cycles and unexported fields", func() {
		h, original := unencoded[*ring](false), newRing(1)
		copied := h.Copy(original)
		Expect(copied.next).To(BeIdenticalTo(copied))
		Expect(h.Equal(original, copied)).To(BeTrue())
		copied.rank[0] = 2
		Expect(h.Equal(original, copied)).To(BeFalse())
	})

	It("may hold a func only if it is shared, and then always differs", func() {
		type board struct{ Less func() }
		Expect(valuetest.Unencoded[board](false)).Error().To(MatchError(ContainSubstring("set Shared")))
		h := unencoded[board](true)
		Expect(h.Copy).To(BeNil())
		Expect(h.Equal(board{func() {}}, board{func() {}})).To(BeFalse())
		Expect(h.Equal(board{}, board{})).To(BeTrue())
	})
})
