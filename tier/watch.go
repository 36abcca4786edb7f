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
	key = c.table.Keys.Own(c.spell(key))
	return func(yield func(V, error) bool) {
		var none V
		_, err := c.fetcher.Text(key)
		if err == nil {
			err = c.keeper.Watch(ctx, key, func() copies.Answer[V] {
				a := c.fetcher.ReadOne(ctx, key)
				c.count(a)
				return a
			}, func(a copies.Answer[V]) bool {
				switch {
				case a.Err != nil:
					return yield(none, a.Err)
				case a.Item.NotFound:
					return yield(none, ErrNotFound)
				}
				return yield(c.private(a.Item.Value), nil)
			})
		}
		if err != nil {
			yield(none, err)
		}
	}
}
