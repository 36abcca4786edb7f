package bench

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/bench/internal/rig"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// faultKeys is how many keys each of three instances holds when the fault comes.
const faultKeys = 10_000

// faultFleet is three warm instances over one versioned database.
type faultFleet struct {
	testing.TB
	redis   *testenv.Topology
	clients []*tier.Client
	caches  []*tier.Cache[int, int64]
	rows    [faultKeys]atomic.Int64
	loads   atomic.Int64
}

func (f *faultFleet) add(version int) {
	client := rig.Open(f, tier.Options{Redis: f.dial(), RedisTimeout: time.Second, Logger: slog.New(slog.DiscardHandler)})
	f.clients, f.caches = append(f.clients, client), append(f.caches, rig.New(f, client, tier.Config[int, int64]{
		Name: "row", Version: version, L1TTL: time.Second, RefreshAfter: 30 * time.Minute, L2TTL: time.Hour, L1Entries: 2 * faultKeys,
		LoadMany: func(_ context.Context, ids []int) (map[int]int64, error) {
			f.loads.Add(int64(len(ids)))
			rows := make(map[int]int64, len(ids))
			for _, id := range ids {
				rows[id] = f.rows[id].Load()
			}
			return rows, nil
		},
	}))
}

func (f *faultFleet) dial() redis.UniversalClient {
	client := f.redis.NewClient()
	f.Cleanup(func() { _ = client.Close() })
	return client
}

// read has every instance read every key, at least once and for at least d, and fails on an old value.
func (f *faultFleet) read(d time.Duration) {
	ids := make([]int, faultKeys)
	for id := range ids {
		ids[id] = id
	}
	for end, more := time.Now().Add(d), true; more; time.Sleep(100 * time.Millisecond) {
		more = time.Now().Before(end)
		for _, c := range f.caches {
			rows, err := c.GetMany(bg, ids)
			rig.Must(f, err)
			for _, id := range ids {
				if rows[id] != f.rows[id].Load() {
					f.Fatalf("row %d is old", id)
				}
			}
		}
	}
}

func (f *faultFleet) awaitHealth() {
	rig.Await(f, "health", func() bool {
		return !slices.ContainsFunc(f.clients, func(c *tier.Client) bool { s := c.Stats(); return !s.BusUp || len(s.MastersDown) > 0 })
	})
}

const firstRow = "tier:row:0"

// lose changes the first row between two steps that make Redis forget that.
func (f *faultFleet) lose(goBack func() error) {
	f.rows[0].Add(1)
	rig.Must(f, f.caches[0].Delete(bg, 0))
	time.Sleep(100 * time.Millisecond)
	rig.Must(f, goBack())
	time.Sleep(3 * time.Second)
	f.awaitHealth()
}

func (f *faultFleet) evictBookkeeping() {
	var keys []string
	for _, master := range f.redis.Masters() {
		keys = append(keys, bookkeeping(f, master)...)
	}
	if len(keys) == 0 {
		f.Fatal("there is no bookkeeping to evict")
	}
	for _, key := range keys { // one at a time, since a Cluster has them in different slots
		rig.Must(f, f.redis.Client.Del(bg, key).Err())
	}
}

func (f *faultFleet) pause(servers ...*testenv.Server) {
	for _, server := range servers {
		rig.Must(f, server.Pause())
		time.AfterFunc(3*time.Second, func() { _ = server.Resume() }) // if not, health never returns
	}
	f.read(3 * time.Second)
	f.awaitHealth()
}

// BenchmarkFaults counts the keys that are loaded because of one fault, in a fleet of three instances
// that each hold and keep reading 10,000 keys, with L1TTL 1 s and RefreshAfter 30 minutes.
func BenchmarkFaults(b *testing.B) {
	replicated := []testenv.Kind{testenv.Sentinel, testenv.Cluster}
	for _, fault := range []struct {
		name   string
		kinds  []testenv.Kind
		suffer func(*faultFleet)
	}{
		{"restart-losing-a-Delete", []testenv.Kind{testenv.Standalone}, func(f *faultFleet) {
			master := f.redis.MasterOf(firstRow)
			saved, err := master.Snapshot()
			rig.Must(f, err)
			f.lose(func() error { return master.RestartFrom(saved) })
		}},
		{"lagging-replica-promoted", replicated, func(f *faultFleet) {
			rig.Must(f, errors.Join(f.redis.WaitReplicated(), f.redis.CutReplication(firstRow)))
			f.lose(func() error { return f.redis.KillMaster(firstRow) })
		}},
		{"bookkeeping-evicted", testenv.Kinds(), (*faultFleet).evictBookkeeping},
		{"pause-of-3s", testenv.Kinds(), func(f *faultFleet) { f.pause(f.redis.Masters()...) }},
		{"one-master-paused-3s", []testenv.Kind{testenv.Cluster}, func(f *faultFleet) { f.pause(f.redis.MasterOf("tier:#control")) }},
		{"deploy-of-a-new-Version", testenv.Kinds(), func(f *faultFleet) { f.add(1); f.add(1) }},
	} {
		for _, kind := range fault.kinds {
			b.Run(fault.name+"/"+string(kind), func(b *testing.B) {
				rig.Repeat(b, func(tb testing.TB) rig.Figures {
					topology, err := testenv.Start(kind)
					rig.Must(tb, err)
					tb.Cleanup(topology.Stop)
					f := &faultFleet{TB: tb, redis: topology}
					for range 3 {
						f.add(0)
					}
					f.awaitHealth()
					rig.Must(tb, f.caches[0].Delete(bg, 1))
					f.read(time.Second)

					f.loads.Store(0)
					fault.suffer(f)
					f.read(2 * time.Second)
					return rig.Figures{"loads": float64(f.loads.Load())}
				})
			})
		}
	}
}
