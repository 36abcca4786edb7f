package fleet

import (
	"context"

	"github.com/tiercache/tiercache/internal/fleet/filter"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/invalidation"
)

// alone is the destination of a node that has nobody to tell.
type alone struct{}

func (alone) equip(c *Cache) { c.Filter.Bitmaps = &filter.Local{Judge: c.Judge} }

func (alone) introduce(context.Context, *Cache) error { return nil }

func (alone) dismiss(context.Context, *Cache) {}

// lock has only the filter to tell, since the local locks already exclude everyone.
func (a alone) lock(ctx context.Context, l *Lock) (func(), error) {
	a.send(ctx, change{keys: l.keys})
	return func() {}, nil
}

func (alone) send(_ context.Context, ch change) receipt {
	for _, key := range ch.keys {
		if bitmaps, ok := key.cache.Filter.Bitmaps.(*filter.Local); ok && key.Filtered {
			bitmaps.Add(key.Text)
		}
	}
	return receipt{stored: ch.value != nil}
}

func (alone) keepsOrder() bool { return true }

func (alone) readyToPut(context.Context, *Cache, string) error { return nil }

func (alone) put(_ context.Context, c *Cache, text string, value *Value) error {
	if c.Locked(text) {
		return errKeyLocked
	}
	c.noteLag(text, c.ReplicaLag)
	switch {
	case value.Install():
		return nil
	case value.Tasks.Closed():
		return tasks.ErrClosed
	}
	return errL1Full
}

func (alone) confirm(context.Context, []*invalidation.Message, bool) error { return nil }

func (alone) close(context.Context) error { return nil }
