package tier

import (
	"context"

	"github.com/tiercache/tiercache/internal/bloom"
	"github.com/tiercache/tiercache/internal/fleet/filter"
)

func (c *core) keepFilter(scan func(context.Context, func(text string)) error) {
	f := c.filter
	c.fleet.Filter.Keep(c.tasks.Open, filter.Plan{
		Scan: scan, Shape: bloom.ShapeFor(f.capacity, f.falsePositive), Capacity: f.capacity, Rebuild: f.rebuild,
	})
}

// scanner returns what gives the text of each of a Filter's keys, or nil if there is no Filter.
func (k *keyed[K]) scanner(f *Filter[K]) func(context.Context, func(text string)) error {
	if f == nil {
		return nil
	}
	all := f.Keys
	return func(ctx context.Context, add func(text string)) error {
		if err := k.fleet.CheckKeyOrder(ctx); err != nil {
			return err
		}
		return <-k.tasks.Guard("Filter.Keys", func() error {
			for key, err := range all(ctx) {
				if err != nil || ctx.Err() != nil {
					return err
				}
				if text, err := k.store.Form.Text(k.store.Form.Own(k.spell(key))); err == nil { // else nobody can ask for it
					add(text)
				}
			}
			return nil
		})
	}
}
