// Package tier is a two-tier cache that keeps a database alive under very high request rates: a
// short-lived copy in each process (L1), a long-lived one in Redis (L2), and your loader behind both.
//
// [Open] one [Client] for the process, make a [Cache] with [New] for each kind of value, read with
// [Cache.Get], and change the database inside [Cache.Update].
//
// One loader call serves every caller of a key on every instance. A stale value is served at once
// while it is refreshed. An invalidation beats any load that was under way, and reaches the other
// instances over Redis pub/sub. When Redis is away the cache keeps serving, and limits the loads.
package tier
