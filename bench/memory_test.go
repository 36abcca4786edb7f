package bench

import (
	"fmt"
	"testing"

	"github.com/tiercache/tiercache/bench/internal/rig"
)

// BenchmarkMemoryL1 fills an L1 twice over. overhead-B/entry is all the heap
// that the cache takes, its fixed part included, beyond its keys and values.
func BenchmarkMemoryL1(b *testing.B) {
	for _, entries := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint("entries=", entries), func(b *testing.B) {
			payload := rig.Payload(b, entries, false)
			rig.Repeat(b, func(tb testing.TB) rig.Figures {
				client, cfg := rig.Connect(tb, rig.Dial(tb, rig.Redis(tb))), rig.Config[string](new(rig.Database))
				cfg.Name, cfg.L1Entries = "connections", 10 // whose buffers belong to the Redis client
				rig.Fill(tb, rig.New(tb, client, cfg), 5000)

				before := rig.Heap()
				cfg.Name, cfg.L1Entries = "player", entries
				c := rig.New(tb, client, cfg)
				rig.Fill(tb, c, 2*entries)
				held := c.Stats().L1Entries
				if held < entries*95/100 {
					tb.Fatalf("L1 holds %d entries of %d", held, entries)
				}
				each := (rig.Heap() - before) / float64(held)
				return rig.Figures{"B/entry": each, "overhead-B/entry": each - payload}
			})
		})
	}
}

// BenchmarkMemoryRedis is what an entry takes in Redis beyond a SET of the same key and value with a TTL.
func BenchmarkMemoryRedis(b *testing.B) {
	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		server := rig.Redis(tb)
		rig.Fill(tb, instance(tb, server, rig.Config[string](new(rig.Database))), rig.RedisSample)
		return rig.Figures{"overhead-B/entry": rig.RedisOverhead(tb, server.Client, rig.RedisPrefix)}
	})
}

// BenchmarkMemoryIdle is the heap of a Client with its Redis connections, and of each default cache
// that has served one key.
func BenchmarkMemoryIdle(b *testing.B) {
	const caches = 20
	server := rig.Redis(b)
	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		empty := rig.Heap()
		client, cfg := rig.Connect(tb, rig.Dial(tb, server)), rig.Config[string](new(rig.Database))
		connected := rig.Heap()
		for i := range caches {
			cfg.Name = fmt.Sprint("player", i)
			rig.Must(tb, read(rig.New(tb, client, cfg), 0))
		}
		return rig.Figures{"KB/client": (connected - empty) / 1000, "KB/cache": (rig.Heap() - connected) / caches / 1000}
	})
}
