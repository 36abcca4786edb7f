package health_test

import (
	"errors"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/health"
	. "github.com/tiercache/tiercache/testkit/harness"
)

func TestHealth(t *testing.T) { RunSuite(t, "Health") }

var errTimeout = errors.New("timeout")

var _ = Describe("A Breaker", func() {
	type event func(*health.Breaker) health.Transition
	var (
		failure   event = func(b *health.Breaker) health.Transition { b.Suspect(); return health.Unchanged }
		beatSent  event = func(b *health.Breaker) health.Transition { b.BeginBeat(); return health.Unchanged }
		beatFails event = func(b *health.Breaker) health.Transition { return b.EndBeat(errTimeout, 1) }
		goodBeat  event = func(b *health.Breaker) health.Transition { b.BeginBeat(); return b.EndBeat(nil, 1) }
		badBeat   event = func(b *health.Breaker) health.Transition { b.BeginBeat(); return b.EndBeat(errTimeout, 1) }
	)
	type state struct {
		Last  health.Transition
		Up    bool
		Cause error
	}

	It("counts as steady since the first of its heartbeats that have no failure and no long gap between them", func() {
		var b health.Breaker
		beat := func(seconds float64, err error) time.Duration {
			at := clock.Time(time.Hour + time.Duration(seconds*float64(time.Second)))
			b.EndBeat(err, at)
			return b.SteadyFor(at)
		}
		Expect([]time.Duration{beat(0, nil), beat(1, nil), beat(2, nil), beat(4, nil), beat(4.5, errTimeout), beat(5, nil)}).
			To(Equal([]time.Duration{0, time.Second, 2 * time.Second, 0, -time.Second, 0}))
	})

	DescribeTable("after",
		func(events []event, want state) {
			var b health.Breaker
			var last health.Transition
			for _, happen := range events {
				last = happen(&b)
			}
			Expect(state{last, b.Up(), b.Cause()}).To(Equal(want))
		},
		Entry("nothing is neither up nor failed", nil, state{}),
		Entry("a first heartbeat is connected", []event{goodBeat}, state{health.Connected, true, nil}),
		Entry("a second has no news", []event{goodBeat, goodBeat}, state{health.Unchanged, true, nil}),
		Entry("any number of failed round trips stays up", []event{goodBeat, failure, failure, failure}, state{health.Unchanged, true, nil}),
		Entry("one failed heartbeat stays up", []event{goodBeat, badBeat}, state{health.Unchanged, true, nil}),
		Entry("two failed heartbeats opens", []event{goodBeat, badBeat, badBeat}, state{health.Opened, false, errTimeout}),
		Entry("a failure that the next heartbeat confirms opens", []event{goodBeat, failure, badBeat}, state{health.Opened, false, errTimeout}),
		Entry("one stall that fails a round trip and the heartbeat beside it stays up",
			[]event{goodBeat, beatSent, failure, beatFails}, state{health.Unchanged, true, nil}),
		Entry("two failures with a good heartbeat between stays up", []event{goodBeat, failure, goodBeat, badBeat}, state{health.Unchanged, true, nil}),
		Entry("never reaching the server opens", []event{badBeat, badBeat}, state{health.Opened, false, errTimeout}),
		Entry("further failures does not open again", []event{goodBeat, badBeat, badBeat, badBeat}, state{health.Unchanged, false, errTimeout}),
		Entry("one good heartbeat in an outage recovers", []event{goodBeat, badBeat, badBeat, goodBeat}, state{health.Recovered, true, nil}),
	)
})

var _ = Describe("Hearing", func() {
	at := func(d time.Duration) clock.Time { return clock.Time(time.Hour + d) }
	var h *health.Hearing

	It("begins deaf, and counts that from when it first expects an echo", func() {
		h = new(health.Hearing)
		h.Expect(at(0), time.Second)
		Expect(h.Hears()).To(BeFalse())
		Expect(h.Deadline()).To(Equal(at(time.Second)))
		Expect(h.DeafFor(at(time.Minute))).To(Equal(time.Minute))
	})

	Context("once echo 5 has come", func() {
		BeforeEach(func() {
			h = new(health.Hearing)
			Expect(h.Heard(5, at(0), at(time.Millisecond))).To(Equal(health.AfterGap))
		})

		DescribeTable("judges the next",
			func(number int, took time.Duration, want health.Echo, deadline time.Duration) {
				Expect(h.Heard(uint64(number), at(time.Second), at(time.Second+took))).To(Equal(want))
				Expect(h.Deadline()).To(Equal(at(deadline)))
			},
			Entry("in order", 6, time.Millisecond, health.Unbroken, time.Second+health.EchoLimit),
			Entry("just in time, counting from when it was sent", 6, health.EchoLimit, health.Unbroken, time.Second+health.EchoLimit),
			Entry("too late", 6, health.EchoLimit+1, health.Useless, health.EchoLimit),
			Entry("with one missing between", 7, time.Millisecond, health.AfterGap, time.Second+health.EchoLimit),
			Entry("repeated", 5, time.Millisecond, health.Useless, health.EchoLimit),
			Entry("overtaken", 4, time.Millisecond, health.Useless, health.EchoLimit),
		)

		It("takes no longer for being told to expect one", func() {
			h.Expect(at(time.Second), time.Hour)
			Expect(h.Deadline()).To(Equal(at(health.EchoLimit)))
			Expect(h.DeafFor(at(time.Second))).To(BeZero())
		})

		It("is deaf from the first loss until the next echo, which follows a gap even if it is in order", func() {
			h.Lose(at(time.Second), time.Second)
			h.Lose(at(2*time.Second), time.Second)
			Expect(h.Hears()).To(BeFalse())
			Expect(h.DeafFor(at(3 * time.Second))).To(Equal(2 * time.Second))
			Expect(h.Deadline()).To(Equal(at(3 * time.Second)))

			Expect(h.Heard(6, at(3*time.Second), at(3*time.Second))).To(Equal(health.AfterGap))
			Expect(h.Hears()).To(BeTrue())
		})
	})
})
