package tier

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/admit"
	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/derive"
	"github.com/tiercache/tiercache/internal/fetch"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/fleet/roster"
	"github.com/tiercache/tiercache/internal/keeper"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/internal/values"
	"github.com/tiercache/tiercache/internal/verify"
)

// core is a Cache without its types.
type core struct {
	membership atomic.Pointer[roster.Membership] // nil unless the cache is Strong, or derived from one that is; every hit reads it

	settings
	client   *Client
	fleet    *fleet.Cache
	table    *copies.Table
	fetcher  *fetch.Fetcher
	keeper   *keeper.Keeper
	verifier *verify.Verifier // nil without VerifyRate
	source   func() *derive.Source
	tasks    *tasks.Group
	writes   *tasks.Group // the Updates that have locked or touched its keys
	answers  answerCounts
}

// parts are those of a cache that were made with its types.
type parts struct {
	store      copies.Store
	keyForm    string
	values     *values.Handler
	callbacks  fetch.Callbacks
	scanKeys   func(context.Context, func(text string)) error // nil without a Filter
	onMismatch func(key copies.Key, cached, loaded *copies.Item)
}

// open joins the Client, and starts what runs in the background.
func (c *core) open(p parts) error {
	c.assemble(p)
	if err := c.fleet.Attach(c.client.tasks.Open, c.table); err != nil {
		c.table.Close()
		return err
	}
	c.keeper = keeper.New(c.fetcher, c.keepHot)
	if c.filter != nil {
		c.tasks.Go(func() { c.keepFilter(p.scanKeys) })
	}
	if c.verifyRate > 0 {
		c.verifier = verify.New(c.keeper, c.fetcher, c.client.node.Remote, c.verifyRate, p.onMismatch)
		c.tasks.Go(c.verifier.Run)
	}
	if !c.client.add(c) {
		return cmp.Or(c.close(context.Background()), ErrClosed)
	}
	return nil
}

func (c *core) assemble(p parts) {
	node := c.client.node
	c.fleet, c.tasks, c.source = c.joinFleet(p), tasks.NewGroup(), sync.OnceValue(c.becomeSource)
	c.writes, c.fleet.LockPatience = tasks.NewGroup(), c.loadTimeout+fetch.TakeoverTime
	c.tasks.Workers = c.client.workers
	c.membership.Store(c.fleet.Membership)
	c.table = &copies.Table{Lifetimes: c.Lifetimes, Store: p.store, Judge: c.fleet.Judge, Equal: p.values.Equal, Membership: &c.membership}
	c.table.Open()
	c.fetcher = &fetch.Fetcher{
		Callbacks: p.callbacks, LoadContext: c.client.loadContext, LoadTimeout: c.loadTimeout, WaitFresh: c.waitFresh,
		OutageGrace: c.client.outageGrace, Log: node.Log.With("cache", c.name),
		Table: c.table, Fleet: c.fleet, Values: p.values, Limiter: admit.New(c.maxLoads, c.loadRate), Tasks: c.tasks, AsSource: c.source,
	}
	if c.derived {
		c.fetcher.OpenDerived(&c.client.derived)
	} else {
		c.fetcher.Open(node.Remote)
	}
}

func (c *core) joinFleet(p parts) *fleet.Cache {
	if c.derived {
		return c.client.node.NewDerivedCache(c.name)
	}
	cache := c.client.node.NewCache(fleet.Spec{
		Name: c.name, Keys: p.keyForm, Codec: p.values.Codec, Version: c.version,
		Strong: c.strong, ReplicaLag: c.replicaLag, Filtered: c.filter != nil, Tagged: c.has.tags, NoLoader: c.noLoader, Normalized: c.has.normalize,
		L1TTL: c.L1TTL, L2TTL: c.L2TTL, RefreshAfter: c.RefreshAfter, VerifyRate: c.verifyRate,
	})
	if c.noLoader {
		cache.Schema = fleet.Schema{Shape: p.values.Shape, Encoded: p.values.Schema.Encode()}
	}
	return cache
}

func (c *core) close(ctx context.Context) error {
	unfinished := c.writes.Drain(ctx) // first, since they may call anything
	return cmp.Or(unfinished, c.tasks.Close(ctx, func(drain func() error) error {
		c.keeper.Close()
		c.table.Close()
		c.source().Close()
		err := drain()
		c.client.remove(c)
		c.fleet.Detach(ctx)
		return err
	}))
}

// quick reports whether a copy can be served with nothing else to check or do.
func (c *core) quick(it *copies.Item, now clock.Time) bool {
	membership := c.membership.Load()
	return (membership == nil || membership.Held()) && it.PlainHit(now, c.fleet.Judge.Barrier())
}

func (c *core) named(err error) error { return fmt.Errorf("tier: cache %q: %w", c.name, err) }
