package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
)

// Warm loads keys into Redis ahead of need, 500 at a time, and leaves L1 alone. It skips keys that
// are fresh or being loaded, and its loads go after all others within MaxLoads and LoadRate. After
// each batch it calls progress, if not nil, with the number of keys done.
//
// It stops at the first error, which is ErrUnavailable if Redis is away; calling it again is cheap.
// With LocalOnly it fills L1, since that is all there is.
func (c *Cache[K, V]) Warm(ctx context.Context, keys iter.Seq[K], progress func(done int)) error {
	return c.keys.warm(ctx, keys, progress)
}

func (k *keyed[K]) warm(ctx context.Context, all iter.Seq[K], progress func(done int)) error {
	if all == nil {
		return errors.New("tier: Warm was given no keys: pass an iterator, such as slices.Values(ids)")
	}
	if k.noLoader {
		return fmt.Errorf("tier: cache %q has NoLoader, so Warm has nothing to load with: call Set", k.name)
	}
	batch, done := make([]copies.Key, 0, fleet.Batch), 0
	flush := func() error {
		if err := k.fetcher.Warm(ctx, batch); err != nil {
			return err
		}
		done += len(batch)
		if progress != nil && len(batch) > 0 {
			progress(done)
		}
		batch = batch[:0]
		return nil
	}
	for key := range all {
		own, err := k.own(k.spell(key))
		if err != nil {
			return cmp.Or(flush(), err)
		}
		batch = append(batch, own)
		if len(batch) == fleet.Batch || ctx.Err() != nil {
			if err := flush(); err != nil {
				return err
			}
		}
	}
	return flush()
}
