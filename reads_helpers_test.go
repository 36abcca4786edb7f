package tiercache_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

// busyMachine is added to a promised time, for a process that gets no CPU meanwhile.
const busyMachine = 1500 * time.Millisecond

// lasting gives values exactly these lifetimes.
func lasting(l1TTL, refreshAfter, l2TTL time.Duration) func(*walletConfig) {
	return func(cfg *walletConfig) {
		cfg.L1TTL, cfg.RefreshAfter, cfg.L2TTL, cfg.Jitter = l1TTL, refreshAfter, l2TTL, -1
	}
}

// cacheOf adds a cache of any types, whose TTLs are too long to be the cure for a wrong value.
func cacheOf[K comparable, V any](s *server, load func(K) V, settings ...func(*tier.Config[K, V])) *tier.Cache[K, V] {
	GinkgoHelper()
	cfg := tier.Config[K, V]{
		Name: "thing", L1TTL: time.Hour, L2TTL: 2 * time.Hour, LoadTimeout: time.Minute,
		Load: func(_ context.Context, key K) (V, error) { return load(key), nil },
	}
	for _, set := range settings {
		set(&cfg)
	}
	return must(tier.New(s.client, cfg))
}

// startWithTimeout is start with another RedisTimeout.
func (w *world) startWithTimeout(timeout time.Duration, settings ...func(*walletConfig)) *instance {
	GinkgoHelper()
	s := w.open(func(o *tier.Options) { o.RedisTimeout = timeout })
	return &instance{w.wallets(s, settings...), s}
}

// leaveStale loads Ann's wallet into Redis and lets it turn stale. An entry carries its own times, so what
// other instances then load stays fresh for as long as they say.
func (w *world) leaveStale(gold int) {
	GinkgoHelper()
	w.db.set("ann", gold)
	Expect(w.start(lasting(time.Millisecond, time.Millisecond, time.Hour)).Get(ctx, "ann")).To(Equal(gold))
	time.Sleep(2 * time.Millisecond)
}

// leased reports whether a load holds the wallet's lease in Redis.
func (w *world) leased(id string) bool {
	GinkgoHelper()
	return must(w.redis.Client.GetRange(ctx, w.key(id), 1, 1).Result()) == "L"
}

// holdGet begins a Get of Ann's wallet, and returns once its loader has read the database and is being held.
func (w *world) holdGet(i *instance) (*heldLoad, <-chan outcome[int]) {
	GinkgoHelper()
	load := w.db.hold()
	read := async(i.gold("ann"))
	Eventually(load.caught).Should(BeClosed())
	return load, read
}

// queueForLease begins a Get of Ann's wallet, and returns once Redis has answered its request for the lease.
func (i *instance) queueForLease() <-chan outcome[int] {
	GinkgoHelper()
	asked := i.link.Capture(testenv.Script("acquire"))
	read := async(i.gold("ann"))
	Eventually(asked.Answered()).Should(BeClosed())
	return read
}

// joinGet begins a Get, and returns once it is waiting.
func joinGet[K comparable, V any](cache *tier.Cache[K, V], key K) <-chan outcome[V] {
	GinkgoHelper()
	caller := newWaitedOn()
	read := async(func() (V, error) { return cache.Get(caller, key) })
	Eventually(caller.waiting).Should(BeClosed())
	return read
}

// loseBroadcasts silently drops what is published to everyone. Heartbeats still come back.
func (w *world) loseBroadcasts(i *instance) *testenv.MessageFilter {
	return i.link.DropMessages(func(channel, _ string) bool { return channel == w.prefix+":#bus:0" })
}

// forgetScripts follows any use of Redis past the links, which know a script only if they saw it loaded.
func (w *world) forgetScripts() {
	GinkgoHelper()
	Expect(w.redis.OnMasters("SCRIPT", "FLUSH")).To(Succeed())
}

// directly makes a Client reach Redis past the link, if there is a Redis.
func (w *world) directly(o *tier.Options) {
	if w.redis != nil {
		o.Redis, o.LocalOnly = w.redis.Client, false
		DeferCleanup(w.forgetScripts)
	}
}
