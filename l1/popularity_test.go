//go:build !race

package l1_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/l1"
)

// Ristretto gathers touches in a sync.Pool, which the race detector empties at random, so that under
// it no key is popular. make test runs these specs apart, without it.
var _ = Describe("Eviction by popularity", Label("popularity"), func() {
	It("keeps the keys in steady use through a scan and a flood of made-up ids", func() {
		s := openChecked(l1.Limits{Entries: 10_000})
		for i := range 65_000 {
			s.Put(new(entry).Under(1000+i), 0, i >= 50_000)
			if i%4 == 0 {
				read(s, i/4%1000)
			}
		}
		Expect(resident(s, 0, 1000)).To(BeNumerically(">=", 950))
	})

	It("admits a new working set that is larger than the window", func() {
		s := openChecked(l1.Limits{Entries: 1000})
		putRange(s, 1000, 2000)
		for i := range 20 * 500 {
			read(s, i%500)
		}
		Expect(resident(s, 0, 500)).To(BeNumerically(">=", 475))
	})

	It("gives the places of keys that were read once to those that come back, however much later", func() {
		s := openChecked(l1.Limits{Entries: 1000})
		putRange(s, 1000, 2000)
		for round := range 2 {
			putRange(s, 0, 600)
			putRange(s, 2000+round*1000, 3000+round*1000)
		}
		Expect(resident(s, 0, 600)).To(BeNumerically(">", 400))
	})

	It("lets go of former favourites, on probation too", func() {
		s := openChecked(l1.Limits{Entries: 500})
		for i := range 10 * 510 {
			read(s, -1-i%510)
		}
		for i := range 60_000 {
			read(s, i/6000*1000+i%600)
		}
		Expect(resident(s, -510, 0)).To(BeNumerically("<", 10))
	})

	It("widens the window for keys that all come back once, after the same long delay", func() {
		s := openChecked(l1.Limits{Entries: 500})
		for key := range 10_000 {
			read(s, key)
			read(s, key-100)
		}
		Expect(s.Stats().Hits).To(BeNumerically(">", 8000))
	})

	It("keeps most of a loop that does not fit, where evicting the oldest would keep none", func() {
		s := openChecked(l1.Limits{Entries: 500})
		for i := range 10 * 1000 {
			read(s, i%1000)
		}
		Expect(s.Stats().Hits).To(BeNumerically(">", 9*500*8/10))
	})

	It("widens the window for keys that are used in bursts, and narrows it again for a loop", func() {
		s, random := openChecked(l1.Limits{Entries: 500}), seeded(0)
		for i := range 20_000 {
			read(s, -i/4+random.IntN(250))
		}
		Expect(s.WindowShare()).To(BeNumerically(">", 0.25))
		for i := range 60_000 {
			read(s, 1000+random.IntN(1+i%2000))
		}
		Expect(s.WindowShare()).To(BeNumerically("<", 0.2))
	})
})
