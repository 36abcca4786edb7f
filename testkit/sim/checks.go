package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/tier"
)

const (
	// settleTime is how long after a fault the fleet may take to be whole again.
	settleTime = 8 * time.Second
	busDelay   = 5 * time.Millisecond
	// gapLimit is how soon heartbeats find that a message was lost.
	gapLimit   = 2*time.Second + 2*redisTimeout
	lockTerm   = 2 * time.Second
	lateCommit = 5 * time.Second
)

// checker reads a finished run.
type checker struct {
	*fleet
	*history
	found []Violation
}

func (f *fleet) check() []Violation {
	c := &checker{fleet: f, history: f.history}
	for _, r := range c.reads {
		if r.kind != nested {
			c.checkCall(r)
		}
		if (r.kind == derived || r.kind == nested) && r.result.Value.Row < 0 {
			c.violate("A loader gets no Fallback", r.row, r.began.at, r.span, "%s was built on one", r.call)
		}
		if version, answered := c.versionOf(r); answered {
			c.checkValue(r)
			c.checkFreshness(r, version)
		}
	}
	c.checkSessions()
	c.checkStorms()
	c.checkUpdates()
	c.checkTransactions()
	c.checkLoads()
	c.checkBatches()
	c.checkMismatches()
	c.checkLinearizable()
	return c.found
}

// violate notes the first breach of each promise, with the row's events from since to the span's end.
func (c *checker) violate(promise string, row int, since time.Duration, s span, format string, args ...any) {
	if !slices.ContainsFunc(c.found, func(v Violation) bool { return v.Promise == promise }) {
		c.found = append(c.found, Violation{promise, fmt.Sprintf("%s: row %d: %s\n%v\n%s",
			promise, row, fmt.Sprintf(format, args...), c.plan, c.timeline(row, since-time.Second, s.ended.at))})
	}
}

// struck reports whether a fault that does one of the harms was under way between two times.
func (c *checker) struck(from, to time.Duration, harms ...harm) bool {
	if slices.Contains(harms, slows) {
		harms = append(harms, delays)
	}
	return slices.ContainsFunc(c.faults, func(f *fault) bool { return slices.Contains(harms, f.harm) && f.touches(from, to) })
}

// unsettled reports whether there was an outage between two times, or shortly before.
func (c *checker) unsettled(from, to time.Duration) bool {
	return c.struck(from-settleTime, to, interrupts, losesWrites)
}

func (c *checker) lostKey(row int, from, to time.Duration) bool {
	return c.struck(from, to, losesWrites) || c.evicted(row, from, to)
}

func (c *checker) evicted(row int, from, to time.Duration) bool {
	return slices.ContainsFunc(c.faults, func(f *fault) bool { return f.harm == losesKey && f.key == entryKey(row) && f.touches(from, to) })
}

// versionOf is the version that a read saw. For a missing row it is the newest that fits.
func (c *checker) versionOf(r read) (number int, answered bool) {
	if r.call == "Warm" || r.result.Value.Row < 0 || r.result.Value.Uncommitted || (r.err != nil && !errors.Is(r.err, tier.ErrNotFound)) {
		return 0, false
	}
	if r.err == nil {
		return r.result.Value.Version, true
	}
	number = -1
	for n, v := range c.db.versions[r.row] {
		if !v.exists && v.committed.before(r.ended) {
			number = n
		}
	}
	return number, true
}

func (c *checker) checkCall(r read) {
	if took := r.ended.at - r.began.at; took > r.deadline {
		c.violate("Callers are independent", r.row, r.began.at, r.span, "%s took %v, past its deadline of %v", r.call, took, r.deadline)
	}
	if took := r.ended.at - r.began.at; r.kind == inWrite && took > lockTerm+time.Second && !c.unsettled(r.began.at, r.ended.at) {
		c.violate("A write's read waits for no lock", r.row, r.began.at, r.span, "it took %v", took)
	}
	failed := r.result.Value.Row < 0 || (r.err != nil && !errors.Is(r.err, tier.ErrNotFound))
	excused := r.by.life.ended.before(r.ended) || c.struck(r.began.at-time.Second, r.ended.at, failsLoads) ||
		(r.deadline < time.Second && errors.Is(r.err, context.DeadlineExceeded)) ||
		r.ended.at-r.began.at >= 5*time.Second || // it waited for Updates until LoadTimeout
		((errors.Is(r.err, context.DeadlineExceeded) || errors.Is(r.err, tier.ErrOverloaded) || r.result.Value.TimedOut) && c.joinedLongWait(r)) ||
		(r.call == "Warm" && (c.unsettled(r.began.at, r.ended.at) || c.bypassed(r.span) || c.struck(r.began.at, r.ended.at, fills)))
	if c.plan.noLoader && r.call == "GetMany" { // it cannot tell a miss without Redis
		excused = excused || c.unsettled(r.began.at, r.ended.at) || c.struck(r.began.at, r.ended.at, slows)
	}
	if failed && !excused {
		c.violate("A small fault fails no call", r.row, r.began.at, r.span, "%s failed: %v", r.call, r.err)
	}
}

func (c *checker) checkValue(r read) {
	v, versions := r.result.Value, c.db.versions[r.row]
	switch age := r.began.at - v.LoadedAt; {
	case r.err != nil:
	case v.Row != r.row || v.Shape != r.by.cfg.Version || v.Version >= len(versions) || !versions[v.Version].exists:
		c.violate("Bad bytes are a miss", r.row, r.began.at, r.span, "%v got %+v, which was never loaded for it", r.by, v)
	case c.plan.timeless || r.kind == watched || r.kind == nested:
	case age > r.by.cfg.L2TTL:
		c.violate("Never past L2TTL", r.row, v.LoadedAt, r.span, "%v served a value aged %v, with an L2TTL of %v", r.by, age, r.by.cfg.L2TTL)
	case c.plan.hardEnds && age > hardEndAfter:
		c.violate("Never past ExpiresAt", r.row, v.LoadedAt, r.span, "%v served a value %v after its end", r.by, age-hardEndAfter)
	}
}

func (c *checker) checkUpdates() {
	for n, w := range c.writes {
		switch {
		case w.runs > 1, w.runs == 1 && w.bodyErr != nil && !errors.Is(w.err, errRolledBack) && fmt.Sprint(w.err) != w.bodyErr.Error(),
			w.runs == 1 && w.bodyErr != nil && errors.Is(w.err, tier.ErrDeferred),
			w.runs == 1 && (errors.Is(w.err, tier.ErrUnavailable) || errors.Is(w.err, tier.ErrClosed)):
			c.violate("Update's result is true", w.row, w.began.at, w.span, "write ran %d times and returned %q, but Update returned %q", w.runs, w.bodyErr, w.err)
		}
		if w.call == "Update" && w.runs == 0 && w.ended.before(w.by.life.ended) && !c.updating(w.began.at, w.ended.at) &&
			!c.struck(w.began.at-settleTime, w.ended.at, slows, endsInstance, losesKey, interrupts, losesWrites) {
			c.violate("Updates never deadlock", w.row, w.began.at, w.span, "%v's failed while no write ran: %v", w.by, w.err)
		}
		for _, other := range c.writes[:n] {
			if w.runs > 0 && other.runs > 0 && w.row == other.row && w.body.overlaps(other.body) && c.heldLock(w) && c.heldLock(other) {
				c.violate("Updates take turns", w.row, min(w.began.at, other.began.at), w.span, "%v and %v ran their writes at once", w.by, other.by)
			}
		}
	}
}

// updating reports whether any Update's write ran between two times.
func (c *checker) updating(from, to time.Duration) bool {
	return slices.ContainsFunc(c.writes, func(w write) bool { return w.runs > 0 && w.body.touches(from, to) })
}

// joinedLongWait reports whether the read may have shared the fate of an earlier one that waited for Updates.
func (c *checker) joinedLongWait(r read) bool {
	return slices.ContainsFunc(c.writes, func(w write) bool {
		return w.runs > 0 && (w.row == r.row || r.kind == derived) && w.touches(r.began.at-5*time.Second, r.ended.at)
	})
}

// heldLock reports whether nothing could have taken an Update's lock away while its write ran.
func (c *checker) heldLock(w write) bool {
	return w.body.ended.before(w.by.life.ended) && c.tookLock(w)
}

func (c *checker) tookLock(w write) bool {
	return w.runs > 0 && !w.touched && !c.unsettled(w.began.at, w.ended.at) && !c.lostKey(w.row, w.began.at, w.ended.at)
}
