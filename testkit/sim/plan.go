package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// plan is what a seed chooses for the whole fleet. Each run has only some kinds of fault and of
// action, since a storm of all at once would excuse nearly anything.
type plan struct {
	seed      uint64
	topology  testenv.Kind
	instances int
	duration  time.Duration
	pace      time.Duration // the longest pause between a player's actions
	readShare float64       // of a player's actions; where writes are few, none soon mends what another left wrong
	unlucky   bool          // the oldest instance takes every fault, so that one meets what another left
	quiet     bool          // it does little, and lives to see the long lifetimes end
	directed  bool          // see directedPlans
	faults    []faultKind
	actions   []action

	strong, tagged, filtered, hardEnds bool
	replicaLag                         time.Duration
	deploying                          bool // instances differ in their settings and Version
	mixed                              bool // only every other instance has Strong, Filter and ReplicaLag
	sessions                           bool // there is a NoLoader cache of sessions too
	bystander                          bool // one more Client has none of the caches
	infoRefused                        bool
	composed                           bool // views and derived values are built on the rows
	noLoader                           bool // GetOrLoad brings the loader
	timeless                           bool // values do not say when they were loaded, so a reload may change nothing
	verifying                          bool // with VerifyRate, and writes that forget the cache
}

func newPlan(seed uint64) plan {
	if 1 <= seed && seed <= uint64(DirectedSeeds()) {
		return directedPlan(seed)
	}
	d := newDice(seed, 0)
	p := plan{
		seed: seed, topology: oneOf(d, testenv.Standalone, testenv.Cluster),
		instances: 2 + d.IntN(2), duration: 30*time.Second + d.upTo(90*time.Second),
		pace:      oneOf(d, 300*time.Millisecond, time.Second, 3*time.Second),
		readShare: oneOf(d, 0.6, 0.6, 0.9, 0.97), unlucky: d.chance(0.4),
		strong: d.chance(0.3), tagged: d.chance(0.4), filtered: d.chance(0.3), hardEnds: d.chance(0.15), deploying: d.chance(0.3),
	}
	if !p.strong && d.chance(0.2) {
		p.replicaLag = oneOf(d, 400*time.Millisecond, 6*time.Second)
	}
	if p.quiet = p.topology == testenv.Standalone && d.chance(0.05); p.quiet {
		p.instances, p.duration, p.pace = 2, 45*time.Minute, 40*time.Second
	}
	possible := commonFaults
	if p.topology == testenv.Cluster {
		possible = faultKinds
	}
	p.faults, p.actions = someOf(d, 0.18, possible), someOf(d, 0.55, actions)
	p.mixed, p.sessions, p.bystander, p.infoRefused = d.chance(0.3), d.chance(0.5), d.chance(0.2), d.chance(0.3)
	p.composed, p.timeless = d.chance(0.4), !p.hardEnds && d.chance(0.4)
	if p.noLoader = d.chance(0.1); p.noLoader {
		p.strong, p.filtered, p.composed = false, false, false
	}
	p.verifying = p.timeless && !p.noLoader && d.chance(0.5)
	return p
}

// QuietSeed draws a seed whose run is long and does little.
func QuietSeed() uint64 {
	for {
		if seed := rand.Uint64(); newPlan(seed).quiet {
			return seed
		}
	}
}

// stamp is the LoadedAt of a value made at a moment.
func (p plan) stamp(m moment) time.Duration {
	if p.timeless {
		return 0
	}
	return m.at
}

func (p plan) String() string {
	var features []string
	for name, on := range map[string]bool{
		"Strong": p.strong, "Tags": p.tagged, "Filter": p.filtered, "ExpiresAt": p.hardEnds, "ReplicaLag": p.replicaLag > 0,
		"a deploy": p.deploying, "views": p.composed, "NoLoader": p.noLoader, "VerifyRate": p.verifying,
		"mixed settings": p.mixed, "sessions": p.sessions, "a bystander": p.bystander, "no INFO": p.infoRefused,
	} {
		if on {
			features = append(features, name)
		}
	}
	slices.Sort(features)
	return fmt.Sprintf("seed %d: %d instances on %s, with %q", p.seed, p.instances, p.topology, features)
}

type config = tier.Config[int, value]

// settings are those on which instances may differ.
func settings(d dice) config {
	cfg := config{
		L1TTL:       oneOf(d, 500*time.Millisecond, 2*time.Second, 10*time.Minute),
		Version:     d.IntN(2),
		Jitter:      oneOf(d, -1, 0.1),
		NotFoundTTL: oneOf(d, 0, 0, -time.Second),
		WaitFresh:   oneOf(d, 0, 0, 50*time.Millisecond),
		MaxLoads:    oneOf(d, 0, 0, 2),
		LoadRate:    oneOf(d, 0.0, 0, 100),
		KeepHot:     oneOf(d, 0, 0, 0, 2),
		Shared:      d.chance(0.5),
	}
	cfg.RefreshAfter = max(cfg.L1TTL, oneOf(d, 3*time.Second, 30*time.Minute, 30*time.Minute))
	cfg.L2TTL = max(cfg.RefreshAfter, oneOf(d, 3*time.Second, 10*time.Second, time.Hour, tier.Forever))
	cfg.RefreshAhead = oneOf(d, 0, 0, cfg.RefreshAfter/4)
	switch d.IntN(5) {
	case 0:
		cfg.L1Entries = 3
	case 1:
		cfg.L1Bytes = 1 << 20
	}
	return cfg
}
