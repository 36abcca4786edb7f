package tier

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet"
)

// GetMany is Get for many keys. Those that do not exist are left out. The ones that are in neither
// tier go to LoadMany together, 500 at a time. If some fail, it returns the rest and the first error.
func (c *Cache[K, V]) GetMany(ctx context.Context, keys []K) (map[K]V, error) {
	answers := make(map[K]answer[V], len(keys))
	var missed, due []K
	for _, key := range keys {
		if _, repeated := answers[key]; repeated {
			continue
		}
		a, hit := c.fromL1(key)
		if answers[key] = a; !hit {
			missed = append(missed, key)
		} else if c.dueAhead(a) {
			due = append(due, key)
		}
	}
	c.refresh(ctx, 0, due...)
	since := c.node.Ledger.Seq()
	for batch := range slices.Chunk(missed, fleet.Batch) {
		for first := true; len(batch) > 0; first = false {
			batch = c.fetchMany(ctx, batch, answers, since, first)
		}
	}
	return c.deliverMany(ctx, keys, answers)
}

// fetchMany is fetch for a batch. It returns the keys whose answers were outdated.
func (c *Cache[K, V]) fetchMany(ctx context.Context, keys []K, answers map[K]answer[V], since fleet.Seq, first bool) (again []K) {
	if refusal, ok := c.beginFetch(ctx); !ok {
		for _, key := range keys {
			answers[key] = refusal
		}
		return nil
	}
	var flights, led []*flight[K, V]
	var late []bool
	var apart []K // not for a shared flight
	for _, key := range keys {
		text, err := c.text(key)
		if err != nil || c.insideUpdate(ctx, text) {
			apart = append(apart, key)
			continue
		}
		f, isNew := c.board(key, text, forCaller)
		if flights, late = append(flights, f), append(late, first && f.loading.Load()); isNew {
			led = append(led, f)
		}
	}
	c.lead(ctx, led...)
	c.tasks.leave()

	for _, key := range apart {
		answers[key] = c.fetch(ctx, key)
	}
	for i, f := range flights {
		if answers[f.key] = f.wait(ctx); c.outdated(f, answers[f.key], since, late[i]) {
			again = append(again, f.key)
		}
	}
	return again
}

func (c *Cache[K, V]) deliverMany(ctx context.Context, keys []K, answers map[K]answer[V]) (map[K]V, error) {
	found, deadline := make(map[K]V, len(answers)), clock.Now().Add(c.cfg.WaitFresh)
	var failure error
	for _, key := range keys {
		a, pending := answers[key]
		if !pending {
			continue
		}
		delete(answers, key)
		if a.stale && c.cfg.WaitFresh > 0 {
			a = c.awaitRefresh(ctx, key, a, deadline)
		}
		if result, err := c.deliver(ctx, key, a); err == nil {
			found[key] = result.Value
		} else if !errors.Is(err, ErrNotFound) {
			failure = cmp.Or(failure, err)
		}
	}
	return found, failure
}
