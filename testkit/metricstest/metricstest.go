// Package metricstest gives the exporters' specs a client with a known history.
package metricstest

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// Secret is in every key that Play uses.
const Secret = "secret"

// Open returns a client that is closed after the spec.
func Open(opts tier.Options) *tier.Client {
	GinkgoHelper()
	opts.Logger = slog.New(slog.DiscardHandler)
	client, err := tier.Open(opts)
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = client.Close(ctx) // a spec may have left Redis down
	})
	return client
}

// Fixture is a client of a real Redis, with one peer.
type Fixture struct {
	Client *tier.Client

	redis *testenv.Server
	peer  *tier.Client
	cache *tier.Cache[string, int]
}

// Start returns a Fixture that has no caches yet.
func Start() *Fixture {
	GinkgoHelper()
	server, err := testenv.StartRedis()
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(server.Stop)
	opts := tier.Options{Redis: server.Client, RedisTimeout: 5 * time.Second}
	return &Fixture{Client: Open(opts), peer: Open(opts), redis: server}
}

// Play makes the cache "player" and gives it 6 L1 hits, 1 L2 hit, 3 loads of at least 2 ms of which
// 2 fail and fall back, 4 filter rejections, 5 invalidations sent and 7 heard, and 2 entries in L1.
func (f *Fixture) Play(ctx context.Context) {
	GinkgoHelper()
	f.cache = newCache(f.Client)
	peer := newCache(f.peer)
	get := func(times int, key string) (err error) {
		for range times {
			_, err = f.cache.Get(ctx, Secret+key)
		}
		return err
	}
	Expect(get(7, "ann")).To(Succeed())
	Expect(peer.Get(ctx, Secret+"bob")).To(Equal(1))
	Expect(get(1, "bob")).To(Succeed())
	Expect(get(2, "broken")).To(Succeed())
	Expect(get(4, "nobody")).To(MatchError(tier.ErrNotFound))
	for range 5 {
		Expect(f.cache.Delete(ctx, Secret+"cy")).To(Succeed())
	}
	for range 7 {
		Expect(peer.Delete(ctx, Secret+"cy")).To(Succeed())
	}
	Eventually(f.cache.Stats, Patience).Should(HaveField("InvalidationsHeard", BeEquivalentTo(7)))
}

// LoseRedis kills Redis, and defers one invalidation.
func (f *Fixture) LoseRedis(ctx context.Context) {
	GinkgoHelper()
	f.redis.Kill()
	Eventually(f.Client.Stats, Patience).Should(HaveField("RedisUp", false))
	Expect(f.cache.Delete(ctx, Secret+"ann")).To(MatchError(tier.ErrDeferred))
}

// Bypass switches the cache "player" off, and reads one key.
func (f *Fixture) Bypass(ctx context.Context) {
	GinkgoHelper()
	Expect(f.cache.Bypass(ctx, time.Hour)).To(Succeed())
	Expect(f.cache.Get(ctx, Secret+"ann")).To(Equal(1))
}

// LoseMaster returns a client of a real Cluster, and the address of a master that it has found dead.
func LoseMaster() (client *tier.Client, addr string) {
	GinkgoHelper()
	cluster, err := testenv.Start(testenv.Cluster, "--cluster-node-timeout", "600000") // so no replica takes its place
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(cluster.Stop)
	client = Open(tier.Options{Redis: cluster.Client, RedisTimeout: 2 * time.Second})
	Eventually(client.Stats, Patience).Should(And(HaveField("BusUp", true), HaveField("MastersDown", BeEmpty())))
	master := cluster.Masters()[0]
	master.Kill()
	Eventually(client.Stats, Patience).Should(HaveField("MastersDown", ConsistOf(master.Addr)))
	return client, master.Addr
}

func newCache(client *tier.Client) *tier.Cache[string, int] {
	GinkgoHelper()
	cache, err := tier.New(client, tier.Config[string, int]{
		Name: "player", L1TTL: time.Hour, L2TTL: time.Hour,
		Load: func(_ context.Context, key string) (int, error) {
			time.Sleep(2 * time.Millisecond)
			if key == Secret+"broken" {
				return 0, errors.New("the database is down")
			}
			return 1, nil
		},
		Fallback: func(context.Context, string, error) (int, error) { return 0, nil },
		Filter: &tier.Filter[string]{Capacity: 1000, Keys: func(context.Context) iter.Seq2[string, error] {
			return func(yield func(string, error) bool) {
				_ = yield(Secret+"ann", nil) && yield(Secret+"bob", nil) && yield(Secret+"broken", nil)
			}
		}},
	})
	Expect(err).NotTo(HaveOccurred())
	Eventually(client.Stats, Patience).Should(HaveField("BusUp", true))
	Eventually(cache.Stats, Patience).Should(HaveField("FilterReady", true))
	return cache
}
