package tier

import (
	"context"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet"
)

// refresh makes sure, in the background, that the keys have values that are not within lead of stale.
func (c *Cache[K, V]) refresh(caller context.Context, lead time.Duration, keys ...K) {
	// Half the tasks are kept for callers with nothing to serve. A later read tries again.
	if len(keys) == 0 || c.tasks.count.Load() >= maxTasks/2 || !c.tasks.enter() {
		return
	}
	defer c.tasks.leave()
	j := c.jobFor(caller, forRefresh)
	for batch := range slices.Chunk(keys, fleet.Batch) {
		var flights []*flight[K, V]
		for _, key := range batch {
			text, err := c.text(key)
			if err != nil {
				continue
			}
			if f, isNew := c.board(key, text, forRefresh); isNew {
				f.lead, flights = lead, append(flights, f)
			}
		}
		if len(flights) > 0 {
			c.tasks.spawn(func() { c.resolve(j, flights) })
		}
	}
}

// dueAt is when an item should be reloaded: RefreshAhead, or lead if that is more, before it is stale.
func (c *Cache[K, V]) dueAt(it *item[V], lead time.Duration) clock.Time {
	if it.notFound || (it.hardEnd && it.staleAt == it.expiresAt) { // reloading would not move the end
		return it.staleAt
	}
	life := it.staleAt.Sub(it.loadedAt)
	// Jitter may have left less life than RefreshAhead; no value is due from birth.
	return it.staleAt.Add(-max(min(c.cfg.RefreshAhead, life-life/10), min(lead, life/2), 0))
}

// dueAhead reports whether this read is the one to start an early refresh.
func (c *Cache[K, V]) dueAhead(a answer[V]) bool {
	return c.cfg.RefreshAhead > 0 && !a.stale && clock.Now() >= c.dueAt(a.item, 0) && a.item.renewing.CompareAndSwap(false, true)
}

// awaitRefresh trades a stale answer for the refresh's, if that comes before the deadline.
func (c *Cache[K, V]) awaitRefresh(ctx context.Context, key K, stale answer[V], deadline clock.Time) answer[V] {
	s := c.shardOf(key)
	s.mu.Lock()
	f := s.flights[forRefresh][key]
	running := c.joinable(f)
	s.mu.Unlock()

	a := stale
	if running {
		waiting, cancel := context.WithTimeout(ctx, deadline.Sub(clock.Now()))
		defer cancel()
		a = f.wait(waiting)
	} else if e := c.l1.Find(key); e != nil && c.servable(&e.Item, clock.Now()) { // it may have just ended
		a = answer[V]{item: &e.Item, source: SourceL1, stale: clock.Now() >= e.Item.staleAt}
	}
	switch {
	case a.err == nil && !a.stale && (!running || !c.outdated(f, a, c.node.Ledger.Seq(), true)):
		a.hit = stale.hit
		return a
	case clock.Now() >= stale.item.expiresAt, a.err == nil && !a.stale:
		return c.fetch(ctx, key)
	}
	return stale
}
