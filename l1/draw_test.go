package l1_test

import (
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l1"
)

var _ = Describe("Draw", func() {
	var s *store
	BeforeEach(func() {
		s = openChecked(l1.Limits{Entries: 5000})
		putRange(s, 0, 2000)
	})
	draw := func(times int) map[int]int {
		drawn := map[int]int{}
		for range times {
			if e := s.Draw(); e != nil {
				key := e.Key()
				Expect(e).To(BeIdenticalTo(s.Find(key)))
				drawn[key]++
			}
		}
		return drawn
	}

	It("finds nothing that was never hit, or is gone", func() {
		read(s, 7)
		s.Delete(7)
		Expect(draw(10)).To(BeEmpty())
	})

	It("reaches every key that is read, and a hot one most", func() {
		for key := range 1000 {
			read(s, key)
			read(s, 7)
		}
		drawn := draw(1500)
		Expect(drawn).To(And(HaveLen(1000), HaveKey(999), Not(HaveKey(1000))))
		Expect(drawn[7]).To(BeNumerically(">", 100))
	})
})

func TestDrawForgetsKeysThatAreNoLongerRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewWithT(t)
		s, err := l1.New[int, int](l1.Limits{Entries: 10}, clock.NewCoarse())
		g.Expect(err).NotTo(HaveOccurred())
		defer s.Close()
		put(s, 1, 0)
		for range 2 {
			read(s, 1)
			time.Sleep(time.Minute)
			first, second := s.Draw(), s.Draw()
			g.Expect(first).To(BeIdenticalTo(s.Find(1)))
			g.Expect(second).To(BeNil())
		}
	})
}
