package peers

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bench/internal/rig"
)

// BenchmarkStampede sends 8 instances of 200 callers after one cold key, with a 50 ms loader.
func BenchmarkStampede(b *testing.B) {
	compare(b, func(b *testing.B, lib library) { rig.Stampede(b, lib) }, tiercache, goRedisCache, goRedisTracking, aside, sturdy)
}

// BenchmarkExpiringHotKey reads a key on 4 instances while it passes its 1 s of freshness, with a
// 400 ms loader. Libraries that can refresh in the background do. Reads arrive every millisecond
// whether or not earlier ones are done, or a stall would count only once.
func BenchmarkExpiringHotKey(b *testing.B) {
	const ticks, delay = 1700, 400 * time.Millisecond
	compare(b, func(b *testing.B, lib library) {
		rig.Repeat(b, func(tb testing.TB) rig.Figures {
			s := rig.Setup{Redis: rig.Redis(tb), DB: &rig.Database{Delay: delay}, Entries: 10_000, Fresh: time.Second}
			fleet := rig.Fleet(tb, lib, s, 4)
			rig.Burst(tb, len(fleet), func(i int) error { return fleet[i].Read(0) })
			s.DB.Queries.Store(0)

			var wg sync.WaitGroup
			times, errs := make([]time.Duration, ticks*len(fleet)), make([]error, ticks*len(fleet))
			rig.Pace(ticks, time.Millisecond, func(tick int) {
				for i, in := range fleet {
					wg.Go(func() {
						n, began := tick*len(fleet)+i, time.Now()
						errs[n] = in.Read(0)
						times[n] = time.Since(began)
					})
				}
			})
			wg.Wait()
			waited := 0.0
			for n, took := range times {
				rig.Must(tb, errs[n])
				if took > delay/4 {
					waited++
				}
			}
			if s.DB.Queries.Load() == 0 {
				tb.Fatal("the key was never reloaded")
			}
			return rig.Figures{"p99.9-ms": rig.Ms(rig.Quantile(times, 0.999)), "reads-over-100ms": waited, "loads": float64(s.DB.Queries.Load())}
		})
	}, tiercache, goRedisCache, aside, sturdy, otterLoading)
}

// BenchmarkDeleteSeen times from the start of a Delete to the start of the first read on another
// instance that gets the new value. round-trips is that over the time of a PING. go-redis/cache and
// sturdyc do not tell other instances.
func BenchmarkDeleteSeen(b *testing.B) {
	compare(b, func(b *testing.B, lib library) {
		s := rig.Setup{Redis: rig.Redis(b), DB: &rig.Database{Versions: make([]atomic.Int64, 1)}, Entries: 10_000}
		writer, reader, key := lib.Open(b, s), lib.Open(b, s), rig.KeyOf[string](0)
		var delays, pings []time.Duration
		for b.Loop() {
			rig.Must(b, reader.Read(0)) // after a load, rueidisaside keeps the value from its second read
			rig.Must(b, reader.Read(0))
			pings = append(pings, rig.RoundTrip(b, s.Redis))
			version, began := s.DB.Versions[0].Add(1), time.Now()
			rig.Must(b, writer.Delete(key))
			for ; ; runtime.Gosched() {
				asked := time.Since(began)
				p, err := reader.Get(key)
				rig.Must(b, rig.Check(0, p, err))
				if p.Version == version {
					delays = append(delays, asked)
					break
				}
				if asked > 10*time.Second {
					b.Fatal("the delete was never seen")
				}
			}
		}
		median := rig.Quantile(delays, 0.5)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(rig.Us(median), "p50-us")
		b.ReportMetric(float64(median)/float64(rig.Quantile(pings, 0.5)), "round-trips")
	}, tiercache, goRedisTracking, aside)
}

// BenchmarkMixed is 95% reads and 5% writes by 64 callers on 4 instances, Zipf over 10,000 keys. A
// write changes the database and deletes the key. Only libraries take part that tell other
// instances, and keep a slow load from undoing a delete.
func BenchmarkMixed(b *testing.B) {
	const players, callers, pass = 10_000, 64, 1 << 15
	requests, random := rig.Zipf[string](players), rand.New(rand.NewPCG(3, 4))
	writes := make([]bool, len(requests))
	for i := range writes {
		writes[i] = random.IntN(20) == 0
	}
	compare(b, func(b *testing.B, lib library) {
		s := rig.Setup{Redis: rig.Redis(b), DB: &rig.Database{Versions: make([]atomic.Int64, players)}, Entries: 2 * players}
		fleet := rig.Fleet(b, lib, s, 4)
		for _, in := range fleet {
			in.Hold(b, players)
		}
		s.DB.Queries.Store(0)
		trips, cpu := rig.Trips(b, s.Redis), rig.RedisCPU(b, s.Redis)
		ops, _ := rig.Rate(b, callers, pass, rig.Each(func(i int) error {
			r, in := requests[i%len(requests)], &fleet[i%len(fleet)]
			if writes[i%len(writes)] {
				s.DB.Versions[r.ID].Add(1)
				return in.Delete(r.Key)
			}
			p, err := in.Get(r.Key)
			return rig.Check(r.ID, p, err)
		}))
		b.ReportMetric(100*float64(s.DB.Queries.Load())/float64(ops), "loads/100op")
		b.ReportMetric((rig.RedisCPU(b, s.Redis)-cpu)/float64(ops), "redis-us/op")
		b.ReportMetric(100*(rig.Trips(b, s.Redis)-trips)/float64(ops), "trips/100op")

		for id := range int64(players) {
			for _, in := range fleet {
				rig.Await(b, "the instances to agree with the database", func() bool {
					p, err := in.Get(rig.KeyOf[string](id))
					rig.Must(b, rig.Check(id, p, err))
					return p.Version == s.DB.Versions[id].Load()
				})
			}
		}
	}, tiercache, tiercacheShared, aside, asidePlain)
}
