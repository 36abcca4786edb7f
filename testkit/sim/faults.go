package sim

import (
	"slices"
	"time"

	"github.com/tiercache/tiercache/testkit/testenv"
)

// harm is what a fault may do to the promises.
type harm int

const (
	harmless      harm = iota // nothing
	delays                    // an instance is slow: as slows, but it is no reason for a load
	slows                     // one command is late, lost or repeated
	losesMessages             // an instance may serve its copy until its heartbeat finds the gap
	failsLoads
	endsInstance
	losesKey    // a lock or a marker may be gone
	fills       // a miss may not be stored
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
	missed bool      // it found nothing to strike, so it neither counts nor excuses
	victim *instance // nil: Redis
	key    string    // that was lost
	forged bool      // it was given other digits, and may still look sound

	// If Redis went back in time.
	backTo  time.Duration
	keys    []string // those on that master, among the sessions' and the control record
	emptied bool     // it came back with nothing

	deserter   *instance // ended while Redis was away
	broadcasts int       // heard while a server was full
	reloads    int       // of a narrow link's batch
}

const deposedMaster = "a deposed master"

var (
	aKill  = faultKind{"a kill", endsInstance, kill}
	aClose = faultKind{"a hurried Close", endsInstance, closeInstance}

	clusterFaults = []faultKind{
		{"a migrating slot", harmless, migrateAny},
		{"a migrating log", harmless, migrateLog},
		{"a handover", slows, handOver},
	}
	commonFaults = []faultKind{
		{"a slow reply", slows, slowly((*testenv.Link).HoldReply)},
		{"a late command", slows, slowly((*testenv.Link).Hold)},
		{"a lost reply", slows, slowly((*testenv.Link).DropReply)},
		{"a repeated command", slows, repeatCommand},
		{"a lost message", losesMessages, loseMessage},
		{"a cut link", interrupts, breakLink((*testenv.Link).Cut)},
		{"a silent link", interrupts, breakLink((*testenv.Link).Silence)},
		{"a slow bus", interrupts, breakLink(func(l *testenv.Link, _ testenv.Conns) { l.Delay(testenv.Subscriptions, 300*time.Millisecond) })},
		{"a starved instance", delays, starve},
		{"a narrow link", delays, narrowLink},
		{"a pause", interrupts, pause},
		aKill,
		aClose,
		{"a failing database", failsLoads, failLoads},
		{"an eviction", losesKey, evict},
		{"damaged bytes", losesKey, damage},
		{"evicted bookkeeping", losesKey, evictBookkeeping},
		{"damaged bookkeeping", losesKey, damageBookkeeping},
		{"a full server", fills, fill},
		{"a restart", interrupts, restart},
		{"an end in an outage", interrupts, endInOutage},
		{"a rollback", losesWrites, rollBack},
		{"a rollback without the writer", losesWrites, rollBackWithoutWriter},
		{"a writer late for a rollback", interrupts, rollBackAheadOfWriter},
		{"a lagging replica", losesWrites, promoteLaggard},
		{deposedMaster, losesWrites, depose},
	}
	faultKinds = slices.Concat(commonFaults, clusterFaults)
)

// strikeAtRandom strikes one fault at a time until the run ends. Some come close together, and some
// leave time for every promise to be due again.
func (f *fleet) strikeAtRandom(d dice) {
	for sleep(f.playing, time.Second+d.upTo(oneOf(d, 2*time.Second, 2*time.Second, 25*time.Second+4*f.plan.pace))) {
		kind, victim := oneOf(d, f.plan.faults...), oneOf(d, f.running()...)
		if f.plan.unlucky {
			victim = f.running()[0]
		}
		f.inflict(d, kind, victim)
	}
}

// inflict reports whether the fault struck.
func (f *fleet) inflict(d dice, kind faultKind, victim *instance) bool {
	h := f.history
	it := &fault{faultKind: kind, victim: victim, span: span{began: h.now()}}
	h.note(everyRow, "FAULT %s begins (%v)", it.name, it.victim)
	it.strike(f, d.split(), it)
	if it.ended = h.now(); it.missed {
		h.note(everyRow, "FAULT %s has missed", it.name)
		return false
	}
	h.note(everyRow, "FAULT %s ends %s", it.name, it.key)
	record(h, &h.faults, it.name, it)
	return true
}

// faultTime is how long a fault lasts. Those of a directed plan are short, to keep CI cheap.
func (f *fleet) faultTime(d dice, most time.Duration) time.Duration {
	if f.plan.directed {
		return time.Second + d.upTo(time.Second)
	}
	return d.upTo(most)
}

func (f *fleet) outageTime(d dice) time.Duration {
	return f.faultTime(d, oneOf(d, time.Second, 4*time.Second, 15*time.Second))
}
