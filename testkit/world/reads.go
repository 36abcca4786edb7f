package world

import (
	"context"
	"regexp"
	"strconv"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// BusyMachine is added to a promised time, for a process that gets no CPU meanwhile.
const BusyMachine = 1500 * time.Millisecond

// Lasting gives values exactly these lifetimes.
func Lasting(l1TTL, refreshAfter, l2TTL time.Duration) func(*WalletConfig) {
	return func(cfg *WalletConfig) {
		cfg.L1TTL, cfg.RefreshAfter, cfg.L2TTL, cfg.Jitter = l1TTL, refreshAfter, l2TTL, -1
	}
}

// CacheOf adds a cache of any types, whose TTLs are too long to be the cure for a wrong value.
func CacheOf[K comparable, V any](s *Server, load func(K) V, settings ...func(*tier.Config[K, V])) *tier.Cache[K, V] {
	GinkgoHelper()
	cfg := tier.Config[K, V]{
		Name: "thing", L1TTL: time.Hour, L2TTL: 2 * time.Hour, LoadTimeout: time.Minute,
		Load: func(_ context.Context, key K) (V, error) { return load(key), nil },
	}
	for _, set := range settings {
		set(&cfg)
	}
	return Must(tier.New(s.Client, cfg))
}

// StartWithTimeout is start with another RedisTimeout.
func (w *World) StartWithTimeout(timeout time.Duration, settings ...func(*WalletConfig)) *Instance {
	GinkgoHelper()
	s := w.Open(func(o *tier.Options) { o.RedisTimeout = timeout })
	return &Instance{w.Wallets(s, settings...), s}
}

// LeaveStale loads Ann's wallet into Redis and lets it turn stale. An entry carries its own times, so what
// other instances then load stays fresh for as long as they say.
func (w *World) LeaveStale(gold int) {
	GinkgoHelper()
	w.DB.Set("ann", gold)
	Expect(w.Start(Lasting(time.Millisecond, time.Millisecond, time.Hour)).Get(ctx, "ann")).To(Equal(gold))
	w.AwaitFills("ann")
	time.Sleep(2 * time.Millisecond)
}

// Leased reports whether a load holds the wallet's lease in Redis.
func (w *World) Leased(id string) bool {
	GinkgoHelper()
	return Must(w.Redis.Client.GetRange(ctx, w.Key(id), 1, 1).Result()) == "L"
}

// AwaitFills returns once Redis has what was loaded for the wallets, which a Get need not wait for.
func (w *World) AwaitFills(ids ...string) {
	GinkgoHelper()
	for _, id := range ids {
		Eventually(w.Leased).WithArguments(id).WithPolling(time.Millisecond).Should(BeFalse())
	}
}

// HoldGet begins a Get of Ann's wallet, and returns once its loader has read the database and is being held.
func (w *World) HoldGet(i *Instance) (*HeldLoad, <-chan Outcome[int]) {
	GinkgoHelper()
	load := w.DB.Hold()
	read := Async(i.Gold("ann"))
	Eventually(load.Caught).Should(BeClosed())
	return load, read
}

// QueueForLease begins a Get of Ann's wallet, and returns once Redis has answered its request for the lease.
func (i *Instance) QueueForLease() <-chan Outcome[int] {
	GinkgoHelper()
	asked := i.Link.Capture(testenv.Script("acquire"))
	read := Async(i.Gold("ann"))
	Eventually(asked.Answered()).Should(BeClosed())
	return read
}

// JoinGet begins a Get, and returns once it is waiting.
func JoinGet[K comparable, V any](cache *tier.Cache[K, V], key K) <-chan Outcome[V] {
	GinkgoHelper()
	caller := NewWaitedOn()
	read := Async(func() (V, error) { return cache.Get(caller, key) })
	Eventually(caller.Waiting).Should(BeClosed())
	return read
}

// LoseBroadcasts silently drops what is published to everyone. Heartbeats still come back.
func (w *World) LoseBroadcasts(i *Instance) *testenv.MessageFilter {
	return i.Link.DropMessages(func(channel, _ string) bool { return channel == w.Prefix+":#bus:0" })
}

// ForgetScripts follows any use of Redis past the links, which know a script only if they saw it loaded.
func (w *World) ForgetScripts() {
	GinkgoHelper()
	Expect(w.Redis.OnMasters("SCRIPT", "FLUSH")).To(Succeed())
}

// Directly makes a Client reach Redis past the link, if there is a Redis.
func (w *World) Directly(o *tier.Options) {
	if w.Redis != nil {
		o.Redis, o.LocalOnly = w.Redis.Client, false
		DeferCleanup(w.ForgetScripts)
	}
}

// ServerCalls counts the calls of each command on the masters, those made by scripts included.
func ServerCalls(topology *testenv.Topology) map[string]int {
	GinkgoHelper()
	calls := map[string]int{}
	for _, master := range topology.Masters() {
		stats := Must(master.Client.Info(ctx, "commandstats").Result())
		for _, line := range regexp.MustCompile(`cmdstat_(\S+):calls=(\d+)`).FindAllStringSubmatch(stats, -1) {
			calls[line[1]] += Must(strconv.Atoi(line[2]))
		}
	}
	return calls
}
