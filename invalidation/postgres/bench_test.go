package postgres_test

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/postgres"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// scripts/bench-feeds also compiles this file in the last release.

// rig is a server with a table of players, and a real cache.
type rig struct {
	*feedtest.Bench
	*WithT
	conn *pgx.Conn
}

func newRig(b *testing.B, settings ...string) *rig {
	r := &rig{Bench: feedtest.NewBench(b), WithT: NewWithT(b)}
	var err error
	server, err = testenv.StartPostgres(settings...)
	r.Expect(err).NotTo(HaveOccurred())
	b.Cleanup(server.Stop)
	r.conn, err = pgx.Connect(bg, urlOf("postgres"))
	r.Expect(err).NotTo(HaveOccurred())
	b.Cleanup(func() { _ = r.conn.Close(bg) })
	r.execute(fmt.Sprintf(`CREATE SCHEMA game; CREATE TABLE game.players (id int PRIMARY KEY, gold int DEFAULT 0);
		INSERT INTO game.players SELECT generate_series(1, %d)`, feedtest.Rows))
	return r
}

func (r *rig) execute(sql string, args ...any) {
	r.Expect(r.conn.Exec(bg, sql, args...)).Error().NotTo(HaveOccurred())
}

func (r *rig) follow(ctx context.Context, f *feed.Feed) error {
	return postgres.Follow(ctx, f, postgres.Options{Redis: r.Redis, URL: urlOf("postgres"), Logger: slog.New(slog.DiscardHandler)})
}

// lead follows until stop, and returns after the opening clear.
func (r *rig) lead(f *feed.Feed) (stop func()) {
	ctx, cancel := context.WithCancel(bg)
	done := make(chan error, 1)
	go func() { done <- r.follow(ctx, f) }()
	r.Eventually(f.Stats, Patience).Should(ConsistOf(HaveField("Following", true)))
	return func() {
		cancel()
		r.Expect(<-done).To(Succeed())
	}
}

// BenchmarkBacklog applies 20,000 transactions of one row each.
func BenchmarkBacklog(b *testing.B) {
	r := newRig(b)
	r.lead(r.Feed)()
	r.Run(func() {
		for id := 1; id <= feedtest.Rows; id++ {
			r.execute("UPDATE game.players SET gold = gold + 1 WHERE id = $1", id)
		}
	}, func(ctx context.Context) error { return r.follow(ctx, r.Feed) })
}

// BenchmarkCommit times one commit, from sending its statement until the cache's Delete has returned.
func BenchmarkCommit(b *testing.B) {
	r := newRig(b)
	defer r.lead(r.Feed)()
	var times []time.Duration
	for b.Loop() {
		before, began := r.Deleted(), time.Now()
		r.execute("UPDATE game.players SET gold = gold + 1 WHERE id = 1")
		r.Eventually(r.Deleted, Patience, 100*time.Microsecond).Should(BeNumerically(">", before))
		times = append(times, time.Since(began))
	}
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(times[len(times)*99/100].Seconds()*1000, "p99-ms")
}

// BenchmarkBehindBulk times a commit that follows one of 100,000 rows, from its return until Get has the new value;
// and until the bulk's last row has it too.
func BenchmarkBehindBulk(b *testing.B) {
	const bulk, lone = 100_000, 0
	r := newRig(b)
	r.execute("TRUNCATE game.players")
	r.execute("INSERT INTO game.players SELECT generate_series(0, $1::int)", bulk)
	var version atomic.Int64
	cache, err := feedtest.NewInstance(r.Direct, func(context.Context, int) (int, error) { return int(version.Load()), nil })
	r.Expect(err).NotTo(HaveOccurred())
	defer cache.Stop()
	f, err := feed.New(feed.Table(cache, "game.players", "id"))
	r.Expect(err).NotTo(HaveOccurred())
	defer r.lead(f)()
	await := func(id int) {
		r.Eventually(cache.Get, Patience, 2*time.Millisecond).WithArguments(bg, id).Should(BeEquivalentTo(version.Load()))
	}
	var unseen, all time.Duration
	for b.Loop() {
		await(lone)
		version.Add(1)
		rows := f.Stats()[0].Rows
		r.execute("UPDATE game.players SET gold = gold + 1 WHERE id <> $1", lone)
		r.execute("UPDATE game.players SET gold = gold + 1 WHERE id = $1", lone)
		began := time.Now()
		await(lone)
		unseen += time.Since(began)
		r.Eventually(f.Stats, Patience, 2*time.Millisecond).Should(ConsistOf(HaveField("Rows", rows+bulk+1)))
		all += time.Since(began)
	}
	b.ReportMetric(unseen.Seconds()*1000/float64(b.N), "unseen-ms")
	b.ReportMetric(all.Seconds()*1000/float64(b.N), "bulk-ms")
}

// forgetful is a cache that only counts, so that the memory measured is the follower's.
type forgetful struct{ deleted atomic.Int64 }

func (*forgetful) Name() string                { return "players" }
func (*forgetful) Clear(context.Context) error { return nil }
func (f *forgetful) Delete(_ context.Context, ids ...int) error {
	f.deleted.Add(int64(len(ids)))
	return nil
}

// BenchmarkLargeTransaction reports the largest heap seen during one transaction of a million rows.
func BenchmarkLargeTransaction(b *testing.B) {
	const rows = 1_000_000
	r, cache := newRig(b), &forgetful{}
	f, err := feed.New(feed.Table(cache, "game.players", "id"))
	r.Expect(err).NotTo(HaveOccurred())
	defer r.lead(f)()
	var peak uint64
	for round := int64(1); b.Loop(); round++ {
		r.execute("INSERT INTO game.players SELECT $1::int + generate_series(1, $2::int)", round*rows, rows)
		r.Eventually(func() int64 {
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			peak = max(peak, memory.HeapAlloc)
			return cache.deleted.Load()
		}, Patience, 10*time.Millisecond).Should(Equal(round * rows))
	}
	b.ReportMetric(float64(peak)/1e6, "peak-heap-MB")
}
