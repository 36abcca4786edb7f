package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/tiercache/tiercache/internal/admit"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fetch"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/keeper"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/internal/values"
	"github.com/tiercache/tiercache/l1"
)

// New returns a Cache, or an error that names the setting or type at fault.
func New[K comparable, V any](client *Client, cfg Config[K, V]) (*Cache[K, V], error) {
	return build(client, cfg, (*Cache[K, V]).assemble)
}

func build[K comparable, V any](client *Client, cfg Config[K, V], assemble func(*Cache[K, V]) error) (*Cache[K, V], error) {
	if client == nil {
		return nil, errors.New("tier: the Client is nil: get one from Open")
	}
	c := &Cache[K, V]{cfg: cfg, client: client, clock: client.clock, normalize: cfg.Normalize, tasks: tasks.NewGroup(), carrier: cfg.traits(client)}
	if err := client.tasks.Do(func() error { return assemble(c) }); err != nil {
		return nil, fmt.Errorf("tier: cache %q: %w", cfg.Name, err)
	}
	return c, nil
}

func (c *Cache[K, V]) assemble() error {
	c.cfg = c.cfg.withDefaults()
	cfg, node := &c.cfg, c.client.node
	if err := cmp.Or(cfg.checkLoader(), cfg.check()); err != nil {
		return err
	}
	form, err := keys.For[K]()
	if err != nil {
		return err
	}
	handler, err := values.For[V](cfg.Codec, cfg.Version, cfg.Shared)
	if err != nil {
		return err
	}
	c.fleet = node.NewCache(fleet.Spec{
		Name: cfg.Name, Keys: form.Describe(), Codec: handler.Codec,
		Strong: cfg.Strong, ReplicaLag: cfg.ReplicaLag, Filtered: cfg.Filter != nil, Tagged: cfg.Tags != nil,
		L1TTL: cfg.L1TTL, L2TTL: cfg.L2TTL, RefreshAfter: cfg.RefreshAfter, Version: cfg.Version, NoLoader: cfg.NoLoader, Normalized: cfg.Normalize != nil, VerifyRate: cfg.VerifyRate,
	})
	if cfg.NoLoader {
		c.fleet.Schema = fleet.Schema{Shape: handler.Shape, Encoded: handler.Schema.Encode()}
	}
	if err := c.makeParts(form, handler); err != nil {
		return err
	}
	c.fetcher.Open(node.Remote)
	return c.attach()
}

// makeParts builds what every kind of cache has.
func (c *Cache[K, V]) makeParts(form *keys.Form[K], handler *values.Handler[V]) (err error) {
	cfg := &c.cfg
	if c.l1, err = l1.NewWithClock[K, copies.Item[V]](l1.Limits{Entries: cfg.L1Entries, Bytes: cfg.L1Bytes}, c.clock); err != nil {
		return err
	}
	c.barrier, c.copy, c.source = c.fleet.Judge.Barrier(), handler.Copy, sync.OnceValue(c.becomeSource)
	c.place.Store(c.fleet.Place)

	c.table = &copies.Table[K, V]{L1: c.l1, Judge: c.fleet.Judge, Keys: form, Place: &c.place, Lifetimes: copies.Lifetimes[V]{
		L1TTL: cfg.L1TTL, L2TTL: cfg.L2TTL, RefreshAfter: cfg.RefreshAfter, RefreshAhead: cfg.RefreshAhead,
		NotFoundTTL: cfg.NotFoundTTL, Jitter: cfg.Jitter, RecheckAfter: cfg.L1TTL,
	}}
	c.table.Open()
	c.fetcher = &fetch.Fetcher[K, V]{
		Load: cfg.Load, LoadMany: cfg.LoadMany, Normalize: cfg.Normalize, Tags: cfg.Tags, ExpiresAt: cfg.ExpiresAt,
		LoadContext: c.client.loadContext, LoadTimeout: cfg.LoadTimeout, WaitFresh: cfg.WaitFresh,
		Table: c.table, Fleet: c.fleet, Values: handler, Limiter: admit.New(cfg.MaxLoads, cfg.LoadRate), Tasks: c.tasks,
		AsSource: c.source, OutageGrace: c.client.outageGrace, Log: c.client.node.Log.With("cache", cfg.Name),
	}
	return nil
}

// attach joins the Client, and starts what runs in the background.
func (c *Cache[K, V]) attach() error {
	if err := c.fleet.Attach(c.client.tasks.Open, c.table); err != nil {
		c.table.Close()
		return err
	}
	if c.keeper = keeper.New(c.fetcher, c.cfg.KeepHot); c.cfg.Filter != nil {
		c.tasks.Go(c.keepFilter)
	}
	if c.cfg.VerifyRate > 0 {
		c.startVerifying()
	}
	if !c.client.add(c) {
		return cmp.Or(c.Close(context.Background()), ErrClosed)
	}
	return nil
}
