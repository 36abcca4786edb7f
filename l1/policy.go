package l1

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/dgraph-io/ristretto/v2"
)

const (
	// More counters give ristretto a longer memory, for three to six bytes each.
	countersPerEntry = 5
	minCounters      = 1024

	// Ristretto ages its counts only as it is touched, so former favourites that nobody reads would stay
	// for good. Each offer therefore brings touches of a hash that stands for nobody.
	agingPerOffer = 2
	nobody        = 0

	// Ristretto counts touches in batches of this many, and drops those that come in a longer burst
	// than three batches.
	touchBuffer = 64
	maxQueued   = 1024 // far below the length at which ristretto's queue drops writes
)

// policy is ristretto, choosing who is admitted to probation and who is evicted from it. It holds
// hashes and costs but no entries, so its asynchronous writes can neither bring a value back nor keep
// one in memory. It has two goroutines and large buffers, so it starts only with the first offer.
type policy struct {
	maxCost int64

	cache  atomic.Pointer[ristretto.Cache[uint64, struct{}]]
	open   sync.RWMutex // ristretto panics if it is closed during a call
	losers []uint64     // written by ristretto's goroutine while decide waits
}

// offer is an entry that applies for a place on probation.
type offer struct {
	hash uint64
	cost int64
	from place
}

func (p *policy) start(config *ristretto.Config[uint64, struct{}]) {
	cache, err := ristretto.NewCache(config)
	if err != nil {
		panic(err) // it refuses only sizes below 1
	}
	p.cache.Store(cache)
}

// config is for about so many entries on probation.
func (p *policy) config(entries int64) *ristretto.Config[uint64, struct{}] {
	lose := func(item *ristretto.Item[struct{}]) { p.losers = append(p.losers, item.Key) }
	return &ristretto.Config[uint64, struct{}]{
		NumCounters:        max(entries*countersPerEntry, minCounters),
		MaxCost:            p.maxCost,
		BufferItems:        touchBuffer,
		IgnoreInternalCost: true,
		KeyToHash:          func(hash uint64) (uint64, uint64) { return hash, 0 },
		OnEvict:            lose,
		OnReject:           lose,

		TtlTickerDurationInSec: math.MaxInt32, // nothing here has a TTL, so there is nothing to wake for
	}
}

// touch raises a key's popularity. It never blocks.
func (p *policy) touch(hash uint64) {
	if p.open.TryRLock() {
		p.cache.Load().Get(hash) // a nil Cache does nothing
		p.open.RUnlock()
	}
}

func (p *policy) started() bool { return p.cache.Load() != nil }

// decide applies the changed costs, then the offers, and returns the hashes that were evicted or
// turned away, some perhaps twice. Calls must follow start, and not overlap each other or close.
func (p *policy) decide(changed map[uint64]int64, offers []offer) []uint64 {
	cache, queued := p.cache.Load(), 0
	p.losers = p.losers[:0]
	for hash, cost := range changed {
		if cost == 0 {
			cache.Del(hash)
		} else {
			cache.Set(hash, struct{}{}, cost)
		}
		if queued++; queued%maxQueued == 0 {
			cache.Wait()
		}
	}
	for _, o := range offers {
		cache.Set(o.hash, struct{}{}, o.cost)
	}
	cache.Wait()
	for range agingPerOffer * len(offers) {
		cache.Get(nobody)
	}
	return p.losers
}

func (p *policy) close() {
	p.open.Lock()
	defer p.open.Unlock()
	p.cache.Swap(nil).Close() // a nil Cache does nothing
	p.losers = nil
}
