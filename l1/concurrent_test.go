package l1_test

import (
	"sync"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/l1"
)

func together(n int, work func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			defer GinkgoRecover()
			work(i)
		})
	}
	wg.Wait()
}

func inBackground(work func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer GinkgoRecover()
		defer close(done)
		work()
	}()
	return done
}

var _ = Describe("A store in concurrent use", func() {
	DescribeTable("keeps the limit and never brings back an old entry",
		func(limits l1.Limits) {
			s := openChecked(limits)
			together(8, func(i int) { churn(s, limits, i*1000, 2000) })
		}, everyLimit)

	It("never misses a resident key while it grows and others come and go", func() {
		s := openChecked(l1.Limits{Entries: 100_000})
		putRange(s, 0, 100)
		var done atomic.Bool
		together(3, func(i int) {
			if i > 0 {
				for !done.Load() {
					Expect(resident(s, 0, 100)).To(Equal(100))
				}
				return
			}
			defer done.Store(true)
			for key := 100; key < 30_000; key++ {
				put(s, key, 0)
				put(s, key%100, 0)
				s.Delete(100 + key/3)
			}
		})
	})

	It("counts every hit", func() {
		s := openChecked(l1.Limits{Entries: 10})
		put(s, 1, 0)
		together(300, func(int) {
			for range 200 {
				s.Hit(s.Find(1))
			}
		})
		Expect(s.Stats().Hits).To(BeEquivalentTo(300 * 200))
	})

	It("can be closed under every other call", func() {
		for range 8 {
			s := openChecked(l1.Limits{Entries: 50})
			together(4, func(i int) {
				for key := range 500 {
					read(s, key%100)
					s.Delete(key % 13)
					s.Draw()
					if key == 200+i {
						s.Hottest(1)
						s.Close()
					}
				}
			})
			Expect(resident(s, 0, 100)).To(BeZero())
		}
	})

	Context("while ristretto is held up over dropping a key", func() {
		var (
			s       *store
			loser   int
			resume  func()
			putDone <-chan struct{}
		)
		BeforeEach(func() {
			s = openChecked(l1.Limits{Entries: 10})
			stalled, resumed := make(chan int), make(chan struct{})
			s.Stall(stalled, resumed)
			resume = sync.OnceFunc(func() { close(resumed) })
			for i := range 19 { // each but the last is read
				read(s, i/2)
			}
			for _, key := range []int{10, 11, 10} { // 10 comes back, and will send another on probation
				put(s, key, 0)
			}
			putDone = inBackground(func() { put(s, 11, 0) })
			DeferCleanup(func() {
				resume()
				Eventually(putDone, "10s").Should(BeClosed())
			})
			Eventually(stalled, "10s").Should(Receive(&loser))
		})

		It("deletes without waiting, for good", func() {
			Eventually(inBackground(func() {
				for key := range 11 {
					s.Delete(key)
				}
			}), "10s").Should(BeClosed())
			resume()
			Eventually(putDone, "10s").Should(BeClosed())
			Expect(resident(s, 0, 11)).To(BeZero())
		})

		It("does not apply the verdict to a later entry of that key", func() {
			s.Delete((loser + 1) % 9) // room for the Put that is waiting
			s.Delete(loser)
			put(s, loser, 0)
			resume()
			Eventually(putDone, "10s").Should(BeClosed())
			Expect(s.Find(loser)).NotTo(BeNil())
		})

		It("closes only after ristretto has answered, holding up no other call", func() {
			closed := inBackground(s.Close)
			Consistently(closed, "20ms").ShouldNot(BeClosed())
			Eventually(inBackground(func() { s.Stats() }), "10s").Should(BeClosed())
			resume()
			Eventually(closed, "10s").Should(BeClosed())
			Eventually(putDone, "10s").Should(BeClosed())
			Expect(s.Stats().Entries).To(BeZero())
		})
	})
})
