package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/tiercache/tiercache/tier"
)

// What the checks know about writes that Redis lost, or never got.

const (
	// toldWithin is how soon an instance that reaches some of Redis has said that it has deferred writes.
	toldWithin = time.Second
	// refreshTime is ample for a refresh that a read has set off.
	refreshTime = 2 * time.Second
)

// lastLoss is the last fault before the read's end that may have undone the write or its replay, or nil.
func (c *checker) lastLoss(w write, r read) (last *fault) {
	landed := w.ended.at
	if w.err != nil || w.by.life.ended.before(w.ended) {
		landed = c.settledAfter(landed + lateCommit)
	}
	for _, f := range c.faults {
		if f.harm == losesWrites && f.touches(w.began.at, r.ended.at) && f.backTo <= landed {
			last, landed = f, max(landed, c.settledAfter(f.ended.at))
		}
	}
	return last
}

// looksLikeLoss reports whether a fault may have a log begun again where only INFO could tell that from a server
// that went back in time: it is lost, or its slot moves again while the former log is being retired. So may a forged number.
func (c *checker) looksLikeLoss(f *fault) bool {
	return f.forged || c.plan.infoRefused && isLog(f.key) && (f.harm == losesKey || slices.ContainsFunc(c.faults, func(other *fault) bool {
		return other != f && isLog(other.key) && other.touches(f.began.at-2*settleTime, f.began.at)
	}))
}

// remembered reports whether an instance that made or heard the write outlived its loss.
func (c *checker) remembered(w write, loss *fault) bool {
	return slices.ContainsFunc(c.instances, func(i *instance) bool {
		return (i == w.by || c.heard(i, w)) && c.survives(i, loss.ended.at)
	})
}

// heard reports whether nothing can have kept a write's broadcast from an instance.
func (c *checker) heard(i *instance, w write) bool {
	arrived := w.ended.at + c.delayAt(w.ended.at)
	if w.err != nil || w.by.life.ended.at < arrived || w.began.at < i.life.began.at+time.Second {
		return false
	}
	return !c.unsettled(w.began.at, arrived) && !slices.ContainsFunc(c.faults, func(f *fault) bool {
		return (f.harm == losesMessages || f.harm == slows || f.harm == losesKey) && f.touches(w.began.at-time.Second, arrived)
	})
}

// deserted reports whether the fleet must have noticed that a deferred write's instance has ended, and
// the reader has since had the row refreshed. The read that sets the refresh off may get the old value.
func (c *checker) deserted(w write, r read) bool {
	if c.plan.noLoader || r.kind != direct || !errors.Is(w.err, tier.ErrDeferred) || w.bodyErr != nil ||
		w.began.at < w.by.life.began.at+time.Second || w.by.life.ended.at < w.ended.at+toldWithin {
		return false
	}
	n := slices.IndexFunc(c.faults, func(f *fault) bool { return f.deserter == w.by && f.began.before(w.began) })
	if n < 0 {
		return false
	}
	noticed := c.settledAfter(c.faults[n].ended.at)
	if slices.ContainsFunc(c.faults, func(f *fault) bool { // the record of the members may be gone
		return (f.harm == losesWrites || f.key == membersKey) && f.touches(w.began.at-settleTime, noticed)
	}) {
		return false
	}
	return slices.ContainsFunc(c.reads, func(first read) bool {
		return first.by == r.by && first.row == r.row && first.call == "Get" && noticed <= first.began.at &&
			first.ended.at+refreshTime <= r.began.at && !c.updating(first.began.at, r.began.at) &&
			!c.unsettled(first.began.at, r.ended.at) && !c.struck(first.began.at-time.Second, r.ended.at, slows, failsLoads, endsInstance, fills, losesMessages)
	})
}

// mayHaveDeserted reports whether a fault's victim may have looked as if it had vanished with deferred writes:
// it had some, or no other instance had all of Redis when it fell silent.
func (c *checker) mayHaveDeserted(f *fault) bool {
	if f.name == deposedMaster { // to those on its successor, the others fall silent
		return true
	}
	if f.victim == nil || (f.harm != endsInstance && f.harm != interrupts) {
		return false
	}
	witnessed := slices.ContainsFunc(c.instances, func(i *instance) bool {
		return i != f.victim && i.life.began.at+time.Second < f.began.at && i.life.ended.at > f.ended.at+lockTerm+time.Second
	})
	return !witnessed || slices.ContainsFunc(c.faults, func(other *fault) bool {
		judged := f.ended.at + lockTerm + time.Second
		restored := other.harm == losesWrites && other.backTo <= judged && f.began.before(other.began) // to before that
		return restored || other != f && (other.harm == interrupts || other.harm == losesWrites) && other.touches(f.began.at-settleTime, judged)
	}) || slices.ContainsFunc(slices.Concat(c.writes, c.sessionWrites), func(w write) bool {
		return w.by == f.victim && errors.Is(w.err, tier.ErrDeferred) && w.touches(f.began.at-time.Second, f.ended.at)
	})
}

// checkStorms wants the broadcasts on a full server to be in proportion to the calls.
func (c *checker) checkStorms() {
	for _, f := range c.faults {
		if f.harm != fills || c.unsettled(f.began.at, f.ended.at) {
			continue
		}
		calls := 0
		for _, w := range slices.Concat(c.writes, c.sessionWrites) {
			if w.touches(f.began.at-time.Second, f.ended.at) {
				calls++
			}
		}
		for _, l := range c.loads {
			if l.touches(f.began.at, f.ended.at) {
				calls++
			}
		}
		each := 10
		if c.plan.strong && c.struck(f.began.at-lockTerm, f.ended.at, endsInstance) { // a write asks every 50 ms until that one has lapsed
			each += 2 * int(lockTerm/(50*time.Millisecond))
		}
		if f.broadcasts > 20+each*calls {
			c.violate("A full server starts no storm", everyRow, f.began.at, f.span, "%d writes and loads made %d broadcasts", calls, f.broadcasts)
		}
	}
}
