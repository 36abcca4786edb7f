package codec_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"math/rand/v2"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/codec"
)

func marshal[V any](c codec.Codec, v V) []byte {
	GinkgoHelper()
	data, err := c.Marshal(&v)
	Expect(err).NotTo(HaveOccurred())
	return data
}

func unmarshal[V any](c codec.Codec, data []byte) (V, error) {
	var v, zero V
	if err := c.Unmarshal(data, &v); err != nil {
		return zero, err
	}
	return v, nil
}

func roundTrip[V any](c codec.Codec, v V) (V, error) { return unmarshal[V](c, marshal(c, v)) }

var _ = DescribeTableSubtree("A codec", func(c codec.Codec, name string) {
	It("has a stable name", func() { Expect(c.Name()).To(Equal(name)) })

	It("refuses a value that is cut short or followed by more", func() {
		data := marshal(c, []string{"sword", "shield"})
		Expect(unmarshal[[]string](c, data[:len(data)-1])).Error().To(HaveOccurred())
		Expect(unmarshal[[]string](c, append(data, '1'))).Error().To(MatchError(ContainSubstring("follow the value")))
	})

	It("shares no bytes between calls, or with its input", func() {
		data := marshal(c, []byte("first"))
		marshal(c, []byte("other"))
		got, err := unmarshal[[]byte](c, data)
		clear(data)
		Expect(got, err).To(BeEquivalentTo("first"))
	})
},
	Entry("msgpack", codec.Msgpack(), "msgpack"),
	Entry("JSON", codec.JSON(), "json"),
	Entry("compressed by default", codec.Compress(nil), "msgpack+s2"),
	Entry("compressed JSON", codec.Compress(codec.JSON()), "json+s2"),
)

var _ = Describe("JSON", func() {
	It("keeps a 64-bit id in an any exact", func() {
		Expect(roundTrip[any](codec.JSON(), int64(1<<53+1))).To(Equal(json.Number("9007199254740993")))
	})
})

var _ = Describe("Compress", func() {
	c := codec.Compress(codec.Msgpack())

	It("stores a small value behind one zero byte", func() {
		Expect(hex.EncodeToString(marshal(c, "gold"))).To(Equal("00a4676f6c64"))
		Expect(marshal(c, strings.Repeat("a", 1000))).To(HaveLen(1 + 3 + 1000))
	})

	It("shrinks a large value", func() {
		large := strings.Repeat("gold", 512)
		data := marshal(c, large)
		Expect(data[0]).To(BeEquivalentTo(1))
		Expect(len(data)).To(BeNumerically("<", 64))
		Expect(unmarshal[string](c, data)).To(Equal(large))
	})

	// Only reading is pinned: S2 may choose other matches on another processor.
	It("reads the frame that is already in Redis", func() {
		frame, err := hex.DecodeString("01831018da0800676f6c6411041900f006")
		Expect(err).NotTo(HaveOccurred())
		Expect(unmarshal[string](c, frame)).To(Equal(strings.Repeat("gold", 512)))
	})

	It("leaves alone what does not shrink", func() {
		noise := make([]byte, 4096)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		Expect(marshal(c, noise)).To(Equal(append([]byte{0}, marshal(codec.Msgpack(), noise)...)))
	})

	It("refuses a value over the limit, however well it would shrink", func() {
		huge := bytes.Repeat([]byte{0}, codec.MaxSize*3/4+1)
		Expect(codec.Compress(codec.JSON()).Marshal(&huge)).Error().To(MatchError(codec.ErrTooLarge))
	})

	It("refuses a frame that claims more than the limit", func() {
		Expect(unmarshal[string](c, binary.AppendUvarint([]byte{1}, codec.MaxSize+1))).Error().To(MatchError(codec.ErrTooLarge))
	})

	DescribeTable("refuses a damaged frame", func(frame []byte) {
		Expect(unmarshal[string](c, frame)).Error().To(MatchError(HavePrefix("decompress")))
	}, Entry("empty", []byte{}), Entry("unknown kind", []byte{2, 0xa0}), Entry("no block", []byte{1}), Entry("bad block", []byte{1, 9, 0xff}))
})
