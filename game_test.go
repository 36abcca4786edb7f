package tiercache_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

// What the specs of batches, tags, filters, warming, hot keys and ticks have in common.

// idsLike returns the ids name-0, name-1 and so on.
func idsLike(name string, n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = fmt.Sprint(name, "-", i)
	}
	return ids
}

// signUp adds n players to the database, and returns their ids.
func (w *world) signUp(name string, n, gold int) []string {
	ids := idsLike(name, n)
	w.payAll(ids, gold)
	return ids
}

func (w *world) payAll(ids []string, gold int) {
	for _, id := range ids {
		w.db.set(id, gold)
	}
}

// allHolding is what GetMany returns for players who each have that gold.
func allHolding(ids []string, gold int) map[string]int {
	wallets := make(map[string]int, len(ids))
	for _, id := range ids {
		wallets[id] = gold
	}
	return wallets
}

// inBatches makes LoadMany the wallet cache's only loader.
func (w *world) inBatches(cfg *walletConfig) { cfg.Load, cfg.LoadMany = nil, w.db.loadMany }

// keysLoaded is every key of every loader call, sorted.
func (w *world) keysLoaded() []string {
	return slices.Sorted(slices.Values(slices.Concat(w.db.batches()...)))
}

func (w *world) batchSizes() (sizes []int) {
	for _, batch := range w.db.batches() {
		sizes = append(sizes, len(batch))
	}
	return sizes
}

// walletsInRedis counts the ids that have a Redis key.
func (w *world) walletsInRedis(ids ...string) (n int64) {
	GinkgoHelper()
	for _, id := range ids {
		n += must(w.redis.Client.Exists(ctx, w.key(id)).Result())
	}
	return n
}

// answeredBy reads a wallet, which need not exist, and tells who answered.
func (i *instance) answeredBy(id string) tier.Source {
	GinkgoHelper()
	result, err := i.Lookup(ctx, id)
	Expect(err).To(Or(Succeed(), MatchError(tier.ErrNotFound)))
	return result.Source
}

func (i *instance) getManyAsync(ctx context.Context, ids ...string) <-chan outcome[map[string]int] {
	return async(func() (map[string]int, error) { return i.GetMany(ctx, ids) })
}

// startDirect is start without the fault proxy, which is most of the work of a large batch.
func (w *world) startDirect(settings ...func(*walletConfig)) *instance {
	GinkgoHelper()
	if w.redis == nil {
		return w.start(settings...)
	}
	direct := w.redis.NewClient()
	direct.AddHook(scriptRegistrar{})
	DeferCleanup(direct.Close)
	s := w.openOn(nil, func(opts *tier.Options) { opts.Redis, opts.LocalOnly = direct, false })
	s.awaitCaughtUp()
	return &instance{w.wallets(s, settings...), s}
}

// scriptRegistrar lets other specs' links recognise the scripts that a direct client has loaded.
type scriptRegistrar struct{}

func (scriptRegistrar) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (scriptRegistrar) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (scriptRegistrar) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			if cmd.Name() == "eval" {
				testenv.RegisterScripts(fmt.Sprint(cmd.Args()[1]))
			}
		}
		return next(ctx, cmds)
	}
}

// awaitCaughtUp is awaitHealthy with time to fetch a full record of tag deletions.
func (s *server) awaitCaughtUp() {
	GinkgoHelper()
	Eventually(s.client.Stats, 6*patience).Should(And(HaveField("BusUp", true), HaveField("Deferred", 0)))
}

// startWithoutRetries is start with a Redis client that gives up at once, so that a cut link is
// noticed long before RedisTimeout.
func (w *world) startWithoutRetries(settings ...func(*walletConfig)) *instance {
	GinkgoHelper()
	link := must(w.redis.NewLink())
	s := w.openOn(link, func(opts *tier.Options) {
		opts.Redis = link.Client(func(o *redis.UniversalOptions) {
			o.MaxRetries, o.DialerRetries, o.DialerRetryTimeout = -1, 1, time.Millisecond
		})
	})
	s.awaitHealthy()
	return &instance{w.wallets(s, settings...), s}
}

// cutOffFromRedis returns once the server has noticed.
func (s *server) cutOffFromRedis() {
	GinkgoHelper()
	s.link.Cut(testenv.All)
	Eventually(s.client.Stats, 2*patience).Should(HaveField("RedisUp", false))
}

func (s *server) reconnectToRedis() {
	GinkgoHelper()
	s.link.Heal()
	s.awaitCaughtUp()
}

// playerIDs lists the database's rows, which is not a loader call.
func (d *database) playerIDs() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.rows))
}

// waitedOn is a context that tells when a call has begun to wait on it.
type waitedOn struct {
	context.Context
	waiting chan struct{}
	once    sync.Once
}

func newWaitedOn() *waitedOn { return &waitedOn{Context: ctx, waiting: make(chan struct{})} }

func (c *waitedOn) Done() <-chan struct{} {
	c.once.Do(func() { close(c.waiting) })
	return c.Context.Done()
}
