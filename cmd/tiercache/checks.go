package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/redis/go-redis/v9"
)

// server is what one master has told of itself.
type server struct {
	name, topology string
	client         *redis.Client
	err            error    // it did not answer
	noLoader       []string // the caches whose values only Redis has
	hello          map[string]string
	// settings holds INFO's fields, whose names have '_', and CONFIG's, whose names have '-'.
	settings map[string]string
	refusal  error // of INFO or CONFIG

	roundTrip, permissions, echo, log verdict
}

type check struct {
	name string
	run  func(*server) verdict
}

func checksFor(topology string) []check {
	if topology == "cluster" {
		return slices.Concat(checks, []check{{"coverage", (*server).coverage}})
	}
	return checks
}

var checks = []check{
	{"version", (*server).version},
	{"round trip", func(s *server) verdict { return s.roundTrip }},
	{"permissions", func(s *server) verdict { return s.permissions }},
	{"pub/sub", func(s *server) verdict { return s.echo }},
	{"log", func(s *server) verdict { return s.log }},
	{"maxmemory", (*server).memory},
	{"eviction", (*server).eviction},
	{"expiry", (*server).expiry},
	{"persistence", (*server).persistence},
	{"replication", (*server).replication},
	{"buffers", (*server).buffers},
}

// configNames are asked for one by one: a pattern would also fetch passwords.
var configNames = []string{
	"maxmemory", "active-expire-effort", "save", "appendonly", "appendfsync", "stop-writes-on-bgsave-error",
	"min-replicas-to-write", "client-output-buffer-limit", "cluster-require-full-coverage",
}

func (s *server) readSettings(ctx context.Context, master *redis.Client) {
	s.settings = map[string]string{}
	batch := master.Pipeline()
	info := batch.InfoMap(ctx)
	configs := make([]*redis.MapStringStringCmd, len(configNames))
	for i, name := range configNames {
		configs[i] = batch.ConfigGet(ctx, name)
	}
	_, s.refusal = batch.Exec(ctx)
	for _, section := range info.Val() {
		maps.Copy(s.settings, section)
	}
	for _, config := range configs {
		maps.Copy(s.settings, config.Val())
	}
}

// lacks returns the verdict for a check that needs settings which the server has not told.
func (s *server) lacks(advice string, names ...string) (verdict, bool) {
	names = slices.DeleteFunc(names, func(name string) bool { _, told := s.settings[name]; return told })
	detail := "cannot read " + strings.Join(names, ", ")
	if s.refusal != nil {
		detail += ": " + cause(s.refusal)
	}
	return unchecked(detail, "see for yourself that "+advice), len(names) > 0
}

// advise picks the advice that suits the caches. What is good for the others can end NoLoader values.
func (s *server) advise(usually, withNoLoader string) string {
	if len(s.noLoader) > 0 {
		return withNoLoader
	}
	return usually
}

func (s *server) noLoaderValues() string {
	return "the values of " + words(s.noLoader...) + ", which nothing can load again"
}

func (s *server) number(name string) float64 {
	n, _ := strconv.ParseFloat(s.settings[name], 64)
	return n
}

func (s *server) version() verdict {
	version := cmp.Or(s.hello["version"], s.settings["redis_version"])
	first, _, _ := strings.Cut(version, ".")
	major, err := strconv.Atoi(first)
	detail := cmp.Or(s.hello["server"], "redis") + " " + version
	switch {
	case err != nil:
		return unchecked("the server does not tell", "see for yourself that it is Redis 7 or later, or Valkey")
	case major < 7:
		return warn(detail+" is older than any that tiercache is tested with", "upgrade to Redis 7 or later, or Valkey")
	}
	return ok(detail)
}

func (s *server) memory() verdict {
	if v, lacking := s.lacks("maxmemory is set", "maxmemory", "used_memory"); lacking {
		return v
	}
	used, limit := s.number("used_memory"), s.number("maxmemory")
	detail := humanize.IBytes(uint64(used)) + " used of " + humanize.IBytes(uint64(limit))
	switch {
	case limit == 0:
		return warn("no limit, so Redis can grow until the system kills it", "set maxmemory, with room left for buffers and for the fork of a save or a replica's sync")
	case used >= limit && s.settings["maxmemory_policy"] == "noeviction":
		return fail(detail+": the server is full, and stores no new entry", s.advise("raise maxmemory, or set maxmemory-policy volatile-lru", "raise maxmemory"))
	}
	return ok(detail)
}

func (s *server) eviction() verdict {
	const advice = "unless a cache will have NoLoader, set maxmemory-policy volatile-lru, or allkeys-lru if a cache's L2TTL is Forever"
	if v, lacking := s.lacks("maxmemory-policy is "+s.advise("volatile-lru or allkeys-lru", "noeviction"), "maxmemory_policy"); lacking {
		return v
	}
	policy := s.settings["maxmemory_policy"]
	if len(s.noLoader) > 0 {
		if policy == "noeviction" {
			return ok("noeviction: a full server stores no new entry, and keeps " + s.noLoaderValues())
		}
		return warn(policy+": a full server can evict "+s.noLoaderValues(), "set maxmemory-policy noeviction, or keep maxmemory well above what is used")
	}
	switch policy {
	case "noeviction":
		return warn("noeviction: a full server stores no new entry, and those reads go to the database", advice)
	case "volatile-ttl":
		return warn("volatile-ttl: leases and locks have the shortest lives, and are evicted first", advice)
	case "volatile-random", "allkeys-random":
		return warn(policy+": hot entries, leases and locks are evicted as readily as cold entries", advice)
	default:
		return ok(policy)
	}
}

func (s *server) expiry() verdict {
	if v, lacking := s.lacks("hz is 10 or more", "hz", "active-expire-effort"); lacking {
		return v
	}
	detail := "hz " + s.settings["hz"] + ", active-expire-effort " + s.settings["active-expire-effort"]
	switch lingering := s.number("expired_stale_perc"); {
	case s.number("hz") < 10:
		return warn(detail+": expired entries are freed slowly", "set hz 10")
	case lingering > 25:
		return warn(fmt.Sprintf("%s: about %.0f%% of the keys have expired and still hold memory", detail, lingering), "raise active-expire-effort")
	}
	return ok(detail)
}

func (s *server) persistence() verdict {
	// In redis.conf first, AOF would start empty, and the snapshot would not be read.
	const durable = "set appendonly yes and appendfsync always, with CONFIG SET before any restart"
	advice := s.advise(`for a server with only caches that have a loader, set save "" and appendonly no, and remove the old files; else `+durable, durable)
	wanted := s.advise("a restart brings back no old data: snapshots and AOF are off, or appendfsync is always", "AOF is on, and appendfsync is always")
	if v, lacking := s.lacks(wanted, "save", "appendonly", "appendfsync"); lacking {
		return v
	}
	aof, snapshots := s.settings["appendonly"] == "yes", s.settings["save"] != ""
	const noticed = "; instances that kept running find that in the log and replay the writes, but if none did, old values can be served"
	switch {
	case snapshots && s.settings["rdb_last_bgsave_status"] == "err" && s.settings["stop-writes-on-bgsave-error"] == "yes",
		aof && s.settings["aof_last_write_status"] == "err":
		return fail("the last save failed, so the server refuses every write", "see the server's log and its disk")
	case aof && s.settings["appendfsync"] == "always":
		return ok("AOF with appendfsync always: a restart brings back every entry and every invalidation")
	case aof:
		return warn("AOF with appendfsync "+s.settings["appendfsync"]+": a crash of the machine brings back entries invalidated since the last fsync"+noticed, advice)
	case snapshots:
		return warn("RDB snapshots (save "+s.settings["save"]+"): a crash brings back entries invalidated since the last one"+noticed, advice)
	case len(s.noLoader) > 0:
		return warn("RDB and AOF are off: a restart can end "+s.noLoaderValues(), advice)
	}
	return ok("RDB and AOF are off: a restart brings back nothing, unless a SAVE or a replica's sync left a dump file")
}

func (s *server) replication() verdict {
	if s.hello["role"] == "replica" || s.settings["role"] == "slave" {
		return fail("this server is a replica, and can return invalidated values", "give the URL of the master, or of its sentinels")
	}
	if v, lacking := s.lacks("the master's replicas, if any, are online", "connected_slaves"); lacking {
		return v
	}
	replicas := int(s.number("connected_slaves"))
	if needed := s.number("min-replicas-to-write"); s.number("min_slaves_good_slaves") < needed {
		return fail(fmt.Sprintf("fewer than min-replicas-to-write (%v) replicas are in step, so the server refuses every write", needed), "bring the replicas back, or lower the setting")
	}
	for i := range replicas {
		if replica := s.settings[fmt.Sprint("slave", i)]; !inStep(replica) {
			return warn("a replica is behind, and a failover to it would undo invalidations: "+replica, "check its link and its load")
		}
	}
	switch {
	case replicas > 0:
		return ok(count(replicas, "replica") + " in step; a failover can still lose the last writes, which running instances replay")
	case s.topology != "standalone":
		return warn("no replica, so there is nothing to fail over to", "add a replica")
	}
	return ok("no replica; while the server is down, instances use L1 and the database")
}

func (s *server) coverage() verdict {
	if v, lacking := s.lacks("cluster-require-full-coverage is no", "cluster-require-full-coverage"); lacking {
		return v
	}
	if s.settings["cluster-require-full-coverage"] == "yes" {
		return warn("while one master is down and not replaced, the others refuse their keys too", "set cluster-require-full-coverage no")
	}
	return ok("a master that is down costs only its own keys")
}

// inStep reads a replica's line of INFO. Replicas report once a second, so a small lag is normal.
func inStep(replica string) bool {
	_, seconds, _ := strings.Cut(replica, ",lag=")
	seconds, _, _ = strings.Cut(seconds, ",")
	lag, _ := strconv.Atoi(seconds)
	return strings.Contains(replica, "state=online") && lag <= 3
}

func (s *server) buffers() verdict {
	const small, advice = 8 << 20, `set client-output-buffer-limit "pubsub 32mb 8mb 60"`
	if v, lacking := s.lacks("the pubsub class of client-output-buffer-limit is about 32mb 8mb 60", "client-output-buffer-limit"); lacking {
		return v
	}
	_, limits, _ := strings.Cut(s.settings["client-output-buffer-limit"], "pubsub ")
	var hard, soft, seconds uint64
	if _, err := fmt.Sscan(limits, &hard, &soft, &seconds); err != nil {
		return unchecked("client-output-buffer-limit has no pubsub class", "")
	}
	detail := fmt.Sprintf("pub/sub limits: hard %s, soft %s for %d s", humanize.IBytes(hard), humanize.IBytes(soft), seconds)
	switch {
	case hard == 0 && soft == 0:
		return warn("no pub/sub limit, so one stalled instance can fill the server's memory", advice)
	case hard > 0 && hard < small, soft > 0 && soft < small && seconds < 10:
		return warn(detail+": a burst of invalidations can disconnect instances, which then revalidate all of L1", advice)
	}
	return ok(detail)
}
