package keeper

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/internal/tasks"
)

// overdue is how long a watch leaves an invalidated key to its pin. Under constant writes no reload
// is ever installed, and only a reader gets its value.
const overdue = 250 * time.Millisecond

// Watch yields a key's answer and then each different one, until ctx ends or the cache closes.
// read answers as Get does. Of its errors, only one at the start is yielded.
func (k *Keeper) Watch(ctx context.Context, key copies.Key, read func() copies.Answer, yield func(copies.Answer) bool) error {
	p, unpin, err := k.Pin(key)
	if err != nil {
		return err
	}
	defer unpin()
	var shown *copies.Item
	show := func(it *copies.Item) bool {
		old := shown
		shown = it
		unchanged := old != nil && k.table.Same(old, it)
		return ctx.Err() == nil && (unchanged || yield(copies.Answer{Item: it}))
	}

	_, changed := k.Next(p) // what the pin had before the read is no newer than the read
	switch first := read(); {
	case ctx.Err() != nil || k.fetcher.Tasks.Closed():
	case first.Err != nil && !yield(first), first.Err == nil && !show(first.Item):
		return nil
	}
	var late <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-k.fetcher.Tasks.Open.Done():
			return tasks.ErrClosed
		case <-changed:
			var current *copies.Item
			if current, changed = k.Next(p); current != nil && !k.overtaken(current) {
				if late = nil; !show(current) {
					return nil
				}
			} else if late == nil {
				late = time.After(overdue)
			}
		case <-late:
			if k.fetcher.Queued(key) { // a read would only jump the queue, with every other watch
				late = time.After(overdue)
				continue
			}
			late = nil
			_, changed = k.Next(p)
			if a := read(); a.Err == nil && !show(a.Item) {
				return nil
			}
		}
	}
}

// overtaken reports whether a pin's item has ended while its watcher was busy. A Clear, a tag's deletion
// and the clock visit no pin.
func (k *Keeper) overtaken(it *copies.Item) bool {
	cached := it.KeepUntil != 0 // else it had no life from the start, and is shown all the same
	return k.table.Validity(it) == validity.Void || (cached && clock.Now() >= it.ExpiresAt)
}
