package postgres_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
)

// member is an instance on a rig, whose every player has the rig's version as gold.
type member struct {
	*feedtest.Instance
	*feed.Feed
	loads atomic.Int64
}

// join returns once the instance's feed is ready. The first is the active one.
func (r *rig) join(b *testing.B, version *atomic.Int64, ignored ...string) *member {
	m := &member{}
	var err error
	m.Instance, err = feedtest.NewInstance(r.Redis, func(context.Context, int) (int, error) {
		m.loads.Add(1)
		return int(version.Load()), nil
	})
	r.Expect(err).NotTo(HaveOccurred())
	b.Cleanup(m.Stop)
	rule := feed.Table(m.Instance, "game.players", "id")
	if ignored != nil {
		rule = rule.Ignore(ignored...)
	}
	m.Feed, err = feed.New(rule)
	r.Expect(err).NotTo(HaveOccurred())
	go func() { _ = r.follow(bg, m.Feed) }() // Sync returns its error
	r.Expect(m.Sync(bg)).To(Succeed())
	return m
}

// BenchmarkSync times a commit and Sync, on the active instance and on one that stands by.
func BenchmarkSync(b *testing.B) {
	var version atomic.Int64
	r := newRig(b)
	for _, role := range []string{"active", "standby"} {
		m := r.join(b, &version)
		b.Run(role, func(b *testing.B) {
			var times []time.Duration
			for b.Loop() {
				gold, began := version.Add(1), time.Now()
				r.execute("UPDATE game.players SET gold = gold + 1 WHERE id = 1")
				r.Expect(m.Sync(bg)).To(Succeed())
				times = append(times, time.Since(began))
				r.Expect(m.Get(bg, 1)).To(BeEquivalentTo(gold))
			}
			slices.Sort(times)
			b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
			b.ReportMetric(times[len(times)*99/100].Seconds()*1000, "p99-ms")
		})
	}
}

// BenchmarkSyncShared has 256 callers on two instances, and counts every statement that the follower makes meanwhile.
func BenchmarkSyncShared(b *testing.B) {
	const callers, write = 256, "UPDATE game.players SET gold = gold + 1 WHERE id = $1"
	var version atomic.Int64
	r := newRig(b, "shared_preload_libraries=pg_stat_statements")
	r.execute("CREATE EXTENSION pg_stat_statements")
	fleet := []*member{r.join(b, &version), r.join(b, &version)}
	pool, err := pgxpool.New(bg, urlOf("postgres")+"&pool_max_conns=16")
	r.Expect(err).NotTo(HaveOccurred())
	defer pool.Close()

	for name, commit := range map[string]func(id int){
		"alone":        func(int) {},
		"after-commit": func(id int) { r.Expect(pool.Exec(bg, write, id)).Error().NotTo(HaveOccurred()) },
	} {
		b.Run(name, func(b *testing.B) {
			r.execute("SELECT pg_stat_statements_reset()")
			var calls atomic.Int64
			var running sync.WaitGroup
			for caller := range callers {
				running.Go(func() {
					for calls.Add(1) <= int64(b.N) {
						commit(caller + 1)
						r.Expect(fleet[caller%2].Sync(bg)).To(Succeed())
					}
				})
			}
			running.Wait()
			var statements float64
			r.Expect(r.conn.QueryRow(bg, "SELECT sum(calls)::float FROM pg_stat_statements WHERE query <> $1", write).Scan(&statements)).To(Succeed())
			b.ReportMetric(float64(b.N)/statements, "calls/statement")
		})
	}
}

// BenchmarkIgnored commits 10,000 updates of an ignored column, and reads each row afterwards.
func BenchmarkIgnored(b *testing.B) {
	const updates, rows = 10_000, 1000
	r := newRig(b)
	r.execute("ALTER TABLE game.players ADD last_seen timestamptz, REPLICA IDENTITY FULL")
	m := r.join(b, new(atomic.Int64), "last_seen")
	readAll := func() {
		for id := 1; id <= rows; id++ {
			r.Expect(m.Get(bg, id)).To(BeZero())
		}
	}
	readAll()
	loads, sent, seen := m.loads.Load(), m.Instance.Stats().InvalidationsSent, m.Feed.Stats()[0].Rows
	for b.Loop() {
		for i := range updates {
			r.execute("UPDATE game.players SET last_seen = now() WHERE id = $1", 1+i%rows)
		}
		r.Expect(m.Sync(bg)).To(Succeed())
		readAll()
	}
	r.Expect(m.Feed.Stats()[0].Rows-seen).To(BeEquivalentTo(updates*b.N), "the feed must have read them")
	b.ReportMetric(float64(m.Instance.Stats().InvalidationsSent-sent), "invalidations")
	b.ReportMetric(float64(m.loads.Load()-loads), "loads")
}
