package peers

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/bench/internal/rig"
	"github.com/tiercache/tiercache/tier"
)

const (
	overloadEntries = 100
	overloadTime    = 2 * time.Second
	// mostInFlight stands for a server's memory. What arrives past it is dropped.
	mostInFlight = 200_000
)

// BenchmarkOverload offers Redis hits on an open loop, a goroutine for each, at multiples of what each library
// serves to 256 callers. Every key is in Redis, so any load is one too many. With small values, merely starting
// the goroutines of ten times the peak takes all the cores.
func BenchmarkOverload(b *testing.B) {
	for _, value := range []struct {
		size        string
		hoard, keys int
	}{{"400B", 0, 200_000}, {"10KB", 500, 20_000}} {
		for _, lib := range []library{{Name: "tiercache", Open: openWithDefaults}, goRedisCache, aside} {
			rig.Scoped(b, func(tb testing.TB) {
				db := &rig.Database{Hoard: value.hoard}
				overload(b, "value="+value.size+"/spinners=%d/offered=%gx/lib="+lib.Name, sync.OnceValue(func() filled {
					in := lib.Open(tb, rig.Setup{Redis: rig.Redis(tb), DB: db, Entries: overloadEntries})
					in.Hold(tb, value.keys)
					return filled{in, db, value.keys}
				}))
			})
		}
	}
}

// filled is an instance whose Redis has so many keys.
type filled struct {
	instance
	db   *rig.Database
	keys int
}

func overload(b *testing.B, name string, open func() filled) {
	for _, spinners := range []int{0, rig.AllCores()} {
		peak := 0.0
		for _, times := range []float64{0.5, 1, 2, 10} {
			b.Run(fmt.Sprintf(name, spinners, times), func(b *testing.B) {
				in := open()
				defer spin(spinners)()
				if peak == 0 {
					peak = peakRate(b, in)
				}
				rig.Repeat(b, func(testing.TB) rig.Figures {
					loads := in.db.Queries.Load()
					figures := offer(in, times*peak)
					figures["%peak"], figures["loads"] = 100*figures["answers/s"]/peak, float64(in.db.Queries.Load()-loads)
					return figures
				})
			})
		}
	}
}

// openWithDefaults leaves RedisTimeout and the Redis client as they come.
func openWithDefaults(tb testing.TB, s rig.Setup) instance {
	client := rig.Open(tb, tier.Options{Redis: rig.DialWith(tb, &redis.Options{Addr: s.Addr()}), Logger: slog.New(slog.DiscardHandler)})
	cfg := rig.Config[string](s.DB)
	cfg.L1Entries = s.Entries
	cache := rig.New(tb, client, cfg)
	return instance{Get: func(key string) (*rig.Player, error) { return cache.Get(ctx, key) }, Fill: func(n int) { rig.Fill(tb, cache, n) }}
}

// spin takes cores with goroutines that never block.
func spin(n int) (stop func()) {
	var (
		stopped  atomic.Bool
		spinners sync.WaitGroup
	)
	for range n {
		spinners.Go(func() {
			for !stopped.Load() {
				continue
			}
		})
	}
	return func() {
		stopped.Store(true)
		spinners.Wait()
	}
}

func peakRate(tb testing.TB, in filled) float64 {
	const pass = 4096
	reads, took := 0, time.Duration(0)
	for ; took < time.Second; reads += pass {
		took += rig.Spread(tb, 256, reads, pass, rig.Each(func(i int) error { return in.Read(int64(i % in.keys)) }))
	}
	return float64(reads) / took.Seconds()
}

// offer counts a read's time from when it was due. Those that the process had no time or memory to begin are dropped.
func offer(in filled, perSecond float64) rig.Figures {
	var (
		reads                      sync.WaitGroup
		inFlight, refused, failed  atomic.Int64
		answered, answeredInTime   atomic.Int64
		begun, next, mostMemory, n = 0, 0, uint64(0), int(perSecond * overloadTime.Seconds())
		latencies                  = make([]time.Duration, min(n, 4<<20))
	)
	runtime.GC()
	idle, began := memoryInUse(), time.Now()
	for elapsed := time.Duration(0); elapsed < overloadTime; elapsed = time.Since(began) {
		const longestLag = 10 * time.Millisecond // of this loop, which shares the cores
		next = max(next, int((elapsed-longestLag).Seconds()*perSecond))
		for due := int(elapsed.Seconds() * perSecond); next < due && inFlight.Load() < mostInFlight; next, begun = next+1, begun+1 {
			id, dueAt := int64(begun%in.keys), time.Duration(float64(next)/perSecond*float64(time.Second))
			inFlight.Add(1)
			reads.Go(func() {
				defer inFlight.Add(-1)
				switch p, err := in.Get(rig.KeyOf[string](id)); {
				case errors.Is(err, tier.ErrOverloaded):
					refused.Add(1)
				case err != nil || p.ID != id:
					failed.Add(1)
				default:
					at := time.Since(began)
					if latencies[int(answered.Add(1)-1)%len(latencies)] = at - dueAt; at < overloadTime {
						answeredInTime.Add(1)
					}
				}
			})
		}
		mostMemory = max(mostMemory, memoryInUse())
		time.Sleep(time.Millisecond)
	}
	reads.Wait()
	seconds := overloadTime.Seconds()
	return rig.Figures{
		"answers/s": float64(answeredInTime.Load()) / seconds, "refused/s": float64(refused.Load()) / seconds,
		"failed/s": float64(failed.Load()) / seconds, "dropped/s": float64(max(n-begun, 0)) / seconds,
		"p99-ms":      rig.Ms(rig.Quantile(latencies[:min(int(answered.Load()), len(latencies))], 0.99)),
		"recovery-ms": rig.Ms(time.Since(began) - overloadTime), // until nothing waits
		"memory-MB":   float64(max(mostMemory, idle)-idle) / 1e6,
	}
}

// memoryInUse is the heap, garbage included, and the stacks.
func memoryInUse() uint64 {
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() + samples[1].Value.Uint64()
}
