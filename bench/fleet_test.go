package bench

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/bench/internal/rig"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// BenchmarkFleetWrites is the rate of Deletes by 256 concurrent writers, each timed until every Client
// has heard it. The writers are on one instance, or spread over 16 or over 256. Listeners beyond the
// Clients are bare subscribers, which cost Redis as much, and leave it more of the processors.
func BenchmarkFleetWrites(b *testing.B) {
	for _, f := range []writingFleet{{256, 256, 1}, {256, 16, 1}, {256, 256, 256}, {1000, 256, 1}, {1000, 16, 16}, {1000, 256, 256}} {
		b.Run(fmt.Sprintf("listeners=%d/clients=%d/writing=%d", f.listeners, f.clients, f.writing), f.measure)
	}
}

type writingFleet struct{ listeners, clients, writing int }

func (f writingFleet) measure(b *testing.B) {
	// In a longer pass the listeners can fall so far behind that they take the bus for dead, and reconnect.
	const writers, pass = 256, 256
	server, caches := rig.Redis(b), make([]*cache, f.clients)
	for i := range caches {
		// Hundreds of instances share the processors, so one may wait seconds for its turn.
		client := rig.Open(b, tier.Options{Redis: rig.Dial(b, server), RedisTimeout: 10 * time.Second})
		caches[i] = rig.New(b, client, rig.Config[string](new(rig.Database)))
	}
	channels := busChannels(b, server, f.clients)
	if len(channels) == 0 {
		b.Fatal("no channel is heard by every Client")
	}
	for range f.listeners - f.clients {
		subscribe(b, server, channels)
	}
	allListen := func() bool { return len(busChannels(b, server, f.listeners)) == len(channels) }
	rig.Await(b, "the subscribers", allListen)

	cpu, writes := rig.RedisCPU(b, server), 0
	for b.Loop() {
		rig.Spread(b, writers, writes, pass, rig.Each(func(i int) error {
			return caches[i%f.writing].Delete(rig.Ctx, rig.KeyOf[string](int64(i)))
		}))
		writes += pass
		for _, c := range caches {
			rig.Await(b, "every instance to hear every write", func() bool {
				s := c.Stats()
				return s.InvalidationsSent+s.InvalidationsHeard >= uint64(writes)
			})
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(writes)/b.Elapsed().Seconds(), "writes/s")
	b.ReportMetric((rig.RedisCPU(b, server)-cpu)/float64(writes), "redis-us/write")
	if !allListen() {
		b.Fatal("Redis dropped a listener")
	}
}

// busChannels returns the channels that have that many subscribers.
func busChannels(tb testing.TB, server *testenv.Server, subscribers int) (channels []string) {
	all, err := server.Client.PubSubChannels(rig.Ctx, "*").Result()
	rig.Must(tb, err)
	counts, err := server.Client.PubSubNumSub(rig.Ctx, all...).Result()
	rig.Must(tb, err)
	for channel, n := range counts {
		if n == int64(subscribers) {
			channels = append(channels, channel)
		}
	}
	return channels
}

// subscribe adds a listener that discards what it hears.
func subscribe(tb testing.TB, server *testenv.Server, channels []string) {
	conn, err := net.Dial("tcp", server.Addr)
	rig.Must(tb, err)
	tb.Cleanup(func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "SUBSCRIBE %s\r\n", strings.Join(channels, " "))
	rig.Must(tb, err)
	go func() { _, _ = io.Copy(io.Discard, conn) }()
}
