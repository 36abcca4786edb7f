package l2

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/invalidation"
)

// The work of several callers can share one call, which grows for as long as its trip is queued.

// join adds an item to the next trip, and returns the call whose work fits it. If there is none, the call
// is new, and the caller is to give it its work. The caller holds the single pipe's mu.
func join[W composer](s *Store, l lane, size int, fits func(W) bool) (c *call, work W) {
	t := s.single.open(l)
	t.size += size
	for _, c := range t.calls {
		if work, ok := c.composer.(W); ok && fits(work) {
			t.merged, c.size = t.merged+1, c.size+size
			return c, work
		}
	}
	c = &call{trip: t, size: size}
	t.calls = append(t.calls, c)
	return c, work
}

// deletion is the keys of one cache that one script deletes.
type deletion struct {
	cache string
	lag   time.Duration
	texts []string
}

// mergeDeletes gives each change that has no call yet the one that it shares.
func (s *Store) mergeDeletes(ctx context.Context, changes []Change, calls []*call) {
	l := laneOf(ctx, writing)
	s.single.mu.Lock()
	defer s.single.mu.Unlock()
	for i, change := range changes {
		if calls[i] != nil {
			continue
		}
		c, d := join(s, l, 0, func(d *deletion) bool { return d.cache == change.Cache && d.lag == change.Lag })
		if d == nil {
			d = &deletion{cache: change.Cache, lag: change.Lag}
			c.composer = d
		}
		calls[i], d.texts = c, append(d.texts, change.Text)
	}
}

func (d *deletion) compose(t *transport) *call {
	keys := make([]string, len(d.texts))
	for i, text := range d.texts {
		keys[i] = t.Key(d.cache, text)
	}
	c := invalidateScript.call(keys, d.lag.Microseconds(), "", "", "", 0, 0)
	c.logs(&invalidation.Write{Action: invalidation.Changed, Cache: d.cache, Texts: d.texts, Lag: d.lag})
	return c
}
