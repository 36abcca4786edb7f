package sim

import (
	"cmp"
	"slices"
	"time"
)

// checkLoads wants a reason for every load of a row but the first of each shape, so that reloading
// everything does not pass as correct.
func (c *checker) checkLoads() {
	if c.plan.verifying { // its loads need no reason, and cannot be told from the others
		return
	}
	type shape struct{ row, version int }
	last := map[shape]load{}
	for _, l := range slices.SortedFunc(slices.Values(c.loads), func(a, b load) int { return cmp.Compare(a.began.step, b.began.step) }) {
		id := shape{l.row, l.by.cfg.Version}
		if l.extra {
			if c.plan.deploying { // it may have been stored, with another instance's shorter life
				delete(last, id)
			}
			continue
		}
		earlier, loaded := last[id]
		last[id] = l
		gap := l.began.at - earlier.ended.at
		age := gap
		if c.plan.noLoader { // such a value dates from the start of its load
			age = l.began.at - earlier.began.at
		}
		switch {
		case !loaded || c.rewritten(earlier, l):
		case slices.ContainsFunc(c.faults, func(f *fault) bool { return c.costs(f, earlier, l) }):
		case earlier.overlaps(l.span):
			c.violate("One load", l.row, earlier.began.at, l.span, "%v and %v loaded it at once", earlier.by, l.by)
		case c.justJoined(earlier):
		case earlier.err == nil && age < c.shortestLife(earlier, l):
			c.violate("A fault costs what it lost", l.row, earlier.began.at, l.span, "%v loaded it %v after %v had", l.by, gap, earlier.by)
		}
	}
}

// justJoined reports whether a load came before every writer honoured its instance's ReplicaLag, and so got a short life.
func (c *checker) justJoined(l load) bool {
	lag := l.by.cfg.ReplicaLag
	return c.plan.mixed && lag > 0 && l.began.at < l.by.life.began.at+lag+time.Second
}

// shortestLife is how soon a value may be due for a refresh, with jitter and every kind of early renewal.
func (c *checker) shortestLife(earlier, next load) time.Duration {
	life := min(earlier.by.cfg.RefreshAfter, next.by.cfg.RefreshAfter)
	switch {
	case !earlier.exists && (earlier.by.cfg.NotFoundTTL < 0 || next.by.cfg.NotFoundTTL < 0):
		return 0
	case !earlier.exists:
		life = min(life, 10*time.Second)
	case c.plan.hardEnds:
		life = min(life, hardEndAfter)
	}
	if next.by.cfg.RefreshAhead > life/2 { // in a deploy, it may exceed the whole life that another gave
		return life / 12
	}
	return life * 2 / 5
}

// rewritten reports whether a write may have removed what the earlier load left.
func (c *checker) rewritten(earlier, next load) bool {
	return slices.ContainsFunc(c.writes, func(w write) bool {
		concerned := w.row == next.row || w.call == "Clear" || w.call == "Bypass" || (w.call == "DeleteTags" && tagOf(w.row) == tagOf(next.row))
		if !concerned || !w.began.before(next.began) {
			return false
		}
		inEffect := w.ended.at + c.plan.replicaLag + time.Second
		if c.sharedMark(w) {
			inEffect += markTerm
		}
		if w.call == "Bypass" {
			inEffect += bypassLength
		}
		if loss := c.lastLoss(w, read{span: next.span}); loss != nil { // it is replayed
			inEffect = max(inEffect, loss.ended.at)
		}
		if w.err != nil || w.by.life.ended.before(w.ended) || c.struck(w.began.at, inEffect, interrupts, losesWrites) { // it may be sent again
			inEffect = c.settledAfter(inEffect+lateCommit) + c.plan.replicaLag // which counts from then
		}
		return earlier.began.at < inEffect
	})
}

// costs reports whether a fault may have lost what the earlier load left, or kept the next from finding it.
func (c *checker) costs(f *fault, earlier, next load) bool {
	between := f.touches(earlier.began.at, next.began.at)
	near := func(l load, before time.Duration) bool {
		return (f.victim == nil || f.victim == l.by) && f.touches(l.began.at-before, l.ended.at+redisTimeout)
	}
	if f.began.before(next.began) && earlier.began.at < c.settledAfter(f.ended.at) && c.mayHaveDeserted(f) {
		return true // its caches are refreshed once
	}
	if c.looksLikeLoss(f) {
		return f.touches(earlier.began.at-settleTime-c.plan.replicaLag-markTerm, next.began.at) // a replay puts its marks back
	}
	switch f.harm {
	case losesKey:
		return between && f.key == entryKey(next.row)
	case endsInstance:
		return near(earlier, 0)
	case fills:
		return near(earlier, 0)
	case failsLoads: // a waiter that has seen another fail twice loads alone
		return f.touches(earlier.began.at-time.Second, earlier.ended.at) || f.touches(next.began.at-time.Second, next.began.at)
	case slows:
		return near(earlier, time.Second) || near(next, time.Second)
	case interrupts, losesWrites:
		unreplicated := f.harm == losesWrites && between && f.backTo <= earlier.ended.at+redisTimeout
		return unreplicated || near(earlier, settleTime) || (near(next, settleTime) && !c.inGrace(f, earlier, next))
	}
	return false
}

// inGrace reports whether the next load came early in an outage, on an instance that had a copy which
// no earlier fault had left in doubt.
func (c *checker) inGrace(f *fault, earlier, next load) bool {
	i := next.by
	if c.plan.strong || c.plan.composed || i.cfg.L1Entries != 0 || !earlier.exists || next.began.at >= f.began.at+i.grace {
		return false
	}
	return slices.ContainsFunc(c.reads, func(r read) bool {
		return r.by == i && r.row == next.row && r.call == "Get" && r.err == nil && !r.result.Stale && r.result.Value.Row >= 0 &&
			earlier.ended.before(r.ended) && r.ended.before(f.began) && r.result.Value.LoadedAt == c.plan.stamp(earlier.ended) &&
			!c.doubted(r, f)
	})
}

// doubted reports whether a read's instance may have missed a message between that read and an outage.
func (c *checker) doubted(r read, outage *fault) bool {
	return slices.ContainsFunc(c.faults, func(f *fault) bool {
		return f != outage && (f.victim == nil || f.victim == r.by) && (isLog(f.key) || slices.Contains([]harm{losesMessages, interrupts, losesWrites}, f.harm)) &&
			f.touches(r.began.at-settleTime, outage.began.at)
	})
}
