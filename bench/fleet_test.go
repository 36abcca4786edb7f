package bench

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bench/internal/rig"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// listeners is the size of the large fleet. Those that are not Clients are bare subscribers, which
// cost Redis as much for each message, and leave it more of the processors.
const listeners = 1000

const bus = "tier:#bus:0"

// largeFleet is a Redis, one process of Clients, and one of bare subscribers.
type largeFleet struct {
	server        *testenv.Server
	clients, bare process
}

// startLargeFleet has each listener note when the first timed keys reach it.
func startLargeFleet(tb testing.TB, p program, clients, timed int) largeFleet {
	server := rig.Redis(tb)
	f := largeFleet{
		server:  server,
		clients: p.start(tb, server, flags{"clients": clients, "timed": timed}),
		bare:    p.start(tb, server, flags{"bare": listeners - clients, "timed": timed}),
	}
	rig.Await(tb, "all the listeners", func() bool { return server.Client.PubSubNumSub(bg, bus).Val()[bus] == listeners })
	time.Sleep(time.Second) // for every Client's heartbeat to have seen the whole fleet
	return f
}

// cpu is the processor time that each process has used, in microseconds.
func (f largeFleet) cpu(tb testing.TB) rig.Figures {
	return rig.Figures{"redis": rig.RedisCPU(tb, f.server), "clients": f.clients.number("cpu") / 1e3, "bare": f.bare.number("cpu") / 1e3}
}

// writers are callers, spread over the first few of some Clients. Concurrent Deletes of one Client
// share a script and a log entry, so with one caller each nothing is shared.
type writers struct{ clients, writing, callers int }

func (w writers) String() string {
	return fmt.Sprintf("clients=%d/writing=%d/callers=%d", w.clients, w.writing, w.callers)
}

// flood deletes until either limit is reached and these Clients have heard it all, and returns the count.
func (w writers) flood(p process, writes int, d time.Duration) float64 {
	return p.number("flood", w.writing, w.callers, writes, int(d))
}

// BenchmarkFleetWrites is the most Deletes a second that a fleet of 1,000 listeners makes and hears,
// with the processor time for each in Redis, in all the Clients, and in all the bare subscribers.
//
// Every Client applies every write, so on a small machine 256 of them, and not Redis, may set the rate.
// With 16 there is a sixteenth of that work, and each write is still a script of its own. But fewer
// are in flight, so Redis sends fewer messages with each system call, which costs the release most.
func BenchmarkFleetWrites(b *testing.B) {
	v := buildVersions(b)
	for _, w := range []writers{{256, 256, 256}, {16, 16, 16}, {16, 1, 256}} {
		b.Run(w.String(), func(b *testing.B) {
			v.compare(b, 3, func(tb testing.TB, p program) rig.Figures {
				f := startLargeFleet(tb, p, w.clients, 0)
				w.flood(f.clients, w.callers, time.Minute) // opens the connections and loads the scripts

				before, began := f.cpu(tb), time.Now()
				writes := w.flood(f.clients, math.MaxInt, 2*time.Second)
				figures := rig.Figures{"writes/s": writes / time.Since(began).Seconds()}
				for name, used := range f.cpu(tb) {
					figures[name+"-us/write"] = (used - before[name]) / writes
				}
				return figures
			})
		})
	}
}

// BenchmarkFleetDelay is the time from the start of a Delete until the last of 1,000 listeners has read
// its key from a socket. The Clients write in turn, at a steady rate. Where busy-cores is near the
// machine's number, or writes/s is under the rate, the figures are those of a queue.
func BenchmarkFleetDelay(b *testing.B) {
	v := buildVersions(b)
	for _, load := range []struct{ clients, rate int }{{256, 20}, {256, 200}, {256, 2000}, {16, 2000}} {
		b.Run(fmt.Sprintf("clients=%d/rate=%d", load.clients, load.rate), func(b *testing.B) {
			v.compare(b, 1, func(tb testing.TB, p program) rig.Figures { return fleetDelay(tb, p, load.clients, load.rate) })
		})
	}
}

func fleetDelay(tb testing.TB, p program, clients, rate int) rig.Figures {
	warmUp, writes := clients, min(5*rate, 4000)
	f := startLargeFleet(tb, p, clients, warmUp+writes)
	writers{clients, clients, clients}.flood(f.clients, warmUp, time.Minute)

	before, began := f.cpu(tb), time.Now()
	started := f.clients.ask("pace", writes, int(time.Second)/rate)
	took, busy := time.Since(began), 0.0
	for name, used := range f.cpu(tb) {
		busy += (used - before[name]) / rig.Us(took)
	}

	atClients, atBare := f.clients.ask("arrivals")[warmUp:], f.bare.ask("arrivals")[warmUp:]
	delays := make([]time.Duration, writes)
	for i := range delays {
		delays[i] = time.Duration(max(atClients[i], atBare[i]) - started[i])
	}
	return rig.Figures{
		"p50-ms": rig.Ms(rig.Quantile(delays, 0.5)), "p99-ms": rig.Ms(rig.Quantile(delays, 0.99)),
		"writes/s": float64(writes) / took.Seconds(), "busy-cores": busy,
	}
}

// BenchmarkLoneDelete is one Delete at a time among 4 instances that hold the key: the time that it
// takes its caller, and the time from its start until another instance has dropped its copy. Each
// trial has a new Redis and process, so that no lucky placement on the processors lasts.
func BenchmarkLoneDelete(b *testing.B) {
	const warmUp, writes = 20, 100
	buildVersions(b).compare(b, 60, func(tb testing.TB, p program) rig.Figures {
		fleet := p.start(tb, rig.Redis(tb), flags{"clients": 4, "timed": warmUp + 2*writes})
		median := func(command string) float64 {
			return rig.Us(time.Duration(rig.Quantile(fleet.ask(command, writes), 0.5)))
		}
		fleet.ask("time-drops", warmUp)
		return rig.Figures{"delete-us": median("time-deletes"), "dropped-us": median("time-drops")}
	})
}

// BenchmarkLogMemory is what remains of far more Deletes than the log keeps: all of the library's
// bookkeeping in Redis, and the heap gained by an instance that only listens, and by each of the others.
func BenchmarkLogMemory(b *testing.B) {
	v := buildVersions(b)
	for _, load := range []struct{ keyBytes, writes int }{{12, 300_000}, {1000, 40_000}} {
		for _, w := range []writers{{4, 4, 4}, {2, 1, 256}} {
			b.Run(fmt.Sprintf("key-bytes=%d/%v", load.keyBytes, w), func(b *testing.B) {
				writes := load.writes
				if testing.Short() {
					writes /= 10
				}
				v.compare(b, 1, func(tb testing.TB, p program) rig.Figures {
					server := rig.Redis(tb)
					listener := p.start(tb, server, flags{"clients": 1})
					others := p.start(tb, server, flags{"clients": w.clients, "key-bytes": load.keyBytes})
					listenerHeap, othersHeap := listener.number("heap"), others.number("heap")
					w.flood(others, writes, time.Hour)
					listener.ask("hear", writes)
					return rig.Figures{
						"redis-MB":    bookkeepingBytes(tb, server) / 1e6,
						"listener-MB": (listener.number("heap") - listenerHeap) / 1e6,
						"writer-MB":   (others.number("heap") - othersHeap) / float64(w.clients) / 1e6,
					}
				})
			})
		}
	}
}

func bookkeepingBytes(tb testing.TB, server *testenv.Server) (sum float64) {
	for _, key := range bookkeeping(tb, server) {
		bytes, err := server.Client.MemoryUsage(bg, key, 0).Result()
		rig.Must(tb, err)
		sum += float64(bytes)
	}
	return sum
}
