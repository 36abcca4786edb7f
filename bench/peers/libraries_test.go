package peers

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"testing"
	"time"
	"unsafe"

	"github.com/Yiling-J/theine-go"
	"github.com/elastic/go-freelru"
	rediscache "github.com/go-redis/cache/v9"
	"github.com/maypok86/otter/v2"
	"github.com/maypok86/otter/v2/stats"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
	"github.com/viccon/sturdyc"
	"github.com/vmihailenco/msgpack/v5"
	"github.com/zeebo/xxh3"

	"github.com/tiercache/tiercache/bench/internal/rig"
	"github.com/tiercache/tiercache/codec"
)

type (
	library  = rig.Library[string]
	instance = rig.Instance[string]
)

var (
	ctx   = rig.Ctx
	round = flag.Int("round", 0, "rotates the order of the libraries, so that none always runs first")

	tiercache         = rig.Tiercache[string]()
	tiercacheShared   = rig.TiercacheShared[string]()
	tiercacheClone    = rig.TiercacheClone[string]()
	ristretto         = rig.Ristretto[string]()
	bareMap           = rig.Map[string]()
	otterCache        = library{Name: "otter", Open: openOtter}
	otterInline       = library{Name: "otter", Open: openOtterInline}
	otterLoading      = library{Name: "otter-loading", Open: openOtterLoading}
	theineCache       = library{Name: "theine", Open: openTheine}
	freeLRU           = library{Name: "freelru", Open: openFreeLRU}
	goRedisTracking   = library{Name: "go-redis-csc", Open: tracking(false), Encoded: true, Copies: true}
	goRedisCoalescing = library{Name: "go-redis-csc", Open: tracking(true), Encoded: true, Copies: true}
	sturdy            = library{Name: "sturdyc", Open: openSturdyc}
	localSturdy       = library{Name: "sturdyc", Open: openLocalSturdyc}
	goRedisCache      = library{Name: "go-redis-cache", Open: openGoRedisCache(ourCodec), Encoded: true, Copies: true}
	aside             = library{Name: "rueidisaside", Open: openAside(ourCodec), Encoded: true, Copies: true}
	goRedisCachePlain = library{Name: "go-redis-cache-msgpack", Open: openGoRedisCache(plainMsgpack), Encoded: true, Copies: true}
	asidePlain        = library{Name: "rueidisaside-msgpack", Open: openAside(plainMsgpack), Encoded: true, Copies: true}
	plainRueidis      = library{Name: "rueidis", Open: openRueidis}
)

// encoding is what a peer is given to store players with.
type encoding struct {
	marshal   func(any) ([]byte, error)
	unmarshal func([]byte, any) error
}

// Both write the same bytes. The first is a peer's fastest set-up, and the second is what its users have.
var (
	ourCodec     = encoding{codec.Msgpack().Marshal, codec.Msgpack().Unmarshal}
	plainMsgpack = encoding{msgpack.Marshal, msgpack.Unmarshal}
)

// compare runs one workload on each library, one straight after another.
func compare(b *testing.B, workload func(*testing.B, library), libs ...library) {
	for i := range libs {
		lib := libs[(i+*round)%len(libs)]
		b.Run("lib="+lib.Name, func(b *testing.B) { workload(b, lib) })
	}
}

func newOtter[K comparable, V any](tb testing.TB, entries int) *otter.Cache[K, V] {
	cache, err := otter.New(&otter.Options[K, V]{MaximumSize: entries, ExpiryCalculator: otter.ExpiryWriting[K, V](rig.TTL)})
	rig.Must(tb, err)
	tb.Cleanup(func() { cache.StopAllGoroutines() })
	return cache
}

// openOtter is otter at its fastest: a TTL, no statistics, no loader, and GetIfPresent.
func openOtter(tb testing.TB, s rig.Setup) instance {
	return otterInstance(newOtter[string, *rig.Player](tb, s.Entries), s)
}

// openOtterInline is otter at its best hit ratio: it does its upkeep on the caller's goroutine, so
// that it never falls behind and drops reads.
func openOtterInline(tb testing.TB, s rig.Setup) instance {
	cache, err := otter.New(&otter.Options[string, *rig.Player]{MaximumSize: s.Entries, Executor: func(upkeep func()) { upkeep() }})
	rig.Must(tb, err)
	tb.Cleanup(func() { cache.StopAllGoroutines() })
	in := otterInstance(cache, s)
	in.Settle = nil
	return in
}

func otterInstance(cache *otter.Cache[string, *rig.Player], s rig.Setup) instance {
	return instance{
		Get: func(key string) (*rig.Player, error) {
			p, ok := cache.GetIfPresent(key)
			if !ok {
				p = s.DB.Row(rig.IDOf(key))
				cache.Set(key, p)
			}
			return p, nil
		},
		Settle: cache.CleanUp,
		Len:    cache.EstimatedSize,
	}
}

func newTheine[K comparable, V any](tb testing.TB, entries int) *theine.Cache[K, V] {
	cache, err := theine.NewBuilder[K, V](int64(entries)).Build()
	rig.Must(tb, err)
	tb.Cleanup(cache.Close)
	return cache
}

// openTheine has a TTL and no loader.
func openTheine(tb testing.TB, s rig.Setup) instance {
	cache := newTheine[string, *rig.Player](tb, s.Entries)
	return instance{
		Get: func(key string) (*rig.Player, error) {
			p, ok := cache.Get(key)
			if !ok {
				p = s.DB.Row(rig.IDOf(key))
				cache.SetWithTTL(key, p, 1, rig.TTL)
			}
			return p, nil
		},
		Settle: cache.Wait,
		Len:    cache.Len,
	}
}

func newFreeLRU[K comparable, V any](tb testing.TB, entries int, hash func(K) uint32) *freelru.ShardedLRU[K, V] {
	cache, err := freelru.NewSharded[K, V](uint32(entries), hash)
	rig.Must(tb, err)
	cache.SetLifetime(rig.TTL)
	return cache
}

// openFreeLRU is the sharded form, with a TTL and xxh3 for its hash.
func openFreeLRU(tb testing.TB, s rig.Setup) instance {
	cache := newFreeLRU[string, *rig.Player](tb, s.Entries, func(key string) uint32 { return uint32(xxh3.HashString(key)) })
	return instance{
		Get: func(key string) (*rig.Player, error) {
			p, ok := cache.Get(key)
			if !ok {
				p = s.DB.Row(rig.IDOf(key))
				cache.Add(key, p)
			}
			return p, nil
		},
		Len: cache.Len,
	}
}

// openOtterLoading does what tiercache does in one process: it counts, shares loads, and refreshes
// in the background where values must be fresh.
func openOtterLoading(tb testing.TB, s rig.Setup) instance {
	opts := &otter.Options[string, *rig.Player]{
		MaximumSize:      s.Entries,
		ExpiryCalculator: otter.ExpiryWriting[string, *rig.Player](rig.TTL),
		StatsRecorder:    stats.NewCounter(),
	}
	if s.Fresh > 0 {
		opts.RefreshCalculator = otter.RefreshWriting[string, *rig.Player](s.Fresh)
	}
	cache, err := otter.New(opts)
	rig.Must(tb, err)
	tb.Cleanup(func() { cache.StopAllGoroutines() })
	var loader otter.Loader[string, *rig.Player] = otter.LoaderFunc[string, *rig.Player](
		func(_ context.Context, key string) (*rig.Player, error) { return s.DB.Row(rig.IDOf(key)), nil })
	return instance{
		Get:    func(key string) (*rig.Player, error) { return cache.Get(ctx, key, loader) },
		Settle: cache.CleanUp,
		Len:    cache.EstimatedSize,
	}
}

// openSturdyc has the shards and eviction share of its README, and early refreshes where values must
// be fresh. It takes no codec: it stores JSON.
func openSturdyc(tb testing.TB, s rig.Setup) instance {
	// Its sweeper has nothing to find here and cannot be stopped, so would keep every cache on the heap.
	opts := []sturdyc.Option{sturdyc.WithNoContinuousEvictions()}
	switch {
	case s.Redis == nil:
	case s.Fresh > 0:
		opts = append(opts,
			sturdyc.WithEarlyRefreshes(s.Fresh*9/10, s.Fresh, rig.TTL, time.Second),
			sturdyc.WithDistributedStorageEarlyRefreshes(sturdyStore{rdb: rig.DialWith(tb, s.Options())}, s.Fresh*9/10))
	default:
		opts = append(opts, sturdyc.WithDistributedStorage(sturdyStore{rdb: rig.DialWith(tb, s.Options())}))
	}
	cache := sturdyc.New[*rig.Player](s.Entries, 10, rig.TTL, 10, opts...)
	return instance{
		Get: func(key string) (*rig.Player, error) {
			// GetOrFetch allocates even on a hit. Only it starts a refresh, though.
			if s.Fresh == 0 {
				if p, ok := cache.Get(key); ok {
					return p, nil
				}
			}
			return cache.GetOrFetch(ctx, key, func(context.Context) (*rig.Player, error) { return s.DB.Row(rig.IDOf(key)), nil })
		},
		Len: cache.Size,
	}
}

// openLocalSturdyc leaves out the Redis tier, which a hit does not touch and which is slow to fill.
func openLocalSturdyc(tb testing.TB, s rig.Setup) instance {
	s.Redis = nil
	return openSturdyc(tb, s)
}

// sturdyStore is the Redis tier, which sturdyc leaves to its users.
type sturdyStore struct {
	sturdyc.DistributedStorageWithDeletions // nil: no workload reads a batch or a row that is gone
	rdb                                     *redis.Client
}

func (s sturdyStore) Get(ctx context.Context, key string) ([]byte, bool) {
	data, err := s.rdb.Get(ctx, key).Bytes()
	return data, err == nil
}

func (s sturdyStore) Set(ctx context.Context, key string, data []byte) {
	s.rdb.Set(ctx, key, data, rig.TTL)
}

func openGoRedisCache(e encoding) func(testing.TB, rig.Setup) instance {
	return func(tb testing.TB, s rig.Setup) instance { return newGoRedisCache(tb, s, e) }
}

// newGoRedisCache has its TinyLFU in front, and no compression.
func newGoRedisCache(tb testing.TB, s rig.Setup, e encoding) instance {
	ttl := cmp.Or(s.Fresh, rig.TTL)
	opts := &rediscache.Options{
		LocalCache: rediscache.NewTinyLFU(s.Entries, ttl),
		Marshal:    e.marshal, Unmarshal: e.unmarshal,
	}
	if s.Redis != nil {
		opts.Redis = rig.DialWith(tb, s.Options())
	}
	cache := rediscache.New(opts)
	load := func(item *rediscache.Item) (any, error) { return s.DB.Row(rig.IDOf(item.Key)), nil } //nolint:unparam // the library sets the signature
	return instance{Get: func(key string) (*rig.Player, error) {
		p := new(rig.Player)
		return p, cache.Once(&rediscache.Item{Ctx: ctx, Key: key, Value: p, TTL: ttl, Do: load})
	}}
}

// tracking is go-redis's own client-side cache. Coalescing its misses suits many callers, and slows one.
func tracking(coalesce bool) func(testing.TB, rig.Setup) instance {
	return func(tb testing.TB, s rig.Setup) instance {
		opts := s.Options()
		opts.ClientSideCacheConfig, opts.ClientSideCacheCoalesceMisses = &redis.ClientSideCacheConfig{MaxEntries: s.Entries}, coalesce
		return getSetDel(rig.DialWith(tb, opts), s)
	}
}

// getSetDel does not share loads, or stop a slow one from undoing a delete.
func getSetDel(rdb *redis.Client, s rig.Setup) instance {
	return instance{
		Get: func(key string) (*rig.Player, error) {
			data, err := rdb.Get(ctx, key).Bytes()
			if err == nil {
				return rig.Decode(data)
			}
			if !errors.Is(err, redis.Nil) {
				return nil, err
			}
			p := s.DB.Row(rig.IDOf(key))
			if data, err = rig.Encode(p); err != nil {
				return nil, err
			}
			return p, rdb.Set(ctx, key, data, cmp.Or(s.Fresh, rig.TTL)).Err()
		},
		Delete: func(key string) error { return rdb.Del(ctx, key).Err() },
	}
}

func openAside(e encoding) func(testing.TB, rig.Setup) instance {
	return func(tb testing.TB, s rig.Setup) instance { return newAside(tb, s, e) }
}

// newAside uses Redis's client-side caching.
func newAside(tb testing.TB, s rig.Setup, e encoding) instance {
	const entryBytes = 1024 // it is bounded by bytes; this is ample for a player
	client, err := rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: rueidis.ClientOption{
		InitAddress: []string{s.Addr()}, CacheSizeEachConn: s.Entries * entryBytes,
	}})
	rig.Must(tb, err)
	tb.Cleanup(client.Close)
	cache := rueidisaside.NewTypedCacheAsideClient(client, e.encodeString, e.decodeString)
	ttl := cmp.Or(s.Fresh, rig.TTL)
	load := func(_ context.Context, key string) (*rig.Player, error) { return s.DB.Row(rig.IDOf(key)), nil } //nolint:unparam // the library sets the signature
	return instance{
		Get:    func(key string) (*rig.Player, error) { return cache.Get(ctx, ttl, key, load) },
		Delete: func(key string) error { return cache.Del(ctx, key) },
	}
}

// openRueidis is a bare auto-pipelined GET and a decode, with no tier in the process.
func openRueidis(tb testing.TB, s rig.Setup) instance {
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{s.Addr()}, DisableCache: true})
	rig.Must(tb, err)
	tb.Cleanup(client.Close)
	return instance{Get: func(key string) (*rig.Player, error) {
		data, err := client.Do(ctx, client.B().Get().Key(key).Build()).AsBytes()
		if err == nil {
			return rig.Decode(data)
		}
		if !rueidis.IsRedisNil(err) {
			return nil, err
		}
		p := s.DB.Row(rig.IDOf(key))
		text, err := ourCodec.encodeString(p)
		if err != nil {
			return nil, err
		}
		return p, client.Do(ctx, client.B().Set().Key(key).Value(text).Px(rig.TTL).Build()).Error()
	}}
}

func (e encoding) encodeString(p *rig.Player) (string, error) {
	data, err := e.marshal(p)
	return rueidis.BinaryString(data), err
}

// decodeString spares rueidisaside a copy: the codec neither changes nor keeps its input.
func (e encoding) decodeString(text string) (*rig.Player, error) {
	p := new(rig.Player)
	return p, e.unmarshal(unsafe.Slice(unsafe.StringData(text), len(text)), p)
}
