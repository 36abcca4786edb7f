package tier

import (
	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/l1"
)

// TryGet returns the key's value if L1 can serve it, and never waits. Otherwise it starts a fetch, so
// that a later call succeeds. A key that is tried regularly is renewed before its copy runs out.
//
// It cannot tell a missing row from one that is on its way. It misses while L1 is not trusted: when Redis answers
// but invalidations are not heard, and under Strong when Redis is away. If an answer cannot be cached, because
// the load fails or the Filter rejects the key, each call fetches again, one fetch at a time.
func (c *Cache[K, V]) TryGet(key K) (value V, ok bool) {
	key = c.spell(key)
	now := c.clock.Now()
	if e := c.l1.Find(key); e != nil && c.core.quick(&e.Item, now) && now < c.core.keeper.RenewAt(&e.Item) {
		c.l1.Hit(e)
		return c.private(*l1.ValueOf[V](e)), true
	}
	if it := c.keys.try(key); it != nil {
		return c.valueOf(it), true
	}
	return value, false
}

// try returns the key's copy if L1 can serve it and it has a value.
func (k *keyed[K]) try(key K) *copies.Item {
	it, now := k.store.Find(key), clock.Now()
	if !k.table.Servable(it, now) {
		return k.tryLater(key)
	}
	a := k.table.Hit(it, now)
	k.count(a)
	if it.NotFound {
		return nil
	}
	if !a.Stale && now >= k.keeper.RenewAt(it) && it.ClaimRenewal() {
		k.keeper.Renew(k.store.KeyOf(it))
	}
	return it
}

// tryLater starts the fetch of a key that L1 cannot serve, unless a Get has just been given its value.
func (k *keyed[K]) tryLater(key K) *copies.Item {
	own, err := k.own(key)
	if err != nil { // Get reports a bad key
		return nil
	}
	it := k.fetcher.Try(own)
	if it == nil {
		return nil
	}
	if k.count(copies.Answer{Source: copies.FromL1}); it.NotFound {
		return nil
	}
	return it
}

const hotKeysShown = 100

// HotKey is a key and about how often this instance reads it.
type HotKey[K comparable] struct {
	Key       K       // as given to Get, after Normalize
	PerSecond float64 // L1 hits, estimated from a sample
}

// HotKeys returns this instance's hottest keys of the last few seconds, hottest first: up to 100, or
// KeepHot if that is more. Heat is a sample of the L1 hits of the last 3 to 4 s; Pinned.Value adds none.
func (c *Cache[K, V]) HotKeys() []HotKey[K] { return c.keys.hottest() }

func (k *keyed[K]) hottest() []HotKey[K] {
	hottest := k.store.L1.Hottest(max(hotKeysShown, k.keepHot))
	shown := make([]HotKey[K], len(hottest))
	for i, hot := range hottest {
		shown[i] = HotKey[K](hot)
	}
	return shown
}
