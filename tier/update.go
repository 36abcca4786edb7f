package tier

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/fleet"
)

// Update runs write, your change to the database, under the key's lock across all instances, and
// invalidates the key whatever write does. Meanwhile other readers and writers of the key wait.
// Given write's context, a Get of the key loads uncached and a write to it fails at once.
//
// write runs at most once, and its error is returned unchanged. ErrDeferred means that write
// succeeded; any other error of this package's means that it never ran. While Redis is away, a Strong
// cache returns ErrUnavailable and others run write, excluding only this instance's callers.
//
// The lock orders the cache, not the database: Redis can lose it, so keep your transactions.
func (c *Cache[K, V]) Update(ctx context.Context, key K, write func(context.Context) error) (err error) {
	if write == nil {
		return errors.New("tier: Update was given no write function: to only invalidate, call Delete")
	}
	if !c.tasks.enter() {
		return ErrClosed
	}
	defer c.tasks.leave()
	text, err := c.writable(ctx, key)
	if err != nil {
		return err
	}

	s := c.shardOf(key)
	g := s.joinGate(key, true)
	defer s.leaveGate(key, g)
	if err := g.turn.Acquire(ctx, wholeGate); err != nil {
		return err
	}
	defer g.turn.Release(wholeGate)

	lock, err := c.fleet.Lock(ctx, text)
	if err != nil {
		return err
	}
	inside := &update{cache: c.fleet, text: text, outer: updateOf(ctx)}
	defer func() { // also when write panics
		inside.over.Store(true)
		if unlockErr := lock.Unlock(ctx); err == nil {
			err = unlockErr
		}
	}()
	return write(context.WithValue(ctx, updateKey{}, inside))
}

// update marks the context of a write, so that its own calls do not wait for its lock.
type update struct {
	cache *fleet.Cache
	text  string
	outer *update
	over  atomic.Bool // the context may be kept longer
}

type updateKey struct{}

func updateOf(ctx context.Context) *update {
	u, _ := ctx.Value(updateKey{}).(*update)
	return u
}

func (c *Cache[K, V]) insideUpdate(ctx context.Context, text string) bool {
	for u := updateOf(ctx); u != nil; u = u.outer {
		if u.cache == c.fleet && u.text == text && !u.over.Load() {
			return true
		}
	}
	return false
}
