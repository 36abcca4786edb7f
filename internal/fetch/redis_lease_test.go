package fetch

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/l2"
)

var _ = DescribeTable("A miss whose key is taken", func(p policy, reply l2.LeaseReply, want state, queuedOn l2.Token) {
	m := new(miss)
	reply.Lock = "the writer's"
	b := &redis{Fetcher: new(Fetcher)}
	b.failing.Store(true)
	Expect(b.whileBusy(&request{policy: p}, m, &reply).state).To(Equal(want))
	Expect(m.queuedOn).To(Equal(queuedOn))
},
	Entry("waits for another's load", reading, l2.LeaseReply{Status: l2.Busy}, busy, l2.Token("")),
	Entry("queues behind a writer", reading, l2.LeaseReply{Status: l2.Locked}, busy, l2.Token("the writer's")),
	Entry("holds up no later writer for a refresh", refreshing, l2.LeaseReply{Status: l2.Locked}, busy, l2.Token("")),
	Entry("waits out the end of a rest, though its own loads fail", refreshing, l2.LeaseReply{Status: l2.Resting, Left: shortRest}, busy, l2.Token("")),
	Entry("then gives up on a long one", refreshing, l2.LeaseReply{Status: l2.Resting, Left: time.Second}, answered, l2.Token("")),
	Entry("is left alone by Warm", warmingRedis, l2.LeaseReply{Status: l2.Busy}, answered, l2.Token("")),
)

var _ = Describe("A cache's habits", func() {
	It("skip the read after a run of absent keys", func() {
		var h habits
		for range absentStreak {
			Expect(h.mostlyAbsent()).To(BeFalse())
			h.saw(l2.Entry{})
		}
		Expect(h.mostlyAbsent()).To(BeTrue())
	})
})
