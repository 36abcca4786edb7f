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
		DescribeTable("comes back with its type", func(v any) {
			expectKept(c, boxed(v))
			expectKept(c, map[string]any{"a": v, "b": 1, "c": []any{"x", v}})
		},
			Entry("an int", 300),
			Entry("the largest integer", uint64(math.MaxUint64)),
			Entry("a whole float", 2.0),
			Entry("a float32", float32(0.1)),
			Entry("a duration", time.Second),
			Entry("a JSON number", json.Number("1.50")),
			Entry("a pointer", new(7)),
			Entry("a slice", []string{"a"}),
			Entry("a nil slice", []string(nil)),
			Entry("an array", [16]byte{1}),
			Entry("a map", map[int][]any{1: {int8(2), nil}}),
			Entry("an empty map", map[int]string{}),
		)

		DescribeTable("is refused by name if it would lose its type", func(v any, name string) {
			Expect(refusal(c, boxed(map[string]any{"a": v}))).
				To(And(naming("Part[]"), MatchError(ContainSubstring(name)), MatchError(ContainSubstring("a field of its own type"))))
		},
			Entry("a struct", point{1, 2}, "point would come back as a map"),
			Entry("a named number", level(3), "level would come back without its name"),
			Entry("a UUID", id, "uuid.UUID"),
			Entry("behind a pointer", &id, "uuid.UUID"),
			Entry("in a slice", []uuid.UUID{id}, "uuid.UUID"),
			Entry("in another any", []any{map[int]any{1: id}}, "uuid.UUID"),
			Entry("as a key", map[uuid.UUID]int{id: 1}, "uuid.UUID"),
			Entry("an address", netip.MustParseAddr("192.0.2.1"), "netip.Addr"),
			Entry("a large number", big.NewInt(1), "big.Int"),
			Entry("one whose zero value cannot be encoded", owned{id}, "owned"),
		)

		It("is left to a marshaler around it", func() {
			expectKept(c, []owned{{id}})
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

	DescribeTable("an entry without an annex gives a general form that can be stored again", func(sent, want any) {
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

	It("msgpack keeps a time with its zone, bytes and an extension", func() {
		expectKept(nil, []any{newYear(berlin), []time.Time{newYear(time.UTC)}, []byte{1}, &badge{"gold"}})
	})

	It("msgpack keeps a time's zone and a number's type at any depth of plain data", func() {
		for _, inside := range []any{newYear(berlin), 7, []string(nil), map[string]any(nil), "text"} {
			for range 6 {
				inside = map[string]any{"list": []any{1.5, inside}, "nil": nil}
				expectKept(nil, inside)
			}
		}
	})

	It("msgpack refuses keys that are structs", func() {
		Expect(refusal[any](nil, map[point]int{{1, 2}: 3})).To(MatchError(ContainSubstring("use strings or numbers as keys")))
	})

	It("JSON refuses what would become text, and keeps what is JSON already", func() {
		Expect(refusal[any](codec.JSON(), noon)).To(MatchError(ContainSubstring("time.Time")))
		Expect(refusal[any](codec.JSON(), []byte{1})).To(MatchError(ContainSubstring("base64")))
		Expect(stored[any](codec.JSON(), json.RawMessage(`{"b":1,"a":2}`))).To(And(BeAssignableToTypeOf(json.RawMessage{}), MatchJSON(`{"b":1,"a":2}`)))
	})
})
