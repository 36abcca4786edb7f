// Package tier is a two-tier cache that keeps a database alive under very high request rates: a
// short-lived copy in each process (L1), a long-lived one in Redis (L2), and your loader behind both.
//
// [Open] one [Client] for the process, make a [Cache] with [New] for each kind of value, read with
// [Cache.Get], and change the database inside [Client.Update]. Call [Client.Close] before exiting.
// Processes with the same Redis, [Options].Prefix and [Config].Name are instances of one cache.
// It needs Redis 7 or later, or Valkey: standalone, Sentinel or Cluster.
//
// # Reading
//
// One loader call serves every caller of a key on every instance. A loader returns [ErrNotFound] for a
// missing row, and that is cached too; other errors are not. Each caller gets its own copy of the value.
//
// A Name and a loader are a whole [Config]. An instance asks Redis again after L1TTL. From the age of
// RefreshAfter a value is stale: it is served at once, while one instance reloads it. Past L2TTL it is never served.
//
// [Cache.GetMany] reads a batch, and [Cache.GetOrLoad] brings its own loader. [Cache.TryGet] and
// [Cache.Pin] serve a loop that must not wait. [Cache.Watch] yields each new value of a key.
//
// # Writing
//
// The cache never writes the database. Wrap your transaction in [Client.Update], and call [Cache.Delete],
// [Client.DeleteTags] or [Cache.Clear] anywhere inside it: the cache follows the commit. Outside one, call
// them after the commit. [Cache.Update] also locks a key, for writers that must take turns. With a feed (package
// invalidation/feed), the database's log does the invalidating and writes need no cache code.
//
// An invalidation beats any load that was under way. It holds on this instance at once, and on the
// others after the pub/sub delay. With Config.Strong, a write returns only when it holds on all.
// Neither replaces a database transaction. A loader that reads a replica needs Config.ReplicaLag.
//
// # Values built from others
//
// [Derive] makes a cache whose values are computed on this instance from other caches, and dropped when
// anything that they read changes. An ordinary loader may read caches too, but its value must then be
// invalidated along with theirs. Either way, pass the loader's context on.
//
// # When Redis or the database fails
//
// Without Redis, reads go on from L1 and the loader, and writes made elsewhere are not heard. An
// invalidation holds here and is sent later: Update returns nil, and a Delete outside one [ErrDeferred]. A Strong
// cache loads for every read, and refuses writes with [ErrUnavailable].
//
// While the loader fails, stale values are served up to L2TTL. Loads past Config.MaxLoads queue, and
// then fail with [ErrOverloaded]. [Cache.Stats] tells why loads happen, Config.VerifyRate finds writes
// that forgot the cache, and [Cache.Bypass] switches a cache off.
//
// # Testing
//
// With Options.LocalOnly the same code runs without Redis, also inside a [testing/synctest] bubble.
//
// The manual, with a tutorial and the exact promises, is at https://github.com/tiercache/tiercache.
package tier
