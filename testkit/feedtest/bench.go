package feedtest

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/feed"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// Rows is how many rows a benchmark changes at a time: the ids 1 to Rows.
const Rows = 20_000

// Bench measures a feed with a real cache, and counts all the Redis round trips of both.
type Bench struct {
	// Feed has a rule for game.players, and Redis is the client to run it with.
	Feed  *feed.Feed
	Redis redis.UniversalClient
	// Direct is a client whose traffic is not counted.
	Direct redis.UniversalClient

	b        *testing.B
	link     *testenv.Link
	instance *Instance
	version  atomic.Int64
	deleted  atomic.Int64
}

type counting struct {
	feed.Cache[int]
	deleted *atomic.Int64
}

func (c counting) Delete(ctx context.Context, ids ...int) error {
	err := c.Cache.Delete(ctx, ids...)
	if err == nil {
		c.deleted.Add(int64(len(ids)))
	}
	return err
}

// NewBench starts a Redis and an instance that last as long as b.
func NewBench(b *testing.B) *Bench {
	g, m := gomega.NewWithT(b), &Bench{b: b}
	topo, err := testenv.Start(testenv.Standalone)
	g.Expect(err).NotTo(gomega.HaveOccurred())
	b.Cleanup(topo.Stop)
	m.link, err = topo.NewLink()
	g.Expect(err).NotTo(gomega.HaveOccurred())
	b.Cleanup(m.link.Close)
	m.Redis, m.Direct = m.link.Client(), topo.Client
	m.instance, err = NewInstance(m.Redis, func(context.Context, int) (int, error) { return int(m.version.Load()), nil })
	g.Expect(err).NotTo(gomega.HaveOccurred())
	b.Cleanup(m.instance.Stop)
	m.Feed, err = feed.New(feed.Table(counting{m.instance, &m.deleted}, "game.players", "id"))
	g.Expect(err).NotTo(gomega.HaveOccurred())
	return m
}

// Deleted counts the keys that have been invalidated.
func (m *Bench) Deleted() int64 { return m.deleted.Load() }

// Run times the feed from its start until it has applied the backlog that write leaves.
func (m *Bench) Run(write func(), run func(context.Context) error) {
	b, g := m.b, gomega.NewWithT(m.b)
	expectCurrent := func() {
		for id := 1; id <= Rows; id += 97 {
			g.Expect(m.instance.Get(b.Context(), id)).To(gomega.BeEquivalentTo(m.version.Load()))
		}
	}
	b.StopTimer()
	b.ResetTimer()
	expectCurrent()
	trips := 0
	for range b.N {
		m.version.Add(1)
		m.deleted.Store(0)
		write()
		before := m.link.Traffic().RoundTrips
		ctx, cancel := context.WithCancel(b.Context())
		done := make(chan error, 1)

		b.StartTimer()
		go func() { done <- run(ctx) }()
		g.Eventually(m.deleted.Load, Patience, time.Millisecond).Should(gomega.BeEquivalentTo(Rows))
		b.StopTimer()

		time.Sleep(100 * time.Millisecond) // for the last acknowledgement
		cancel()
		g.Expect(<-done).To(gomega.Succeed())
		trips += m.link.Traffic().RoundTrips - before
		expectCurrent()
	}
	b.ReportMetric(float64(trips)/float64(b.N), "round-trips/op")
	b.ReportMetric(float64(Rows*b.N)/b.Elapsed().Seconds(), "rows/s")
	g.Expect(trips/b.N).To(gomega.BeNumerically("<", Rows/20), "rows must share round trips")
}
