package l1_test

import (
	"math/rand/v2"
	"runtime"
	"strconv"
	"testing"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l1"
)

// item is about as large as a cache's record of an entry.
type item [8]int64

func benchStore[K comparable](b *testing.B, entries int) *l1.Store[K, item] {
	b.Helper()
	s, err := l1.New[K, item](l1.Limits{Entries: entries}, clock.NewCoarse())
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(s.Close)
	b.ReportAllocs()
	return s
}

func BenchmarkHit(b *testing.B) {
	const keys, reads = 100_000, 1 << 20
	s, names := benchStore[string](b, keys), make([]string, keys)
	for _, i := range rand.Perm(keys) {
		names[i] = "player:" + strconv.Itoa(i)
		s.Put(l1.NewEntry[struct{}, string, item](names[i]), 0, false)
	}
	zipf, order := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, keys-1), make([]string, reads)
	for i := range order {
		order[i] = names[zipf.Uint64()]
	}
	run := func(mask int) func(*testing.B) {
		return func(b *testing.B) {
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				for i := rand.IntN(reads); pb.Next(); i++ {
					s.Hit(s.Find(order[i&mask])) // panics on a miss
				}
			})
		}
	}
	b.Run("zipf", run(reads-1))
	b.Run("one key", run(0))
}

// BenchmarkPut puts new keys into a full store from 256 goroutines. Those that are read again
// go round the window twice.
func BenchmarkPut(b *testing.B) {
	for hits, name := range []string{"never read", "read again"} {
		b.Run(name, func(b *testing.B) {
			const entries = 10_000
			s := benchStore[int](b, entries)
			for key := range entries {
				s.Put(new(l1.Entry[int, item]).Under(key), 0, false)
			}
			b.SetParallelism(max(1, 256/runtime.GOMAXPROCS(0)))
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					e := new(l1.Entry[int, item])
					s.Put(e.Under(rand.Int()), 0, false)
					for range hits {
						s.Hit(e)
					}
				}
			})
		})
	}
}
