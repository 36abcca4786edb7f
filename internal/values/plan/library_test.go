package plan_test

import (
	"bytes"
	"io"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/tiercache/tiercache/internal/values/plan"
	. "github.com/tiercache/tiercache/testkit/harness"
)

type (
	// badge is an extension with marshalers, and token is one without.
	badge struct{ Name string }
	token struct{ N byte }
	// capped has a registered encoder, and lowered a registered decoder. Each changes only some values.
	capped  int
	lowered string
	// compact changes how all that follows it is written, and writes two values.
	compact struct{ A, B int64 }
	// raw writes a byte that is no MessagePack.
	raw  struct{}
	base struct{ ID int }
)

func (b *badge) MarshalMsgpack() ([]byte, error) { return []byte(b.Name), nil }

func (b *badge) UnmarshalMsgpack(data []byte) error {
	b.Name = string(data)
	return nil
}

func (c *compact) EncodeMsgpack(enc *msgpack.Encoder) error {
	enc.UseCompactInts(true)
	return enc.EncodeMulti(c.A, c.B)
}

func (c *compact) DecodeMsgpack(dec *msgpack.Decoder) error { return dec.DecodeMulti(&c.A, &c.B) }

func (*raw) EncodeMsgpack(enc *msgpack.Encoder) error {
	_, err := enc.Writer().Write([]byte{0xc1})
	return err
}

func (*raw) DecodeMsgpack(dec *msgpack.Decoder) error { return dec.ReadFull(make([]byte, 1)) }

func init() {
	msgpack.RegisterExt(7, (*badge)(nil))
	msgpack.RegisterExtEncoder(8, token{}, func(_ *msgpack.Encoder, v reflect.Value) ([]byte, error) {
		return []byte{byte(v.Field(0).Uint())}, nil
	})
	msgpack.RegisterExtDecoder(8, token{}, func(dec *msgpack.Decoder, v reflect.Value, n int) error {
		if n != 1 {
			return io.ErrUnexpectedEOF
		}
		body := make([]byte, n)
		err := dec.ReadFull(body)
		v.Set(reflect.ValueOf(token{body[0]}))
		return err
	})
	msgpack.Register(capped(0), func(enc *msgpack.Encoder, v reflect.Value) error { return enc.EncodeInt(min(v.Int(), 1000)) }, nil)
	msgpack.Register(lowered(""), nil, func(dec *msgpack.Decoder, v reflect.Value) error {
		s, err := dec.DecodeString()
		v.SetString(strings.ToLower(s))
		return err
	})
}

var _ = DescribeTable("A type is stored as msgpack stores it", func(covered bool, v any) {
	t, data := reflect.TypeOf(v).Elem(), Must(msgpack.Marshal(v))
	Expect(plan.Covers(t)).To(Equal(covered))
	Expect(plan.Marshal(v, limit)).To(Equal(data))
	Expect(readAlike(t, data)).To(BeTrue())
},
	Entry("by its plan, with marshalers inside", true, &[]uuid.UUID{{1}}),
	Entry("by its plan, with marshalers of its own", true, &uuid.UUID{1}),
	Entry("by its plan, as a time", true, new(time.Unix(1, 2))),
	Entry("by its plan, with an unexported struct embedded", true, &struct{ base }{base{1}}),
	Entry("by its plan, until an any holds what is left to msgpack", true, &[]any{"a", capped(2000)}),
	Entry("by msgpack, with a registered encoder", false, &[]capped{1, 2000}),
	Entry("by msgpack, with a registered decoder", false, &map[int]lowered{1: "Loud"}),
	Entry("by msgpack, with an extension that has no marshalers", false, &[]*token{{1}, nil}),
	Entry("by msgpack, with an encoder that changes what follows", false, &struct {
		First compact
		Then  int64
	}{compact{1, 2}, 3}),
	Entry("by msgpack, with an encoder that writes anything", false, &[]raw{{}}),
	Entry("by msgpack, with interned strings", false, &struct {
		A string `msgpack:",intern"`
		B string
	}{"twice", "twice"}),
	Entry("by msgpack, with an embedded pointer", false, &struct{ *Base }{&Base{ID: 1}}),
)

var _ = Describe("A registration with msgpack", func() {
	It("counts if it comes after the plan was made, and before the first value", func() {
		type late int
		v := plan.Copier[[]late](false)([]late{1})
		msgpack.Register(late(0), func(enc *msgpack.Encoder, _ reflect.Value) error { return enc.EncodeString("late") }, nil)
		Expect(plan.Marshal(&v, limit)).To(BeEquivalentTo("\x91\xa4late"))
	})
})

var _ = Describe("Damaged bytes", func() {
	type interning struct {
		List []int64
		Name string `msgpack:",intern"`
	}
	const huge = "\x7f\xff\xff\xff"
	// Each claim is no more than the bytes that follow it, but together they are far more.
	nestedClaims := func(level string) string {
		return strings.Repeat(level+"\xdc\x40\x00", 1000) + strings.Repeat("\xc0", 0x4000)
	}

	DescribeTable("are refused before room is made for what they claim", func(v any, data string) {
		plan.Covers(reflect.TypeOf(v).Elem())
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := plan.Unmarshal([]byte(data), v)
		runtime.ReadMemStats(&after)
		Expect(err).To(MatchError(io.ErrUnexpectedEOF))
		Expect(after.TotalAlloc - before.TotalAlloc).To(BeNumerically("<", 1<<20))
	},
		Entry("in a slice", new([]int64), "\xdd"+huge),
		Entry("in a map", new(map[string]any), "\xdf"+huge),
		Entry("in bytes", new([]byte), "\xc6"+huge),
		Entry("in an any", new(any), "\x81\x01\xdd"+huge),
		Entry("for a marshaler", new([]uuid.UUID), "\x91\xc6"+huge),
		Entry("in a type that is left to msgpack", new(interning), "\x81\xa4List\xdd"+huge),
		Entry("for large elements", new([][1 << 16]int64), "\xdc\x01\x00"+strings.Repeat("\xcd", 256)),
		Entry("at many levels", new(tree), nestedClaims("\x81\xa4Kids")),
		Entry("at many levels of an any", new(any), nestedClaims("")),
	)

	DescribeTable("are refused before they overflow the stack", func(v any, start, level string) {
		data := slices.Concat([]byte(start), bytes.Repeat([]byte(level), 11_000), []byte{0xc0})
		Expect(plan.Unmarshal(data, v)).To(MatchError(ContainSubstring("nests deeper")))
	},
		Entry("in a recursive type", new(tree), "", "\x81\xa1n"),
		Entry("in an any", new(any), "", "\x91"),
		Entry("in a field that is skipped", new(tree), "\x81\xa1?", "\x91"),
	)

	It("are refused if a field comes twice", func() {
		Expect(plan.Unmarshal([]byte("\x82\xa2ID\x01\xa2ID\x02"), new(Base))).To(MatchError(plan.ErrFieldTwice))
	})

	It("are refused if a key cannot be hashed", func() {
		Expect(plan.Unmarshal([]byte("\x81\x91\x90\x01"), new(map[[1]any]int))).To(MatchError(ContainSubstring("cannot be hashed")))
	})
})

var _ = Describe("Encoding", func() {
	It("stops at the limit", func() {
		v := []string{"four", "more"}
		Expect(plan.Marshal(&v, 11)).To(HaveLen(11))
		Expect(plan.Marshal(&v, 10)).Error().To(MatchError(plan.ErrTooLong))
	})

	It("refuses a cycle", func() {
		ring := &tree{}
		ring.Next = ring
		Expect(plan.Marshal(ring, limit)).Error().To(MatchError(ContainSubstring("nests deeper")))
	})
})
