package bloom_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/bloom"
	. "github.com/tiercache/tiercache/testkit/harness"
)

func TestBloom(t *testing.T) { RunSuite(t, "Bloom") }

// filled returns a filter at its capacity, holding the keys numbered from 0.
func filled(capacity int, rate float64, format string) *bloom.Filter {
	f := bloom.New(bloom.ShapeFor(capacity, rate))
	for i := range capacity {
		f.Add(fmt.Sprintf(format, i))
	}
	return f
}

func admitted(f *bloom.Filter, format string, from, n int) (count int) {
	for i := from; i < from+n; i++ {
		if f.Has(fmt.Sprintf(format, i)) {
			count++
		}
	}
	return count
}

var _ = Describe("A filter", func() {
	DescribeTable("at capacity has every key, and false positives under 1.2 times the setting",
		func(capacity int, rate float64, format string) {
			f := filled(capacity, rate, format)
			Expect(admitted(f, format, 0, capacity)).To(Equal(capacity))

			// With 500 expected, a fifth more is over four standard deviations.
			asked := int(500 / rate)
			Expect(admitted(f, format, capacity, asked)).To(BeNumerically("<", 600))
		},
		Entry("with consecutive ids", 100_000, 0.01, "%d"),
		Entry("with a long common prefix", 20_000, 0.01, "region-eu-west/realm-12/character/%012d"),
		Entry("with a common suffix", 20_000, 0.01, "%x@players"),
		Entry("at 0.2%", 20_000, 0.002, "%d"),
		Entry("at a rate between two numbers of hashes", 20_000, 0.35, "%d"),
		Entry("at a rate too high for even one hash", 20_000, 0.8, "%d"),
		Entry("with a thousand keys", 1000, 0.01, "%d"),
		Entry("with ten keys", 10, 0.01, "%d"),
	)

	It("has nothing when empty", func() {
		Expect(admitted(bloom.New(bloom.ShapeFor(100, 0.01)), "%d", 0, 1000)).To(BeZero())
	})

	It("over capacity still has every key, and its count shows it", func() {
		f := bloom.New(bloom.ShapeFor(1000, 0.01))
		for i := range 20_000 {
			f.Add(fmt.Sprint(i))
		}
		Expect(admitted(f, "%d", 0, 20_000)).To(Equal(20_000))
		Expect(f.Keys).To(BeNumerically(">", 1000))
	})

	It("counts a key once", func() {
		f := filled(1000, 0.01, "%d")
		keys := f.Keys
		Expect(keys).To(BeNumerically("~", 1000, 10))
		f.Add("7")
		Expect(f.Keys).To(Equal(keys))
	})

	It("takes 12 MB for 10 million keys at 1%", func() {
		Expect(bloom.ShapeFor(10_000_000, 0.01).Bytes()).To(BeNumerically("~", 12_000_000, 50_000))
	})

	It("reports a size that is too large, and does not wrap around", func() {
		Expect(bloom.ShapeFor(1<<31-1, 1e-300).Bits).To(BeNumerically(">", uint64(bloom.MaxBits)))
	})

	It("places bits by sums that Lua's numbers hold exactly", func() {
		n := bloom.ShapeFor(1, 1e-300).Hashes
		for i := range 1000 {
			h := bloom.HashOf(fmt.Sprint(i))
			Expect(max(h.A, h.B)).To(BeNumerically("<", (1<<53-n*n*n)/(n+1)))
		}
	})
})
