package proto_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	protobuf "google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/fieldmaskpb"
	"google.golang.org/protobuf/types/known/sourcecontextpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/codec/proto"
	"github.com/tiercache/tiercache/internal/values"
	"github.com/tiercache/tiercache/testkit/valuetest"
)

func handler[V any](c codec.Codec) *valuetest.Handler[V] {
	GinkgoHelper()
	h, err := valuetest.For[V](c, 0, false)
	Expect(err).NotTo(HaveOccurred())
	return h
}

func refusal[V any](c codec.Codec) error {
	_, err := valuetest.For[V](c, 0, false)
	return err
}

func list(items ...*structpb.Value) *structpb.Value {
	return structpb.NewListValue(&structpb.ListValue{Values: items})
}

var _ = DescribeTableSubtree("A message with a oneof", func(c codec.Codec) {
	var h *valuetest.Handler[*structpb.Value]
	BeforeEach(func() { h = handler[*structpb.Value](c) })

	DescribeTable("survives", func(m *structpb.Value) {
		e, _, err := h.RoundTrip(m)
		Expect(err).NotTo(HaveOccurred())
		got, err := h.Decode(e)
		Expect(err).NotTo(HaveOccurred())
		Expect(protobuf.Equal(got, m)).To(BeTrue())
		Expect(got == nil).To(Equal(m == nil))
		Expect(protobuf.Equal(h.Copy(got), m)).To(BeTrue())
	},
		Entry("filled", list(structpb.NewStringValue("sword"), structpb.NewNumberValue(0))),
		Entry("empty", &structpb.Value{}),
		Entry("nil", (*structpb.Value)(nil)),
	)

	It("is copied in depth", func() {
		m := list(structpb.NewStringValue("sword"))
		h.Copy(m).GetListValue().GetValues()[0].Kind = nil
		Expect(m.GetListValue().GetValues()[0].GetStringValue()).To(Equal("sword"))
	})

	It("is refused when it is cyclic", func() {
		m := list(nil)
		m.GetListValue().Values[0] = m
		Expect(h.RoundTrip(m)).Error().To(MatchError(ContainSubstring("cyclic")))
	})

	It("is refused when a string in it is not UTF-8", func() {
		Expect(h.RoundTrip(structpb.NewStringValue("caf\xe9"))).Error().To(MatchError(MatchRegexp("field google.protobuf.Value.string_value: .*UTF-8")))
		keyed := structpb.NewStructValue(&structpb.Struct{Fields: map[string]*structpb.Value{"caf\xe9": list()}})
		Expect(h.RoundTrip(keyed)).Error().To(MatchError(ContainSubstring("field google.protobuf.Struct.fields")))
	})

	It("is not read from damaged bytes", func() {
		Expect(h.Decode(values.Encoded{Payload: []byte{0, 0xff}})).Error().To(HaveOccurred())
	})
}, Entry("under the proto codec", proto.Codec()), Entry("compressed", codec.Compress(proto.Codec())))

var _ = Describe("The proto codec", func() {
	It("is what the default codec points to", func() {
		Expect(refusal[*structpb.Value](nil)).To(MatchError(ContainSubstring("codec/proto")))
	})

	DescribeTable("refuses all but a pointer to a generated message", func(refusal func(codec.Codec) error) {
		Expect(refusal(proto.Codec())).To(MatchError(ContainSubstring("not a pointer to a generated message")))
	},
		Entry("a string", refusal[string]),
		Entry("a message by value", refusal[structpb.Value]),
		Entry("the interface", refusal[protobuf.Message]),
		Entry("a dynamic message", refusal[*dynamicpb.Message]),
		Entry("a struct around a message", refusal[*struct{ structpb.Value }]),
	)

	It("tells a direct caller what it needs", func() {
		Expect(proto.Codec().Marshal(&structpb.Value{})).Error().To(MatchError(ContainSubstring("address of a message pointer")))
	})

	It("takes the shape from the fields, not from the message's name", func() {
		c := proto.Codec()
		Expect(handler[*durationpb.Duration](c).Shape).To(Equal(handler[*timestamppb.Timestamp](c).Shape))
		Expect(handler[*wrapperspb.Int32Value](c).Shape).NotTo(Equal(handler[*wrapperspb.Int64Value](c).Shape))
		Expect(handler[*structpb.Value](c).Shape).To(Equal(uint64(1058795285453793196)))
	})
})

// from reports whether a build with New reads the entries of one with Old, with its schema and without.
func from[Old, New any]() [2]bool {
	before, after := handler[Old](proto.Codec()), handler[New](proto.Codec())
	return [2]bool{after.Schema.Reads(before.Schema.Encode()), after.Schema.GrewFrom(before.Shape)}
}

var _ = Describe("A message's schema", func() {
	DescribeTable("tells what a change means for stored values", func(change func() [2]bool, reads, grew bool) {
		Expect(change()).To(Equal([2]bool{reads, grew}))
	},
		Entry("none, in a recursive message", from[*structpb.Value, *structpb.Value], true, true),
		Entry("fields added", from[*emptypb.Empty, *durationpb.Duration], true, true),
		Entry("fields removed", from[*durationpb.Duration, *emptypb.Empty], true, false),
		Entry("a field renamed", from[*wrapperspb.StringValue, *sourcecontextpb.SourceContext], false, false),
		Entry("a field retyped", from[*wrapperspb.Int64Value, *wrapperspb.Int32Value], false, false),
	)

	It("is the one already stored in Redis", func() {
		Expect(string(handler[*fieldmaskpb.FieldMask](proto.Codec()).Schema.Encode())).To(Equal(`1 1ddafd8f {"codec":"proto","version":0,"types":[` +
			`{"kind":"message","fields":[{"name":"paths","number":1,"type":1,"form":"repeated"}]},{"kind":"string"}]}`))
	})
})
