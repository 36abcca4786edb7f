package bench

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bench/internal/rig"
	"github.com/tiercache/tiercache/tier"
)

// filterOf is a 1% filter that is full with the first n players.
func filterOf(n int) *tier.Filter[string] {
	return &tier.Filter[string]{Capacity: n, Keys: func(context.Context) iter.Seq2[string, error] {
		return func(yield func(string, error) bool) {
			for id := 0; id < n && yield(key(id), nil); {
				id++
			}
		}
	}}
}

// BenchmarkFilter builds a 1% filter of 10 million keys, and then asks for 100,000 made-up ones with
// 256 callers. longest-command-ms is from Redis's slow log of the build; 0 is under 0.1 ms.
func BenchmarkFilter(b *testing.B) {
	const players, madeUp = 10_000_000, 100_000
	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		server := rig.Redis(tb)
		rdb := server.Client
		rig.Must(tb, rdb.Do(bg, "CONFIG", "SET", "slowlog-log-slower-than", 100, "slowlog-max-len", 100_000).Err())
		var queries atomic.Int64
		c := instance(tb, server, config{
			Name: "player", L1TTL: rig.TTL, L2TTL: rig.TTL, NotFoundTTL: rig.TTL, Filter: filterOf(players),
			Load: func(_ context.Context, key string) (*rig.Player, error) {
				queries.Add(1)
				if id := rig.IDOf(key); id < players {
					return rig.NewPlayer(id, 0), nil
				}
				return nil, tier.ErrNotFound
			},
		})
		build := rig.Await(tb, "the filter", func() bool { return c.Stats().FilterReady })

		slow, err := rdb.SlowLogGet(bg, -1).Result()
		rig.Must(tb, err)
		var longest time.Duration
		for _, command := range slow {
			longest = max(longest, command.Duration)
		}
		bitmaps, err := rdb.Keys(bg, "tier:#filter:*").Result()
		rig.Must(tb, err)
		var size int64
		for _, bitmap := range bitmaps {
			size += rdb.MemoryUsage(bg, bitmap).Val()
		}

		took := rig.Spread(tb, 256, players, madeUp, rig.Each(func(id int) error {
			if p, err := c.Get(bg, key(id)); !errors.Is(err, tier.ErrNotFound) {
				return errors.Join(fmt.Errorf("made-up id %d gave %+v", id, p), err)
			}
			return nil
		}))
		admitted := madeUp - int(c.Stats().FilterRejections)
		entries, err := rdb.Keys(bg, rig.RedisPrefix+"*").Result()
		rig.Must(tb, err)
		if int(queries.Load()) != admitted || len(entries) > admitted || c.Stats().L1Entries > admitted {
			tb.Fatalf("%d admitted ids made %d queries, %d Redis keys and %d L1 entries", admitted, queries.Load(), len(entries), c.Stats().L1Entries)
		}
		rig.Spread(tb, 16, 0, 1000, rig.Each(func(i int) error { return read(c, i*(players/1000)) }))
		return rig.Figures{
			"build-s": build.Seconds(), "redis-MB": float64(size) / 1e6, "longest-command-ms": rig.Ms(longest),
			"false-positive-%": 100 * float64(admitted) / madeUp, "made-up-ids/s": madeUp / took.Seconds(),
		}
	})
}
