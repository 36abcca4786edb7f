package peers

import (
	"testing"

	"github.com/tiercache/tiercache/bench/internal/rig"
)

// BenchmarkSharedZipf is an in-process hit with no copy, on all cores, over 100,000 string keys.
func BenchmarkSharedZipf(b *testing.B) {
	compare(b, l1Hits(100_000, rig.Zipf[string](100_000)), tiercacheShared, otterCache, ristretto, sturdy, bareMap)
}

// BenchmarkSharedHotKey is the same for one key.
func BenchmarkSharedHotKey(b *testing.B) {
	compare(b, l1Hits(1000, rig.HotKey[string]()), tiercacheShared, otterCache, ristretto, sturdy, bareMap)
}

// BenchmarkPrivateCopy is an in-process hit that the caller may change, over 10,000 keys.
func BenchmarkPrivateCopy(b *testing.B) {
	compare(b, l1Hits(10_000, rig.Zipf[string](10_000)), tiercache, tiercacheClone, goRedisCache, aside)
}

func l1Hits(players int, requests []rig.Request[string]) func(*testing.B, library) {
	return func(b *testing.B, lib library) { rig.L1Hits(b, lib, players, requests) }
}

func BenchmarkL2Hit256Callers(b *testing.B) { l2Hits(b, 256) }

func BenchmarkL2HitOneCaller(b *testing.B) { l2Hits(b, 1) }

func l2Hits(b *testing.B, callers int) {
	compare(b, func(b *testing.B, lib library) { rig.L2Hits(b, lib, callers) }, tiercache, goRedisCache, aside, plainRueidis, sturdy)
}
