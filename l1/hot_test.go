package l1

import (
	"math/rand/v2"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/clock"
)

var _ = ginkgo.Describe("Hot keys", func() {
	var s *Store[int, int]
	ginkgo.BeforeEach(func() {
		var err error
		s, err = New[int, int](Limits{Entries: 100}, clock.NewCoarse())
		gomega.Expect(err).NotTo(gomega.HaveOccurred())
		ginkgo.DeferCleanup(s.Close)
	})
	put := func(key int) { s.Put(new(Entry[int, int]).Under(key), 0, false) }
	at := func(d time.Duration) clock.Time { return clock.Time(0).Add(d) }
	keysOf := func(hot []Hot[int]) (keys []int) {
		for _, h := range hot {
			keys = append(keys, h.Key)
		}
		return keys
	}

	ginkgo.It("are listed hottest first, through replacement and deletion", func() {
		for key, hits := range []int{1, 300, 30} {
			for range hits {
				put(key)
				s.Hit(s.Find(key))
			}
		}
		s.Delete(1)
		gomega.Expect(keysOf(s.Hottest(10))).To(gomega.Equal([]int{1, 2, 0}))
		gomega.Expect(keysOf(s.Hottest(1))).To(gomega.Equal([]int{1}))
		gomega.Expect(s.Hottest(-1)).To(gomega.BeEmpty())
	})

	ginkgo.It("include every key of a cycle as long as the sampling stride", func() {
		const keys = 64
		for key := range keys {
			put(key)
		}
		s.sampler.bar.Store(barFor(maxStride - 1))
		s.sampler.until.Store(int64(clock.Never))
		for i := range 30 * keys * maxStride {
			s.Hit(s.Find(i % keys))
		}
		gomega.Expect(s.Hottest(keys)).To(gomega.HaveLen(keys))
	})

	ginkgo.It("are sampled sparsely in a surge, and in full once it has passed", func() {
		put(1)
		s.sampler.until.Store(int64(clock.Never))
		for range 10 * samplesPerPeriod {
			s.Hit(s.Find(1))
		}
		gomega.Expect(strideOf(s.sampler.bar.Load())).To(gomega.BeEquivalentTo(8))
		s.sampler.until.Store(0)
		s.sampler.review(at(0))
		gomega.Expect(strideOf(s.sampler.bar.Load())).To(gomega.BeEquivalentTo(16))
		s.sampler.review(at(period))
		gomega.Expect(strideOf(s.sampler.bar.Load())).To(gomega.BeEquivalentTo(1))
	})

	ginkgo.It("have their rate, and are forgotten four seconds after the last read", func() {
		const end = 6500 * time.Millisecond
		for t := time.Duration(0); t < end; t += time.Second / 50 {
			s.hot.record(7, s.table.hash(7), 1, at(t))
		}
		gomega.Expect(s.hot.top(5, at(end))).To(gomega.Equal([]Hot[int]{{Key: 7, PerSecond: 50}}))
		gomega.Expect(s.hot.top(5, at(end+2*time.Second))).To(gomega.HaveLen(1))
		gomega.Expect(s.hot.top(5, at(end+4*time.Second))).To(gomega.BeEmpty())
	})

	ginkgo.It("stand out from a long tail", func() {
		const samples, top = 100_000, 200
		zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, 1_000_000)
		for i := range time.Duration(samples) {
			key := int(zipf.Uint64())
			s.hot.record(key, s.table.hash(key), maxStride, at(i*time.Second/samples))
		}
		found := 0
		for _, h := range s.hot.top(top, at(time.Second)) {
			if h.Key < top {
				found++
			}
		}
		gomega.Expect(found).To(gomega.BeNumerically(">", top*85/100))
	})
})
