package bench

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/bench/internal/rig"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// BenchmarkStrongReadAfterWrite plays 100,000 rounds of an Update on one instance and then a Get on
// another, which holds the old value in L1. 100 players do so side by side.
func BenchmarkStrongReadAfterWrite(b *testing.B) {
	const players, rounds = 100, 100_000
	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		server, db := rig.Redis(tb), &rig.Database{Versions: make([]atomic.Int64, players)}
		cfg := rig.Config[string](db)
		cfg.Strong = true
		writer, reader := instance(tb, server, cfg), instance(tb, server, cfg)
		rig.Must(tb, writer.Delete(bg, key(0))) // the first write waits for a new roster to settle
		rig.Fill(tb, reader, players)

		var old, armed atomic.Int64
		took := rig.Burst(tb, players, func(id int) error {
			for range rounds / players {
				for range 5 { // the last round's read need not have left a copy
					if readFrom(reader, id, tier.SourceL1) == nil {
						armed.Add(1)
						break
					}
				}
				if err := writer.Update(bg, key(id), levelUp(db, id)); err != nil {
					return err
				}
				p, err := reader.Get(bg, key(id))
				if err := rig.Check(int64(id), p, err); err != nil {
					return err
				}
				if p.Version != db.Versions[id].Load() {
					old.Add(1)
				}
			}
			return nil
		})
		if old.Load() > 0 || armed.Load() < rounds*9/10 {
			tb.Fatalf("%d old reads in %d rounds, of which %d began with a copy in L1", old.Load(), rounds, armed.Load())
		}
		return rig.Figures{"old-reads": float64(old.Load()), "rounds": rounds, "held-in-L1-%": 100 * float64(armed.Load()) / rounds, "rounds/s": rounds / took.Seconds()}
	})
}

func levelUp(db *rig.Database, id int) func(context.Context) error {
	return func(context.Context) error {
		db.Versions[id].Add(1)
		return nil
	}
}

// BenchmarkUpdate updates a key that 8 instances hold in L1. round-trips is the median time over
// that of a PING. On loopback that is mostly the other instances' share of the same cores, so it is
// also measured with a delay on every link.
func BenchmarkUpdate(b *testing.B) {
	for _, delay := range []time.Duration{0, time.Millisecond} {
		b.Run(fmt.Sprint("delay=", delay, "/mode=plain"), func(b *testing.B) { update(b, false, delay) })
		b.Run(fmt.Sprint("delay=", delay, "/mode=strong"), func(b *testing.B) { update(b, true, delay) })
	}
}

func update(b *testing.B, strong bool, delay time.Duration) {
	server, db := rig.Redis(b), &rig.Database{Versions: make([]atomic.Int64, 1)}
	dial := func() redis.UniversalClient {
		if delay == 0 {
			return rig.Dial(b, server)
		}
		link, err := server.NewLink()
		rig.Must(b, err)
		b.Cleanup(link.Close)
		link.Delay(testenv.All, delay)
		return link.Client()
	}
	pinger := dial()
	cfg := rig.Config[string](db)
	cfg.Strong = strong
	fleet := make([]*cache, 8)
	for i := range fleet {
		fleet[i] = rig.New(b, rig.Connect(b, dial()), cfg)
	}
	rig.Must(b, fleet[0].Delete(bg, key(0))) // the first write waits for a new roster to settle

	var updates, pings []time.Duration
	for b.Loop() {
		updates = append(updates, rig.Timed(b, func() error { return fleet[0].Update(bg, key(0), levelUp(db, 0)) }))
		for _, c := range fleet {
			rig.Await(b, "the new value", func() bool {
				p, err := c.Get(bg, key(0))
				rig.Must(b, rig.Check(0, p, err))
				current := p.Version == db.Versions[0].Load()
				if strong && !current {
					b.Fatal("an old read")
				}
				return current
			})
		}
		pings = append(pings, rig.Timed(b, func() error { return pinger.Ping(bg).Err() }))
	}
	median, ping := rig.Quantile(updates, 0.5), rig.Quantile(pings, 0.5)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(rig.Us(median), "p50-us")
	b.ReportMetric(rig.Us(rig.Quantile(updates, 0.99)), "p99-us")
	b.ReportMetric(rig.Us(ping), "ping-us")
	b.ReportMetric(float64(median)/float64(ping), "round-trips")
}
