package values_test

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/values"
	"github.com/tiercache/tiercache/testkit/valuetest"
)

// gobCodec is a user's codec, with none of the optional interfaces.
type gobCodec struct{ name string }

func (c gobCodec) Name() string { return c.name }

func (gobCodec) Marshal(v any) ([]byte, error) {
	var b bytes.Buffer
	err := gob.NewEncoder(&b).Encode(v)
	return b.Bytes(), err
}

func (gobCodec) Unmarshal(data []byte, v any) error {
	return gob.NewDecoder(bytes.NewReader(data)).Decode(v)
}

type (
	node struct {
		Next, Other *node
		Parent      *node `json:"-" msgpack:"-"`
	}
	explosive struct{ Armed bool }
)

func (*explosive) UnmarshalText([]byte) error { panic("reading") }

func (e *explosive) MarshalText() ([]byte, error) {
	if e.Armed {
		panic("writing")
	}
	return []byte("x"), nil
}

func handler[V any](c codec.Codec) *valuetest.Handler[V] {
	GinkgoHelper()
	h, err := valuetest.For[V](c, 0, false)
	Expect(err).NotTo(HaveOccurred())
	return h
}

func encode[V any](c codec.Codec, v V) []byte {
	GinkgoHelper()
	data, err := payloadOf(handler[V](c), v)
	Expect(err).NotTo(HaveOccurred())
	return data
}

func roundTrip[V any](c codec.Codec, v V) V {
	GinkgoHelper()
	got, err := handler[V](c).Decode(values.Encoded{Payload: encode(c, v)})
	Expect(err).NotTo(HaveOccurred())
	return got
}

func refusal[V any](c codec.Codec, v V) error {
	GinkgoHelper()
	data, err := payloadOf(handler[V](c), v)
	Expect(data).To(BeNil())
	return err
}

func chain(links int) *node {
	var head *node
	for range links {
		head = &node{Next: head}
	}
	return head
}

var _ = DescribeTableSubtree("Values", func(c codec.Codec) {
	It("are equal after a load, a copy and a read from Redis", func() {
		type awkward struct {
			When  time.Time
			Nil   *guild
			Empty []int
			Text  string
			Loose map[string]any
		}
		loaded := awkward{
			When:  time.Date(2026, 1, 2, 3, 4, 5, 6, time.FixedZone("KST", 9*3600)),
			Empty: []int{}, Loose: map[string]any{"a": 1, "b": 300, "c": int64(1 << 40)},
		}
		first := roundTrip(c, loaded)
		Expect(handler[awkward](c).Copy(first)).To(Equal(first))
		Expect(roundTrip(c, first)).To(Equal(first))
		Expect(first.When).To(BeTemporally("==", loaded.When))
		Expect(first.Nil).To(BeNil())
		Expect(first.Empty).To(Equal([]int{}))
		Expect(fmt.Sprint(first.Loose)).To(Equal("map[a:1 b:300 c:1099511627776]"))
	})

	It("may be nil or empty", func() {
		Expect(roundTrip[*guild](c, nil)).To(BeNil())
		Expect(roundTrip[any](c, nil)).To(BeNil())
		Expect(roundTrip[[]byte](c, nil)).To(BeNil())
		Expect(roundTrip(c, []byte{})).To(Equal([]byte{}))
		Expect(roundTrip(c, []string{})).To(Equal([]string{}))
		Expect(roundTrip(c, "")).To(BeEmpty())
	})

	It("are refused if the codec would damage their type", func() {
		Expect(valuetest.For[struct{ gold int }](c, 0, false)).Error().To(MatchError(ContainSubstring("field gold")))
		Expect(refusal(c, []any{struct{ gold int }{}})).To(MatchError(MatchRegexp("an any holds.*field gold")))
	})

	It("are refused if cyclic", func() {
		ring, loop, list := chain(3), map[string]any{}, []any{nil}
		ring.Next.Next.Next, loop["self"], list[0] = ring, loop, list
		var self any
		self = &self
		for _, err := range []error{refusal(c, ring), refusal(c, loop), refusal(c, list), refusal(c, self), refusal(c, [1]*node{ring})} {
			Expect(err).To(MatchError(ContainSubstring("cyclic")))
		}
	})

	It("may reach one part twice, and refer back through a field that is left out", func() {
		root := &node{}
		kid := &node{Parent: root}
		root.Next, root.Other = kid, kid
		Expect(roundTrip(c, root)).To(Equal(&node{Next: &node{}, Other: &node{}}))
	})

	It("may nest up to the limit", func() {
		Expect(roundTrip(c, chain(values.MaxDepth))).To(Equal(chain(values.MaxDepth)))
		Expect(refusal(c, chain(values.MaxDepth+1))).To(MatchError(ContainSubstring("deeper than the limit of 1000")))
	})

	It("count a shared part at its deepest", func() {
		shared := chain(values.MaxDepth - 2)
		Expect(encode(c, &node{Next: shared, Other: &node{Next: shared}})).NotTo(BeEmpty())
		Expect(refusal(c, &node{Next: shared, Other: &node{Next: &node{Next: shared}}})).To(MatchError(ContainSubstring("deeper")))
	})

	It("are refused over the size limit", func() {
		Expect(refusal(c, strings.Repeat("x", values.MaxSize))).To(MatchError(codec.ErrTooLarge))
		Expect(handler[string](c).Decode(values.Encoded{Payload: make([]byte, values.MaxSize+1)})).Error().To(MatchError(codec.ErrTooLarge))
	})

	It("are refused if their shared parts would multiply without end", func() {
		var v any
		for range 64 {
			v = []any{v, v}
		}
		Expect(refusal(c, v)).To(MatchError(codec.ErrTooLarge))
	})

	It("turn a marshaler's panic into an error", func() {
		Expect(refusal(c, explosive{true})).To(MatchError(ContainSubstring("panic: writing")))
		Expect(handler[explosive](c).Decode(values.Encoded{Payload: encode(c, explosive{})})).Error().To(MatchError(ContainSubstring("panic: reading")))
	})

	It("are never half decoded", func() {
		got, err := handler[guild](c).Decode(values.Encoded{Payload: encode(c, struct{ ID, Name int }{7, 8})})
		Expect(err).To(HaveOccurred())
		Expect(got).To(BeZero())
	})
},
	Entry("under the default codec", nil),
	Entry("under JSON", codec.JSON()),
	Entry("under compression", codec.Compress(codec.Msgpack())),
)

var _ = Describe("A value of exactly the largest size", func() {
	It("is stored", func() {
		const header = 5
		Expect(encode(nil, make([]byte, values.MaxSize-header))).To(HaveLen(values.MaxSize))
	})
})

var _ = Describe("A user's codec", func() {
	c := gobCodec{"gob"}

	It("is used, and guarded against cycles", func() {
		Expect(handler[guild](c).Codec).To(Equal("gob"))
		Expect(roundTrip(c, guild{1, "a"})).To(Equal(guild{1, "a"}))
		loop := &node{}
		loop.Parent = loop
		Expect(refusal(c, loop)).To(MatchError(ContainSubstring("cyclic")))
	})

	It("needs a name", func() {
		Expect(valuetest.For[int](gobCodec{}, 0, false)).Error().To(MatchError(ContainSubstring("no name")))
	})
})

// payloadOf is the first half of a round trip.
func payloadOf[V any](h *valuetest.Handler[V], v V) ([]byte, error) { return h.Encode(&v) }
