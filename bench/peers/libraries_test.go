package peers

import (
	"cmp"
	"context"
	"flag"
	"testing"
	"time"
	"unsafe"

	rediscache "github.com/go-redis/cache/v9"
	"github.com/maypok86/otter/v2"
	"github.com/maypok86/otter/v2/stats"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
	"github.com/viccon/sturdyc"

	"github.com/tiercache/tiercache/bench/internal/rig"
	"github.com/tiercache/tiercache/codec"
)

type (
	library  = rig.Library[string]
	instance = rig.Instance[string]
)

var (
	bg    = context.Background()
	round = flag.Int("round", 0, "rotates the order of the libraries, so that none always runs first")

	tiercache       = rig.Tiercache[string]()
	tiercacheShared = rig.TiercacheShared[string]()
	tiercacheClone  = rig.TiercacheClone[string]()
	ristretto       = rig.Ristretto[string]()
	bareMap         = rig.Map[string]()
	otterCache      = library{Name: "otter", Open: openOtter}
	sturdy          = library{Name: "sturdyc", Open: openSturdyc}
	goRedisCache    = library{Name: "go-redis-cache", Open: openGoRedisCache, Encoded: true}
	aside           = library{Name: "rueidisaside", Open: openAside, Encoded: true}
	plainRueidis    = library{Name: "rueidis", Open: openRueidis}
)

// compare runs one workload on each library, one straight after another.
func compare(b *testing.B, workload func(*testing.B, library), libs ...library) {
	for i := range libs {
		lib := libs[(i+*round)%len(libs)]
		b.Run("lib="+lib.Name, func(b *testing.B) { workload(b, lib) })
	}
}

// openOtter has a TTL and statistics, and refreshes in the background where values must be fresh.
func openOtter(tb testing.TB, s rig.Setup) instance {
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
		Get: func(key string) (*rig.Player, error) { return cache.Get(bg, key, loader) },
		Len: func() int {
			cache.CleanUp()
			return cache.EstimatedSize()
		},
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
			sturdyc.WithDistributedStorageEarlyRefreshes(sturdyStore{rdb: rig.Dial(tb, s.Redis)}, s.Fresh*9/10))
	default:
		opts = append(opts, sturdyc.WithDistributedStorage(sturdyStore{rdb: rig.Dial(tb, s.Redis)}))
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
			return cache.GetOrFetch(bg, key, func(context.Context) (*rig.Player, error) { return s.DB.Row(rig.IDOf(key)), nil })
		},
		Len: cache.Size,
	}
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

// openGoRedisCache has its TinyLFU in front, statistics and tiercache's codec.
func openGoRedisCache(tb testing.TB, s rig.Setup) instance {
	ttl := cmp.Or(s.Fresh, rig.TTL)
	opts := &rediscache.Options{
		LocalCache: rediscache.NewTinyLFU(s.Entries, ttl), StatsEnabled: true,
		Marshal: codec.Msgpack().Marshal, Unmarshal: codec.Msgpack().Unmarshal,
	}
	if s.Redis != nil {
		opts.Redis = rig.Dial(tb, s.Redis)
	}
	cache := rediscache.New(opts)
	load := func(item *rediscache.Item) (any, error) { return s.DB.Row(rig.IDOf(item.Key)), nil } //nolint:unparam // the library sets the signature
	return instance{Get: func(key string) (*rig.Player, error) {
		p := new(rig.Player)
		return p, cache.Once(&rediscache.Item{Ctx: bg, Key: key, Value: p, TTL: ttl, Do: load})
	}}
}

// openAside uses Redis's client-side caching and tiercache's codec.
func openAside(tb testing.TB, s rig.Setup) instance {
	const entryBytes = 1024 // it is bounded by bytes; this is ample for a player
	client, err := rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: rueidis.ClientOption{
		InitAddress: []string{s.Redis.Addr}, CacheSizeEachConn: s.Entries * entryBytes,
	}})
	rig.Must(tb, err)
	tb.Cleanup(client.Close)
	cache := rueidisaside.NewTypedCacheAsideClient(client, encodeString, decodeString)
	ttl := cmp.Or(s.Fresh, rig.TTL)
	load := func(_ context.Context, key string) (*rig.Player, error) { return s.DB.Row(rig.IDOf(key)), nil } //nolint:unparam // the library sets the signature
	return instance{
		Get:    func(key string) (*rig.Player, error) { return cache.Get(bg, ttl, key, load) },
		Delete: func(key string) error { return cache.Del(bg, key) },
	}
}

// openRueidis is a bare auto-pipelined GET and a decode, with no tier in the process.
func openRueidis(tb testing.TB, s rig.Setup) instance {
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{s.Redis.Addr}, DisableCache: true})
	rig.Must(tb, err)
	tb.Cleanup(client.Close)
	return instance{Get: func(key string) (*rig.Player, error) {
		data, err := client.Do(bg, client.B().Get().Key(key).Build()).AsBytes()
		if err == nil {
			return rig.Decode(data)
		}
		if !rueidis.IsRedisNil(err) {
			return nil, err
		}
		p := s.DB.Row(rig.IDOf(key))
		text, err := encodeString(p)
		if err != nil {
			return nil, err
		}
		return p, client.Do(bg, client.B().Set().Key(key).Value(text).Px(rig.TTL).Build()).Error()
	}}
}

func encodeString(p *rig.Player) (string, error) {
	data, err := rig.Encode(p)
	return rueidis.BinaryString(data), err
}

// decodeString spares rueidisaside a copy: the codec neither changes nor keeps its input.
func decodeString(text string) (*rig.Player, error) {
	return rig.Decode(unsafe.Slice(unsafe.StringData(text), len(text)))
}
