package main

import (
	"bytes"
	"encoding/json"
	"math"
	"runtime"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/codec"
	. "github.com/tiercache/tiercache/testkit/harness"
)

func shown[V any](c codec.Codec, v V) string {
	GinkgoHelper()
	text, ok := payloadJSON(c.Name(), Must(c.Marshal(&v)))
	Expect(ok).To(BeTrue())
	return string(text)
}

var _ = Describe("A payload as JSON", func() {
	DescribeTable("is the same under each codec", func(c codec.Codec) {
		type sample struct {
			ID    uint64
			When  time.Time
			Raw   []byte
			Slots map[int][]bool
			None  *int
			Long  string
		}
		long := strings.Repeat("é", 1000)
		Expect(shown(c, sample{math.MaxUint64, time.Unix(1, 0).UTC(), []byte{1}, map[int][]bool{3: {true, false}}, nil, long + "\x1b"})).
			To(Equal(`{"ID":18446744073709551615,"When":"1970-01-01T00:00:01Z","Raw":"AQ==","Slots":{"3":[true,false]},"None":null,"Long":"` + long + `\u001b"}`))
	},
		Entry("msgpack", codec.Msgpack()), Entry("JSON", codec.JSON()),
		Entry("compressed msgpack", codec.Compress(nil)), Entry("compressed JSON", codec.Compress(codec.JSON())),
	)

	It("quotes what JSON has no form for", func() {
		Expect(shown(codec.Msgpack(), map[player]float64{{"a", 1}: math.Inf(1)})).To(Equal(`{"{\"Name\":\"a\",\"Gold\":1}":"+Inf"}`))
	})

	DescribeTable("is refused without a jump in memory", func(name string, payload []byte) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, ok := payloadJSON(name, payload)
		runtime.ReadMemStats(&after)
		Expect(ok).To(BeFalse())
		Expect(after.TotalAlloc - before.TotalAlloc).To(BeNumerically("<", 4<<20))
	},
		Entry("another codec", "proto", []byte{}),
		Entry("broken JSON", "json", []byte(`{"a":`)),
		Entry("nothing", "msgpack", []byte{}),
		Entry("trailing bytes", "msgpack", []byte{1, 2}),
		Entry("a huge array", "msgpack", []byte{0xdd, 0x7f, 0xff, 0xff, 0xff}),
		Entry("a huge map", "msgpack", []byte{0xdf, 0x7f, 0xff, 0xff, 0xff}),
		Entry("huge bytes", "msgpack", []byte{0xc6, 0x7f, 0xff, 0xff, 0xff}),
		Entry("a huge time", "msgpack", []byte{0xc9, 0x7f, 0xff, 0xff, 0xff, 0xff}),
		Entry("a huge frame", "msgpack+s2", []byte{1, 0xff, 0xff, 0xff, 0xff, 0x07}),
		Entry("endless nesting", "msgpack", append(bytes.Repeat([]byte{0x91}, 1<<20), 1)),
		Entry("keys inside keys", "msgpack", append(bytes.Repeat([]byte{0x81}, 40), bytes.Repeat([]byte{1}, 41)...)),
	)
})

func FuzzPayloadJSON(f *testing.F) {
	f.Add([]byte("\x82\xa1a\x92\x01\xc0\x03\xd6\xff\x00\x00\x00\x01"))
	f.Fuzz(func(t *testing.T, payload []byte) {
		for _, name := range []string{"msgpack", "msgpack+s2"} {
			if text, ok := payloadJSON(name, payload); ok && !json.Valid(text) {
				t.Fatalf("%s gave %q", name, text)
			}
		}
	})
}
