package stream_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/stream"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// burst adds entries for the ids in one transaction, and keeps the last few.
func burst(keep int64, ids ...int) {
	pipe := topo.Client.TxPipeline()
	for _, id := range ids {
		pipe.XAdd(bg, &redis.XAddArgs{Stream: changes, Values: []string{"m", changed(id)}})
	}
	pipe.XTrimMaxLen(bg, changes, keep)
	Must(pipe.Exec(bg))
}

var _ = Describe("A producer that trims", func() {
	use(testenv.Standalone)

	// rarely leaves the finding of a gap to the reads.
	rarely := func(o *stream.Options) { o.ClaimAfter = time.Hour }
	expectApplied := func(id int) {
		GinkgoHelper()
		add("m", changed(id))
		Eventually(players.Keys).Should(ContainElement(id))
	}

	DescribeTable("unread entries while no consumer runs costs one clear", func(keep int) {
		burst(int64(keep), 1, 2, 3)
		logger, log := feedtest.Log()
		stop := run(feedOf(players), topo.Client, func(o *stream.Options) { o.Logger = logger })
		Eventually(log).Should(gbytes.Say("trimmed before they were read"))
		expectApplied(4)
		Eventually(pending).Should(BeZero())
		stop()
		consume(players, topo.Client)
		expectApplied(5)
		Expect(players.Clears()).To(Equal(1))
	},
		Entry("if some are left", 2),
		Entry("if none is", 0),
	)

	It("unread entries under a waiting consumer costs a clear, at a bounded rate, and the entries wait for it", func() {
		consume(players, topo.Client, rarely)
		expectApplied(1)
		burst(1, 2, 3)
		Eventually(players.Clears).Should(Equal(1))
		for id := 10; id < 20; id++ {
			burst(1, 0, id)
			Eventually(players.Keys).Should(ContainElement(id))
		}
		Eventually(pending).Should(BeZero())
		Expect(players.Clears()).To(BeNumerically("~", 3, 1))
	})

	It("only what has been read costs nothing, however little it keeps", func() {
		consume(players, topo.Client, rarely)
		for id := range 10 {
			burst(2, id, 100+id)
			Eventually(players.Keys).Should(ContainElement(100 + id))
		}
		Expect(players.Clears()).To(BeZero())
	})

	It("unread entries costs a clear although the consumer that read past them has died", func() {
		burst(1, 1, 2)
		abandon()
		consume(players, topo.Client)
		Eventually(players.Clears).ShouldNot(BeZero())
	})

	DescribeTable("entries that former rules had yet to read costs the next release a clear", func(meanwhile func()) {
		stop := run(feedOf(players), topo.Client)
		expectApplied(0)
		Eventually(pending).Should(BeZero())
		stop()
		burst(1, 1, 2)
		meanwhile()
		Eventually(deploy(1).players.Clears).Should(Equal(1))
	},
		Entry("if they have stopped", func() {}),
		Entry("if they have read past them, and died", abandon),
	)
})
