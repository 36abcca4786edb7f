package bench

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bench/internal/rig"
	"github.com/tiercache/tiercache/tier"
)

// BenchmarkFeatureHit is a Shared L1 hit with one feature on. x-plain is its time over that of a
// cache without, measured in alternate passes. Hits are always sampled for HotKeys, so the plain
// cache pays for that too.
func BenchmarkFeatureHit(b *testing.B) {
	const players = 10_000
	requests := rig.Zipf[string](players)
	for _, feature := range []struct {
		name string
		set  func(*config)
	}{
		{"Strong", func(c *config) { c.Strong = true }},
		{"KeepHot", func(c *config) { c.KeepHot = 100 }},
		{"Tags", func(c *config) { c.Tags = guildTag }},
		{"Normalize", func(c *config) { c.Normalize = strings.ToLower }},
		{"Filter", func(c *config) { c.Filter = filterOf(players) }},
		{"ExpiresAt", func(c *config) {
			c.ExpiresAt = func(string, *rig.Player) time.Time { return time.Now().Add(rig.TTL / 2) }
		}},
	} {
		b.Run("with="+feature.name, func(b *testing.B) {
			server, cfg := rig.Redis(b), rig.Config[string](new(rig.Database))
			cfg.Shared, cfg.L1Entries = true, 2*players
			plain := instance(b, server, cfg)
			cfg.Name = "featured"
			feature.set(&cfg)
			featured := instance(b, server, cfg)
			rig.Fill(b, plain, players)
			rig.Fill(b, featured, players)

			pass := func(tb testing.TB, c *cache) float64 {
				defer allL1Hits(tb, c)(len(requests))
				return float64(rig.Spread(tb, rig.AllCores(), 0, len(requests), rig.Reads(requests, getter(c))))
			}
			rig.Repeat(b, func(tb testing.TB) rig.Figures {
				without, with := pass(tb, plain), pass(tb, featured)
				return rig.Figures{"ns/op": with / float64(len(requests)), "x-plain": with / without}
			})
			hit := rig.Reads(requests, getter(featured))
			b.ReportMetric(testing.AllocsPerRun(1000, func() { rig.Must(b, hit(0, 1)) }), "allocs/hit")
		})
	}
}

// BenchmarkHotKeys lists the hottest keys after a million Zipf reads. top10-found is how many of
// the ten most read are among the first ten listed.
func BenchmarkHotKeys(b *testing.B) {
	const players = 10_000
	cfg := rig.Config[string](new(rig.Database))
	cfg.Shared, cfg.L1Entries = true, 2*players
	c, requests := instance(b, rig.Redis(b), cfg), rig.Zipf[string](players)
	rig.Fill(b, c, players)
	reads := map[string]int{}
	for _, r := range requests {
		reads[r.Key]++
	}
	tenth := slices.Sorted(maps.Values(reads))[len(reads)-10]

	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		rig.Spread(tb, rig.AllCores(), 0, len(requests), rig.Reads(requests, getter(c)))
		began := time.Now()
		hot := c.HotKeys()
		figures := rig.Figures{"list-us": rig.Us(time.Since(began)), "top10-found": 0}
		if len(hot) < 10 {
			tb.Fatalf("only %d hot keys", len(hot))
		}
		for _, h := range hot[:10] {
			if reads[h.Key] >= tenth {
				figures["top10-found"]++
			}
		}
		return figures
	})
}

// BenchmarkKeepHot reads 10 keys on 4 instances for three of their lifetimes. The keys are renewed a
// little early, so slightly over one load for each key and lifetime is the best possible.
func BenchmarkKeepHot(b *testing.B) {
	const keys, lifetimes, lifetime, every = 10, 3, time.Second, 10 * time.Millisecond
	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		server, cfg := rig.Redis(tb), rig.Config[string](&rig.Database{Delay: 10 * time.Millisecond})
		cfg.L1TTL, cfg.KeepHot, cfg.LoadMany = lifetime, keys, nil
		fleet := make([]*cache, 4)
		for i := range fleet {
			fleet[i] = instance(tb, server, cfg)
		}
		rig.Fill(tb, fleet[0], keys)
		rig.Pace(int(lifetimes*lifetime/every), every, func(int) {
			for i := range keys * len(fleet) {
				rig.Must(tb, read(fleet[i/keys], i%keys))
			}
		})
		var stale, loads uint64
		for _, c := range fleet {
			stale, loads = stale+c.Stats().StaleAnswers, loads+c.Stats().Loads
		}
		return rig.Figures{"stale-reads": float64(stale), "loads/key/lifetime": float64(loads-keys) / keys / lifetimes}
	})
}

// BenchmarkTickRead is the reads that never wait, on a Shared cache that holds the value.
func BenchmarkTickRead(b *testing.B) {
	open := func(b *testing.B) *cache {
		cfg := rig.Config[string](new(rig.Database))
		cfg.Shared = true
		c := instance(b, rig.Redis(b), cfg)
		rig.Fill(b, c, 1000)
		return c
	}
	requests := rig.HotKey[string]()
	b.Run("with=TryGet", func(b *testing.B) {
		c := open(b)
		rig.Rate(b, 1, rig.HitPass, rig.Reads(requests, func(key string) (*rig.Player, error) { return held(c.TryGet(key)) }))
	})
	b.Run("with=Pin", func(b *testing.B) {
		pinned, err := open(b).Pin(bg, requests[0].Key)
		rig.Must(b, err)
		rig.Rate(b, 1, rig.HitPass, rig.Reads(requests, func(string) (*rig.Player, error) { return held(pinned.Value()) }))
	})
}

func held(p *rig.Player, ok bool) (*rig.Player, error) {
	if !ok {
		return nil, errNotHeld
	}
	return p, nil
}

// BenchmarkTickInOutage runs 60 Hz for 2 s from the moment that Redis hangs, with a 200 ms loader.
// Each tick reads a pinned value, and tries 10 held keys and 10 cold ones.
func BenchmarkTickInOutage(b *testing.B) {
	const tried = 10
	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		server, cfg := rig.Redis(tb), rig.Config[string](&rig.Database{Delay: 200 * time.Millisecond})
		cfg.Shared, cfg.MaxLoads = true, 256
		c := rig.New(tb, rig.Open(tb, tier.Options{Redis: rig.Dial(tb, server)}), cfg)
		rig.Fill(tb, c, tried)
		pinned, err := c.Pin(bg, key(0))
		rig.Must(tb, err)
		hang(tb, server)

		var ticks []time.Duration
		rig.Pace(120, time.Second/60, func(tick int) {
			ticks = append(ticks, rig.Timed(tb, func() error {
				for id := range tried {
					if p, ok := c.TryGet(key(id)); ok && p.ID != int64(id) {
						return rig.Check(int64(id), p, nil)
					}
					if _, ok := c.TryGet(key((tick+1)*tried + id)); ok {
						return errors.New("a cold key was held")
					}
				}
				p, _ := pinned.Value()
				return rig.Check(0, p, nil)
			}))
		})
		return rig.Figures{"p50-us": rig.Us(rig.Quantile(ticks, 0.5)), "max-us": rig.Us(rig.Quantile(ticks, 1))}
	})
}
