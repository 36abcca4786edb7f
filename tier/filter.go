package tier

import (
	"context"

	"github.com/tiercache/tiercache/internal/bloom"
	"github.com/tiercache/tiercache/internal/fleet"
)

// applyFilter lands the flights whose keys do not exist, caching nothing, and returns the others.
func (c *Cache[K, V]) applyFilter(j job, flights []*flight[K, V]) []*flight[K, V] {
	if c.cfg.Filter == nil || j.purpose == forWarm {
		return flights
	}
	var asked, admitted []*flight[K, V]
	for _, f := range flights {
		if f.absent || (c.node.Alone() && c.l1.Find(f.key) == nil) {
			asked = append(asked, f)
		} else {
			admitted = append(admitted, f)
		}
	}
	if len(asked) == 0 {
		return admitted
	}
	for i, rejected := range c.fleet.Rejects(c.life, textsOf(asked)) {
		if rejected {
			asked[i].land(answer[V]{source: SourceFilter})
		} else {
			admitted = append(admitted, asked[i])
		}
	}
	return admitted
}

func (c *Cache[K, V]) keepFilter() {
	f := c.cfg.Filter
	c.fleet.KeepFilter(c.open, fleet.Guard{
		Scan: c.scanKeys, Shape: bloom.ShapeFor(f.Capacity, f.FalsePositive), Capacity: f.Capacity, Rebuild: f.Rebuild,
	})
}

func (c *Cache[K, V]) scanKeys(ctx context.Context, add func(text string)) error {
	return <-c.tasks.guard("Filter.Keys", func() error {
		for key, err := range c.cfg.Filter.Keys(ctx) {
			if err != nil || ctx.Err() != nil {
				return err
			}
			if text, err := c.keys.Text(key); err == nil { // else nobody can ask for it
				add(text)
			}
		}
		return nil
	})
}
