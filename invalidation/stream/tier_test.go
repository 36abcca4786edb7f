package stream_test

import (
	"context"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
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

	It("Sync is an error, since a stream cannot tell what is yet to come", func(ctx SpecContext) {
		f := consume(holding(topo.Client), nil)
		Eventually(f.Stats).Should(ConsistOf(HaveField("Following", true)))
		Expect(f.Sync(ctx)).To(And(MatchError(ContainSubstring("a stream")), Not(MatchError(tier.ErrDeferred))))
	}, SpecTimeout(Patience))

	// serve returns a cache of gold whose consumer has begun.
	serve := func(opts tier.Options, rdb redis.UniversalClient) (_ *tier.Cache[int, int], _ *tier.Client, stop func()) {
		opts.Logger = feedtest.Logger()
		client := Must(tier.Open(opts))
		DeferCleanup(client.Close, bg)
		load := func(context.Context, int) (int, error) { return int(gold.Load()), nil }
		cache := Must(tier.New(client, tier.Config[int, int]{Name: "players", Load: load, L1TTL: time.Hour}))
		f := feedOf(cache)
		stop = run(f, rdb)
		Eventually(f.Stats).Should(ConsistOf(HaveField("Following", true)))
		return cache, client, stop
	}
	expectAllHear := func(caches ...*tier.Cache[int, int]) {
		GinkgoHelper()
		for id := range 10 {
			before := int(gold.Load())
			for _, cache := range caches {
				Expect(cache.Get(bg, id)).To(Equal(before))
			}
			gold.Add(1)
			add("m", changed(id))
			for _, cache := range caches {
				Eventually(cache.Get).WithArguments(bg, id).Should(Equal(before + 1))
			}
		}
	}
	fleet := func(prefix string) tier.Options {
		return tier.Options{Redis: topo.Client, Prefix: prefix, RedisTimeout: 2 * time.Second}
	}

	It("each of two fleets hears every message, on the Redis and under the prefix of its caches", func() {
		lobby, _, _ := serve(fleet("lobby"), nil)
		match, _, _ := serve(fleet("match"), nil)
		expectAllHear(lobby, match)
	})

	It("each LocalOnly instance hears every message, and leaves no group", func() {
		a, _, stop := serve(tier.Options{LocalOnly: true}, topo.Client)
		b, client, _ := serve(tier.Options{LocalOnly: true}, topo.Client)
		expectAllHear(a, b)
		stop()
		Expect(client.Close(bg)).To(Succeed())
		Expect(groups()).To(ConsistOf(usualGroup()))
	})

	It("the Client may close first, and then its Redis", func() {
		opts := fleet("tier")
		opts.Redis = topo.NewClient()
		_, client, stop := serve(opts, nil)
		Expect(client.Close(bg)).To(Succeed())
		Expect(opts.Redis.Close()).To(Succeed())
		stop()
	})

	Context("cut off from their Redis", func() {
		It("a message stays pending until another instance delivers it", func() {
			link := feedtest.Link(topo)
			b := holding(topo.Client) // first, so that it can vouch that a's lapse took nothing with it
			a := holding(link.Client(feedtest.NoRetries))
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
