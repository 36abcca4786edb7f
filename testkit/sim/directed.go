package sim

import (
	"slices"
	"time"

	"github.com/tiercache/tiercache/testkit/testenv"
)

// directedPlans are the seeds from 1 on, which CI plays. Each is short, takes its actions in turn and
// strikes its faults in order. Between them they have every action and every fault.
var directedPlans = []plan{
	{
		topology: testenv.Standalone, tagged: true, composed: true,
		actions: actionsNamed("Delete", "Set", "GetMany", "TryGet", "DeleteTags"),
		faults:  faultsNamed("a slow reply", "a late command", "a lost message", "a lagging replica"),
	},
	{
		topology: testenv.Standalone, sessions: true, infoRefused: true,
		actions: actionsNamed("Delete", "Warm", "rolled-back Update"),
		faults:  faultsNamed("a lost reply", "a repeated command", "damaged bookkeeping", "a writer late for a rollback"),
	},
	{
		topology: testenv.Standalone, strong: true, mixed: true, composed: true,
		actions: actionsNamed("Delete", "trade", "Delete", "Update", "transaction"),
		faults:  faultsNamed("a failing database", "a slow bus", "a hurried Close", "a deposed master"),
	},
	{
		topology: testenv.Standalone, filtered: true, mixed: true,
		actions: actionsNamed("Delete", "Set", "Pinned.Value"),
		faults:  faultsNamed("damaged bytes", "an eviction", "evicted bookkeeping", "a cut link", "an end in an outage"),
	},
	{
		topology: testenv.Standalone, replicaLag: 8 * time.Second, mixed: true, bystander: true,
		actions: actionsNamed("Delete"),
		faults:  faultsNamed("a rollback without the writer"),
	},
	{
		topology: testenv.Standalone, timeless: true, verifying: true,
		actions: actionsNamed("forgotten write", "Clear", "timed-out Update", "Watch", "Bypass"),
		faults:  faultsNamed("a silent link", "a pause", "a kill", "a restart", "a rollback"),
	},
	{
		topology: testenv.Standalone, tagged: true, filtered: true, composed: true,
		actions: actionsNamed("transaction"),
		faults:  faultsNamed("a kill", "a kill", "a hurried Close", "a kill"),
	},
	{
		topology: testenv.Standalone,
		actions:  actionsNamed("GetMany", "Delete"),
		faults:   faultsNamed("a narrow link", "a starved instance"),
	},
	{
		topology: testenv.Cluster, sessions: true,
		actions: actionsNamed("Delete", "Set"),
		faults:  faultsNamed("a migrating log", "a full server", "a lagging replica"),
	},
	{
		topology: testenv.Cluster, sessions: true, infoRefused: true,
		actions: actionsNamed("Delete"),
		faults:  faultsNamed("a migrating slot", "a handover", "a deposed master"),
	},
}

// DirectedSeeds is how many seeds, from 1 on, have a directed plan.
func DirectedSeeds() int { return len(directedPlans) }

// Repertoire names every action and fault, as Report.Counts does.
func Repertoire() []string {
	names := []string{"Get", "session Get", "session Set", "session Delete"}
	for _, a := range actions {
		names = append(names, a.name)
	}
	for _, kind := range faultKinds {
		names = append(names, kind.name)
	}
	return names
}

func directedPlan(seed uint64) plan {
	p := directedPlans[seed-1]
	p.seed, p.directed, p.instances = seed, true, 2
	p.duration, p.pace, p.readShare = 5*time.Minute, 600*time.Millisecond, 0.6 // its last fault ends it sooner
	return p
}

// strikeInOrder tries each of the plan's faults until it has struck.
func (f *fleet) strikeInOrder(d dice) {
	for _, kind := range f.plan.faults {
		sleep(f.playing, 1500*time.Millisecond)
		for f.writesHeld() && sleep(f.playing, redisTimeout) { // what the last fault left wrong is still to be read
			continue
		}
		for f.playing.Err() == nil && !f.inflict(d, kind, f.running()[0]) {
			continue
		}
	}
}

func actionsNamed(names ...string) (named []action) {
	for _, name := range names {
		named = append(named, actions[slices.IndexFunc(actions, func(a action) bool { return a.name == name })])
	}
	return named
}

func faultsNamed(names ...string) (named []faultKind) {
	for _, name := range names {
		named = append(named, faultKinds[slices.IndexFunc(faultKinds, func(k faultKind) bool { return k.name == name })])
	}
	return named
}
