package tier

import (
	"maps"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fetch"
)

// Stats describes a Cache on this instance. The counts run from New.
type Stats struct {
	L1Hits           uint64 // reads answered from this process's memory
	L2Hits           uint64 // reads answered from Redis
	Misses           uint64 // reads that needed a load here; many may share one
	FilterRejections uint64 // reads that the Filter answered
	StaleAnswers     uint64 // hits, of either tier, that were stale
	Fallbacks        uint64 // calls of Fallback

	Loads       uint64        // loader calls, refreshes included
	LoadErrors  uint64        // those that failed, panicked or timed out; ErrNotFound is no failure
	LoadTime    time.Duration // their total duration
	LoadLatency []Bucket      // their durations, from 1 ms to 10 s
	ShedLoads   uint64        // loads refused by MaxLoads or LoadRate

	InvalidationsSent  uint64 // keys written here, and Clears
	InvalidationsHeard uint64 // the same, from other instances

	L1Entries   int    // held now; those that have expired or are void leave within seconds
	L1Bytes     int64  // what they count against Config.L1Bytes; 0 without it
	L1Evictions uint64 // removed to make room

	FilterReady        bool  // the Filter is built and rejecting keys
	FilterKeys         int64 // about how many keys it holds
	FilterOverCapacity bool  // that is over its Capacity, so more made-up keys get through

	Verified   uint64 // served values that VerifyRate has checked
	Mismatches uint64 // those that differed from the database, and were invalidated
	Bypassed   bool   // Bypass is in force

	// LoadsBy divides Loads by cause, a batch going by its first key: "absent" (neither tier had it, as after a
	// Delete), "stale", "void" (Clear, a tag or a changed source), "shape" (another shape or Version), "outage",
	// "locked" (read inside a write or a loader that could not wait), "verify" and "bypass".
	LoadsBy map[string]uint64
}

// Bucket is one step of a cumulative histogram.
type Bucket struct {
	UpTo  time.Duration // the bound, inclusive
	Count uint64        // how many took no longer
}

// answerCounts leaves out plain hits, which l1 counts without sharing a cache line.
type answerCounts struct {
	bySource [SourceFilter + 1]atomic.Uint64
	stale    atomic.Uint64
}

func (c *core) count(a copies.Answer) {
	if !a.Hit {
		c.answers.bySource[a.Source].Add(1)
	}
	if a.Stale {
		c.answers.stale.Add(1)
	}
}

// Stats returns the cache's counts. They are read one by one, not at one instant.
func (c *Cache[K, V]) Stats() Stats { return c.core.stats() }

func (c *core) stats() Stats {
	n, loads, local, filter := &c.answers, &c.fetcher.Counts, c.table.Stats(), c.fleet.Filter.Status()
	s := Stats{
		L1Hits: local.Hits + n.bySource[SourceL1].Load(), L2Hits: n.bySource[SourceL2].Load(),
		Misses: n.bySource[SourceLoader].Load(), FilterRejections: n.bySource[SourceFilter].Load(),
		StaleAnswers: n.stale.Load(), Fallbacks: n.bySource[SourceFallback].Load(),
		LoadErrors: loads.Errors.Load(), LoadTime: time.Duration(loads.Time.Load()), ShedLoads: loads.Shed.Load(),
		InvalidationsSent: c.fleet.Sent.Load(), InvalidationsHeard: c.fleet.Heard.Load(),
		L1Entries: local.Entries, L1Bytes: local.Bytes, L1Evictions: local.Evictions,
		FilterReady: filter.Ready, FilterKeys: filter.Keys, FilterOverCapacity: filter.Keys > 0 && filter.Keys > int64(c.filter.capacity),
	}
	s.Bypassed = c.fleet.Judge.BypassLeft() > 0
	if c.verifier != nil {
		s.Verified, s.Mismatches = c.verifier.Verified.Load(), c.verifier.Mismatches.Load()
	}
	s.LoadsBy = make(map[string]uint64, len(fetch.Reasons))
	for i, reason := range fetch.Reasons {
		s.LoadsBy[reason] = loads.ByReason[i].Load()
	}
	for i := range loads.Latency {
		if s.Loads += loads.Latency[i].Load(); i < len(fetch.LatencyBounds) {
			s.LoadLatency = append(s.LoadLatency, Bucket{fetch.LatencyBounds[i], s.Loads})
		}
	}
	return s
}

// ClientStats describes a Client and its caches.
type ClientStats struct {
	LocalOnly   bool             // as in Options; RedisUp and BusUp are then false
	RedisUp     bool             // the circuit breaker is closed; on a Cluster, for some masters at least
	BusUp       bool             // invalidations are being heard, so L1 is trusted
	Deferred    int              // invalidations waiting for Redis, or to be replayed
	Caches      map[string]Stats // of the open caches, by Name
	MastersDown []string         // the addresses of a Cluster's masters that are not in use
	Replayed    uint64           // keys whose invalidations Redis had lost, and this instance has made again
	Logs        []LogStats       // one for each master

	// These grow while Redis is up.
	RedisFull    uint64 // values that Redis had no room for
	Starved      uint64 // round trips that ran late while this process was paused or short of CPU
	QueueRefused uint64 // keys that found this instance's queue for Redis too long
}

// LogStats describes a master's log of invalidations, as of its last check.
type LogStats struct {
	Master string // its address in a Cluster, and otherwise ""
	Term   int64  // grows when the server is replaced or found to have lost writes, and is 1 in a new log
	Behind int64  // how much has been published that this instance has yet to apply; one short write counts 1
}

// Stats returns the client's health and the counts of its caches.
func (c *Client) Stats() ClientStats {
	c.mu.Lock()
	caches := maps.Clone(c.caches)
	c.mu.Unlock()
	s := ClientStats{LocalOnly: c.node.Remote == nil, Caches: map[string]Stats{}}
	if !s.LocalOnly {
		health := c.node.Remote.Health()
		s.RedisUp, s.BusUp, s.Deferred, s.MastersDown = health.Redis, health.Bus, health.Deferred, health.MastersDown
		s.Replayed, s.RedisFull, s.Starved, s.QueueRefused = health.Replayed, health.NoRoom, health.Starved, health.Refused
		for _, log := range health.Logs {
			s.Logs = append(s.Logs, LogStats(log))
		}
	}
	for name, cache := range caches {
		s.Caches[name] = cache.stats()
	}
	return s
}
