// Package sim runs a fleet in virtual time and checks the promises on what it did.
//
// A seed makes a plan. The instances are real Clients with the real Lua, on a Redis in memory and a
// model database. Players act and faults strike at random, everything goes into a history, and the
// checks read that history afterwards. They know the library only by its API.
package sim

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/chance"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// Report is what one run found.
type Report struct {
	Lasted     time.Duration
	Quiet      bool           // a long run with few actions
	Counts     map[string]int // of each kind of operation and fault
	Violations []Violation
}

// Violation is a broken promise.
type Violation struct {
	Promise string
	Story   string // the seed, the plan, and the events that led to it
}

// fleet is one run.
type fleet struct {
	plan      plan
	redis     *testenv.Topology
	db        *database
	history   *history
	playing   context.Context // ends with the run
	busy      sync.WaitGroup
	turns     turns
	bypassing atomic.Bool

	writesResume atomic.Int64 // when players may write again
	actionsTaken atomic.Int64

	mu        sync.Mutex
	instances []*instance // every one that ever ran
}

// Play plays one seed. It must be called in a testing/synctest bubble. The seed fixes the plan, each
// player's choices and the library's randomness; Go's scheduler and go-redis's choices still vary.
func Play(seed uint64) Report {
	defer chance.Seed(seed)()
	f := &fleet{plan: newPlan(seed), history: newHistory()}
	f.redis, f.db = testenv.StartInMemory(f.plan.topology), newDatabase(f.history)
	playing, stop := context.WithTimeout(context.Background(), f.plan.duration)
	defer stop()
	f.playing = playing

	if f.plan.infoRefused {
		f.redis.Memory.RefuseInfo()
	}
	closeBystander := f.startBystander()
	for range f.plan.instances {
		f.start()
	}
	if f.plan.directed {
		f.strikeInOrder(f.dice(0))
		stop()
	} else {
		f.strikeAtRandom(f.dice(0))
	}
	f.busy.Wait()
	time.Sleep(settleTime + f.plan.replicaLag + 2*busDelay)
	f.readEverything()
	time.Sleep(refreshTime)
	f.readEverything()
	closeBystander()
	for _, i := range f.running() {
		i.stop(time.Minute)
	}
	lasted := f.history.now().at
	f.redis.Stop()
	time.Sleep(time.Minute) // a goroutine that is left after this fails the bubble
	return Report{Lasted: lasted, Quiet: f.plan.quiet, Counts: f.history.counts, Violations: f.check()}
}

func (f *fleet) running() (running []*instance) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, i := range f.instances {
		if i.alive.Err() == nil {
			running = append(running, i)
		}
	}
	return running
}

// sleep reports whether all of d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
