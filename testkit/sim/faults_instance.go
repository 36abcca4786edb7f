package sim

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/testkit/testenv"
)

// Faults of one instance, or of its link to Redis.

// someCommand matches the next command of one kind. Most commands are heartbeats, so it chooses first.
func someCommand(d dice) testenv.Match {
	return oneOf(d,
		testenv.Not(testenv.Named("SUBSCRIBE")), testenv.Named("GET", "MGET", "GETRANGE"), testenv.Named("GET", "MGET", "GETRANGE", "XRANGE"),
		testenv.Script("lock"), testenv.Script("lock"), testenv.Script("acquire", "release"), testenv.Script("renew", "roster"),
		testenv.Script("invalidate", "delete", "record"), testenv.Script("probe", "build"),
		testenv.Script("log"), testenv.Script("members"), testenv.Script("put"))
}

func (f *fleet) caught(trap *testenv.Trap) bool {
	patience := 3 * time.Second
	if f.plan.directed { // it tries again
		patience = 600 * time.Millisecond
	}
	select {
	case <-trap.Caught():
	case <-time.After(patience):
		if trap.Release(); trap.Command().Name == "" { // it may have caught one at the last moment
			return false
		}
	}
	f.history.note(everyRow, "FAULT strikes %s %s %q", trap.Command().Name, trap.Command().Script, trap.Command().Keys())
	return true
}

func slowly(set func(*testenv.Link, ...testenv.Match) *testenv.Trap) func(*fleet, dice, *fault) {
	return func(f *fleet, d dice, it *fault) {
		trap := set(it.victim.link, someCommand(d))
		defer trap.Release()
		if it.missed = !f.caught(trap); !it.missed {
			time.Sleep(d.upTo(8 * redisTimeout))
		}
	}
}

func repeatCommand(f *fleet, d dice, it *fault) {
	trap := it.victim.link.Capture(someCommand(d))
	defer trap.Release()
	if it.missed = !f.caught(trap); !it.missed {
		time.Sleep(d.upTo(time.Second))
		_, _ = trap.Command().Replay(context.Background())
	}
}

func isBroadcast(channel string) bool { return strings.HasSuffix(channel, ":#bus:0") }

// loseMessage drops one message, or all of a moment: a write is told in more than one.
func loseMessage(f *fleet, d dice, it *fault) {
	var lost atomic.Bool
	broadcast, several := f.plan.directed || d.chance(0.8), f.plan.directed || d.chance(0.7)
	f.stageReads(d)
	filter := it.victim.link.DropMessages(func(channel, _ string) bool {
		return isBroadcast(channel) == broadcast && (!lost.Swap(true) || several)
	})
	if broadcast && several {
		f.stageWrites(d, slices.DeleteFunc(f.running(), func(i *instance) bool { return i == it.victim })...)
		time.Sleep(busDelay)
	}
	for wait := 0; wait < 30 && !lost.Load(); wait++ {
		time.Sleep(100 * time.Millisecond)
	}
	filter.Stop()
	it.missed = !lost.Load()
	f.holdWrites(d, gapLimit+2*redisTimeout)
	f.stageReadsAfter(d, gapLimit+redisTimeout)
}

func breakLink(how func(*testenv.Link, testenv.Conns)) func(*fleet, dice, *fault) {
	return func(f *fleet, d dice, it *fault) {
		f.stageSessions(d)
		it.began = f.history.now()
		how(it.victim.link, someConns(d))
		time.Sleep(f.outageTime(d))
		it.victim.link.Heal()
	}
}

func someConns(d dice) testenv.Conns {
	return oneOf(d, testenv.All, testenv.All, testenv.Commands, testenv.Subscriptions)
}

// pause stops an instance's players, commits and traffic between two commands. Its timers still run.
func pause(f *fleet, d dice, it *fault) {
	trap, length := it.victim.link.Hold(someCommand(d)), f.outageTime(d)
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
	it.victim.stop(oneOf(d, 0, 100*time.Millisecond, 5*time.Second))
	f.start()
}

func failLoads(f *fleet, d dice, it *fault) {
	f.db.setFailing(it.victim, true)
	time.Sleep(f.faultTime(d, 4*time.Second))
	f.db.setFailing(it.victim, false)
}
