package tier

// TryGet returns the key's value if L1 can serve it, and never waits. Otherwise it starts a fetch, so
// that a later call succeeds. A key that is tried regularly is renewed before its copy runs out.
func (c *Cache[K, V]) TryGet(key K) (value V, ok bool) {
	key = c.spell(key)
	now := c.clock.Now()
	if e := c.l1.Find(key); e != nil && c.quick(&e.Item, now) && now < c.keeper.RenewAt(&e.Item) {
		c.l1.Hit(e)
		return c.private(e.Item.Value), true
	}
	a, hit := c.table.Serve(key)
	if !hit {
		c.fetcher.Start(key)
		return value, false
	}
	if c.count(a); a.Item.NotFound {
		return value, false
	}
	if !a.Stale && now >= c.keeper.RenewAt(a.Item) && a.Item.ClaimRenewal() {
		c.keeper.Renew(key)
	}
	return c.private(a.Item.Value), true
}

const hotKeysShown = 100

// HotKey is a key and about how often this instance reads it.
type HotKey[K comparable] struct {
	Key       K       // as given to Get, after Normalize
	PerSecond float64 // L1 hits, estimated from a sample
}

// HotKeys returns this instance's hottest keys of the last few seconds, hottest first: up to 100, or
// KeepHot if that is more.
func (c *Cache[K, V]) HotKeys() []HotKey[K] {
	hottest := c.l1.Hottest(max(hotKeysShown, c.cfg.KeepHot))
	keys := make([]HotKey[K], len(hottest))
	for i, hot := range hottest {
		keys[i] = HotKey[K](hot)
	}
	return keys
}
