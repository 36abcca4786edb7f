package tier

import (
	"context"

	"github.com/tiercache/tiercache/internal/bloom"
	"github.com/tiercache/tiercache/internal/fleet/filter"
)

func (c *Cache[K, V]) keepFilter() {
	f := c.cfg.Filter
	c.fleet.Filter.Keep(c.tasks.Open, filter.Plan{
		Scan: c.scanKeys, Shape: bloom.ShapeFor(f.Capacity, f.FalsePositive), Capacity: f.Capacity, Rebuild: f.Rebuild,
	})
}

func (c *Cache[K, V]) scanKeys(ctx context.Context, add func(text string)) error {
	if err := c.fleet.CheckKeyOrder(ctx); err != nil {
		return err
	}
	return <-c.tasks.Guard("Filter.Keys", func() error {
		for key, err := range c.cfg.Filter.Keys(ctx) {
			if err != nil || ctx.Err() != nil {
				return err
			}
			if text, err := c.fetcher.Text(c.spell(key)); err == nil { // else nobody can ask for it
				add(text)
			}
		}
		return c.fleet.Refusal()
	})
}
