package rig

import (
	"reflect"
	"sync"
	"testing"
	"time"
)

// HitPass is a number of L1 hits that dwarfs the cost of starting their goroutines.
const HitPass = 1 << 18

// Reads is the Work of getting the requests in turn, over and over, checking each answer. Their
// number is a power of two.
func Reads[K Key](requests []Request[K], get func(K) (*Player, error)) Work {
	if len(requests)&(len(requests)-1) != 0 {
		panic("the number of requests must be a power of two")
	}
	return func(from, to int) error {
		for i := from; i < to; i++ {
			r := &requests[i&(len(requests)-1)]
			if p, err := get(r.Key); err != nil || p == nil || p.ID != r.ID {
				return Check(r.ID, p, err)
			}
		}
		return nil
	}
}

// HotKey is reads of a single player.
func HotKey[K Key]() []Request[K] { return []Request[K]{RequestFor[K](7)} }

// L1Hits measures reads on all cores from an instance that holds that many players, and returns
// the nanoseconds for one.
func L1Hits[K Key](b *testing.B, lib Library[K], players int, requests []Request[K]) float64 {
	s := Setup{Redis: Redis(b), DB: new(Database), Entries: 2 * players} // a sharded cache evicts before it is full
	in := lib.Open(b, s)
	in.Hold(b, players)
	in.Hold(b, players) // a client-side cache keeps only what it has read from Redis
	work := Reads(requests, in.Get)
	pass := HitPass
	if lib.Copies {
		pass /= 8
	}
	Spread(b, AllCores(), 0, 4*pass, work)
	checkWhole(b, in, requests[0].ID)

	queries, read := s.DB.Queries.Load(), KeysRead(b, s.Redis)
	ops, ns := Rate(b, AllCores(), pass, work)
	queries, read = s.DB.Queries.Load()-queries, KeysRead(b, s.Redis)-read
	if heartbeats := 50 * (1 + int(b.Elapsed().Seconds())); queries > 0 || read > heartbeats {
		b.Fatalf("not all of %d reads were L1 hits: %d queries, %d keys read from Redis", ops, queries, read)
	}
	return ns
}

// L2Hits measures reads that Redis answers: the callers cycle through far more players than the
// in-process tier holds, so each read also pays for an attempt to keep the value there.
func L2Hits(b *testing.B, lib Library[string], callers int, delay time.Duration) {
	players := 1 << 14
	if callers == 1 {
		players = 1 << 12
	}
	s := Setup{Redis: Redis(b), DB: new(Database), Entries: 100}
	Scoped(b, func(tb testing.TB) {
		lib.Open(tb, s).Hold(tb, players)
		Await(b, "the players to reach Redis", func() bool { return s.Redis.Client.DBSize(bg).Val() >= int64(players) })
	})
	s.Via = Distant(b, s.Redis, delay)
	in := lib.Open(b, s)
	checkWhole(b, in, 0)
	requests := make([]Request[string], players)
	for i := range requests {
		requests[i] = RequestFor[string](int64(i))
	}
	Spread(b, callers, 0, 4*callers, Reads(requests[players/2:], in.Get)) // opens the connections

	queries, read := s.DB.Queries.Load(), KeysRead(b, s.Redis)
	ops, _ := Rate(b, callers, min(128*callers, players), Reads(requests, in.Get))
	queries, read = s.DB.Queries.Load()-queries, KeysRead(b, s.Redis)-read
	if queries > 0 || read < ops*95/100 {
		b.Fatalf("not all of %d reads were L2 hits: %d queries, %d keys read from Redis", ops, queries, read)
	}
}

// Misses measures reads of keys that are in neither tier, with a loader that takes no time.
func Misses(b *testing.B, lib Library[string], callers int, delay time.Duration) {
	s := Setup{Redis: Redis(b), DB: new(Database), Entries: 10_000}
	s.Via = Distant(b, s.Redis, delay)
	in, pass := lib.Open(b, s), min(64*callers, 4096)
	Spread(b, callers, 0, pass, Each(func(id int) error { return in.Read(int64(id)) })) // opens the connections

	trips, cpu := Trips(b, s.Redis), RedisCPU(b, s.Redis)
	ops, _ := Rate(b, callers, pass, Each(func(id int) error { return in.Read(int64(pass + id)) }))
	b.ReportMetric((RedisCPU(b, s.Redis)-cpu)/float64(ops), "redis-us/op")
	if callers == 1 {
		b.ReportMetric((Trips(b, s.Redis)-trips)/float64(ops), "trips/op")
	}
	if queries := s.DB.Queries.Load(); queries != int64(pass+ops) {
		b.Fatalf("%d misses made %d queries", pass+ops, queries)
	}
	Await(b, "the players to reach Redis", func() bool { return s.Redis.Client.DBSize(bg).Val() >= int64(pass+ops) })
}

// checkWhole compares every field of one answer; the timed loops compare the id alone.
func checkWhole[K Key](tb testing.TB, in Instance[K], id int64) {
	p, err := in.Get(KeyOf[K](id))
	Must(tb, Check(id, p, err))
	got, want := *p, *NewPlayer(id, 0)
	got.LastLogin, want.LastLogin = got.LastLogin.UTC(), want.LastLogin.UTC()
	if !reflect.DeepEqual(got, want) {
		tb.Fatalf("got %+v, want %+v", got, want)
	}
}

// Fleet opens n instances.
func Fleet(tb testing.TB, lib Library[string], s Setup, n int) []Instance[string] {
	fleet := make([]Instance[string], n)
	for i := range fleet {
		fleet[i] = lib.Open(tb, s)
	}
	return fleet
}

// Burst releases n callers at once, and returns when the last of them had its answer.
func Burst(tb testing.TB, n int, call func(i int) error) time.Duration {
	tb.Helper()
	var ready, done sync.WaitGroup
	start, errs := make(chan struct{}), make([]error, n)
	ready.Add(n)
	for i := range n {
		done.Go(func() {
			ready.Done()
			<-start
			errs[i] = call(i)
		})
	}
	ready.Wait()
	began := time.Now()
	close(start)
	done.Wait()
	took := time.Since(began)
	for _, err := range errs {
		Must(tb, err)
	}
	return took
}

// Stampede sends 200 callers on each of 8 instances after one cold key, with a 50 ms loader. It
// returns the most loads that a stampede caused.
func Stampede(b *testing.B, lib Library[string]) (worst int64) {
	const instances, callers = 8, 200
	s := Setup{Redis: Redis(b), DB: &Database{Delay: 50 * time.Millisecond}, Entries: 10_000}
	fleet := Fleet(b, lib, s, instances)
	var id int64
	stampede := func(tb testing.TB) Figures {
		id++
		s.DB.Queries.Store(0)
		last := Burst(tb, instances*callers, func(i int) error { return fleet[i%instances].Read(id) })
		worst = max(worst, s.DB.Queries.Load())
		return Figures{"last-ms": Ms(last), "loads": float64(s.DB.Queries.Load())}
	}
	stampede(b) // opens the connections
	Repeat(b, stampede)
	return worst
}
