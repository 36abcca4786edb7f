package sim

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/testkit/testenv/memredis"
)

// harm is what a fault may do to the promises.
type harm int

const (
	harmless      harm = iota // nothing
	slows                     // one command is late, lost or repeated
	losesMessages             // an instance may serve its copy until L1TTL
	failsLoads
	endsInstance
	losesKey    // a lock or a marker may be gone
	interrupts  // an instance, or all, may be in an outage
	losesWrites // Redis goes back in time
)

type faultKind struct {
	name   string
	harm   harm
	strike func(f *fleet, d dice, it *fault)
}

// fault is one strike.
type fault struct {
	span
	faultKind
	victim  *instance // nil: Redis
	key     string    // that was lost
	emptied bool      // a master came back with nothing
}

var faultKinds = []faultKind{
	{"a slow reply", slows, slowly((*testenv.Link).HoldReply)},
	{"a late command", slows, slowly((*testenv.Link).Hold)},
	{"a lost reply", slows, slowly((*testenv.Link).DropReply)},
	{"a repeated command", slows, repeatCommand},
	{"a lost message", losesMessages, loseMessage},
	{"a cut link", interrupts, breakLink((*testenv.Link).Cut)},
	{"a silent link", interrupts, breakLink((*testenv.Link).Silence)},
	{"a slow bus", interrupts, breakLink(func(l *testenv.Link, _ testenv.Conns) { l.Delay(testenv.Subscriptions, 300*time.Millisecond) })},
	{"a pause", interrupts, pause},
	{"a kill", endsInstance, kill},
	{"a hurried Close", endsInstance, closeInstance},
	{"a failing database", failsLoads, failLoads},
	{"an eviction", losesKey, evict},
	{"damaged bytes", losesKey, damage},
	{"a migrating slot", harmless, migrate},
	{"a restart", interrupts, restart},
	{"a rollback", losesWrites, rollBack},
}

// causeFaults strikes one fault at a time until the run ends. Some come close together, and some
// leave time for every promise to be due again.
func (f *fleet) causeFaults(d dice) {
	h := f.history
	for sleep(f.playing, time.Second+d.upTo(oneOf(d, 2*time.Second, 2*time.Second, 25*time.Second+4*f.plan.pace))) {
		it := &fault{faultKind: oneOf(d, f.plan.faults...), victim: oneOf(d, f.running()...), span: span{began: h.now()}}
		if f.plan.unlucky {
			it.victim = f.running()[0]
		}
		h.note(everyRow, "FAULT %s begins (%v)", it.name, it.victim)
		it.strike(f, d, it)
		it.ended = h.now()
		h.note(everyRow, "FAULT %s ends %s", it.name, it.key)
		record(h, &h.faults, it.name, it)
	}
}

// someCommand matches the next command of one kind. Most commands are heartbeats, so it chooses first.
func someCommand(d dice) testenv.Match {
	return oneOf(d,
		testenv.Not(testenv.Named("SUBSCRIBE")), testenv.Named("GET", "MGET", "GETRANGE"), testenv.Named("GET", "MGET", "GETRANGE"),
		testenv.Script("lock"), testenv.Script("lock"), testenv.Script("acquire", "release"), testenv.Script("renew", "roster"),
		testenv.Script("invalidate", "delete", "record"), testenv.Script("probe", "build"))
}

func (f *fleet) caught(trap *testenv.Trap) bool {
	select {
	case <-trap.Caught():
		f.history.note(everyRow, "FAULT strikes %s %s %q", trap.Command().Name, trap.Command().Script, trap.Command().Keys())
		return true
	case <-time.After(3 * time.Second):
		return false
	}
}

func slowly(set func(*testenv.Link, ...testenv.Match) *testenv.Trap) func(*fleet, dice, *fault) {
	return func(f *fleet, d dice, it *fault) {
		trap := set(it.victim.link, someCommand(d))
		defer trap.Release()
		if f.caught(trap) {
			time.Sleep(d.upTo(8 * redisTimeout))
		}
	}
}

func repeatCommand(f *fleet, d dice, it *fault) {
	trap := it.victim.link.Capture(someCommand(d))
	defer trap.Release()
	if f.caught(trap) {
		time.Sleep(d.upTo(time.Second))
		_, _ = trap.Command().Replay(context.Background())
	}
}

func loseMessage(f *fleet, d dice, it *fault) {
	var lost atomic.Bool
	broadcast := d.chance(0.8)
	filter := it.victim.link.DropMessages(func(channel, _ string) bool {
		return strings.HasSuffix(channel, ":#bus:0") == broadcast && lost.CompareAndSwap(false, true)
	})
	defer filter.Stop()
	for wait := 0; wait < 30 && !lost.Load(); wait++ {
		sleep(f.playing, 100*time.Millisecond)
	}
}

func outageTime(d dice) time.Duration {
	return d.upTo(oneOf(d, time.Second, 4*time.Second, 15*time.Second))
}

func breakLink(how func(*testenv.Link, testenv.Conns)) func(*fleet, dice, *fault) {
	return func(_ *fleet, d dice, it *fault) {
		how(it.victim.link, oneOf(d, testenv.All, testenv.All, testenv.Commands, testenv.Subscriptions))
		time.Sleep(outageTime(d))
		it.victim.link.Heal()
	}
}

// pause stops an instance's players, commits and traffic between two commands. Its timers still run.
func pause(f *fleet, d dice, it *fault) {
	trap, length := it.victim.link.Hold(someCommand(d)), outageTime(d)
	f.caught(trap)
	it.victim.resumes.Store(int64(f.history.now().at + length))
	it.victim.link.Stall(testenv.All)
	time.Sleep(length)
	it.victim.link.Heal()
	trap.Release()
}

// kill ends an instance between two commands. It commits nothing more, and Redis hears nothing more.
func kill(f *fleet, d dice, it *fault) {
	f.caught(it.victim.link.Hold(someCommand(d)))
	it.victim.killed.Store(true)
	it.victim.link.Cut(testenv.All)
	f.history.note(everyRow, "FAULT kills %v", it.victim)
	it.victim.stop(0)
	f.start()
}

func closeInstance(f *fleet, d dice, it *fault) {
	it.victim.stop(oneOf(d, 0, 100*time.Millisecond, time.Minute))
	f.start()
}

func failLoads(f *fleet, d dice, it *fault) {
	f.db.setFailing(it.victim, true)
	time.Sleep(d.upTo(4 * time.Second))
	f.db.setFailing(it.victim, false)
}

func evict(f *fleet, d dice, it *fault) {
	it.victim, it.key = nil, oneOf(d, append(f.redis.Memory.Keys(), entryKey(0))...)
	f.redis.Memory.Evict(it.key)
}

func damage(f *fleet, d dice, it *fault) {
	it.victim, it.key = nil, entryKey(d.IntN(rows))
	f.redis.Client.Set(context.Background(), it.key, oneOf(d, "junk", "\xf1=junk", "\xf1="+strings.Repeat("\x00", 60)), 0)
}

func entryKey(row int) string { return "tier:row:" + string(rune('0'+row)) }

func migrate(f *fleet, d dice, it *fault) {
	if it.victim = nil; f.plan.topology == testenv.Cluster {
		it.key = oneOf(d, slices.Concat(f.redis.Memory.Keys(), []string{entryKey(0), entryKey(1)})...)
		f.redis.Memory.BeginMigration(it.key)
		time.Sleep(d.upTo(8 * time.Second))
		f.redis.Memory.FinishMigrations()
	}
}

func restart(f *fleet, d dice, it *fault) {
	master := d.IntN(f.redis.Shards())
	f.redis.Memory.Kill(master)
	f.revive(d, it, master, f.redis.Memory.Snapshot(master))
}

func rollBack(f *fleet, d dice, it *fault) {
	master, data := d.IntN(f.redis.Shards()), memredis.Snapshot{}
	if it.emptied = d.chance(0.15); !it.emptied {
		data = f.redis.Memory.Snapshot(master)
		time.Sleep(d.upTo(4 * time.Second))
	}
	f.redis.Memory.Kill(master)
	f.revive(d, it, master, data)
}

func (f *fleet) revive(d dice, it *fault, master int, data memredis.Snapshot) {
	it.victim = nil
	f.history.note(everyRow, "FAULT stops master %d", master)
	if f.plan.topology != testenv.Cluster {
		time.Sleep(outageTime(d))
		f.redis.Memory.Restart(master, data)
		return
	}
	time.Sleep(2*time.Second + outageTime(d)) // an election takes that long, and a restarted master waits as long
	oneOf(d, f.redis.Memory.Restart, f.redis.Memory.Promote)(master, data)
}
