package world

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

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// What the specs of batches, tags, filters, warming, hot keys and ticks have in common.

// IDsLike returns the ids name-0, name-1 and so on.
func IDsLike(name string, n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = fmt.Sprint(name, "-", i)
	}
	return ids
}

// SignUp adds n players to the database, and returns their ids.
func (w *World) SignUp(name string, n, gold int) []string {
	ids := IDsLike(name, n)
	w.PayAll(ids, gold)
	return ids
}

func (w *World) PayAll(ids []string, gold int) {
	for _, id := range ids {
		w.DB.Set(id, gold)
	}
}

// AllHolding is what GetMany returns for players who each have that gold.
func AllHolding(ids []string, gold int) map[string]int {
	wallets := make(map[string]int, len(ids))
	for _, id := range ids {
		wallets[id] = gold
	}
	return wallets
}

// InBatches makes LoadMany the wallet cache's only loader.
func (w *World) InBatches(cfg *WalletConfig) { cfg.Load, cfg.LoadMany = nil, w.DB.LoadMany }

// KeysLoaded is every key of every loader call, sorted.
func (w *World) KeysLoaded() []string {
	return slices.Sorted(slices.Values(slices.Concat(w.DB.Batches()...)))
}

func (w *World) BatchSizes() (sizes []int) {
	for _, batch := range w.DB.Batches() {
		sizes = append(sizes, len(batch))
	}
	return sizes
}

// WalletsInRedis counts the ids that have a Redis key.
func (w *World) WalletsInRedis(ids ...string) (n int64) {
	GinkgoHelper()
	for _, id := range ids {
		n += Must(w.Redis.Client.Exists(ctx, w.Key(id)).Result())
	}
	return n
}

// AnsweredBy reads a wallet, which need not exist, and tells who answered.
func (i *Instance) AnsweredBy(id string) tier.Source {
	GinkgoHelper()
	result, err := i.Lookup(ctx, id)
	Expect(err).To(Or(Succeed(), MatchError(tier.ErrNotFound)))
	return result.Source
}

func (i *Instance) GetManyAsync(ctx context.Context, ids ...string) <-chan Outcome[map[string]int] {
	return Async(func() (map[string]int, error) { return i.GetMany(ctx, ids) })
}

// StartDirect is start without the fault proxy, which is most of the work of a large batch.
func (w *World) StartDirect(settings ...func(*WalletConfig)) *Instance {
	GinkgoHelper()
	if w.Redis == nil {
		return w.Start(settings...)
	}
	direct := w.Redis.NewClient()
	direct.AddHook(scriptRegistrar{})
	DeferCleanup(direct.Close)
	s := w.OpenOn(nil, func(opts *tier.Options) { opts.Redis, opts.LocalOnly = direct, false })
	s.awaitCaughtUp()
	return &Instance{w.Wallets(s, settings...), s}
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
func (s *Server) awaitCaughtUp() {
	GinkgoHelper()
	Eventually(s.Client.Stats, 6*Patience).Should(And(HaveField("BusUp", true), HaveField("Deferred", 0)))
}

// StartWithoutRetries is start with a Redis client that gives up at once, so that a cut link is
// noticed long before RedisTimeout.
func (w *World) StartWithoutRetries(settings ...func(*WalletConfig)) *Instance {
	GinkgoHelper()
	link := Must(w.Redis.NewLink())
	s := w.OpenOn(link, func(opts *tier.Options) {
		opts.Redis = link.Client(func(o *redis.UniversalOptions) {
			o.MaxRetries, o.DialerRetries, o.DialerRetryTimeout = -1, 1, time.Millisecond
		})
	})
	s.AwaitHealthy()
	return &Instance{w.Wallets(s, settings...), s}
}

// CutOffFromRedis returns once the server has noticed.
func (s *Server) CutOffFromRedis() {
	GinkgoHelper()
	s.Link.Cut(testenv.All)
	Eventually(s.Client.Stats, 2*Patience).Should(HaveField("RedisUp", false))
}

func (s *Server) ReconnectToRedis() {
	GinkgoHelper()
	s.Link.Heal()
	s.awaitCaughtUp()
}

// PlayerIDs lists the database's rows, which is not a loader call.
func (d *Database) PlayerIDs() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.rows))
}

// WaitedOn is a context that tells when a call has begun to wait on it.
type WaitedOn struct {
	context.Context
	Waiting chan struct{}
	once    sync.Once
}

func NewWaitedOn() *WaitedOn { return &WaitedOn{Context: ctx, Waiting: make(chan struct{})} }

func (c *WaitedOn) Done() <-chan struct{} {
	c.once.Do(func() { close(c.Waiting) })
	return c.Context.Done()
}
