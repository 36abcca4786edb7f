package rig

import (
	"context"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// TTL outlasts any benchmark.
const TTL = time.Hour

// RedisPrefix begins tiercache's Redis key for a player.
const RedisPrefix = "tier:player:"

var bg = context.Background()

// Ctx has a deadline, as the context of a real caller does.
var Ctx, _ = context.WithTimeout(bg, TTL)

// Redis starts a server for the benchmark.
func Redis(tb testing.TB) *testenv.Server {
	tb.Helper()
	server, err := testenv.StartRedis()
	Must(tb, err)
	tb.Cleanup(server.Stop)
	return server
}

// Dial returns a direct go-redis client.
func Dial(tb testing.TB, server *testenv.Server) *redis.Client {
	return DialWith(tb, Setup{Redis: server}.Options())
}

// DialWith returns a go-redis client that is closed after the benchmark.
func DialWith(tb testing.TB, opts *redis.Options) *redis.Client {
	rdb := redis.NewClient(opts)
	tb.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// RoundTrip times one PING.
func RoundTrip(tb testing.TB, server *testenv.Server) time.Duration {
	return Timed(tb, func() error { return server.Client.Ping(bg).Err() })
}

// KeysRead is how often the server has looked a key up. It shows which tier answered, in the same
// way for every library.
func KeysRead(tb testing.TB, server *testenv.Server) int {
	return int(sumOfInfo(tb, server, "Stats", "keyspace_hits", "keyspace_misses"))
}

// RedisCPU is the processor time that the server has used, in microseconds.
func RedisCPU(tb testing.TB, server *testenv.Server) float64 {
	return 1e6 * sumOfInfo(tb, server, "CPU", "used_cpu_sys", "used_cpu_user")
}

// Trips is how often the server has read from a socket: once for each round trip of a lone caller.
func Trips(tb testing.TB, server *testenv.Server) float64 {
	return sumOfInfo(tb, server, "Stats", "total_reads_processed")
}

func sumOfInfo(tb testing.TB, server *testenv.Server, section string, fields ...string) (sum float64) {
	info := server.Client.InfoMap(bg, section)
	Must(tb, info.Err())
	for _, field := range fields {
		n, err := strconv.ParseFloat(info.Item(section, field), 64)
		Must(tb, err)
		sum += n
	}
	return sum
}

// Open opens one instance's Client, and waits until it hears the bus.
func Open(tb testing.TB, opts tier.Options) *tier.Client {
	tb.Helper()
	opts.Logger = slog.New(slog.DiscardHandler)
	client, err := tier.Open(opts)
	Must(tb, err)
	tb.Cleanup(func() { Must(tb, client.Close(bg)) })
	Await(tb, "the bus", func() bool { return opts.LocalOnly || client.Stats().BusUp })
	return client
}

// Connect is Open with a long RedisTimeout: a benchmark saturates the cores that Redis runs on,
// and that must not pass for an outage.
func Connect(tb testing.TB, rdb redis.UniversalClient) *tier.Client {
	tb.Helper()
	return Open(tb, tier.Options{Redis: rdb, RedisTimeout: time.Second})
}

// Config describes a cache of the database's players in which nothing expires.
func Config[K Key](db *Database) tier.Config[K, *Player] {
	return config[K](db, func(p *Player) *Player { return p })
}

func config[K Key, V any](db *Database, as func(*Player) V) tier.Config[K, V] {
	return tier.Config[K, V]{
		Name: "player", L1TTL: TTL, L2TTL: 2 * TTL,
		Load: func(_ context.Context, key K) (V, error) { return as(db.Row(IDOf(key))), nil },
		LoadMany: func(_ context.Context, keys []K) (map[K]V, error) {
			db.query()
			rows := make(map[K]V, len(keys))
			for _, key := range keys {
				rows[key] = as(db.row(IDOf(key)))
			}
			return rows, nil
		},
	}
}

// New is tier.New that must succeed.
func New[K comparable, V any](tb testing.TB, client *tier.Client, cfg tier.Config[K, V]) *tier.Cache[K, V] {
	tb.Helper()
	cache, err := tier.New(client, cfg)
	Must(tb, err)
	return cache
}

// Integers is a LocalOnly cache in which each key is its own value.
func Integers(tb testing.TB, entries int) *tier.Cache[int64, int64] {
	return New(tb, Open(tb, tier.Options{LocalOnly: true}), tier.Config[int64, int64]{
		Name: "integer", L1TTL: TTL, L2TTL: 2 * TTL, L1Entries: entries,
		Load: func(_ context.Context, key int64) (int64, error) { return key, nil },
	})
}

// Fill reads the first n players into both tiers.
func Fill[K Key, V any](tb testing.TB, cache *tier.Cache[K, V], n int) {
	tb.Helper()
	const batch = 500
	Spread(tb, 4, 0, (n+batch-1)/batch, Each(func(i int) error {
		_, err := cache.GetMany(bg, Keys[K](i*batch, min(batch, n-i*batch)))
		return err
	}))
}
