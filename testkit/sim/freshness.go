package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/tiercache/tiercache/tier"
)

// checkFreshness finds a write that the read should have seen, and did not.
func (c *checker) checkFreshness(r read, seen int) {
	if seen < r.atLeast && !c.lostLock(r) {
		c.violate("An uncached read is current", r.row, r.began.at, r.span, "%v saw version %d, and the database had %d", r.by, seen, r.atLeast)
	}
	if r.kind == watched && c.heldUp(r) {
		return
	}
	for _, w := range c.writes {
		if w.row != r.row || w.version <= seen || (w.call == "DeleteTags" && r.err != nil) { // a missing row has no tags
			continue
		}
		if promise := c.broken(w, r); promise != "" {
			c.violate(promise, r.row, w.began.at, r.span, "%v saw version %d, after %v's %s of version %d", r.by, seen, w.by, w.call, w.version)
		}
	}
}

// lostLock reports whether the write that a read is inside may have lost its lock, which lets a copy into L1.
func (c *checker) lostLock(r read) bool {
	return slices.ContainsFunc(c.writes, func(w write) bool {
		return w.by == r.by && w.row == r.row && w.body.overlaps(r.span) && c.lostKey(r.row, w.began.at, r.ended.at)
	})
}

// heldUp reports whether something may have kept a Watch from reloading its row.
func (c *checker) heldUp(r read) bool {
	return c.plan.noLoader || c.struck(r.began.at-lateCommit, r.ended.at, failsLoads, endsInstance, slows, losesKey) ||
		slices.ContainsFunc(c.writes, func(w write) bool {
			return (w.row == r.row || w.call == "Clear" || w.call == "Bypass" || w.call == "DeleteTags") && w.touches(r.began.at, r.ended.at)
		})
}

// broken names the promise by which the read must see the write, or returns "".
func (c *checker) broken(w write, r read) string {
	lag := c.lagAfter(w)
	switch {
	case c.deserted(w, r) && lag == 0:
		return "A deferred write outlasts its writer"
	case (lag > 0 || w.bodyErr != nil) && c.markerInDoubt(w):
		if w.err != nil || c.evicted(w.row, w.began.at, c.markedUntil(w)) {
			return ""
		}
		lag += c.settledAfter(w.ended.at) - w.ended.at // a replay puts the marker back
	case w.call == "forgotten write" && c.drifted(w, r):
		return "Drift is found"
	}
	return c.brokenAfter(w, r, lag)
}

// brokenAfter is broken, for a write whose old value may be loaded again for a while.
func (c *checker) brokenAfter(w write, r read, lag time.Duration) string {
	returned := w.ended.before(r.began) && w.ended.before(w.by.life.ended) && (lag == 0 || w.ended.at+lag < r.began.at)
	loss := c.lastLoss(w, r)
	switch {
	case r.kind == nested && returned && w.err == nil && (loss == nil || r.loader == w.by.name):
		return "Loaders compose"
	case r.kind == nested:
		return ""
	case r.kind != watched && returned && w.bodyErr == nil && w.by == r.by && (w.err == nil || errors.Is(w.err, tier.ErrDeferred)):
		return "An invalidation wins"
	case loss != nil && (!c.remembered(w, loss) || c.unsettled(r.began.at, r.ended.at)):
		return ""
	case r.kind != watched && returned && w.err == nil && r.by.cfg.Strong && r.row < rows: // a Watch promises only to follow
		return "Strong reads"
	}

	promise, due := c.due(w)
	if loss != nil {
		promise = "A lost write is made good"
	} else if slices.ContainsFunc(c.faults, func(f *fault) bool {
		return f.harm == losesMessages && f.victim == r.by && f.touches(w.began.at, r.ended.at)
	}) {
		promise, due = "A lost message costs a heartbeat", max(due, c.lastStruck(r, losesMessages))+gapLimit
	}
	if r.began.at < due+lag || c.unsettled(r.began.at, r.ended.at) {
		return ""
	}
	return promise
}

// markerInDoubt reports whether the marker that ends the life of a load just after the write may be gone.
func (c *checker) markerInDoubt(w write) bool {
	return c.lostKey(w.row, w.began.at, c.markedUntil(w)) || c.unsettled(w.began.at, c.markedUntil(w)) ||
		slices.ContainsFunc(c.faults, func(f *fault) bool { return c.looksLikeLoss(f) && f.touches(w.began.at-settleTime, c.markedUntil(w)) })
}

func (c *checker) markedUntil(w write) time.Duration {
	return w.ended.at + max(lateCommit, c.plan.replicaLag)
}

// due is when every instance that hears the bus must have dropped what the write replaced.
func (c *checker) due(w write) (promise string, at time.Duration) {
	finished := w.ended.before(w.by.life.ended)
	switch {
	case w.call == "bypassed write" && !c.struck(w.began.at-bypassLength-settleTime, w.ended.at+bypassLength, slows, losesKey, interrupts, losesWrites):
		return "Bypass answers from the loader", w.ended.at + c.plan.replicaLag + 2*bypassDelay // a pin reloads once a second
	case finished && w.err == nil:
		return "Others follow", w.ended.at + c.delayAt(w.ended.at)
	case w.call == "timed-out Update" && c.tookLock(w) && c.survives(w.by, w.ended.at):
		return "A late commit is seen", w.ended.at + lateCommit + settleTime
	case !finished && w.call == "Update" && c.tookLock(w):
		return "A writer's end leaves no old value", w.ended.at + lockTerm + time.Second
	case c.keptMark(w) && (!finished || w.bodyErr != nil):
		from := min(w.ended.at, w.by.life.ended.at)
		if c.sharedMark(w) { // another's mark may be further ahead, for what is loaded until a late commit
			from = max(from, c.db.versions[w.row][w.version].committed.at)
		}
		return "The cache follows the commit", from + lateCommit + c.plan.replicaLag + 2*redisTimeout
	case errors.Is(w.err, tier.ErrDeferred) && w.bodyErr == nil && c.survives(w.by, w.ended.at):
		return "A deferred write arrives", c.settledAfter(w.ended.at)
	}
	return "", never.at
}

// settledAfter is the end of the first quiet settleTime after a time.
func (c *checker) settledAfter(t time.Duration) time.Duration {
	t += settleTime
	for _, f := range c.faults {
		if (f.harm == interrupts || f.harm == losesWrites) && f.touches(t-settleTime, t) {
			t = f.ended.at + settleTime
		}
	}
	return t
}

func (c *checker) survives(i *instance, from time.Duration) bool {
	return i.life.ended.at > c.settledAfter(from)
}

func (c *checker) lastStruck(r read, h harm) (ended time.Duration) {
	for _, f := range c.faults {
		if f.harm == h && f.victim == r.by && f.began.before(r.ended) {
			ended = f.ended.at
		}
	}
	return ended
}

// lagAfter is how long a value that was loaded from the replica just after a write may live. The key
// has one deadline, which the writes around it push back.
func (c *checker) lagAfter(w write) (lag time.Duration) {
	if c.plan.replicaLag == 0 {
		return 0
	}
	for _, other := range c.writes {
		if other.touches(w.began.at-lateCommit-lockTerm, w.ended.at+c.plan.replicaLag) {
			end := other.ended.at + c.plan.replicaLag + busDelay
			if other.err != nil || other.touched || c.struck(other.began.at-time.Second, other.ended.at, slows, endsInstance) {
				end += lateCommit + lockTerm
			}
			lag = max(lag, end-w.ended.at)
		}
	}
	return lag
}
