package bench

import (
	"slices"
	"testing"

	"github.com/tiercache/tiercache/bench/internal/rig"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// BenchmarkGetMany reads 100 cold keys. The time is taken on a direct instance, and the round trips
// on one behind a proxy.
func BenchmarkGetMany(b *testing.B) {
	const friends = 100
	server, db := rig.Redis(b), new(rig.Database)
	direct := instance(b, server, rig.Config[string](db))
	proxied, link := counted(b, server, rig.Config[string](db))
	next := 0
	getMany := func(tb testing.TB, c *cache) float64 {
		keys := rig.Keys[string](next, friends)
		next += friends
		var got map[string]*rig.Player
		took := rig.Timed(tb, func() (err error) {
			got, err = c.GetMany(bg, keys)
			return err
		})
		for _, key := range keys {
			rig.Must(tb, rig.Check(rig.IDOf(key), got[key], nil))
		}
		return rig.Us(took)
	}
	recorder := link.Record(testenv.KeyPrefix(rig.RedisPrefix))
	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		trips := recorder.RoundTrips()
		getMany(tb, proxied)
		db.Queries.Store(0)
		took := getMany(tb, direct)
		return rig.Figures{"p50-us": took, "loads": float64(db.Queries.Load()), "round-trips": float64(recorder.RoundTrips() - trips)}
	})
}

// BenchmarkWarm streams 50,000 keys into Redis, and then again now that they are fresh.
func BenchmarkWarm(b *testing.B) {
	const keys, hot = 50_000, 1000
	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		db := new(rig.Database)
		c := instance(tb, rig.Redis(tb), rig.Config[string](db))
		rig.Fill(tb, c, hot)
		warm := func() error { return c.Warm(bg, slices.Values(rig.Keys[string](hot, keys)), nil) }

		db.Queries.Store(0)
		took := rig.Timed(tb, warm)
		loads := db.Queries.Swap(0)
		rig.Must(tb, warm())
		again := db.Queries.Load()
		rig.Spread(tb, 1, 0, hot, rig.Each(func(id int) error { return readFrom(c, id, tier.SourceL1) }))
		rig.Spread(tb, 256, hot, keys, rig.Each(func(id int) error { return readFrom(c, id, tier.SourceL2) }))
		return rig.Figures{"loads": float64(loads), "loads-again": float64(again), "keys/s": keys / took.Seconds()}
	})
}
