// Package series names what is exported from tier's Stats, so that every exporter has the same list.
package series

import "github.com/tiercache/tiercache/tier"

// Metric is a counter or gauge read from S.
type Metric[S any] struct {
	Name    string // as OpenTelemetry writes it
	Help    string
	Counter bool // it only grows; otherwise it is a gauge

	// Either Value gives its one value, or ByLabel one for each value of Label.
	Value   func(S) int64
	Label   string
	ByLabel func(S) map[string]uint64
}

// Client lists the metrics of a client that uses Redis. A LocalOnly client has none: it would look
// like an outage.
var Client = []Metric[tier.ClientStats]{
	{Name: "tiercache.redis.up", Help: "1 while Redis answers.",
		Value: func(s tier.ClientStats) int64 { return flag(s.RedisUp) }},
	{Name: "tiercache.redis.master_down", Help: "1 for each master of a Cluster that is not in use; absent for the others.",
		Label: "master", ByLabel: func(s tier.ClientStats) map[string]uint64 {
			down := map[string]uint64{}
			for _, addr := range s.MastersDown {
				down[addr] = 1
			}
			return down
		}},
	{Name: "tiercache.bus.up", Help: "1 while invalidations are heard, so that L1 is trusted.",
		Value: func(s tier.ClientStats) int64 { return flag(s.BusUp) }},
	{Name: "tiercache.invalidations.deferred", Help: "Invalidations waiting for Redis, or to be replayed.",
		Value: func(s tier.ClientStats) int64 { return int64(s.Deferred) }},
	{Name: "tiercache.invalidations.replayed", Help: "Keys whose invalidations Redis had lost, and this instance has made again.", Counter: true,
		Value: func(s tier.ClientStats) int64 { return int64(s.Replayed) }},
	{Name: "tiercache.redis.full", Help: "Values that Redis had no room for.", Counter: true,
		Value: func(s tier.ClientStats) int64 { return int64(s.RedisFull) }},
	{Name: "tiercache.process.starved", Help: "Round trips that ran late while this process was paused or short of CPU.", Counter: true,
		Value: func(s tier.ClientStats) int64 { return int64(s.Starved) }},
	{Name: "tiercache.queue.refused", Help: "Keys that found this instance's queue for Redis too long.", Counter: true,
		Value: func(s tier.ClientStats) int64 { return int64(s.QueueRefused) }},
	ofEachLog("term", "The term of each master's log. It grows when the server is replaced or has lost writes, and is 1 in a new log.",
		func(log tier.LogStats) int64 { return log.Term }),
	ofEachLog("behind", "What each master has published and this instance has yet to apply; a short write counts 1.",
		func(log tier.LogStats) int64 { return log.Behind }),
}

// Cache lists the metrics of each cache, apart from the loads' number and duration, which each
// exporter has its own form for.
var Cache = []Metric[tier.Stats]{
	{Name: "tiercache.reads", Help: "Reads, by who answered.", Counter: true,
		Label: "source", ByLabel: func(s tier.Stats) map[string]uint64 {
			return map[string]uint64{"l1": s.L1Hits, "l2": s.L2Hits, "loader": s.Misses, "filter": s.FilterRejections}
		}},
	{Name: "tiercache.load.causes", Help: "Loader calls, by why they were made.", Counter: true,
		Label: "cause", ByLabel: func(s tier.Stats) map[string]uint64 { return s.LoadsBy }},
	counter("verified", "Served values that VerifyRate has checked against the loader.", func(s tier.Stats) uint64 { return s.Verified }),
	counter("mismatches", "Served values that differed from the database, and were invalidated.", func(s tier.Stats) uint64 { return s.Mismatches }),
	gauge("bypassed", "1 while a Bypass sends every read to the loader.", func(s tier.Stats) int64 { return flag(s.Bypassed) }),
	counter("stale_answers", "Hits, of either tier, that were stale.", func(s tier.Stats) uint64 { return s.StaleAnswers }),
	counter("fallbacks", "Calls of Fallback.", func(s tier.Stats) uint64 { return s.Fallbacks }),
	counter("load.errors", "Loader calls that failed, panicked or timed out.", func(s tier.Stats) uint64 { return s.LoadErrors }),
	counter("load.shed", "Loads refused by MaxLoads or LoadRate.", func(s tier.Stats) uint64 { return s.ShedLoads }),
	counter("invalidations.sent", "Keys written here, and Clears.", func(s tier.Stats) uint64 { return s.InvalidationsSent }),
	counter("invalidations.heard", "Keys written by other instances, and their Clears.", func(s tier.Stats) uint64 { return s.InvalidationsHeard }),
	counter("l1.evictions", "Entries removed from L1 to make room.", func(s tier.Stats) uint64 { return s.L1Evictions }),
	gauge("l1.entries", "Entries in L1, expired ones included.", func(s tier.Stats) int64 { return int64(s.L1Entries) }),
	gauge("l1.bytes", "What L1 counts against L1Bytes; 0 without that setting.", func(s tier.Stats) int64 { return s.L1Bytes }),
	gauge("filter.ready", "1 while the Filter is built and rejecting keys.", func(s tier.Stats) int64 { return flag(s.FilterReady) }),
	gauge("filter.keys", "About how many keys the Filter holds.", func(s tier.Stats) int64 { return s.FilterKeys }),
	gauge("filter.over_capacity", "1 while the Filter holds more than its Capacity.", func(s tier.Stats) int64 { return flag(s.FilterOverCapacity) }),
}

func counter(name, help string, read func(tier.Stats) uint64) Metric[tier.Stats] {
	m := gauge(name, help, func(s tier.Stats) int64 { return int64(read(s)) })
	m.Counter = true
	return m
}

func gauge(name, help string, read func(tier.Stats) int64) Metric[tier.Stats] {
	return Metric[tier.Stats]{Name: "tiercache." + name, Help: help, Value: read}
}

func ofEachLog(name, help string, read func(tier.LogStats) int64) Metric[tier.ClientStats] {
	return Metric[tier.ClientStats]{Name: "tiercache.log." + name, Help: help, Label: "master", ByLabel: func(s tier.ClientStats) map[string]uint64 {
		byMaster := map[string]uint64{}
		for _, log := range s.Logs {
			byMaster[log.Master] = uint64(read(log))
		}
		return byMaster
	}}
}

func flag(on bool) int64 {
	if on {
		return 1
	}
	return 0
}
