package tier

import (
	"context"
	"iter"

	"github.com/tiercache/tiercache/internal/copies"
)

// Watch yields the key's value, and then each later one that differs, until ctx ends:
//
//	for guild, err := range guilds.Watch(ctx, id) { ... }
//
// A slow consumer gets the latest value and holds nobody up. While there is no such row it yields
// ErrNotFound, and if the first read fails, that error; after both it goes on. Later reloads that fail
// are tried again in silence. It ends after yielding ErrClosed, a bad key's error, or ErrOverloaded for
// a key past the limit that it shares with Pin. It starts no goroutine.
func (c *Cache[K, V]) Watch(ctx context.Context, key K) iter.Seq2[V, error] {
	own, refusal := c.keys.own(c.spell(key))
	return func(yield func(V, error) bool) {
		c.core.watch(ctx, own, refusal, func(it *copies.Item, err error) bool {
			var value V
			if err == nil {
				value = c.valueOf(it)
			}
			return yield(value, err)
		})
	}
}

func (c *core) watch(ctx context.Context, key copies.Key, err error, yield func(*copies.Item, error) bool) {
	read := func() copies.Answer {
		a := c.fetcher.ReadToKeep(ctx, key)
		c.count(a)
		return a
	}
	if err == nil {
		err = c.keeper.Watch(ctx, key, read, func(a copies.Answer) bool { return yield(a.Item, errorOf(a)) })
	}
	if err != nil {
		yield(nil, err)
	}
}
