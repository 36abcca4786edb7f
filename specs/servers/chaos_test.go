package servers_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// The run is a series of storms. Each ends with the traffic, not the faults, so that the last write
// of many keys is one that Redis did not confirm. SEED repeats every choice of fault and operation;
// how the goroutines interleave is up to the machine.
var _ = Describe("Chaos", RealOnly, Label("chaos"), func() {
	for _, kind := range testenv.Kinds() {
		It("invents nothing, lets no invalidation lose, and ends in agreement on "+string(kind), Label(string(kind)), func() {
			soak, seed := chaosSettings()
			fleet := newChaosFleet(OwnWorld(kind))
			weather := &chaosWeather{fleet: fleet, redis: fleet.world.Redis, dice: rand.New(rand.NewPCG(seed, 0))}
			DeferCleanup(func() {
				AddReportEntry("chaos", fmt.Sprintf("%s: SEED=%d, %d faults, %s", kind, seed, weather.faults, fleet.tally))
			})

			for began, storm := time.Now(), uint64(1); time.Since(began) < soak || len(fleet.tally.unseen()) > 0; storm++ {
				if time.Since(began) > soak+2*time.Minute {
					Fail("the run never saw: " + strings.Join(fleet.tally.unseen(), ", "))
				}
				stop := fleet.startTraffic(seed, storm)
				weather.rage(storm)
				stop()
				weather.calm()
				fleet.awaitAgreement()
				Expect(fleet.tally.violations()).To(BeEmpty(), "in storm %d of SEED=%d", storm, seed)
			}
		})
	}
})

func chaosSettings() (soak time.Duration, seed uint64) {
	GinkgoHelper()
	soak, seed = 5*time.Second, rand.Uint64N(1e9)
	var err error
	if text := strings.TrimSpace(os.Getenv("SOAK")); text != "" {
		soak, err = time.ParseDuration(text)
		Expect(err).NotTo(HaveOccurred(), "SOAK must be a duration, such as 5m")
	}
	if text := strings.TrimSpace(os.Getenv("SEED")); text != "" {
		seed, err = strconv.ParseUint(text, 10, 64)
		Expect(err).NotTo(HaveOccurred(), "SEED must be the number that an earlier run printed")
	}
	GinkgoWriter.Printf("SEED=%d SOAK=%v\n", seed, soak)
	return soak, seed
}

// startTraffic runs five callers on each instance until stop is called.
func (f *chaosFleet) startTraffic(seed, storm uint64) (stop func()) {
	done := make(chan struct{})
	var callers sync.WaitGroup
	for n := range 5 * len(f.instances) {
		dice := rand.New(rand.NewPCG(seed, storm<<8|uint64(n)))
		callers.Go(func() {
			defer GinkgoRecover()
			for {
				select {
				case <-done:
					return
				case <-time.After(time.Millisecond):
					f.instances[n%len(f.instances)].act(dice)
				}
			}
		})
	}
	f.stopTraffic = sync.OnceFunc(func() {
		close(done)
		callers.Wait()
	})
	return f.stopTraffic
}

// chaosWeather makes the faults.
type chaosWeather struct {
	fleet  *chaosFleet
	redis  *testenv.Topology
	dice   *rand.Rand
	faults int
}

func (w *chaosWeather) note(format string, args ...any) {
	w.faults++
	GinkgoWriter.Printf("%s fault: %s\n", time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

func (w *chaosWeather) linger() { time.Sleep(time.Duration(50+w.dice.IntN(350)) * time.Millisecond) }

// rage strikes the links, and Redis itself in every other storm: a restart makes every instance
// distrust its L1, which could hide what the links' faults had left there.
func (w *chaosWeather) rage(storm uint64) {
	GinkgoHelper()
	for step := range 8 {
		w.linger()
		if step == 3 && storm%2 == 1 {
			w.strikeRedis(storm == 1)
		} else {
			w.strikeLink()
		}
	}
	w.linger()
}

func (w *chaosWeather) strikeLink() {
	n := w.dice.IntN(len(w.fleet.instances))
	link := w.fleet.instances[n].Link
	target := w.dice.IntN(3)
	which := []testenv.Conns{testenv.All, testenv.Commands, testenv.Subscriptions}[target]
	delay := time.Duration(1+w.dice.IntN(150)) * time.Millisecond
	faults := []struct {
		name   string
		strike func(testenv.Conns)
	}{
		{"cut", link.Cut},
		{"silence", link.Silence},
		{"stall", link.Stall},
		{"delay by " + delay.String(), func(which testenv.Conns) { link.Delay(which, delay) }},
	}
	if pick := w.dice.IntN(len(faults) + 2); pick < len(faults) {
		w.note("%s instance %d's %s", faults[pick].name, n, []string{"connections", "commands", "subscription"}[target])
		faults[pick].strike(which)
	} else {
		link.Heal()
	}
}

func (w *chaosWeather) strikeRedis(restart bool) {
	GinkgoHelper()
	key := w.fleet.world.Prefix + ":row:" + chaosID(w.dice.IntN(chaosRows))
	master := w.redis.MasterOf(key)
	type fault struct {
		name   string
		strike func() error
	}
	faults := []fault{
		{"restart with its data", master.Restart},
		{"restart empty", master.RestartEmpty},
		{"restart from an older snapshot", func() error {
			snapshot := Must(master.Snapshot())
			w.linger()
			return master.RestartFrom(snapshot)
		}},
	}
	if !restart {
		faults = append(faults,
			fault{"SCRIPT FLUSH", func() error { return w.redis.OnMasters("SCRIPT", "FLUSH") }},
			fault{"pause", func() error {
				Expect(master.Pause()).To(Succeed())
				time.Sleep(3 * chaosTimeout)
				return master.Resume()
			}})
		if w.redis.Kind != testenv.Standalone {
			faults = append(faults, fault{"fail over to a lagging replica", func() error {
				Expect(w.redis.CutReplication(key)).To(Succeed())
				w.linger()
				return w.redis.KillMaster(key)
			}})
		}
		if w.redis.Kind == testenv.Cluster {
			faults = append(faults,
				fault{"fail over", func() error { return w.redis.Failover(key) }},
				fault{"migrate a slot", func() error { return w.redis.MigrateSlot(key) }})
		}
	}
	chosen := faults[w.dice.IntN(len(faults))]
	w.note("Redis: %s", chosen.name)
	Expect(chosen.strike()).To(Succeed())
}

func (w *chaosWeather) calm() {
	GinkgoHelper()
	for _, i := range w.fleet.instances {
		i.Link.Heal()
	}
	Expect(w.redis.Heal()).To(Succeed())
}
