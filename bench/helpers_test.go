package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/tiercache/tiercache/bench/internal/rig"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

type (
	config = tier.Config[string, *rig.Player]
	cache  = tier.Cache[string, *rig.Player]
)

var bg = context.Background()

func key(id int) string { return rig.KeyOf[string](int64(id)) }

// instance opens a Client of its own, with one cache.
func instance(tb testing.TB, server *testenv.Server, cfg config) *cache {
	return rig.New(tb, rig.Connect(tb, rig.Dial(tb, server)), cfg)
}

// counted is an instance whose traffic crosses a proxy that counts it.
func counted(tb testing.TB, server *testenv.Server, cfg config) (*cache, *testenv.Link) {
	link, err := server.NewLink()
	rig.Must(tb, err)
	tb.Cleanup(link.Close)
	return rig.New(tb, rig.Connect(tb, link.Client()), cfg), link
}

func getter(c *cache) func(string) (*rig.Player, error) {
	return func(key string) (*rig.Player, error) { return c.Get(bg, key) }
}

func read(c *cache, id int) error {
	p, err := c.Get(bg, key(id))
	return rig.Check(int64(id), p, err)
}

// readFrom is read that must be answered by one source.
func readFrom(c *cache, id int, source tier.Source) error {
	r, err := c.Lookup(bg, key(id))
	if err == nil && r.Source != source {
		return fmt.Errorf("player %d came from %v, not %v", id, r.Source, source)
	}
	return rig.Check(int64(id), r.Value, err)
}

var errNotHeld = errors.New("the value is not held")

// allL1Hits returns a check that the cache has counted that many L1 hits since, and nothing else.
func allL1Hits[K comparable, V any](tb testing.TB, c *tier.Cache[K, V]) func(reads int) {
	before := c.Stats()
	return func(reads int) {
		tb.Helper()
		s := c.Stats()
		if hits := s.L1Hits - before.L1Hits; hits != uint64(reads) || s.L2Hits != before.L2Hits || s.Loads != before.Loads {
			tb.Fatalf("%d of %d reads were L1 hits", hits, reads)
		}
	}
}

// hang pauses Redis until the benchmark or trial ends.
func hang(tb testing.TB, server *testenv.Server) {
	rig.Must(tb, server.Pause())
	tb.Cleanup(func() { rig.Must(tb, server.Resume()) })
}

// bookkeeping returns the keys that the library keeps for itself on one server.
func bookkeeping(tb testing.TB, server *testenv.Server) []string {
	scan := server.Client.Scan(bg, 0, "tier:#*", 1000).Iterator()
	keys := slices.Sorted(scan.Vals(bg))
	rig.Must(tb, scan.Err())
	return slices.Compact(keys) // SCAN may repeat a key
}
