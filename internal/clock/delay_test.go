package clock_test

import (
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/clock"
	. "github.com/tiercache/tiercache/testkit/harness"
)

func TestClock(t *testing.T) { RunInVirtualTime(t, "Clock") }

var _ = Describe("A Delay", VirtualOnly, func() {
	It("makes each call at its own time, whichever others are stopped", func() {
		const calls = 4
		for stopped := range 1 << calls {
			delay, began, made := &clock.Delay{By: time.Minute}, time.Now(), make(chan time.Duration, calls)
			var waiting []*clock.Delayed
			for range calls {
				waiting = append(waiting, delay.After(func() { made <- time.Since(began) }))
				time.Sleep(time.Second)
			}
			for i, call := range waiting {
				if stopped>>i&1 == 1 {
					Expect(call.Stop()).To(BeTrue())
				}
			}
			time.Sleep(2 * time.Minute)
			for i, call := range waiting {
				if stopped>>i&1 == 0 {
					Expect(made).To(Receive(Equal(time.Minute + time.Duration(i)*time.Second)))
				}
				Expect(call.Stop()).To(BeFalse())
			}
			Expect(made).To(BeEmpty())
		}
	})
})
