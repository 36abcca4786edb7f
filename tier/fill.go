package tier

import (
	"context"
	"fmt"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l2"
)

// loadLeased loads keys whose leases it holds, and fills L2 and then, if Redis agrees, L1.
func (c *Cache[K, V]) loadLeased(j job, t turn, stamp l2.Stamp, flights []*flight[K, V]) {
	leases := make([]l2.Lease, len(flights))
	for i, f := range flights {
		leases[i] = f.lease
	}
	stopRenewing := c.node.Store.Keep(leases...)
	results := c.load(j, t, flights)
	stopRenewing()

	settlements := make([]l2.Settlement, len(flights))
	for i, f := range flights {
		settlements[i] = c.settlement(f, results[i], stamp)
	}
	held, err := c.node.Store.Settle(context.Background(), settlements)
	for i, f := range flights {
		a := results[i].answer()
		switch action := settlements[i].Action; {
		case action == l2.Drop:
			c.discard(f)
		case action == l2.Fill && err == nil && held[i]:
			c.keep(a.item, clock.Now())
			c.install(f, results[i].entry)
		}
		f.overtaken = f.overtaken || (err == nil && !held[i] && a.err == nil)
		if err != nil && j.purpose == forWarm {
			a.err = fmt.Errorf("%w: %w", ErrUnavailable, err)
		}
		f.land(a)
	}
}

func (c *Cache[K, V]) settlement(f *flight[K, V], l loaded[K, V], stamp l2.Stamp) l2.Settlement {
	s := l2.Settlement{Lease: f.lease, Action: l2.Drop, Wake: c.fleet.WakeMessage(f.text)}
	switch {
	case l.err != nil && f.purpose == forRefresh:
		s.Action = l2.Rest
	case l.err != nil:
		s.Action = l2.Release
	case c.cacheable(f, &l.entry.Item) && c.fleet.Accepts(stamp, l.entry.Item.tagList()): // the tags are known only now
		s.Action, s.Record = l2.Fill, c.recordOf(l, stamp)
	}
	return s
}

// cacheable applies the second delete to a loaded item, and reports whether it has any life left.
func (c *Cache[K, V]) cacheable(f *flight[K, V], it *item[V]) bool {
	if deadline := max(f.marker, c.fleet.VoidedUntil(it.tagList())); f.began < deadline {
		it.endAt(deadline)
		f.overtaken = clock.Now() >= deadline
	}
	return clock.Now() < it.expiresAt
}
