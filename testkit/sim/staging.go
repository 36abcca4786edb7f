package sim

import (
	"sync"
	"time"
)

// A fault shows only if Redis held a row, a write to it was harmed, and no later write mended it before
// a read. Chance seldom arranges all that, so faults stage it: always in a directed plan, else often.

func (f *fleet) stages(d dice) bool { return f.plan.directed || d.chance(0.6) }

// stageReads has every instance read everything.
func (f *fleet) stageReads(d dice) {
	if f.stages(d) {
		f.readEverything()
	}
}

func (f *fleet) stageReadsAfter(d dice, wait time.Duration) {
	if f.stages(d) {
		f.busy.Go(func() {
			time.Sleep(wait)
			f.readEverything()
		})
	}
}

func (f *fleet) readEverything() {
	var reading sync.WaitGroup
	for _, i := range f.running() {
		for row := range rows {
			reading.Go(func() { i.get(row, time.Minute) })
		}
		if f.plan.sessions {
			reading.Go(i.getSessions)
		}
	}
	reading.Wait()
}

// stageWrites has most rows, and a few sessions, written by one or another of the writers.
func (f *fleet) stageWrites(d dice, writers ...*instance) {
	if len(writers) == 0 || !f.stages(d) {
		return
	}
	var writing sync.WaitGroup
	for row := range rows {
		i, own := oneOf(d, writers...), d.split()
		if f.plan.directed || d.chance(0.7) {
			writing.Go(func() { i.delete(own, row) })
		}
		if f.plan.sessions && d.chance(0.5) {
			id, set := someSession(d), d.chance(0.5)
			writing.Go(func() { i.writeSession(id, set) })
		}
	}
	writing.Wait()
}

// stageSessions sets every session, so that a replay made on a guess has something to remove.
func (f *fleet) stageSessions(d dice) {
	if !f.plan.sessions || !f.stages(d) {
		return
	}
	for n := range sessions {
		oneOf(d, f.running()...).writeSession(firstSession+n, true)
	}
}

// maybeLinger may let time pass after staged writes. A writer then has its rows again, and asks Redis for none.
func (f *fleet) maybeLinger(d dice, most time.Duration) {
	if !f.plan.directed && d.chance(0.5) {
		time.Sleep(d.upTo(most))
	}
}

// holdWrites has the players only read for a while. It ends any earlier hold.
func (f *fleet) holdWrites(d dice, length time.Duration) {
	if !f.stages(d) {
		length = 0
	}
	f.writesResume.Store(int64(f.history.now().at + length))
}

func (f *fleet) writesHeld() bool { return f.history.now().at < time.Duration(f.writesResume.Load()) }
