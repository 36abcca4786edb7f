package peers

import (
	"testing"
	"time"

	"github.com/tiercache/tiercache/bench/internal/rig"
)

// BenchmarkSharedZipf is an in-process hit with no copy, on all cores, over 100,000 string keys.
func BenchmarkSharedZipf(b *testing.B) {
	compare(b, l1Hits(100_000, rig.Zipf[string](100_000)), tiercacheShared, otterCache, otterLoading, ristretto, theineCache, freeLRU, localSturdy, bareMap)
}

// BenchmarkSharedHotKey is the same for one key.
func BenchmarkSharedHotKey(b *testing.B) {
	compare(b, l1Hits(1000, rig.HotKey[string]()), tiercacheShared, otterCache, otterLoading, ristretto, theineCache, freeLRU, localSturdy, bareMap)
}

// BenchmarkPrivateCopy is an in-process hit that the caller may change, over 10,000 keys.
func BenchmarkPrivateCopy(b *testing.B) {
	compare(b, l1Hits(10_000, rig.Zipf[string](10_000)), tiercache, tiercacheClone, goRedisCache, goRedisCachePlain, goRedisTracking, aside, asidePlain)
}

func l1Hits(players int, requests []rig.Request[string]) func(*testing.B, library) {
	return func(b *testing.B, lib library) { rig.L1Hits(b, lib, players, requests) }
}

// delay is what a network adds to each round trip in the Distant benchmarks.
const delay = 500 * time.Microsecond

func BenchmarkL2Hit256Callers(b *testing.B) {
	l2Hits(b, 256, 0, goRedisCoalescing, plainRueidis, sturdy)
}

func BenchmarkL2HitOneCaller(b *testing.B) { l2Hits(b, 1, 0, goRedisTracking, plainRueidis, sturdy) }

func BenchmarkL2HitDistant(b *testing.B) { l2Hits(b, 1, delay, goRedisTracking) }

func l2Hits(b *testing.B, callers int, delay time.Duration, more ...library) {
	compare(b, func(b *testing.B, lib library) { rig.L2Hits(b, lib, callers, delay) },
		append([]library{tiercache, goRedisCache, goRedisCachePlain, aside, asidePlain}, more...)...)
}

func BenchmarkMiss256Callers(b *testing.B) { misses(b, 256, 0) }

func BenchmarkMissOneCaller(b *testing.B) { misses(b, 1, 0) }

func BenchmarkMissDistant(b *testing.B) { misses(b, 1, delay) }

func misses(b *testing.B, callers int, delay time.Duration) {
	compare(b, func(b *testing.B, lib library) { rig.Misses(b, lib, callers, delay) }, tiercache, goRedisCache, goRedisCachePlain, aside, asidePlain)
}
