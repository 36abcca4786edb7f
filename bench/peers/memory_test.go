package peers

import (
	"runtime"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/bench/internal/rig"
)

// BenchmarkMemoryL1 is the heap of an instance that holds 100,000 players, for each of them. The
// overhead leaves out the key, and the value in the form that the library keeps: a struct or bytes.
func BenchmarkMemoryL1(b *testing.B) {
	const players = 100_000
	compare(b, func(b *testing.B, lib library) {
		payload := rig.Payload(b, players, lib.Encoded)
		rig.Repeat(b, func(tb testing.TB) rig.Figures {
			s := rig.Setup{Redis: rig.Redis(tb), DB: new(rig.Database), Entries: players * 11 / 10} // a sharded cache evicts before it is full
			before := rig.Heap()
			in := lib.Open(tb, s)
			in.Hold(tb, players)
			in.Hold(tb, players) // after a load, rueidisaside keeps the value from its second read
			each := (rig.Heap() - before) / players

			queries, read := s.DB.Queries.Load(), rig.KeysRead(tb, s.Redis)
			rig.Spread(tb, 1, 0, players, rig.Each(func(id int) error { return in.Read(int64(id)) }))
			if missing := int(s.DB.Queries.Load()-queries) + rig.KeysRead(tb, s.Redis) - read; missing > players/100 {
				tb.Fatalf("about %d players were not held", missing)
			}
			return rig.Figures{"B/entry": each, "overhead-B/entry": each - payload}
		})
	}, tiercache, otterCache, ristretto, sturdy, goRedisCache, aside, bareMap)
}

// BenchmarkMemoryRedis is what an entry takes in Redis beyond a SET of the same key and of the value
// in msgpack, with a TTL.
func BenchmarkMemoryRedis(b *testing.B) {
	compare(b, func(b *testing.B, lib library) {
		rig.Repeat(b, func(tb testing.TB) rig.Figures {
			s := rig.Setup{Redis: rig.Redis(tb), DB: new(rig.Database), Entries: 10_000}
			lib.Open(tb, s).Hold(tb, rig.RedisSample)
			var keys []string
			rig.Await(tb, "the players to reach Redis", func() bool {
				keys = s.Redis.Client.Keys(bg, "*"+strings.TrimSuffix(rig.KeyOf[string](0), "0")+"*").Val()
				return len(keys) == rig.RedisSample
			})
			prefix := ""
			if strings.HasPrefix(keys[0], rig.RedisPrefix) {
				prefix = rig.RedisPrefix
			}
			return rig.Figures{"overhead-B/entry": rig.RedisOverhead(tb, s.Redis.Client, prefix)}
		})
	}, tiercache, goRedisCache, aside, sturdy)
}

// BenchmarkMemoryIdle is the heap of an instance with room for 10,000 entries that has served one,
// its Redis connections included.
func BenchmarkMemoryIdle(b *testing.B) {
	const instances = 8
	compare(b, func(b *testing.B, lib library) {
		s := rig.Setup{Redis: rig.Redis(b), DB: new(rig.Database), Entries: 10_000}
		rig.Repeat(b, func(tb testing.TB) rig.Figures {
			before := rig.Heap()
			fleet := rig.Fleet(tb, lib, s, instances)
			for _, in := range fleet {
				rig.Must(tb, in.Read(0))
			}
			each := (rig.Heap() - before) / instances
			runtime.KeepAlive(fleet)
			return rig.Figures{"KB": each / 1000}
		})
	}, tiercache, otterCache, ristretto, sturdy, goRedisCache, aside)
}
