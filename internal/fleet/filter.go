package fleet

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/bloom"
	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l2"
)

// filterState is what this instance knows of a cache's Bloom guard.
type filterState struct {
	ready atomic.Bool
	keys  atomic.Int64

	// A node that is alone keeps the bitmaps itself.
	mu         sync.RWMutex
	live, next *bloom.Filter
	seq        Seq
	builtAt    clock.Time
}

// FilterStatus reports whether the guard is rejecting keys, and about how many it holds.
func (c *Cache) FilterStatus() (ready bool, keys int64) {
	return c.filter.ready.Load(), c.filter.keys.Load()
}

// announce tells the guard that the keys may exist.
func (c *Cache) announce(ctx context.Context, texts ...string) error {
	if !c.Filtered {
		return nil
	}
	if !c.node.Alone() {
		return c.node.Store.Announce(ctx, c.Name, texts)
	}
	f := &c.filter
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, bitmap := range []*bloom.Filter{f.live, f.next} {
		for i := 0; bitmap != nil && i < len(texts); i++ {
			bitmap.Add(texts[i])
		}
	}
	return nil
}

// Rejects reports for each key whether it certainly does not exist. A guard that is missing,
// unfinished, unreachable or older than a Clear rejects nothing.
func (c *Cache) Rejects(ctx context.Context, texts []string) []bool {
	rejected := make([]bool, len(texts))
	if c.node.Alone() {
		c.filter.mu.RLock()
		defer c.filter.mu.RUnlock()
		for i := 0; i < len(texts) && c.localBitmapInUse(); i++ {
			rejected[i] = !c.filter.live.Has(texts[i])
		}
		return rejected
	}
	bitmaps, err := c.node.Store.Probe(ctx, c.Name, texts)
	if err != nil {
		return rejected
	}
	if b := c.bitmapInUse(&bitmaps); b != nil && len(b.Answers) == len(texts) {
		for i, answer := range b.Answers {
			rejected[i] = answer == '0'
		}
	}
	return rejected
}

func (c *Cache) bitmapInUse(bitmaps *[2]l2.Bitmap) (newest *l2.Bitmap) {
	for i := range bitmaps {
		if b := &bitmaps[i]; b.Ready && c.Accepts(b.Stamp, nil) && (newest == nil || b.BuiltAt > newest.BuiltAt) {
			newest = b
		}
	}
	return newest
}

// localBitmapInUse needs filter.mu.
func (c *Cache) localBitmapInUse() bool {
	standing, _ := c.Judge(c.filter.seq, nil)
	return c.filter.live != nil && standing == Sound
}
