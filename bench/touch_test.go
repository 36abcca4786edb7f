package bench

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bench/internal/rig"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// BenchmarkTouch times a write that touches its keys in one Delete, in PINGs on a slow link. It then counts
// the loads of each key on two instances, over longer than a mark that was not lifted would last.
func BenchmarkTouch(b *testing.B) {
	for _, n := range []int{1, 100} {
		b.Run(fmt.Sprint("keys=", n), func(b *testing.B) {
			server, keys := rig.Redis(b), rig.Keys[string](0, n)
			link, err := server.NewLink()
			rig.Must(b, err)
			b.Cleanup(link.Close)
			pinger, client := link.Client(), rig.Connect(b, link.Client())
			cfg := named("wallet", &rig.Database{})
			cfg.LoadMany = nil
			writer, reader := rig.New(b, client, cfg), instance(b, server, cfg)
			write := func() error {
				return client.Update(bg, func(ctx context.Context) error { return writer.Delete(ctx, keys...) })
			}
			rig.Must(b, write()) // loads the scripts
			rig.Must(b, pinger.Ping(bg).Err())
			link.Delay(testenv.All, 20*time.Millisecond)
			rig.Repeat(b, func(tb testing.TB) rig.Figures {
				ping := rig.Timed(tb, func() error { return pinger.Ping(bg).Err() })
				took, before := rig.Timed(tb, write), writer.Stats().Loads+reader.Stats().Loads
				for end := time.Now().Add(6 * time.Second); time.Now().Before(end); time.Sleep(time.Second) {
					for _, c := range []*cache{reader, writer} {
						_, err := c.GetMany(bg, keys)
						rig.Must(tb, err)
					}
				}
				loads := writer.Stats().Loads + reader.Stats().Loads - before
				return rig.Figures{"trips": float64(took) / float64(ping), "loads/key": float64(loads) / float64(n)}
			})
		})
	}
}

// BenchmarkHitBesideWrite is a Shared hit outside any write: while none runs in the process, and while one does.
func BenchmarkHitBesideWrite(b *testing.B) {
	const entries = 1000
	cfg := rig.Config[string](new(rig.Database))
	cfg.Shared = true
	client := rig.Connect(b, rig.Dial(b, rig.Redis(b)))
	c := rig.New(b, client, cfg)
	rig.Fill(b, c, entries)
	work := rig.Reads(rig.Zipf[string](entries), getter(c))
	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		const hits = 5_000_000
		timed := func() float64 { return float64(rig.Spread(tb, rig.AllCores(), 0, hits, work)) / hits }
		figures := rig.Figures{"alone-ns": timed()}
		rig.Must(tb, client.Update(bg, func(ctx context.Context) error {
			err := c.Delete(ctx, key(entries))
			figures["beside-ns"] = timed()
			return err
		}))
		figures["ratio"] = figures["beside-ns"] / figures["alone-ns"]
		return figures
	})
}
