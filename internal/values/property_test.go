package values_test

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/values"
)

// damaged returns data with a byte changed, dropped or added, or cut short.
func damaged(g *generator, data []byte) []byte {
	data, at := bytes.Clone(data), g.IntN(len(data))
	switch g.IntN(4) {
	case 0:
		return slices.Delete(data, at, at+1)
	case 1:
		return slices.Insert(data, at, byte(g.Int()))
	case 2:
		return data[:at]
	}
	data[at] = pick(g, data[at]+1, data[at]-1, ^data[at])
	return data
}

var _ = DescribeTableSubtree("For generated types and values", func(c codec.Codec) {
	// Each seed makes one type. Another --seed tries other types.
	eachType := func(types int, try func(*generator, reflect.Type, *values.Handler)) {
		for i := range types {
			g := &generator{Rand: rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), uint64(i))), json: c == codec.JSON()}
			t := g.structType(3)
			h, err := values.For(t, c, 0)
			Expect(err).NotTo(HaveOccurred())
			try(g, t, h)
		}
	}

	It("the writer and a later reader get what went in, or the error names a field that cannot be kept", func() {
		kept, refused := 0, 0
		eachType(300, func(g *generator, t reflect.Type, h *values.Handler) {
			for range 4 {
				sent, first, later := reflect.New(t), reflect.New(t), reflect.New(t)
				g.doomed = nil
				g.fill(sent.Elem(), "")
				want := dump(sent.Elem())
				e, err := h.RoundTrip(sent.Interface(), first.Interface())
				Expect(dump(sent.Elem())).To(Equal(want), "the original was changed")
				if len(g.doomed) > 0 {
					refused++
					Expect(err).To(MatchError(func(err error) bool {
						return slices.ContainsFunc(g.doomed, func(path string) bool {
							return strings.Contains(err.Error(), "field "+strings.TrimRight(path, "[key]"))
						})
					}, fmt.Sprint("names one of ", g.doomed)))
					continue
				}
				kept++
				Expect(err).NotTo(HaveOccurred(), "%s", want)
				Expect(h.Decode(e, later.Interface())).To(Succeed())
				Expect(dump(first.Elem())).To(Equal(want))
				Expect(dump(later.Elem())).To(Equal(want))
			}
		})
		Expect(kept).To(BeNumerically(">", 800))
		Expect(refused).To(BeNumerically(">", 0))
	})

	It("a damaged annex never panics", func() {
		noticed := 0
		eachType(100, func(g *generator, t reflect.Type, h *values.Handler) {
			sent := reflect.New(t)
			g.fill(sent.Elem(), "")
			e, _ := h.RoundTrip(sent.Interface(), reflect.New(t).Interface())
			for range min(len(e.Annex), 30) {
				if err := h.Decode(values.Encoded{Payload: e.Payload, Annex: damaged(g, e.Annex)}, reflect.New(t).Interface()); err != nil {
					noticed++
					Expect(err).NotTo(MatchError(ContainSubstring("panic")))
				}
			}
		})
		Expect(noticed).To(BeNumerically(">", 100))
	})

	It("a schema reads itself and nothing damaged, and never panics even if the checksum fits", func() {
		eachType(40, func(g *generator, _ reflect.Type, h *values.Handler) {
			stored := h.Schema.Encode()
			Expect(h.Schema.Reads(stored)).To(BeTrue())
			for range 15 {
				Expect(h.Schema.Reads(damaged(g, stored))).To(BeFalse())
				body := damaged(g, stored[bytes.IndexByte(stored, '{'):])
				Expect(func() { h.Schema.Reads(fmt.Appendf(nil, "1 %08x %s", crc32.ChecksumIEEE(body), body)) }).NotTo(Panic())
			}
		})
	})
}, Entry("under msgpack", codec.Msgpack()), Entry("under JSON", codec.JSON()))
