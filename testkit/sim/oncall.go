package sim

import (
	"context"
	"errors"
	"slices"
	"time"
)

const (
	verifyRate  = 5
	verifyGrace = 2 * time.Second
	// driftLimit is ample for every row to have been drawn.
	driftLimit = 30 * time.Second
	// bypassDelay is how soon every instance knows of a Bypass.
	bypassDelay  = time.Second
	bypassLength = 6 * time.Second
)

var errForgotten = errors.New("it did not tell the cache")

// mismatch is a call of OnMismatch.
type mismatch struct {
	moment
	by     *instance
	row    int
	cached value
}

func (i *instance) onMismatch(row int, cached, loaded value) {
	h := i.history
	h.note(row, "%v reports version %d as a mismatch with %d", i, cached.Version, loaded.Version)
	record(h, &h.mismatches, "mismatch", mismatch{h.now(), i, row, cached})
}

// forget is a write that does not invalidate.
func (i *instance) forget(d dice, row int) {
	if i.plan.verifying {
		i.commitSilently("forgotten write", d, row)
	}
}

func (i *instance) commitSilently(call string, d dice, row int) {
	i.writing(call, row, func(w *write) error {
		i.db.commit(w, d.chance(0.8))
		return errForgotten
	})
}

// bypass switches the cache off because of a wrong row, which changes again while it is off.
func (i *instance) bypass(d dice, row int) {
	if i.plan.noLoader || !i.bypassing.CompareAndSwap(false, true) { // one at a time, since the last call decides when it ends
		return
	}
	defer i.bypassing.Store(false)
	err, began := errBusy, time.Now()
	i.writing("Bypass", row, func(w *write) error {
		i.db.commit(w, d.chance(0.8))
		err = i.cache.Bypass(context.Background(), bypassLength)
		return err
	})
	ends := time.After(bypassLength)
	prompt := time.Since(began) < bypassDelay // a strong one may spend its length waiting for acknowledgements
	if time.Sleep(2 * bypassDelay); err == nil && prompt {
		i.commitSilently("bypassed write", d, row)
	}
	if time.Sleep(bypassDelay); err == nil && d.chance(0.5) {
		i.writing("Bypass", row, func(*write) error { return i.cache.Bypass(context.Background(), 0) })
	}
	<-ends
}

// bypassed reports whether a Bypass may have been on during a span.
func (c *checker) bypassed(s span) bool {
	return slices.ContainsFunc(c.writes, func(w write) bool {
		return w.call == "Bypass" && s.touches(w.began.at, w.ended.at+bypassLength+bypassDelay)
	})
}

// checkMismatches wants, for each report, a write that did not invalidate in time.
func (c *checker) checkMismatches() {
	for _, m := range c.mismatches {
		if !slices.ContainsFunc(c.writes, func(w write) bool {
			return w.row == m.row && w.version > m.cached.Version && w.commit.before(m.moment) && !c.invalidatedInTime(w, m)
		}) {
			c.violate("No false alarm", m.row, m.at-10*time.Second, span{ended: m.moment}, "%v reported version %d", m.by, m.cached.Version)
		}
	}
}

func (c *checker) invalidatedInTime(w write, m mismatch) bool {
	switch {
	case w.err != nil, w.by.life.ended.before(w.ended), c.struck(w.began.at, m.at, losesWrites):
		return false
	case w.call == "DeleteTags" && m.cached.Version == 0: // it may be a missing row, which has no tags
		return false
	case c.plan.replicaLag > 0 && c.markerInDoubt(w):
		return false
	}
	return w.ended.at-w.commit.at < verifyGrace || c.heldLock(w)
}

// drifted reports whether the reader had long been serving what a forgotten write replaced, from a copy
// that stayed in its L1, with nothing to keep it from checking.
func (c *checker) drifted(w write, r read) bool {
	if r.by.cfg.L1TTL < driftLimit || r.by.cfg.L1Entries != 0 || r.err != nil {
		return false
	}
	since := r.began.at - driftLimit
	calm := !c.struck(since-settleTime, r.ended.at, slows, failsLoads, losesKey, interrupts, losesWrites)
	return calm && slices.ContainsFunc(c.reads, func(first read) bool {
		return first.by == r.by && first.row == r.row && first.kind == direct && first.err == nil && first.result.Value == r.result.Value &&
			w.commit.before(first.began) && since-settleTime < first.began.at && first.ended.at < since
	})
}
