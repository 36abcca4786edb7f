package l1_test

import (
	"math"
	"runtime"
	"strings"
	"testing"
	"weak"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gleak"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l1"
)

func expectKeysApart[K comparable](key, same, other K) {
	GinkgoHelper()
	s := open[K, int](l1.Limits{Entries: 10})
	s.Put((&l1.Entry[K, int]{Item: 1}).Under(key), 0, false)
	Expect(s.Find(same).Item).To(Equal(1))
	Expect(s.Find(other)).To(BeNil())
}

var _ = Describe("A store", func() {
	DescribeTable("refuses limits that make no sense",
		func(limits l1.Limits) {
			Expect(l1.New[int, int](limits, clock.NewCoarse())).Error().To(MatchError(ContainSubstring("set exactly one")))
		},
		Entry("neither", l1.Limits{}),
		Entry("both", l1.Limits{Entries: 1, Bytes: 1}),
		Entry("negative entries", l1.Limits{Entries: -1}),
		Entry("negative bytes", l1.Limits{Bytes: -1}),
	)

	It("takes any comparable type of key", func() {
		type seat struct {
			Realm string
			ID    int8
		}
		expectKeysApart("aa", strings.Repeat("a", 2), "")
		expectKeysApart(0, 0, 1)
		expectKeysApart([16]byte{15: 1}, [16]byte{15: 1}, [16]byte{})
		expectKeysApart(seat{"ee", 1}, seat{strings.Repeat("e", 2), 1}, seat{"ee", 2})
	})

	It("tells apart strings of every length that differ in one byte, however their entries were made", func() {
		s, keys := open[string, string](l1.Limits{Entries: 1000}), []string{}
		for length := range 20 {
			plain := strings.Repeat("a", length)
			keys = append(keys, plain)
			for i := range length {
				keys = append(keys, plain[:i]+"b"+plain[i+1:])
			}
		}
		for i, key := range keys {
			e := l1.NewEntry[int, string, string](key)
			if i%3 == 0 {
				e = new(l1.Entry[string, string])
			}
			e.Item = key
			s.Put(e.Under(key), 0, false)
		}
		for _, key := range keys {
			Expect(s.Find(strings.Clone(key)).Item).To(Equal(key))
			s.Delete(key)
			Expect(s.Find(key)).To(BeNil())
		}
	})

	It("is small and has no goroutine until it is nearly full", func() {
		var before, after runtime.MemStats
		goroutines := gleak.Goroutines()
		runtime.ReadMemStats(&before)
		s := open[int, int](l1.Limits{Entries: 1_000_000})
		read(s, 1)
		read(s, 1)
		runtime.ReadMemStats(&after)
		Expect(after.TotalAlloc - before.TotalAlloc).To(BeNumerically("<", 48<<10))
		putRange(open[int, int](l1.Limits{Entries: 1000}), 0, 900)
		Eventually(gleak.Goroutines, "10s").ShouldNot(gleak.HaveLeaked(goroutines))
	})

	It("does not grow while one key is put and deleted", func() {
		s := openChecked(l1.Limits{Entries: 1000})
		for range 10_000 {
			put(s, 1, 0)
			s.Delete(1)
		}
		Expect(s.QueueLength()).To(BeNumerically("<", 100))
	})

	It("does not keep a key that is unequal to itself", func() {
		s := open[float64, int](l1.Limits{Entries: 10})
		s.Put(new(l1.Entry[float64, int]).Under(math.NaN()), 0, false)
		Expect(s.Stats().Entries).To(BeZero())
	})

	It("shows each write at once, even when it is full", func() {
		s := openChecked(l1.Limits{Entries: 100})
		putRange(s, 1000, 2000)
		for round := range 20_000 {
			key := round % 7
			s.Put((&entry{Item: 1}).Under(key), 0, false)
			s.Put((&entry{Item: 2}).Under(key), 0, false)
			Expect(s.Find(key).Item).To(Equal(2))
			s.Delete(key)
			Expect(s.Find(key)).To(BeNil())
			read(s, 1000+round%150)
		}
	})

	It("lets go of values that are deleted, replaced or evicted", func() {
		s := open[int, [64]byte](l1.Limits{Entries: 100})
		var held []weak.Pointer[l1.Entry[int, [64]byte]]
		for i := range 600 {
			e := new(l1.Entry[int, [64]byte])
			s.Put(e.Under(i/2), 0, false)
			s.Hit(e)
			held = append(held, weak.Make(e))
		}
		for key := 0; key < 300; key += 2 {
			s.Delete(key)
		}
		runtime.GC()
		alive := 0
		for _, p := range held {
			if p.Value() != nil {
				alive++
			}
		}
		Expect(alive).To(And(Equal(s.Stats().Entries), BeNumerically(">", 0)))
	})

	It("allocates nothing for a hit", func() {
		s := open[string, int](l1.Limits{Entries: 10})
		s.Put(new(l1.Entry[string, int]).Under("key"), 0, false)
		Expect(testing.AllocsPerRun(10_000, func() { s.Hit(s.Find("key")) })).To(BeZero())
	})

	It("is empty once closed, stays so, and leaves no goroutine", func() {
		before := gleak.Goroutines()
		s := open[int, int](l1.Limits{Entries: 100})
		putRange(s, 0, 200)
		held := s.Find(199)
		s.Close()
		s.Hit(held)
		putRange(s, 0, 200)
		Expect(resident(s, 0, 200)).To(BeZero())
		Expect(s.Stats().Entries).To(BeZero())
		Eventually(gleak.Goroutines, "10s").ShouldNot(gleak.HaveLeaked(before))
	})
})
