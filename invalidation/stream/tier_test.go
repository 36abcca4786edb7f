package stream_test

import (
	"context"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

var _ = Describe("With real caches", func() {
	var gold atomic.Int64

	// holding returns an instance that has player 1's 100 gold in its L1.
	holding := func(rdb redis.UniversalClient) *feedtest.Instance {
		gold.Store(100)
		instance := Must(feedtest.NewInstance(rdb, func(context.Context, int) (int, error) { return int(gold.Load()), nil }))
		DeferCleanup(instance.Stop)
		Eventually(instance.InL1).WithArguments(1).Should(Equal(100))
		return instance
	}

	use(testenv.Standalone)

	It("a message reaches every L1", func() {
		a, b := holding(topo.Client), holding(topo.Client)
		consume(a, topo.Client)
		gold.Store(50)
		add("m", changed(1))
		Eventually(a.InL1).WithArguments(1).Should(Equal(50))
		Eventually(b.InL1).WithArguments(1).Should(Equal(50))
	})

	Context("cut off from their Redis", func() {
		It("a message stays pending until another instance delivers it", func() {
			link := feedtest.Link(topo)
			a, b := holding(link.Client()), holding(topo.Client)
			link.Cut(testenv.All)
			consume(a, topo.Client)
			gold.Store(50)
			add("m", changed(1))
			Eventually(a.Get).WithArguments(bg, 1).Should(Equal(50))
			Consistently(pending).Should(Equal(1))
			Expect(b.Get(bg, 1)).To(Equal(100))

			consume(b, topo.Client)
			Eventually(pending).Should(BeZero())
			Expect(b.Get(bg, 1)).To(Equal(50))
			link.Heal()
		})
	})
})
