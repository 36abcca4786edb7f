package l1

import (
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
)

const (
	golden = 0x9e3779b97f4a7c15 // 2^64 divided by the golden ratio; multiplying by it mixes bits

	// One hit in a stride is sampled. The stride follows the traffic, so that a quiet store counts
	// every hit and a busy one takes about samplesPerPeriod, until it reaches maxStride.
	period           = 100 * time.Millisecond
	samplesPerPeriod = 4096
	maxStride        = 256
)

// sampler counts hits and picks those that Hottest hears of.
type sampler struct {
	clock *clock.Coarse
	mask  atomic.Uint64 // the stride less one
	until atomic.Int64  // the clock.Time at which the stride is next reviewed
	hits  counter       // begins with the last field that every hit reads

	samples  atomic.Uint64 // in this period
	lastHits atomic.Uint64 // at its start
}

// Hit records that e was served.
func (s *Store[K, T]) Hit(e *Entry[K, T]) {
	p := &s.sampler
	// A scrambled count stands in for a random number: it has no rhythm for the reads to fall into.
	dice := fold(p.hits.add()*golden, golden) * golden >> 32
	if !e.load().upToDate(s.ticker.load()) {
		s.use(e)
	}
	if dice&p.mask.Load() == 0 || int64(p.clock.Now()) >= p.until.Load() {
		s.sample(e, dice)
	}
}

func (s *Store[K, T]) use(e *Entry[K, T]) {
	e.use(&s.ticker)
	if e.place() == onProbation {
		s.policy.touch(s.table.hash(e.key))
	}
}

func (s *Store[K, T]) sample(e *Entry[K, T], dice uint64) {
	now := s.sampler.clock.Now()
	s.sampler.review(now)
	if mask := s.sampler.mask.Load(); dice&mask == 0 {
		s.hot.record(e.key, s.table.hash(e.key), uint32(mask+1), now) //nolint:gosec // at most maxStride
		s.sampler.throttle(mask)
	}
}

// review fits the stride to the traffic of the period that has ended, if one has.
func (p *sampler) review(now clock.Time) {
	until := p.until.Load()
	if int64(now) < until || !p.until.CompareAndSwap(until, int64(now.Add(period))) {
		return
	}
	hits := p.hits.total()
	periods := 1 + float64(int64(now)-until)/float64(period)
	stride := float64(hits-p.lastHits.Swap(hits)) / periods / samplesPerPeriod
	p.mask.Store(1<<bits.Len64(uint64(min(stride, maxStride-1))) - 1)
	p.samples.Store(0)
}

// throttle counts a sample, and doubles the stride when a surge uses up the period's samples.
func (p *sampler) throttle(mask uint64) {
	if mask < maxStride-1 && p.samples.Add(1)%samplesPerPeriod == 0 {
		p.mask.CompareAndSwap(mask, mask<<1|1)
	}
}
