package values_test

import (
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/codec"
)

// reversing is a user's layer around a codec. Like encryption, it hides the inner bytes.
type reversing struct{ inner codec.Codec }

func reversed(data []byte) []byte {
	data = slices.Clone(data)
	slices.Reverse(data)
	return data
}

func (r reversing) Name() string                       { return r.inner.Name() + "+reversed" }
func (r reversing) Unwrap() codec.Codec                { return r.inner }
func (r reversing) Unmarshal(data []byte, v any) error { return r.inner.Unmarshal(reversed(data), v) }

func (r reversing) Marshal(v any) ([]byte, error) {
	data, err := r.inner.Marshal(v)
	return reversed(data), err
}

var _ = DescribeTable("The size of a value is that before compression", func(c codec.Codec) {
	for _, n := range []int{10, 100_000} {
		Expect(handler[string](c).Size(encode(c, strings.Repeat("x", n)))).To(BeNumerically("~", n+3, 3))
	}
},
	Entry("with none", nil),
	Entry("of msgpack", codec.Compress(nil)),
	Entry("of JSON", codec.Compress(codec.JSON())),
	Entry("twice over", codec.Compress(codec.Compress(nil))),
	Entry("under a user's layer", reversing{codec.Compress(nil)}),
)
