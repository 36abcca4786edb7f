package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

// Sessions live only in a NoLoader cache, so one that the library removes is gone. In a history they are
// rows with numbers of their own, and a value's Version names the Set that stored it.
const (
	firstSession = 100
	sessions     = 8
)

func sessionKey(id int) string { return fmt.Sprint("tier:session:", id) }

func sessionKeys() (keys []string) {
	for n := range sessions {
		keys = append(keys, sessionKey(firstSession+n))
	}
	return keys
}

// someSession leans to the first, so that the last keep their values through many faults.
func someSession(d dice) int { return firstSession + min(d.IntN(sessions), d.IntN(sessions)) }

// openSessions caches no miss, so that ErrNotFound tells what Redis has. No run lasts as long as L2TTL.
func (i *instance) openSessions(d dice) {
	i.sessions = Must(tier.New(i.client, config{
		Name: "session", NoLoader: true, NotFoundTTL: -time.Second,
		L1TTL: oneOf(d, 500*time.Millisecond, 500*time.Millisecond, 10*time.Minute), L2TTL: 12 * time.Hour,
	}))
}

func (i *instance) playSessions(d dice) {
	for sleep(i.playing, d.upTo(i.plan.pace)) && i.alive.Err() == nil {
		if i.awake(); d.chance(0.6) || i.writesHeld() {
			i.getSession(firstSession + d.IntN(sessions))
		} else {
			i.writeSession(someSession(d), d.chance(0.6))
		}
	}
}

// writeSession is a Set or a Delete.
func (i *instance) writeSession(id int, set bool) {
	h := i.history
	w := write{span: span{began: h.now()}, by: i, call: "session Delete", row: id}
	if set {
		w.call, w.version = "session Set", int(w.began.step)
		w.err = i.sessions.Set(context.Background(), id, value{Row: id, Version: w.version})
	} else {
		w.err = i.sessions.Delete(context.Background(), id)
	}
	w.ended = h.now()
	h.note(id, "%v %s from %.4fs: version %d, error %v", i, w.call, w.began.at.Seconds(), w.version, w.err)
	record(h, &h.sessionWrites, w.call, w)
}

func (i *instance) getSession(id int) {
	h, r := i.history, i.beginRead("session Get", id, time.Minute)
	r.result, r.err = i.sessions.Lookup(context.Background(), id)
	r.ended = h.now()
	h.note(id, "%v %s from %.4fs: version %d by %v, error %v", i, r.call, r.began.at.Seconds(), r.result.Value.Version, r.result.Source, r.err)
	if i.alive.Err() == nil && !i.killed.Load() {
		record(h, &h.sessionReads, r.call, r)
	}
}

func (i *instance) getSessions() {
	for n := range sessions {
		i.getSession(firstSession + n)
	}
}

func (c *checker) checkSessions() {
	for _, r := range c.sessionReads {
		writes := slices.DeleteFunc(slices.Clone(c.sessionWrites), func(w write) bool { return w.row != r.row || r.ended.before(w.began) })
		switch {
		case r.err == nil:
			c.checkSessionIsCurrent(r, writes)
		case errors.Is(r.err, tier.ErrNotFound):
			c.checkSessionMayBeGone(r, writes)
		case !c.unsettled(r.began.at, r.ended.at) && !c.struck(r.began.at-time.Second, r.ended.at, slows):
			c.violate("A small fault fails no call", r.row, r.began.at, r.span, "%s failed: %v", r.call, r.err)
		}
	}
}

// checkSessionIsCurrent finds a confirmed write that had replaced the value that a read got.
func (c *checker) checkSessionIsCurrent(r read, writes []write) {
	n := slices.IndexFunc(writes, func(w write) bool { return w.version > 0 && w.version == r.result.Value.Version })
	if n < 0 {
		c.violate("Bad bytes are a miss", r.row, r.began.at, r.span, "%v got %+v, which was never set", r.by, r.result.Value)
		return
	}
	for _, w := range writes {
		if w.err != nil || w.began.at <= c.landsBy(writes[n]) {
			continue
		}
		if promise := c.brokenAfter(w, r, 0); promise != "" {
			c.violate(promise+", for a session", r.row, w.began.at, r.span, "%v saw version %d, after %v's %s", r.by, r.result.Value.Version, w.by, w.call)
		}
	}
}

// checkSessionMayBeGone wants a reason for the end of every confirmed value.
func (c *checker) checkSessionMayBeGone(r read, writes []write) {
	for _, set := range slices.Backward(writes) {
		if set.version == 0 || set.err != nil || !set.ended.before(r.began) {
			continue
		}
		deleted := slices.ContainsFunc(writes, func(w write) bool { return w.version == 0 && set.began.at <= c.landsBy(w) })
		lost := slices.ContainsFunc(c.faults, func(f *fault) bool { return f.began.before(r.ended) && c.tookSession(f, set, writes) })
		if !deleted && !lost {
			c.violate("A value without a loader stays", r.row, set.began.at, r.span, "%v found nothing, after %v's Set of version %d", r.by, set.by, set.version)
		}
	}
}

// landsBy is the last time at which a session's write may take effect.
func (c *checker) landsBy(w write) time.Duration {
	switch {
	case w.err != nil && w.version == 0:
		return c.settledAfter(w.ended.at)
	case w.err != nil:
		return w.ended.at + 2*redisTimeout
	}
	at := w.ended.at
	for _, f := range c.faults {
		if f.victim == w.by && f.harm != losesMessages && f.overlaps(w.span) { // a copy of the command may arrive late
			at = max(at, f.ended.at+busDelay)
		}
	}
	return at
}

// tookSession reports whether a fault was a loss in Redis that concerned the value of a Set.
func (c *checker) tookSession(f *fault, set write, writes []write) bool {
	if f.key == controlKey || (f.emptied && slices.Contains(f.keys, controlKey)) {
		// Those who knew the record restore it, unless a newcomer makes another first.
		restored := c.settledAfter(f.ended.at)
		if set.began.at < restored && c.struck(f.began.at, restored, endsInstance) {
			return true
		}
	}
	key := sessionKey(set.row)
	switch {
	case f.ended.before(set.began):
		return false
	case f.harm == losesKey:
		return f.key == key
	}
	// The Set was lost, or a later one, whose replay removes what it had replaced.
	return f.harm == losesWrites && slices.Contains(f.keys, key) &&
		slices.ContainsFunc(writes, func(w write) bool { return w.began.before(f.ended) && f.backTo <= c.landsBy(w) })
}
