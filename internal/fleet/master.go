package fleet

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/fleet/trust"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

// master is whichever server has a log. Its tail decides what has been lost and its breaker whether it is
// away; this file only does what they say. It implements l2.Log.
type master struct {
	remote *Remote
	tag    string
	pulse  *pulse
	alarm  *clock.Alarm // for what the tail asks, and for publishing what is held

	readers  atomic.Int32 // calls of readToHead
	stepping sync.RWMutex // shared by the steps under way

	mu      sync.Mutex
	place   l2.Place
	breaker health.Breaker
	tail    trust.Tail
	moving  bool       // the log's slot is, so no read can look at it
	checkAt clock.Time // when a check is due before its time, as to publish what is held; else Never
	urgent  bool       // somebody waits for what is held
	last    l2.Report
}

func (m *master) Tag() string { return m.tag }

func (m *master) Marks() ([]invalidation.Mark, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.moving && !m.place.Home {
		return nil, true
	}
	return m.tail.Marks()
}

func (m *master) Tips() []invalidation.Mark {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tail.Tips()
}

func (m *master) Missed() { m.pulse.kick.Raise() }

func (m *master) Appended(a l2.Appended) {
	m.step(trust.Appended{Batch: a.Batch, Follows: a.Follows})
	if a.Held {
		m.checkIn(a.HeldFor, a.HeldFor == 0)
	}
}

func (m *master) checkIn(d time.Duration, urgent bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.checkAt, m.urgent = min(m.checkAt, clock.Now().Add(d)), m.urgent || urgent
	m.alarm.Set(m.checkAt)
}

func (m *master) wake() {
	m.mu.Lock()
	if m.alarm.Set(m.checkAt); clock.Now() >= m.checkAt {
		m.checkAt = clock.Never
		m.pulse.kick.Raise()
	}
	m.mu.Unlock()
	m.step(trust.Woken{})
}

// step tells the tail of an event, and performs the effects.
func (m *master) step(event trust.Event) {
	r := m.remote
	m.stepping.RLock()
	defer m.stepping.RUnlock()
	m.mu.Lock()
	m.tail.Span = tailSpan / int64(len(r.masters.all()))
	do := m.tail.Step(event, clock.Now())
	lost := r.noteLosses(m.tag, &do) // before any read can be believed on the marks that are left
	m.mu.Unlock()

	if do.Gap {
		r.node.Ledger.Doubt()
	}
	r.afterLosses(m.tag, lost)
	for _, e := range do.News {
		r.apply(m.tag, e)
	}
	if do.Check {
		m.pulse.kick.Raise()
	}
	if do.WakeAt != 0 {
		m.alarm.Set(do.WakeAt)
	}
}

// suspect is told of each round trip that failed.
func (m *master) suspect() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.breaker.Suspect()
	m.pulse.kick.Raise()
}

// check is one round trip to the master, which may also carry the heartbeat.
func (m *master) check(ctx context.Context) error {
	r := m.remote
	place, err := r.Store.PlaceOf(ctx, m.tag)
	check := m.begin(place)
	beat := r.heart.join(check)
	var checked l2.Checked
	if err == nil {
		checked, err = r.Store.Check(ctx, check)
	}
	if err == nil {
		m.takeIn(check, checked.Log)
	}
	if beat != nil {
		err = beat.finish(ctx, checked, err)
	}
	if ctx.Err() != nil {
		return l2.ErrDown
	}

	err = r.explain(err)
	m.mu.Lock()
	transition := m.breaker.EndBeat(err, clock.Now())
	open := m.breaker.Cause() != nil
	m.mu.Unlock()
	if place.Home {
		r.Store.SetDown(place.Addr, open)
	}
	if err != nil {
		r.Store.Remap()
	}
	r.noteCheck(ctx, m, transition, beat != nil, err)
	return err
}

func (m *master) begin(place l2.Place) *l2.Check {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.breaker.BeginBeat()
	check := &l2.Check{Place: place, Query: m.tail.Query(clock.Now()), Flush: m.urgent}
	if check.ReadFrom == 0 && m.readers.Load() > 0 {
		check.ReadFrom = m.tail.Cursor().Number
	}
	m.place, m.urgent = place, false
	return check
}

// takeIn acts on what the log has said, which is nil if its slot is moving.
func (m *master) takeIn(check *l2.Check, report *l2.Report) {
	m.mu.Lock()
	if m.moving = report == nil; !m.moving {
		m.last = l2.Report{Head: report.Head, Term: report.Term, Published: report.Published}
	}
	m.mu.Unlock()
	switch {
	case report == nil:
		if m.remote.masters.follow(); check.Home {
			m.pulse.kick.Raise()
		}
	case report.Head.Number == 0:
		m.remote.masters.retire(m)
	default:
		m.step(trust.Checked{Query: check.Query, Report: *report})
		if report.HeldFor > 0 && m.knowsUnpublished(report.Published) {
			m.checkIn(report.HeldFor, false)
		}
	}
}

// knowsUnpublished is true of a writer whose call to publish came a moment early.
func (m *master) knowsUnpublished(published int64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tail.Cursor().Number > published
}

// masterState is a master at one moment. Before its first check it is neither up nor open.
type masterState struct {
	l2.Place
	health.Breaker
	term, behind int64
	holds        bool // it may have entries that this instance is to have published
}

func (m *master) state() masterState {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := masterState{Place: m.place, Breaker: m.breaker, term: m.last.Term, holds: m.checkAt != clock.Never}
	if cursor := m.tail.Cursor().Number; cursor != 0 {
		s.behind = max(m.last.Published-cursor, 0)
	}
	return s
}
