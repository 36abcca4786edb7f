package tier

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/tiercache/tiercache/internal/fleet"
)

// Warm loads keys into Redis ahead of need, 500 at a time, and leaves L1 alone. It skips keys that
// are fresh or being loaded, and its loads go after all others within MaxLoads and LoadRate. After
// each batch it calls progress, if not nil, with the number of keys done.
//
// It stops at the first error, which is ErrUnavailable if Redis is away; calling it again is cheap.
// With LocalOnly it fills L1, since that is all there is.
func (c *Cache[K, V]) Warm(ctx context.Context, keys iter.Seq[K], progress func(done int)) error {
	if keys == nil {
		return errors.New("tier: Warm was given no keys: pass an iterator, such as slices.Values(ids)")
	}
	if c.cfg.NoLoader {
		return fmt.Errorf("tier: cache %q has NoLoader, so Warm has nothing to load with: call Set", c.cfg.Name)
	}
	batch, done := make([]K, 0, fleet.Batch), 0
	flush := func() error {
		if err := c.fetcher.Warm(ctx, batch); err != nil {
			return err
		}
		if done += len(batch); progress != nil && len(batch) > 0 {
			progress(done)
		}
		batch = batch[:0]
		return nil
	}
	for key := range keys {
		if batch = append(batch, c.table.Keys.Own(c.spell(key))); len(batch) == fleet.Batch || ctx.Err() != nil {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	return flush()
}
