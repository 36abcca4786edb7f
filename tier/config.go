package tier

import (
	"context"
	"iter"
	"math"
	"time"

	"github.com/tiercache/tiercache/codec"
)

// Forever as L2TTL keeps a value until it is invalidated or Redis evicts it. As RefreshAfter too,
// the value is never refreshed.
const Forever time.Duration = math.MaxInt64

// Config describes a Cache. Name and a loader are enough; or Name, NoLoader and L2TTL. Most caches need
// only the first four fields. The rest are grouped: loading, consistency, lifetimes, load limits and values.
//
// K is a string, an integer, a text marshaler such as a UUID, a byte array, or a struct of those;
// its text form may take 1 KiB. V is anything that the codec can store, up to 16 MiB encoded.
type Config[K comparable, V any] struct {
	// The four that most caches need.

	// Name is the same on every instance, and unique in its Client. It matches [A-Za-z0-9_.-]+.
	Name string

	// Load reads one row, or returns ErrNotFound. Its context is not the caller's: it ends at
	// LoadTimeout, and has only the values that Options.LoadContext lets through.
	//
	// It may read caches with that context, 100 loaders deep. Those reads are never behind a write
	// that came before the load, get no Fallback, and need no second place in MaxLoads.
	//
	// A write to one of those caches does not invalidate the value: see Derive. The reads ask Redis unless their
	// cache is Strong, though a large value that has not changed is neither sent nor decoded again. The value ends
	// no later than the ExpiresAt of anything read. A cycle is an error that names its keys. While any loader or
	// Update runs in the process, an L1 hit also looks at its context, which costs a little.
	Load func(context.Context, K) (V, error)

	// RefreshAfter is the age at which a value is stale: it is still served, while one instance
	// reloads it. Equal to L2TTL, no value is ever stale and readers wait for the load. Default: L1TTL.
	//
	// It bounds how long a write that did not invalidate goes unnoticed, at a load for each key in use. If every
	// write invalidates, raise it. The cache warns once when most of its loads are refreshes that change nothing.
	RefreshAfter time.Duration

	// L1Entries bounds L1 by its number of entries. With LocalOnly and NoLoader nothing is evicted, and a
	// Set past the bound returns ErrOverloaded. Default: 10,000.
	L1Entries int

	// Other ways to load, and to spell a key.

	// LoadMany reads up to 500 rows; a key that it leaves out does not exist. A row that it was not asked
	// for is a failure, and for several keys so is ErrNotFound. One loader is enough.
	LoadMany func(context.Context, []K) (map[K]V, error)

	// NoLoader is for values that only Set and GetOrLoad supply, such as sessions. A Get that misses
	// returns ErrNotFound and changes nothing, or ErrUnavailable if Redis is away. Nothing can bring such
	// a value back, so the library removes none of its own accord, and V may gain or lose fields.
	// RefreshAfter then defaults to L2TTL, and Jitter to none. Default: false.
	NoLoader bool

	// Normalize gives the one spelling of a key, such as strings.ToLower for a column that ignores case.
	// Every key that enters the cache passes through it: from callers, LoadMany, a Filter and feeds. It
	// must leave its own results unchanged. Not with NoLoader. Default: none.
	Normalize func(K) K

	// Keeping in step with the database.

	// Strong makes writes return only once no instance can serve the old value. Reads are still L1
	// hits, but while Redis is away each is a load. Other instances honour it. Default: false.
	//
	// Each instance with a Strong cache holds a 2 s place in a roster, and a write waits until each has dropped
	// its copy or lost its place. One that closes, or has no such cache, holds nobody up. Writes also wait in the
	// first 2 s of a fleet's life, and after Redis has lost the roster. Not with ReplicaLag or Fallback.
	Strong bool

	// ReplicaLag is how far behind the database that the loader reads may be. A value loaded within
	// that time after an invalidation expires at its end. Default: 0.
	//
	// The deadline is in Redis, so it survives the writer's crash, and each later write of the key pushes it back.
	// Clear and DeleteTags have one too. If the replica falls further behind, or Redis evicts the deadline, the
	// old row stays until its next refresh.
	ReplicaLag time.Duration

	// Tags names the groups that a value belongs to, for Client.DeleteTags: up to 255 tags of up to
	// 255 bytes. It is also asked about each value that is read from Redis, so a new tag reaches old
	// entries; and about a missing row, with the zero V. Default: none.
	Tags func(K, V) []string

	// VerifyRate is how many served values a second this instance checks against the loader, behind all
	// other loads. One that still differs 2 s (plus ReplicaLag) later is counted, logged and invalidated
	// everywhere. Give V an Equal method if a field differs on every load. Default: 0, none.
	//
	// The sample leans to hot keys. A cached ErrNotFound, and a row that the Filter wrongly rejects, count too.
	// The log has the key, its age and the names of the fields that differ, never their contents.
	VerifyRate float64

	// OnMismatch is told of each such value, on a goroutine of the cache's. A missing row is the zero V.
	// Default: none.
	OnMismatch func(key K, cached, loaded V)

	// Lifetimes.

	// L1TTL is the longest that an instance serves its copy without asking Redis.
	// Default: 5 s, or L2TTL if that is less.
	L1TTL time.Duration

	// L2TTL is the age past which a value is never served, or Forever. Ages count from the load.
	// Default: 1 h, or L1TTL or RefreshAfter if that is more. NoLoader requires it.
	L2TTL time.Duration

	// NotFoundTTL is how long ErrNotFound is cached, at most RefreshAfter; negative turns that off.
	// Default: 10 s, or RefreshAfter if that is less.
	NotFoundTTL time.Duration

	// ExpiresAt gives a value a hard end in both tiers, read on the clock of each instance that
	// loads it or finds it in Redis. The zero time is none; a value whose end has passed is returned
	// but not cached. Default: none.
	//
	// Neither tier serves a value after its end, not as stale and not in an outage. Jitter does not move the end,
	// and L2TTL applies if it comes first.
	ExpiresAt func(K, V) time.Time

	// Jitter is the share by which lifetimes are randomly shortened, so that keys loaded together do
	// not expire together; negative turns it off. Default: 0.1, or none with NoLoader.
	Jitter float64

	// WaitFresh is how long a reader of a stale value waits for the refresh. Default: 0.
	WaitFresh time.Duration

	// RefreshAhead makes a read this close to stale start the refresh early. Default: 0.
	RefreshAhead time.Duration

	// KeepHot refreshes this many of the hottest keys, up to 1,000, before they turn stale. Default: 0.
	//
	// Each is reloaded once for the fleet, with no read to start it, and so does not expire until it has cooled.
	// There is no threshold: in a quiet cache one recent hit makes a key hot. An invalidated key is not reloaded.
	KeepHot int

	// Protecting the database.

	// MaxLoads is how many of this cache's loader calls run at once on this instance. 64 times as
	// many may wait (at least 1,024); the rest get ErrOverloaded. Background refreshes use at most
	// half, and go last. Default: 32.
	//
	// A load that has waited 50 ms gives up its lease while it queues, so that an instance with room can make it.
	MaxLoads int

	// LoadRate is how many loader calls may start in a second on this instance, in bursts of a tenth
	// of that. Default: 0, unlimited.
	LoadRate float64

	// LoadTimeout limits a load, including its wait for MaxLoads and LoadRate. Default: 5 s.
	LoadTimeout time.Duration

	// Fallback answers when a load fails or is shed, with the caller's context. Its value is never
	// cached. It is not called for ErrNotFound, ErrClosed, a caller whose context ended, or a read
	// inside a loader. Default: none.
	Fallback func(context.Context, K, error) (V, error)

	// Filter turns away keys that do not exist before they reach the loader. Default: none.
	Filter *Filter[K]

	// Values.

	// Codec turns values into bytes. Default: codec.Msgpack().
	Codec codec.Codec

	// Version keeps old entries from being read when V's meaning changes and its shape does not.
	// Default: 0.
	Version int

	// Shared promises that callers never modify a value, and skips the copy that each would get.
	// Default: false; a V with a Clone() V method is then copied by that.
	//
	// Without that method, a V that has a pointer, slice or map gets the codec's clone or a deep copy. That includes
	// unexported fields and keeps back-references. Its locks start open, and funcs and channels stay shared.
	Shared bool

	// L1Bytes bounds L1 instead by the size of its keys and of its values, encoded but not compressed,
	// plus its own overhead. Default: not used.
	L1Bytes int64
}

// Filter is a Bloom filter of the keys that exist, shared in Redis. A new row must be announced by
// Set, Delete, Update or a feed, or it is reported missing until the next rebuild. After a bulk import, call Clear.
//
// A rejected key gets ErrNotFound with no query, no Redis key and no L1 entry, so each costs a read and a
// probe in Redis. Every key is admitted while Redis is away, and until a build ends after a first start, a
// Clear or an eviction.
type Filter[K comparable] struct {
	// Keys yields every key that exists. One instance at a time calls it, with no deadline, and nobody else
	// builds meanwhile: give its query a timeout. Required.
	Keys func(context.Context) iter.Seq2[K, error]

	// Capacity is the number of keys to make room for; each takes 1.2 bytes at 1%, and twice that during a
	// rebuild. Over capacity the filter admits more, warns, and sets Stats.FilterOverCapacity. Required.
	Capacity int

	// FalsePositive is the share of made-up keys that get through. Default: 0.01.
	FalsePositive float64

	// Rebuild is how often the filter is built anew, which forgets deleted rows. Default: 1 h.
	Rebuild time.Duration
}
