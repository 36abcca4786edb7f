package bench

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bench/internal/rig"
	"github.com/tiercache/tiercache/tier"
)

func guildTag(_ string, p *rig.Player) []string { return []string{p.Guild} }

// BenchmarkDeleteTags deletes a tag that 10 or 10,000 entries carry. Each deletion has a tag of
// its own, which is on live entries in both tiers.
func BenchmarkDeleteTags(b *testing.B) {
	const tags = 5
	for _, entries := range []int{10, 10_000} {
		b.Run(fmt.Sprint("entries=", entries), func(b *testing.B) {
			cfg := rig.Config[string](new(rig.Database))
			cfg.L1Entries = 2 * tags * entries
			cfg.Tags = func(_ string, p *rig.Player) []string { return []string{strconv.Itoa(int(p.ID) % tags)} }
			client := rig.Connect(b, rig.Dial(b, rig.Redis(b)))
			c := rig.New(b, client, cfg)
			rig.Repeat(b, func(tb testing.TB) rig.Figures {
				rig.Fill(tb, c, tags*entries)
				times := make([]time.Duration, tags)
				for tag := range tags {
					rig.Must(tb, readFrom(c, tag, tier.SourceL1))
					times[tag] = rig.Timed(tb, func() error { return client.DeleteTags(bg, strconv.Itoa(tag)) })
					rig.Must(tb, readFrom(c, tag, tier.SourceLoader))
				}
				return rig.Figures{"p50-us": rig.Us(rig.Quantile(times, 0.5))}
			})
		})
	}
}

// BenchmarkTagChurn deletes a million distinct tags, and reports the bookkeeping after half of them
// and after all. With that full, it deletes 1,000 more a second for 3 s while reading other tags' entries.
func BenchmarkTagChurn(b *testing.B) {
	const deletions, batch, players, steady = 1_000_000, 500, 1000, 3000
	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		server, cfg := rig.Redis(tb), rig.Config[string](new(rig.Database))
		cfg.Tags = guildTag
		client := rig.Connect(tb, rig.Dial(tb, server))
		c := rig.New(tb, client, cfg)
		next := 0
		deleteTags := func(n int) {
			tags := make([]string, n)
			for i := range tags {
				tags[i] = "match-" + strconv.Itoa(next+i)
			}
			next += n
			rig.Must(tb, client.DeleteTags(bg, tags...))
		}

		figures, before := rig.Figures{}, rig.Heap()
		for _, stage := range []string{"half-", ""} {
			for range deletions / 2 / batch {
				deleteTags(batch)
			}
			control, err := server.Client.MemoryUsage(bg, "tier:#control", 1000).Result()
			rig.Must(tb, err)
			figures[stage+"redis-MB"], figures[stage+"heap-MB"] = float64(control)/1e6, (rig.Heap()-before)/1e6
		}

		rig.Fill(tb, c, players)
		hits := c.Stats().L1Hits
		rig.Pace(steady, time.Millisecond, func(i int) {
			deleteTags(1)
			rig.Must(tb, read(c, i%players))
		})
		figures["L1-hit-%"] = 100 * float64(c.Stats().L1Hits-hits) / steady
		return figures
	})
}
