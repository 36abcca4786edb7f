package values_test

import (
	"encoding/json"
	"math"
	"math/big"
	"net/netip"
	"time"

	"github.com/google/uuid"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/tiercache/tiercache/codec"
)

// owned restores the type in its any by itself.
type owned struct{ Owner any }

func (o owned) MarshalText() ([]byte, error) { return o.Owner.(uuid.UUID).MarshalText() }

func (o *owned) UnmarshalText(text []byte) (err error) {
	o.Owner, err = uuid.ParseBytes(text)
	return err
}

// badge is a msgpack extension.
type badge struct{ Name string }

func (b *badge) MarshalMsgpack() ([]byte, error) { return []byte(b.Name), nil }

func (b *badge) UnmarshalMsgpack(data []byte) error {
	b.Name = string(data)
	return nil
}

func init() { msgpack.RegisterExt(7, (*badge)(nil)) }

var _ = Describe("Inside an any", func() {
	id, noon := uuid.UUID{1, 2}, time.Unix(43200, 0)
	type point struct{ X, Y int }

	DescribeTableSubtree("a value", func(c codec.Codec) {
		DescribeTable("is refused by name if it would lose its meaning", func(v any, name string) {
			Expect(refusal(c, map[string]any{"a": v})).To(MatchError(And(ContainSubstring(name), ContainSubstring("a field of its own type"))))
		},
			Entry("a UUID", id, "uuid.UUID"),
			Entry("behind a pointer", &id, "uuid.UUID"),
			Entry("in a slice", []uuid.UUID{id}, "uuid.UUID"),
			Entry("in a struct", struct{ Owner uuid.UUID }{id}, "uuid.UUID"),
			Entry("in another any", []any{map[int]any{1: id}}, "uuid.UUID"),
			Entry("as a key", map[uuid.UUID]int{id: 1}, "uuid.UUID"),
			Entry("an address", netip.MustParseAddr("192.0.2.1"), "netip.Addr"),
			Entry("a large number", big.NewInt(1), "big.Int"),
			Entry("one whose zero value cannot be encoded", owned{id}, "owned"),
		)

		It("is left to a marshaler around it", func() {
			Expect(roundTrip(c, []owned{{id}})).To(Equal([]owned{{id}}))
			Expect(refusal(c, struct {
				Kept owned
				Lost any
			}{owned{id}, id})).To(HaveOccurred())
		})
	},
		Entry("under msgpack", nil),
		Entry("under JSON", codec.JSON()),
		Entry("under compression", codec.Compress(nil)),
	)

	DescribeTable("msgpack gives back what it can store again", func(sent, want any) {
		got := roundTrip(nil, []any{sent})
		Expect(got).To(Equal([]any{want}))
		Expect(roundTrip(nil, got)).To(Equal(got))
		Expect(handler[[]any](nil).Copy(got)).To(Equal(got))
	},
		Entry("a time", noon, noon),
		Entry("an extension", &badge{"gold"}, &badge{"gold"}),
		Entry("bytes", []byte{1}, []byte{1}),
		Entry("integer keys of every width", map[int]string{-1: "a", 3: "b", 300: "c", 1 << 40: "d"}, map[int64]any{-1: "a", 3: "b", 300: "c", 1 << 40: "d"}),
		Entry("keys past int64", map[uint64]bool{1: true, math.MaxUint64: true}, map[uint64]any{1: true, math.MaxUint64: true}),
		Entry("nested integer keys", map[uint8]map[int32]bool{1: {2: true}}, map[int64]any{1: map[int64]any{2: true}}),
		Entry("bool keys", map[bool]string{true: "a"}, map[bool]any{true: "a"}),
		Entry("float keys", map[float32]string{0.5: "a"}, map[float64]any{0.5: "a"}),
		Entry("no keys", map[int]string{}, map[string]any{}),
	)

	It("msgpack refuses keys that are structs", func() {
		Expect(refusal[any](nil, map[point]int{{1, 2}: 3})).To(MatchError(ContainSubstring("use strings or numbers as keys")))
	})

	It("JSON refuses what would become text, and keeps what is JSON already", func() {
		Expect(refusal[any](codec.JSON(), noon)).To(MatchError(ContainSubstring("time.Time")))
		Expect(refusal[any](codec.JSON(), []byte{1})).To(MatchError(ContainSubstring("base64")))
		Expect(roundTrip[any](codec.JSON(), json.RawMessage(`[true]`))).To(Equal([]any{true}))
		Expect(roundTrip[any](codec.JSON(), map[int]string{3: "a"})).To(Equal(map[string]any{"3": "a"}))
	})
})
