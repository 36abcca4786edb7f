package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bench/internal/rig"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tier"
)

// BenchmarkRedisHung reads 1,000 cold keys at once just after Redis hangs, with a 10 ms loader and
// the default limits. It then times the recovery.
func BenchmarkRedisHung(b *testing.B) {
	const keys, maxLoads = 1000, 32
	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		var (
			mu            sync.Mutex
			running, peak int
		)
		count := func(step int) {
			mu.Lock()
			defer mu.Unlock()
			running += step
			peak = max(peak, running)
		}
		server, db := rig.Redis(tb), &rig.Database{Delay: 10 * time.Millisecond}
		client := rig.Open(tb, tier.Options{Redis: rig.Dial(tb, server)})
		c := rig.New(tb, client, config{
			Name: "player", L1TTL: rig.TTL, L2TTL: rig.TTL,
			Load: func(_ context.Context, key string) (*rig.Player, error) {
				count(1)
				defer count(-1)
				return db.Row(rig.IDOf(key)), nil
			},
		})

		var last time.Duration
		rig.Scoped(tb, func(tb testing.TB) {
			hang(tb, server)
			last = rig.Burst(tb, keys, func(id int) error { return readFrom(c, id, tier.SourceLoader) })
			rig.Await(tb, "the breaker to open", func() bool { return !client.Stats().RedisUp })
		})
		recovery := rig.Await(tb, "recovery", func() bool { s := client.Stats(); return s.RedisUp && s.BusUp })
		if peak > maxLoads {
			tb.Fatalf("%d loads ran at once", peak)
		}
		return rig.Figures{"last-ms": rig.Ms(last), "peak-loads": float64(peak), "recovery-ms": rig.Ms(recovery)}
	})
}

// BenchmarkJitter loads 50,000 keys together and reads from their entries when each turns stale.
// range-% is how much of the jitter range they cover; an even spread puts 10% in each tenth of it.
func BenchmarkJitter(b *testing.B) {
	const keys, jitterRange = 50_000, rig.TTL / 10
	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		server := rig.Redis(tb)
		rig.Fill(tb, instance(tb, server, rig.Config[string](new(rig.Database))), keys)
		store, err := l2.New(l2.Config{Redis: server.Client, Prefix: "tier", Timeout: time.Second})
		rig.Must(tb, err)
		defer store.Close(bg)

		early := make([]float64, keys) // as a share of the range
		rig.Spread(tb, 256, 0, keys, rig.Each(func(id int) error {
			entry, err := store.Read(store.Key("player", key(id))).Entry()
			record, ok := entry.Record()
			if !ok {
				return errors.Join(fmt.Errorf("player %d is not in Redis", id), err)
			}
			fresh := time.Duration(record.StaleAt-record.LoadedAt) * time.Microsecond
			early[id] = float64(rig.TTL-fresh) / float64(jitterRange)
			return nil
		}))
		least, most := slices.Min(early), slices.Max(early)
		if least < -0.001 || most > 1.001 {
			tb.Fatalf("keys turn stale from %g to %g of the jitter range early", least, most)
		}
		tenths := make([]float64, 10)
		for _, share := range early {
			tenths[min(int(share*10), 9)] += 100.0 / keys
		}
		return rig.Figures{"range-%": 100 * (most - least), "fullest-tenth-%": slices.Max(tenths), "emptiest-tenth-%": slices.Min(tenths)}
	})
}
