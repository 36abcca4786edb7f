package l2

import (
	"context"
	"slices"
	"time"

	"github.com/tiercache/tiercache/invalidation"
)

// deletion is the keys of one cache that one script deletes. It grows for as
// long as its trip is queued.
type deletion struct {
	cache string
	lag   time.Duration
	texts []string
}

// mergeDeletes gives each change that has no call yet the one that it shares.
func (s *Store) mergeDeletes(ctx context.Context, changes []Change, calls []*call) {
	p, l := s.single, laneOf(ctx, true)
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, change := range changes {
		if calls[i] != nil {
			continue
		}
		t := p.open(l)
		at := slices.IndexFunc(t.calls, func(c *call) bool {
			return c.deletion != nil && c.deletion.cache == change.Cache && c.deletion.lag == change.Lag
		})
		if at < 0 {
			d := &deletion{cache: change.Cache, lag: change.Lag}
			at, t.calls = len(t.calls), append(t.calls, &call{trip: t, deletion: d, compose: func() *call { return s.deletingAll(d) }})
		} else {
			t.merged++
		}
		calls[i] = t.calls[at]
		calls[i].deletion.texts = append(calls[i].deletion.texts, change.Text)
	}
}

func (s *Store) deletingAll(d *deletion) *call {
	keys := make([]string, len(d.texts))
	for i, text := range d.texts {
		keys[i] = s.Key(d.cache, text)
	}
	c := invalidateScript.call(keys, d.lag.Microseconds(), "", "", "", 0, 0)
	c.write = &invalidation.Write{Action: invalidation.Changed, Cache: d.cache, Texts: d.texts, Lag: d.lag}
	return c
}
