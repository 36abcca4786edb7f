package bench

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bench/internal/rig"
)

// BenchmarkIntegers fills an L1 of integer keys and values to its limit. It reports the heap beyond
// their 16 bytes, and how long a whole collection of that heap lasts.
func BenchmarkIntegers(b *testing.B) {
	for _, entries := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint("entries=", entries), func(b *testing.B) {
			empty := rig.Heap()
			c := rig.Integers(b, entries)
			for key := range int64(entries) {
				rig.Must(b, c.Set(rig.Ctx, key, key))
			}
			held := c.Stats().L1Entries
			if held < entries*95/100 {
				b.Fatalf("L1 holds %d entries of %d", held, entries)
			}
			overhead := (rig.Heap()-empty)/float64(held) - 16
			rig.Repeat(b, func(testing.TB) rig.Figures {
				began := time.Now()
				runtime.GC()
				return rig.Figures{"gc-ms": rig.Ms(time.Since(began)), "overhead-B/entry": overhead}
			})
		})
	}
}

// BenchmarkIdle is what each of a Client's 200 default caches takes, once it has served one key twice.
func BenchmarkIdle(b *testing.B) {
	const caches = 200
	server := rig.Redis(b)
	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		client, cfg := rig.Connect(tb, rig.Dial(tb, server)), rig.Config[string](new(rig.Database))
		use := func(name string) {
			cfg.Name = name
			c := rig.New(tb, client, cfg)
			for range 2 {
				p, err := c.Get(rig.Ctx, rig.KeyOf[string](0))
				rig.Must(tb, rig.Check(0, p, err))
			}
		}
		use("connections") // whose buffers belong to the Redis client
		heap, goroutines := rig.Heap(), runtime.NumGoroutine()
		for i := range caches {
			use(fmt.Sprint("player", i))
		}
		return rig.Figures{"KB/cache": (rig.Heap() - heap) / caches / 1000, "goroutines/cache": float64(runtime.NumGoroutine()-goroutines) / caches}
	})
}
