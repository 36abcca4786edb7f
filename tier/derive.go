package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/derive"
	"github.com/tiercache/tiercache/internal/fetch"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/values"
)

// derivedLife bounds how old a value can get through what its loader read unrecorded.
const derivedLife = time.Minute

// Derive returns a Cache whose values are computed on this instance from other caches of the Client:
// a page, a sorted board, an index. Every read that cfg.Load makes with its context is recorded, up to
// 100,000 keys a value, and the value is dropped when any of them changes, a missing row included. If
// all that it read is Strong, so is it. TryGet and Pinned.Value have no context, and are not recorded.
//
// Name and Load are required. L1TTL is the age at which a value is computed again although nothing has
// changed, by default a minute, which catches up with those. L1Entries, Shared, Normalize, the load limits,
// ExpiresAt, Jitter, Fallback and KeepHot are as for New; other settings are refused.
// Values are never encoded, so with Shared, V may be any type.
// Lookup's Age and Stale are those of the computation, not of its sources.
//
// Delete, Clear and Warm act on this instance alone. Set, Update, Keys and Bypass are refused.
func Derive[K comparable, V any](client *Client, cfg Config[K, V]) (*Cache[K, V], error) {
	return build(client, cfg, (*Cache[K, V]).assembleDerived)
}

func (c *Cache[K, V]) assembleDerived() error {
	cfg := &c.cfg
	if err := cfg.checkDerived(); err != nil {
		return err
	}
	life := cmp.Or(cfg.L1TTL, derivedLife)
	cfg.L1TTL, cfg.L2TTL, cfg.RefreshAfter, cfg.NotFoundTTL = min(life, century), life, life, life
	*cfg = cfg.withDefaults()
	if err := cfg.check(); err != nil {
		return err
	}
	form, err := keys.For[K]()
	if err != nil {
		return err
	}
	handler, err := values.Unencoded[V](cfg.Shared)
	if err != nil {
		return err
	}
	c.fleet = c.client.node.NewDerivedCache(cfg.Name)
	if err := c.makeParts(form, handler); err != nil {
		return err
	}
	c.fetcher.OpenDerived(&c.client.derived)
	return c.attach()
}

func (cfg *Config[K, V]) checkDerived() error {
	if name := firstSet(
		setting{"L2TTL", cfg.L2TTL != 0}, setting{"RefreshAfter", cfg.RefreshAfter != 0}, setting{"WaitFresh", cfg.WaitFresh != 0},
		setting{"RefreshAhead", cfg.RefreshAhead != 0}, setting{"NotFoundTTL", cfg.NotFoundTTL != 0}, setting{"Codec", cfg.Codec != nil},
		setting{"Version", cfg.Version != 0}, setting{"Strong", cfg.Strong}, setting{"ReplicaLag", cfg.ReplicaLag != 0},
		setting{"Tags", cfg.Tags != nil}, setting{"Filter", cfg.Filter != nil}, setting{"L1Bytes", cfg.L1Bytes != 0},
		setting{"LoadMany", cfg.LoadMany != nil}, setting{"NoLoader", cfg.NoLoader}, setting{"VerifyRate", cfg.VerifyRate != 0},
	); name != "" {
		return fmt.Errorf("a derived cache cannot have %s: its values are computed one by one, never stored in Redis, and follow the settings of their sources", name)
	}
	if cfg.Load == nil {
		return errors.New("a derived cache needs Load, which computes a value from other caches")
	}
	return nil
}

// refuseIfDerived is for the calls that make no sense on a derived cache.
func (c *Cache[K, V]) refuseIfDerived(call string) error {
	if c.fleet.Judge.Derived {
		return fmt.Errorf("tier: cache %q is derived, so it refuses %s: call that on its sources", c.cfg.Name, call)
	}
	return nil
}

// becomeSource lets derived values follow the cache.
func (c *Cache[K, V]) becomeSource() *derive.Source[K, V] {
	source := &derive.Source[K, V]{
		Graph: &c.client.derived, Name: c.cfg.Name, Table: c.table, Equal: c.fetcher.Values.Equal,
		Read: c.readAll, Renew: c.keeper.RenewAndWait, RenewAt: c.keeper.RenewAt,
	}
	c.table.Follow(source)
	return source
}

func (c *Cache[K, V]) readAll(ctx context.Context, keys []K) []copies.Answer[V] {
	reads, answers := make([]fetch.Read[K, V], len(keys)), make([]copies.Answer[V], len(keys))
	for i, key := range keys {
		reads[i].Key = key
	}
	c.fetcher.Read(ctx, reads)
	for i := range reads {
		answers[i] = reads[i].Answer
	}
	return answers
}
