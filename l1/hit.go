package l1

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/tiercache/tiercache/internal/clock"
)

const (
	stripeBits = 8
	golden     = 0x9e3779b97f4a7c15 // 2^64 divided by the golden ratio; multiplying by it mixes bits

	// One hit in a stride is sampled. The stride follows the traffic, so that a quiet store counts
	// every hit and a busy one takes about samplesPerPeriod, until it reaches maxStride.
	period           = 100 * time.Millisecond
	samplesPerPeriod = 4096
	maxStride        = 256
)

// sampler counts hits and picks those that Hottest hears of.
type sampler struct {
	clock   *clock.Coarse
	stripes atomic.Pointer[stripes] // made by the first hit
	bar     atomic.Uint64           // what a throw must reach: for a stride of 2^n, the top n bits are set
	until   atomic.Int64            // the clock.Time at which the stride is next reviewed

	_ [cacheLine]byte // every hit reads the fields above

	samples  atomic.Uint64 // in this period
	lastHits atomic.Uint64 // at its start
}

// stripes count hits without making processors share a cache line.
type stripes [1 << stripeBits]struct {
	hits atomic.Uint64
	_    [cacheLine - 8]byte
}

// Hit records that e was served. Most hits write nothing but their count.
func (s *Store[K, T]) Hit(e *Entry[K, T]) {
	p := &s.sampler
	counts := p.stripes.Load()
	if counts == nil {
		s.firstHit(e)
		return
	}
	// Go does not say which processor this is, but goroutines' stacks are at least 2 KB apart.
	var onStack byte
	i := uint64(uintptr(unsafe.Pointer(&onStack))>>11) * golden >> (64 - stripeBits) //nolint:gosec // only the address is used

	// Multiples of the golden ratio stand in for dice: they have no rhythm for the reads to fall into.
	throw := counts[i].hits.Add(1) * golden
	if !e.load().upToDate(s.ticker.load()) || throw >= p.bar.Load() || int64(p.clock.Now()) >= p.until.Load() {
		s.record(e, throw)
	}
}

func (s *Store[K, T]) firstHit(e *Entry[K, T]) {
	s.sampler.stripes.CompareAndSwap(nil, new(stripes))
	s.Hit(e)
}

func (s *Store[K, T]) record(e *Entry[K, T], throw uint64) {
	if e.use(&s.ticker) && e.place() == onProbation {
		s.policy.touch(s.table.hash(e.key))
	}
	now := s.sampler.clock.Now()
	s.sampler.review(now)
	if bar := s.sampler.bar.Load(); throw >= bar {
		s.hot.record(e.key, s.table.hash(e.key), strideOf(bar), now)
		s.sampler.throttle(bar)
	}
}

func strideOf(bar uint64) uint32 { return 1 << bits.OnesCount64(bar) }

// barFor is for the least stride that is above n.
func barFor(n uint64) uint64 { return ^(math.MaxUint64 >> bits.Len64(n)) }

func (p *sampler) hits() (total uint64) {
	if counts := p.stripes.Load(); counts != nil {
		for i := range counts {
			total += counts[i].hits.Load()
		}
	}
	return total
}

// review fits the stride to the traffic of the period that has ended, if one has.
func (p *sampler) review(now clock.Time) {
	until := p.until.Load()
	if int64(now) < until || !p.until.CompareAndSwap(until, int64(now.Add(period))) {
		return
	}
	hits := p.hits()
	periods := 1 + float64(int64(now)-until)/float64(period)
	stride := float64(hits-p.lastHits.Swap(hits)) / periods / samplesPerPeriod
	p.bar.Store(barFor(uint64(min(stride, maxStride-1))))
	p.samples.Store(0)
}

// throttle counts a sample, and doubles the stride when a surge uses up the period's samples.
func (p *sampler) throttle(bar uint64) {
	if stride := strideOf(bar); stride < maxStride && p.samples.Add(1)%samplesPerPeriod == 0 {
		p.bar.CompareAndSwap(bar, barFor(uint64(stride)))
	}
}
