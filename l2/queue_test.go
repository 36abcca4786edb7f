package l2

import (
	"time"

	"github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/clock"
)

var _ = ginkgo.Describe("A queued round trip", func() {
	const link = 200 * time.Microsecond
	var q *queue
	tripsTake := func(n int, took time.Duration) {
		for range n {
			q.noteTrip(took)
		}
	}
	ginkgo.BeforeEach(func() {
		q = new(queue)
		tripsTake(50, link)
		q.push(reading, newTrip())
		q.lastOpened = clock.Now().Add(time.Hour) // so that its time cannot run out during the spec
	})

	ginkgo.It("goes beside others while the link is the limit", func() {
		tripsTake(50, 2*link)
		Expect(q.due(maxTrips - 1)).To(BeTrue())
		Expect(q.due(maxTrips)).To(BeFalse())
	})

	ginkgo.Context("while a processor is the limit", func() {
		ginkgo.BeforeEach(func() { tripsTake(50, 10*link) })

		ginkgo.It("gathers callers until no other is under way", func() {
			Expect(q.due(1)).To(BeFalse())
			Expect(q.due(0)).To(BeTrue())
		})

		ginkgo.It("goes when it is full", func() {
			q.waiting[reading][0].merged = maxTripItems
			Expect(q.due(1)).To(BeTrue())
		})

		ginkgo.It("goes when its time is up, however many renewals have gone since", func() {
			q.lastOpened = clock.Now().Add(-gatherTime)
			q.push(keeping, newTrip())
			q.pop()
			Expect(q.gathersUntil()).To(BeNumerically("<=", clock.Now()))
		})
	})

	ginkgo.It("gets used to a link that has become slower", func() {
		tripsTake(2000, 10*link)
		Expect(q.due(1)).To(BeTrue())
	})
})
