package tier

import (
	"context"
	"fmt"

	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/derive"
	"github.com/tiercache/tiercache/internal/fetch"
)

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
// A hit does not depend on the number of sources, which may be derived too. When one is due to be checked against
// Redis, and after any Clear or DeleteTags, the next read rechecks them, and computes again only if one has changed.
// A value whose loader ignored a failed read, or left one unfinished, is returned but not kept.
//
// Delete, Clear and Warm act on this instance alone. Set, Update, Keys and Bypass are refused.
func Derive[K comparable, V any](client *Client, cfg Config[K, V]) (*Cache[K, V], error) {
	return build(client, &cfg, true)
}

// refuseIfDerived is for the calls that make no sense on a derived cache.
func (c *core) refuseIfDerived(call string) error {
	if c.derived {
		return fmt.Errorf("tier: cache %q is derived, so it refuses %s: call that on its sources", c.name, call)
	}
	return nil
}

// becomeSource lets derived values follow the cache.
func (c *core) becomeSource() *derive.Source {
	source := &derive.Source{
		Graph: &c.client.derived, Cache: c.fleet, Table: c.table,
		Read: c.readAll, Renew: c.keeper.RenewAndWait, RenewAt: c.keeper.RenewAt,
	}
	c.table.Follow(source)
	return source
}

func (c *core) readAll(ctx context.Context, own []copies.Key) []copies.Answer {
	reads, answers := make([]fetch.Read, len(own)), make([]copies.Answer, len(own))
	for i, key := range own {
		reads[i].Key = key
	}
	c.fetcher.Read(ctx, reads)
	for i := range reads {
		answers[i] = reads[i].Answer
	}
	return answers
}
