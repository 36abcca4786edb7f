package bench

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bench/internal/rig"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// BenchmarkEntries is a Shared L1 hit on Zipf keys in a large L1, with the heap that it takes. A
// collection of that heap lasts gc-ms, of which the program stands still for gc-pause-us.
func BenchmarkEntries(b *testing.B) {
	for _, entries := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint("entries=", entries), func(b *testing.B) {
			if testing.Short() && entries > 100_000 {
				b.Skip("loading a million entries takes about a minute")
			}
			cfg := rig.Config[string](new(rig.Database))
			cfg.Shared, cfg.L1Entries = true, entries
			empty := rig.Heap()
			c := instance(b, rig.Redis(b), cfg)
			rig.Fill(b, c, entries)
			heap := rig.Heap() - empty

			const collections = 3
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			began := time.Now()
			for range collections {
				runtime.GC()
			}
			collecting := time.Since(began)
			runtime.ReadMemStats(&after)

			requests := rig.Zipf[string](entries)
			work := rig.Reads(requests, getter(c))
			rig.Spread(b, rig.AllCores(), 0, len(requests), work)
			check := allL1Hits(b, c)
			ops, _ := rig.Rate(b, rig.AllCores(), rig.HitPass, work)
			check(ops)
			b.ReportMetric(heap/1e6, "heap-MB")
			b.ReportMetric(rig.Ms(collecting/collections), "gc-ms")
			b.ReportMetric(rig.Us(time.Duration(after.PauseTotalNs-before.PauseTotalNs)/collections), "gc-pause-us")
		})
	}
}

// BenchmarkInstances counts what a whole fleet sends to Redis and hears on the bus: in a second
// when idle, and for one Delete beyond that.
func BenchmarkInstances(b *testing.B) {
	for _, n := range []int{4, 16, 64} {
		b.Run(fmt.Sprintf("instances=%d/mode=plain", n), func(b *testing.B) { fleetTraffic(b, n, false) })
		b.Run(fmt.Sprintf("instances=%d/mode=strong", n), func(b *testing.B) { fleetTraffic(b, n, true) })
	}
}

func fleetTraffic(b *testing.B, n int, strong bool) {
	const writes = 200
	server, cfg := rig.Redis(b), rig.Config[string](new(rig.Database))
	cfg.Strong = strong
	fleet, links := make([]*cache, n), make([]*testenv.Link, n)
	for i := range n {
		fleet[i], links[i] = counted(b, server, cfg)
		rig.Must(b, read(fleet[i], 0))
	}
	total := func() (commands, busBytes float64) {
		for _, link := range links {
			t := link.Traffic()
			commands, busBytes = commands+float64(t.Commands), busBytes+float64(t.MessageBytes)
		}
		return commands, busBytes
	}
	during := func(do func()) (commands, busBytes, seconds float64) {
		commandsBefore, bytesBefore := total()
		began := time.Now()
		do()
		commands, busBytes = total()
		return commands - commandsBefore, busBytes - bytesBefore, time.Since(began).Seconds()
	}

	rig.Repeat(b, func(tb testing.TB) rig.Figures {
		idleCommands, idleBytes, idle := during(func() { time.Sleep(2 * time.Second) })
		listener := fleet[n-1]
		heard := listener.Stats().InvalidationsHeard
		commands, busBytes, busy := during(func() {
			for id := range writes {
				rig.Must(tb, fleet[0].Delete(bg, key(id)))
			}
			for _, c := range fleet[1:] {
				rig.Await(tb, "every instance to hear every write", func() bool { return c.Stats().InvalidationsHeard >= heard+writes })
			}
		})
		return rig.Figures{
			"idle-commands/s": idleCommands / idle, "commands/write": (commands - idleCommands*busy/idle) / writes,
			"idle-bus-B/s": idleBytes / idle, "bus-B/write": (busBytes - idleBytes*busy/idle) / writes,
		}
	})
}
