package l1_test

import (
	"math"
	"math/rand/v2"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/l1"
)

var everyLimit = []TableEntry{
	Entry("1 entry", l1.Limits{Entries: 1}),
	Entry("2 entries", l1.Limits{Entries: 2}),
	Entry("10 entries", l1.Limits{Entries: 10}),
	Entry("300 entries", l1.Limits{Entries: 300}),
	Entry("10 kB", l1.Limits{Bytes: 10_000}),
	Entry("200 kB", l1.Limits{Bytes: 200_000}),
}

func within(s *store, limits l1.Limits) bool {
	stats := s.Stats()
	return stats.Bytes <= limits.Bytes && (limits.Entries == 0 || stats.Entries <= limits.Entries)
}

func seeded(stream int) *rand.Rand {
	return rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), uint64(stream)))
}

// churn makes random calls on the keys from first on, which nobody else uses. Each key must be
// absent or have the entry last put, and the limits must hold throughout.
func churn(s *store, limits l1.Limits, first, calls int) {
	const keys = 600
	random, last := seeded(first), map[int]*entry{}
	for range calls {
		key := first + random.IntN(1+random.IntN(keys))
		switch random.IntN(10) {
		case 0:
			s.Delete(key)
			delete(last, key)
		case 1, 2, 3, 4:
			last[key] = new(entry)
			s.Put(last[key].Under(key), random.Int64N(1<<random.IntN(14)), random.IntN(8) == 0)
		}
		if e := s.Find(key); e != nil {
			Expect(e).To(BeIdenticalTo(last[key]))
			s.Hit(e)
		}
		Expect(within(s, limits)).To(BeTrue())
	}
}

var _ = Describe("Eviction", func() {
	DescribeTable("keeps the limit and never brings back an old entry",
		func(limits l1.Limits) { churn(openChecked(limits), limits, 0, 10_000) }, everyLimit)

	It("makes room when its only entry has outgrown its part", func() {
		s := openChecked(l1.Limits{Bytes: 1_000_000})
		put(s, -1, 500_000)
		put(s, -1, 850_000)
		put(s, -2, 190_000)
		Expect(s.Find(-2)).NotTo(BeNil())
	})

	DescribeTable("starts only past the limit",
		func(limit int, transient func(key int) bool) {
			s := openChecked(l1.Limits{Entries: limit})
			for key := range limit {
				s.Put(new(entry).Under(key), 0, transient(key))
			}
			Expect(resident(s, 0, limit)).To(Equal(limit))
			Expect(s.Stats()).To(Equal(l1.Stats{Entries: limit}))

			put(s, limit, 0)
			Expect(s.Find(limit)).NotTo(BeNil())
			stats := s.Stats()
			Expect(stats.Evictions).To(BeEquivalentTo(limit + 1 - stats.Entries))
			Expect(stats.Entries).To(BeNumerically("~", limit, limit/50))
		},
		Entry("of 1", 1, func(int) bool { return false }),
		Entry("of 10", 10, func(int) bool { return false }),
		Entry("of 5,000", 5000, func(int) bool { return false }),
		Entry("with transient entries", 5000, func(key int) bool { return key%2 == 0 }),
	)

	It("gives the room of deleted entries to new ones", func() {
		s := openChecked(l1.Limits{Entries: 5000})
		putRange(s, 0, 5000)
		for key := range 5000 {
			s.Delete(key)
		}
		putRange(s, 5000, 10_000)
		Expect(s.Stats()).To(Equal(l1.Stats{Entries: 5000}))
	})

	It("gives transient entries a tenth of a full store, however often they are read", func() {
		s := openChecked(l1.Limits{Entries: 1000})
		putRange(s, 0, 1000)
		for key := 1000; key < 10_000; key++ {
			s.Put(new(entry).Under(key), 0, true)
			s.Hit(s.Find(key))
		}
		Expect(resident(s, 0, 1000)).To(BeNumerically("~", 900, 10))
		Expect(resident(s, 9905, 10_000)).To(Equal(95))
	})

	Context("of ten entries, with 9 in the window", func() {
		var s *store
		BeforeEach(func() {
			s = openChecked(l1.Limits{Entries: 10})
			for i := range 19 { // each but the last is read
				read(s, i/2)
			}
		})

		It("leaves replaced entries in their places", func() {
			putRange(s, 0, 10)
			put(s, 10, 0)
			Expect(s.Find(9)).To(BeNil())
			Expect(resident(s, 0, 11)).To(Equal(10))
		})

		It("admits a newcomer only once its key comes back", func() {
			putRange(s, 10, 12)
			Expect(s.Find(10)).To(BeNil())
			putRange(s, 10, 13)
			Expect(s.Find(10)).NotTo(BeNil())
		})
	})

	It("gives any newcomer the place of an entry that came early and was never read", func() {
		s := openChecked(l1.Limits{Entries: 1000})
		putRange(s, 0, 1000)
		for key := range 100 {
			read(s, key)
		}
		putRange(s, 1000, 3000)
		Expect(resident(s, 0, 100)).To(Equal(100))
		Expect(resident(s, 100, 400)).To(BeNumerically("<", 100))
		Expect(resident(s, 550, 850)).To(Equal(300))
	})

	It("keeps a newcomer in the window for as long as it is read, also if it is replaced", func() {
		s := openChecked(l1.Limits{Entries: 1000})
		putRange(s, 0, 1000)
		put(s, -1, 0)
		for key := 1000; key < 2000; key++ {
			put(s, key, 0)
			Expect(s.Find(-1)).NotTo(BeNil())
			read(s, -1)
			put(s, -1, 0)
		}
	})

	Context("by bytes", func() {
		const limit = 100_000
		var s *store
		BeforeEach(func() { s = openChecked(l1.Limits{Bytes: limit}) })

		It("charges an entry its size and the store's own cost", func() {
			put(s, 1, 1000)
			Expect(s.Stats().Bytes).To(BeNumerically("~", 1100, 50))
			s.Delete(1)
			Expect(s.Stats().Bytes).To(BeZero())
		})

		It("makes room for entries that grow", func() {
			putRange(s, 0, 300)
			for key := range 300 {
				put(s, key, 5000)
				Expect(s.Find(key)).NotTo(BeNil())
				Expect(s.Stats().Bytes).To(BeNumerically("<=", limit))
			}
		})

		It("keeps an entry larger than the window while there is room", func() {
			put(s, 0, limit*9/10)
			putRange(s, 1, 10)
			Expect(resident(s, 0, 10)).To(Equal(10))
		})

		DescribeTable("drops only the old entry for one too large to keep",
			func(size int64) {
				putRange(s, 0, 300)
				put(s, 0, size)
				Expect(s.Find(0)).To(BeNil())
				Expect(resident(s, 1, 300)).To(Equal(299))
			},
			Entry("beside the main part", int64(limit/2)),
			Entry("at all", int64(limit)),
			Entry("or to count", int64(math.MaxInt64)),
		)
	})
})
