//go:build !race

package l1_test

import (
	"testing"
	"testing/synctest"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l1"
)

// Ristretto gathers touches in a sync.Pool, which the race detector empties at random, so that under
// it no key on probation is popular. make test runs these specs apart, without it.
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
		putRange(s, 10_000, 12_000) // these take the places that any newcomer may have
		for round := range 2 {
			putRange(s, 0, 600)
			putRange(s, 2000+round*1000, 3000+round*1000)
		}
		Expect(resident(s, 0, 600)).To(BeNumerically(">", 400))
	})

	It("has ristretto keep the entries on probation that are read, until they no longer are", func() {
		var whileRead, neverRead, afterwards int
		synctest.Test(suite, func(t *testing.T) { // where the spec can wait for ristretto to count
			s, err := l1.New[int, int](l1.Limits{Entries: 2000}, clock.NewCoarse())
			NewWithT(t).Expect(err).NotTo(HaveOccurred())
			defer s.Close()
			demoteSome := func(i int) { // keys come back too late for the window, and send others on probation
				read(s, 2000+i/7500*2500+i%2500)
				if i%32 == 0 {
					synctest.Wait()
				}
			}
			putRange(s, 0, 2000) // 1780 to 1979 find the protected part full
			for i := range 5000 {
				demoteSome(i)
				if e := s.Find(1780 + i%100); e != nil {
					s.Hit(e)
				}
			}
			whileRead, neverRead = resident(s, 1780, 1880), resident(s, 1880, 1980)
			for i := range 40_000 {
				demoteSome(5000 + i)
			}
			afterwards = resident(s, 1780, 1880)
		})
		Expect(whileRead).To(BeNumerically(">", 50))
		Expect(neverRead).To(BeNumerically("<", 30))
		Expect(afterwards).To(BeNumerically("<", 30))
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
