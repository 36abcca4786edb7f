package tier

import (
	"context"
	"errors"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l2"
)

// Delete invalidates keys in both tiers and on every instance. Call it after the database has
// changed. Once it returns, no load that was under way can bring the old value back.
//
// If Redis is away or ctx ends, it still holds here and returns ErrDeferred. A key that cannot be
// cached is an error, but the others are deleted.
func (c *Cache[K, V]) Delete(ctx context.Context, keys ...K) error {
	if !c.tasks.enter() {
		return ErrClosed
	}
	defer c.tasks.leave()
	texts := make([]string, 0, len(keys))
	var refusal error
	for _, key := range keys {
		if text, err := c.writable(ctx, key); err == nil {
			texts = append(texts, text)
		} else if refusal == nil {
			refusal = err
		}
	}
	return errors.Join(refusal, c.fleet.Delete(ctx, texts...))
}

// Set puts a value in both tiers and invalidates the key on other instances. It does not write the
// database, and racing Sets land in either order, so prefer Update or Delete.
//
// A Set that is refused or deferred still deletes the old value. Under Strong it only deletes.
func (c *Cache[K, V]) Set(ctx context.Context, key K, value V) error {
	if !c.tasks.enter() {
		return ErrClosed
	}
	defer c.tasks.leave()
	text, err := c.writable(ctx, key)
	if err != nil {
		return err
	}
	if c.strong {
		return c.fleet.Delete(ctx, text)
	}
	f := c.newFlight(key, text, forSet)
	l := c.prepareSet(key, text, value)
	if l.err != nil || clock.Now() >= l.entry.Item.expiresAt {
		return errors.Join(l.err, c.fleet.Delete(ctx, text))
	}
	var record l2.Record
	if !c.node.Alone() {
		record = c.recordOf(l, c.fleet.Terms().Stamp)
	}

	f.shard.mu.Lock()
	f.register()
	f.shard.mu.Unlock()
	stored, err := c.fleet.Set(ctx, text, &record)
	if stored {
		c.keep(&l.entry.Item, clock.Now())
		c.installSet(f, l.entry)
	}
	return err
}

// prepareSet survives a panic in Tags or ExpiresAt, since the old value must still be deleted.
func (c *Cache[K, V]) prepareSet(key K, text string, value V) (l loaded[K, V]) {
	defer func() {
		if p := recover(); p != nil {
			l.err = panicError("Tags or ExpiresAt", p)
		}
	}()
	return c.prepare(key, text, value)
}

// Clear invalidates every key of the cache on every instance, in constant time: the entries stay in
// Redis, void, until they expire or are overwritten. It returns ErrDeferred if Redis is away.
func (c *Cache[K, V]) Clear(ctx context.Context) error {
	if !c.tasks.enter() {
		return ErrClosed
	}
	defer c.tasks.leave()
	return c.fleet.Clear(ctx)
}

// writable returns the text of a key that the caller may write.
func (c *Cache[K, V]) writable(ctx context.Context, key K) (string, error) {
	text, err := c.text(key)
	if err == nil && c.insideUpdate(ctx, text) {
		err = errInsideUpdate
	}
	return text, err
}
