package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bench/internal/rig"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

func named(name string, db *rig.Database) config {
	cfg := rig.Config[string](db)
	cfg.Name, cfg.Shared = name, true
	return cfg
}

func alone(tb testing.TB) *tier.Client { return rig.Open(tb, tier.Options{LocalOnly: true}) }

// deriveFrom returns a cache in which each player is derived from the first n of a source.
func deriveFrom(tb testing.TB, client *tier.Client, source *cache, n int) *cache {
	keys := rig.Keys[string](0, n)
	c, err := tier.Derive(client, config{Name: "page", Shared: true, Load: func(ctx context.Context, key string) (*rig.Player, error) {
		players, err := source.GetMany(ctx, keys)
		return players[key], err
	}})
	rig.Must(tb, err)
	return c
}

// compareHits times hits on one key of two caches. They take short turns, so that both meet the same noise.
func compareHits(b *testing.B, plain, other *cache) {
	const turn = 50_000
	first := key(0)
	hits := func(c *cache) float64 {
		before := c.Stats().L1Hits
		took := rig.Timed(b, func() error {
			for range turn {
				if _, err := c.Get(rig.Ctx, first); err != nil {
					return err
				}
			}
			return nil
		})
		if counted := c.Stats().L1Hits - before; counted != turn {
			b.Fatalf("%d of %d reads were L1 hits", counted, turn)
		}
		return float64(took) / turn
	}
	rig.Must(b, read(plain, 0))
	rig.Must(b, read(other, 0))
	rig.Repeat(b, func(testing.TB) rig.Figures {
		base, ns := hits(plain), hits(other)
		return rig.Figures{"plain-ns": base, "ns": ns, "x-plain": ns / base}
	})
}

func BenchmarkDerivedHit(b *testing.B) {
	for _, sources := range []int{1, 10_000} {
		b.Run(fmt.Sprint("sources=", sources), func(b *testing.B) {
			client := alone(b)
			players := rig.New(b, client, named("player", &rig.Database{}))
			compareHits(b, players, deriveFrom(b, client, players, sources))
		})
	}
}

// BenchmarkVerifiedHit is a hit on a cache that checks 100 values a second.
func BenchmarkVerifiedHit(b *testing.B) {
	client, cfg := alone(b), named("verified", &rig.Database{})
	cfg.VerifyRate = 100
	verified := rig.New(b, client, cfg)
	rig.Await(b, "a check", func() bool { return read(verified, 0) == nil && verified.Stats().Verified > 0 })
	compareHits(b, rig.New(b, client, named("player", &rig.Database{})), verified)
}

// BenchmarkDerivedMemory is the heap that 10 values add, each with 10,000 sources that L1 already has.
func BenchmarkDerivedMemory(b *testing.B) {
	const values, sources = 10, 10_000
	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		client := alone(tb)
		players := rig.New(tb, client, named("player", &rig.Database{}))
		rig.Fill(tb, players, sources)
		pages := deriveFrom(tb, client, players, sources)
		before := rig.Heap()
		for id := range values {
			rig.Must(tb, read(pages, id))
		}
		grown := rig.Heap() - before
		for id := range values {
			rig.Must(tb, readFrom(pages, id, tier.SourceL1))
		}
		return rig.Figures{"B/edge": grown / (values * sources)}
	})
}

// BenchmarkUpdateMany times an Update of one key, and one of 10 keys in 3 caches, in PINGs. Another
// instance has the same caches. The writer's link is slow, so that round trips are most of the time.
func BenchmarkUpdateMany(b *testing.B) {
	for _, strong := range []bool{false, true} {
		b.Run(fmt.Sprint("strong=", strong), func(b *testing.B) {
			server := rig.Redis(b)
			link, err := server.NewLink()
			rig.Must(b, err)
			b.Cleanup(link.Close)
			pinger, writer, reader := link.Client(), rig.Connect(b, link.Client()), rig.Connect(b, rig.Dial(b, server))
			var one, ten []tier.KeySet
			for i, n := range []int{4, 3, 3} {
				cfg := named(fmt.Sprint("cache", i), &rig.Database{})
				cfg.Strong = strong
				rig.Fill(b, rig.New(b, reader, cfg), n)
				c := rig.New(b, writer, cfg)
				one, ten = []tier.KeySet{c.Keys(key(0))}, append(ten, c.Keys(rig.Keys[string](0, n)...))
			}
			update := func(keys []tier.KeySet) float64 {
				return float64(rig.Timed(b, func() error { return writer.Update(bg, func(context.Context) error { return nil }, keys...) }))
			}
			update(ten) // the first write waits for a new roster to settle
			link.Delay(testenv.All, 5*time.Millisecond)
			rig.Repeat(b, func(testing.TB) rig.Figures {
				ping := float64(rig.Timed(b, func() error { return pinger.Ping(bg).Err() }))
				return rig.Figures{"trips-1-key": update(one) / ping, "trips-10-keys": update(ten) / ping}
			})
		})
	}
}

// BenchmarkTrades has 16 callers on 2 instances trade between two of 100 wallets, and one of 10 guilds.
// A commit takes 1 ms. It compares a write that touches its keys with one that locks them, and with a
// commit followed by Deletes, which does not survive a crash.
func BenchmarkTrades(b *testing.B) {
	const callers, trades, players, guilds = 16, 2000, 100, 10
	type market struct {
		client          *tier.Client
		wallets, guilds *cache
	}
	commit := func(context.Context) error {
		time.Sleep(time.Millisecond)
		return nil
	}
	ways := map[string]func(m market, from, to, guild string) error{
		"locked/s": func(m market, from, to, guild string) error {
			return m.client.Update(bg, commit, m.wallets.Keys(from, to), m.guilds.Keys(guild))
		},
		"touched/s": func(m market, from, to, guild string) error {
			return m.client.Update(bg, func(ctx context.Context) error {
				return errors.Join(m.wallets.Delete(ctx, from, to), m.guilds.Delete(ctx, guild), commit(ctx))
			})
		},
		"deletes/s": func(m market, from, to, guild string) error {
			return errors.Join(commit(bg), m.wallets.Delete(bg, from, to), m.guilds.Delete(bg, guild))
		},
	}
	server := rig.Redis(b)
	var markets [2]market
	for i := range markets {
		client := rig.Connect(b, rig.Dial(b, server))
		markets[i] = market{client, rig.New(b, client, named("wallet", &rig.Database{})), rig.New(b, client, named("guild", &rig.Database{}))}
	}
	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		figures := rig.Figures{}
		for unit, trade := range ways {
			figures[unit] = trades / rig.Spread(tb, callers, 0, trades, rig.Each(func(i int) error {
				from := rand.IntN(players)
				to := (from + 1 + rand.IntN(players-1)) % players
				return trade(markets[i%len(markets)], key(from), key(to), key(from%guilds))
			})).Seconds()
		}
		figures["touched/locked"] = figures["touched/s"] / figures["locked/s"]
		return figures
	})
}

// BenchmarkWatches watches 10,000 keys, and then has another instance delete them all. Goroutines are
// those beyond the callers' own; the bytes leave out their stacks, and the values.
func BenchmarkWatches(b *testing.B) {
	const watches = 10_000
	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		server, db := rig.Redis(tb), &rig.Database{Versions: make([]atomic.Int64, watches)}
		writer, watcher := instance(tb, server, named("player", db)), instance(tb, server, named("player", db))
		rig.Fill(tb, watcher, watches)
		heap, goroutines := rig.Heap(), runtime.NumGoroutine()

		ctx, stop := context.WithCancel(bg)
		var callers sync.WaitGroup
		defer callers.Wait()
		defer stop()
		var seen [2]atomic.Int64 // by version
		for id := range watches {
			callers.Go(func() {
				for p, err := range watcher.Watch(ctx, key(id)) {
					if rig.Check(int64(id), p, err) == nil {
						seen[p.Version].Add(1)
					}
				}
			})
		}
		rig.Await(tb, "the first values", func() bool { return seen[0].Load() == watches })
		figures := rig.Figures{"B/watch": (rig.Heap() - heap) / watches, "goroutines": float64(max(runtime.NumGoroutine()-goroutines-watches, 0))}

		idle := rig.Trips(tb, server)
		time.Sleep(time.Second)
		figures["idle-trips/s"] = rig.Trips(tb, server) - idle // of both instances, and this question

		for id := range watches {
			db.Versions[id].Add(1)
		}
		took := rig.Timed(tb, func() error { return writer.Delete(bg, rig.Keys[string](0, watches)...) })
		figures["all-told-ms"] = rig.Ms(took + rig.Await(tb, "the new values", func() bool { return seen[1].Load() == watches }))
		return figures
	})
}
