package sim

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// Faults of what a running server holds.

const (
	controlKey = "tier:#control"
	membersKey = "tier:#members:{tier:#control}"
	// stormSize is how many broadcasts end the fault of a full server, since a storm may grow until the run never ends.
	stormSize = 1000
)

func entryKey(row int) string { return fmt.Sprint("tier:row:", row) }

// isLog reports whether a key is a master's log, or its term.
func isLog(key string) bool {
	return strings.HasPrefix(key, "tier:#log:") || strings.HasPrefix(key, "tier:#term:")
}

// someKey chooses among the keys in Redis that begin with a prefix.
func (f *fleet) someKey(d dice, prefix string) (key string, found bool) {
	keys := slices.DeleteFunc(f.redis.Memory.Keys(), func(key string) bool { return !strings.HasPrefix(key, prefix) })
	if len(keys) == 0 {
		time.Sleep(100 * time.Millisecond) // before a directed plan tries again
		return "", false
	}
	return oneOf(d, keys...), true
}

func (f *fleet) evictSome(d dice, it *fault, prefix string) {
	key, found := f.someKey(d, prefix)
	it.victim, it.key, it.missed = nil, key, !found
	f.redis.Memory.Evict(key)
}

func evict(f *fleet, d dice, it *fault) { f.evictSome(d, it, "tier:") }

func evictBookkeeping(f *fleet, d dice, it *fault) { f.evictSome(d, it, "tier:#") }

func damage(f *fleet, d dice, it *fault) {
	it.victim, it.key = nil, entryKey(d.IntN(rows))
	if f.plan.sessions && d.chance(0.3) {
		it.key = sessionKey(someSession(d))
	}
	f.redis.Memory.Tamper("SET", it.key, oneOf(d, "junk", "\xf1=junk", "\xf1="+strings.Repeat("\x00", 60)))
}

// someLog is the hash tag of a log, with its braces.
func (f *fleet) someLog(d dice) string {
	if key, found := f.someKey(d, "tier:#log:"); found {
		return strings.TrimPrefix(key, "tier:#log:")
	}
	return "{0}"
}

// damageBookkeeping corrupts a log, its term or the members, or gives one the wrong type.
func damageBookkeeping(f *fleet, d dice, it *fault) {
	tag := f.someLog(d)
	log, term := "tier:#log:"+tag, "tier:#term:"+tag
	command := oneOf(d,
		[]string{"SET", log, "junk"},
		[]string{"XADD", log, "9000000000000000-0", "e", "junk"},
		[]string{"SET", term, "junk"},
		[]string{"SETRANGE", term, fmt.Sprint(d.IntN(160)), oneOf(d, "junk", "9999", "0000")},
		[]string{"HSET", term, "junk", "junk"},
		[]string{"SET", membersKey, "junk"},
		[]string{"HSET", membersKey, oneOf(d, "state", "settings", "0123456789abcdef"), "junk"})
	if it.victim, it.key = nil, command[1]; command[0] == "HSET" && it.key == term {
		f.redis.Memory.Evict(term)
	}
	it.forged = command[0] == "SETRANGE" && command[3] != "junk"
	f.history.note(everyRow, "FAULT runs %q", command)
	f.redis.Memory.Tamper(command[0], it.key, command[2:]...)
}

// fill has a master refuse what needs memory, and counts the broadcasts meanwhile.
func fill(f *fleet, d dice, it *fault) {
	var broadcasts atomic.Int64
	counter := it.victim.link.DropMessages(func(channel, _ string) bool {
		if isBroadcast(channel) {
			broadcasts.Add(1)
		}
		return false
	})
	defer counter.Stop()
	master := f.someMaster(d)
	f.redis.Memory.SetFull(master, true)
	f.stageWrites(d, f.running()...)
	for left := f.faultTime(d, 6*time.Second); left > 0 && broadcasts.Load() < stormSize; left -= redisTimeout {
		time.Sleep(redisTimeout)
	}
	f.redis.Memory.SetFull(master, false)
	it.victim, it.broadcasts = nil, int(broadcasts.Load())
}

func migrateAny(f *fleet, d dice, it *fault) {
	f.migrate(d, it, oneOf(d, append(f.redis.Memory.Keys(), entryKey(0), entryKey(1))...))
}

func migrateLog(f *fleet, d dice, it *fault) {
	f.migrate(d, it, oneOf(d, "tier:#log:", "tier:#term:")+f.someLog(d))
}

// migrate moves a key's slot. The key may go ahead of the others in it.
func (f *fleet) migrate(d dice, it *fault, key string) {
	it.victim, it.key = nil, key
	half := f.faultTime(d, 8*time.Second) / 2
	f.history.note(everyRow, "FAULT opens the slot of %s", key)
	f.redis.Memory.BeginMigration(key)
	if time.Sleep(half); d.chance(0.5) {
		f.history.note(everyRow, "FAULT moves that key ahead")
		f.redis.Memory.MigrateKey(key)
	}
	time.Sleep(half)
	f.stageSessions(d)
	f.redis.Memory.FinishMigrations()
}
