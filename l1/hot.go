package l1

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/chance"
	"github.com/tiercache/tiercache/internal/clock"
)

const (
	hotSets    = 256
	hotWays    = 8
	hotSeconds = 4 // hits count for this many seconds, the current one included
)

// Hot is a key and an estimate of how often it is read.
type Hot[K comparable] struct {
	Key       K
	PerSecond float64
}

// Hottest returns up to n keys, hottest first, judged by the sampled hits of the last three to four
// seconds. A key need not be in the store any more. It tracks 2,048 keys, which is enough to be
// sure of the first few hundred. The busier the store, the fewer hits are sampled: all of them up to
// about 40,000 a second, and one in 256 from about five million.
func (s *Store[K, T]) Hottest(n int) []Hot[K] { return s.hot.top(n, s.sampler.clock.Now()) }

func (h *hotKeys[K]) top(n int, now clock.Time) []Hot[K] {
	if n <= 0 {
		return nil
	}
	hot := h.all(now)
	slices.SortFunc(hot, func(a, b Hot[K]) int { return cmp.Compare(b.PerSecond, a.PerSecond) })
	return slices.Clone(hot[:min(n, len(hot))])
}

// pick returns a key by a chance in proportion to its rate.
func (h *hotKeys[K]) pick(now clock.Time) (key K, ok bool) {
	total := 0.0
	for _, hot := range h.all(now) {
		if total += hot.PerSecond; chance.Draw.Float64()*total < hot.PerSecond {
			key, ok = hot.Key, true
		}
	}
	return key, ok
}

func (h *hotKeys[K]) all(now clock.Time) (hot []Hot[K]) {
	for i := range h {
		if set := h[i].Load(); set != nil {
			hot = set.appendTo(hot, now)
		}
	}
	return hot
}

// hotKeys counts the recent hits of the keys that have most. A key competes only within one set,
// which is made when a key first needs it.
type hotKeys[K comparable] [hotSets]atomic.Pointer[hotSet[K]]

type hotSet[K comparable] struct {
	mu     sync.Mutex
	second int64           // the latest that ways has counts for
	tags   [hotWays]uint32 // hash bits, to spare comparing keys
	totals [hotWays]uint64 // of each way's hits; 0: free
	ways   [hotWays]hotWay[K]
}

type hotWay[K comparable] struct {
	key   K
	since clock.Time
	hits  [hotSeconds]uint32 // by second, in a ring
}

func (h *hotKeys[K]) record(key K, hash uint64, hits uint32, now clock.Time) {
	place := &h[hash%hotSets]
	if place.Load() == nil {
		place.CompareAndSwap(nil, new(hotSet[K]))
	}
	set := place.Load()
	set.mu.Lock()
	defer set.mu.Unlock()
	set.advance(now)
	if i, ok := set.claim(key, uint32(hash>>32), hits, now); ok {
		set.ways[i].hits[set.second%hotSeconds] += hits
		set.totals[i] += uint64(hits)
	}
}

// claim returns key's way. A new key takes the coldest one by a chance that falls as that one's
// count rises, so that a long tail of rare keys cannot keep a rising key from building up a count.
func (s *hotSet[K]) claim(key K, tag, hits uint32, now clock.Time) (way int, ok bool) {
	least := uint64(math.MaxUint64)
	for i, total := range &s.totals {
		if s.tags[i] == tag && total > 0 && s.ways[i].key == key {
			return i, true
		}
		if total < least {
			way, least = i, total
		}
	}
	if chance.Draw.Uint64N(least+uint64(hits)) < least {
		return 0, false
	}
	s.tags[way], s.totals[way], s.ways[way] = tag, 0, hotWay[K]{key: detached(key), since: now}
	return way, true
}

// advance forgets the seconds that have grown too old.
func (s *hotSet[K]) advance(now clock.Time) {
	second := int64(now) / int64(time.Second)
	for s.second = max(s.second, second-hotSeconds); s.second < second; {
		s.second++
		for i := range s.ways {
			expired := &s.ways[i].hits[s.second%hotSeconds]
			s.totals[i] -= uint64(*expired)
			*expired = 0
		}
	}
}

func (s *hotSet[K]) appendTo(hot []Hot[K], now clock.Time) []Hot[K] {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.advance(now)
	oldest := clock.Time((s.second - hotSeconds + 1) * int64(time.Second))
	for i, total := range &s.totals {
		if total > 0 {
			// Over less than a second, a single sample would pass for a high rate.
			span := max(now.Sub(max(s.ways[i].since, oldest)), time.Second)
			hot = append(hot, Hot[K]{Key: s.ways[i].key, PerSecond: float64(total) / span.Seconds()})
		}
	}
	return hot
}
