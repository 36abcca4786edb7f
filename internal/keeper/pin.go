package keeper

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/admit"
	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
)

// maxPins bounds the keys pinned in one cache.
const maxPins = 100_000

// Pin is shared by all who have pinned a key. It holds the item even if L1 evicts it.
type Pin struct {
	Current atomic.Pointer[copies.Item] // nil after an invalidation
	Last    atomic.Pointer[copies.Item] // the last that had a value

	key copies.Key

	// Under Keeper.mu.
	users   int
	timer   *time.Timer   // makes it due
	changed chan struct{} // nil unless somebody waits on it
}

// Pin keeps a key's value up to date until unpin is called, once.
func (k *Keeper) Pin(key copies.Key) (p *Pin, unpin func(), err error) {
	k.follow()
	k.table.WithCopy(key, func(it *copies.Item) {
		k.mu.Lock()
		defer k.mu.Unlock()
		if p = k.pins[key.Text]; p == nil && len(k.pins) < maxPins {
			p = &Pin{key: key, timer: time.AfterFunc(copies.RetryEvery, func() { k.ring(key.Text) })}
			k.pins[key.Text] = p
			if k.table.Servable(it, clock.Now()) {
				k.adopt(p, it)
			}
		}
		if p != nil {
			p.users++
		}
	})
	if p == nil {
		return nil, nil, fmt.Errorf("%w: %d keys are pinned; Close those no longer needed", admit.ErrOverloaded, maxPins)
	}
	return p, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		if p.users--; p.users == 0 {
			p.timer.Stop()
			delete(k.pins, key.Text)
		}
	}, nil
}

// AnyPin returns the current item of an arbitrary pin, or nil.
func (k *Keeper) AnyPin() *copies.Item {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, p := range k.pins {
		return p.Current.Load()
	}
	return nil
}

// Held implements copies.Follower.
func (k *Keeper) Held(text string) *copies.Item {
	k.mu.Lock()
	defer k.mu.Unlock()
	if p := k.pins[text]; p != nil {
		return p.Current.Load()
	}
	return nil
}

// Next returns a pin's current item, and a channel that is closed when there is another.
func (k *Keeper) Next(p *Pin) (*copies.Item, <-chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if p.changed == nil {
		p.changed = make(chan struct{})
	}
	return p.Current.Load(), p.changed
}

// KeyChanged implements copies.Follower.
func (k *Keeper) KeyChanged(text string, it *copies.Item) func() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if p := k.pins[text]; p != nil {
		k.adopt(p, it)
	}
	return nil
}

// ManyChanged implements copies.Follower.
func (k *Keeper) ManyChanged() {
	k.recheck.Store(true)
	k.alarm.Set(clock.Now().Add(clock.Tick))
}

// adopt gives a pin its key's latest answer, and sets when to renew it.
func (k *Keeper) adopt(p *Pin, it *copies.Item) {
	if it != nil && !it.NotFound {
		p.Last.Store(it)
	}
	p.Current.Store(it)
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
	switch now, pause := clock.Now(), k.pause(); {
	case it == nil:
		p.timer.Reset(0)
	case now >= it.StaleAt || !k.table.Servable(it, now):
		p.timer.Reset(copies.RetryEvery)
	default:
		at := min(max(k.RenewAt(it), now), now.Add(time.Hour))
		p.timer.Reset(at.Sub(now) + pause - time.Duration(at)%pause)
	}
}

func (k *Keeper) ring(text string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.due[text] = struct{}{}
	k.alarm.Set(clock.Now().Add(time.Millisecond))
}

func (k *Keeper) duePins() (due []copies.Key) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if now := clock.Now(); k.recheck.Swap(false) {
		for text, p := range k.pins {
			if it := p.Current.Load(); it != nil && it.KeepUntil != 0 && !k.table.Servable(it, now) {
				k.due[text] = struct{}{}
			}
		}
	}
	for text := range k.due {
		if p := k.pins[text]; p != nil {
			due = append(due, p.key)
			p.timer.Reset(copies.RetryEvery) // unless the renewal succeeds
		}
	}
	clear(k.due)
	return due
}
