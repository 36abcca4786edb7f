package sim_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9/logging"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/sim"
)

// storiesEach is how many breaches of one promise are told.
const storiesEach = 5

var suite *testing.T

func TestSimulation(t *testing.T) {
	suite = t
	RunSuite(t, "Simulation")
}

// seeds yields SEED as often as it takes to meet its interleaving again, random seeds for the
// duration in SIM (with QUIET, only those of long runs with few actions), or else the directed ones.
func seeds(yield func(uint64) bool) {
	next, runs, until := rand.Uint64, 0, time.Now()
	if text := os.Getenv("SEED"); text != "" {
		seed, err := strconv.ParseUint(text, 10, 64)
		Expect(err).NotTo(HaveOccurred(), "SEED must be a number")
		next, runs = func() uint64 { return seed }, 20
	} else if text := os.Getenv("SIM"); text != "" {
		d, err := time.ParseDuration(text)
		Expect(err).NotTo(HaveOccurred(), "SIM must be a duration, such as 10m")
		if until = until.Add(d); os.Getenv("QUIET") != "" {
			next = sim.QuietSeed
		}
	} else {
		runs = sim.DirectedSeeds()
		next = func() uint64 { return uint64(runs) }
	}
	for ; (runs > 0 || time.Now().Before(until)) && yield(next()); runs-- {
		continue
	}
}

var _ = Describe("A fleet in virtual time", Ordered, ContinueOnFailure, func() {
	counts := map[string]int{}

	It("keeps every promise", func() {
		logging.Disable() // go-redis's failed dials would bury the stories
		var lasted, quiet time.Duration
		broken := map[string]bool{}
		for seed := range seeds {
			var report sim.Report
			synctest.Test(suite, func(*testing.T) { report = sim.Play(seed) })
			// go-redis pools its timers, and one that passes to the next bubble is fatal. Two collections empty a pool.
			runtime.GC()
			runtime.GC()
			lasted += report.Lasted
			counts["run"]++
			if report.Quiet {
				quiet += report.Lasted
				counts["quiet run"]++
			}
			for kind, n := range report.Counts {
				counts[kind] += n
			}
			for _, v := range report.Violations {
				broken[v.Promise] = true
				if counts["BROKEN: "+v.Promise]++; counts["BROKEN: "+v.Promise] <= storiesEach {
					fmt.Printf("\n%s\n", v.Story)
				}
			}
		}
		fmt.Printf("\n%.1f fleet-hours, %.1f of them quiet: %v\n", lasted.Hours(), quiet.Hours(), counts)
		Expect(slices.Collect(maps.Keys(broken))).To(BeEmpty(), "make sim SEED=n repeats a run")
		Expect(counts["Get"]).To(BeNumerically(">", 0))
	})

	if os.Getenv("SEED")+os.Getenv("SIM") == "" {
		It("has met every fault and every action in the directed plans", func() {
			Expect(slices.DeleteFunc(sim.Repertoire(), func(name string) bool { return counts[name] > 0 })).To(BeEmpty())
		})
	}
})
