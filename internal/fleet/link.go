package fleet

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/l2"
)

var errNoEcho = errors.New("the heartbeat did not come back")

// link is the health of Redis as a whole, which follows from its masters', and of the bus, which the
// heartbeat's echo proves.
type link struct {
	decided   tasks.Signal          // raised when all is well, or Redis has refused this instance
	refusal   atomic.Pointer[error] // the last l2.ErrRefused
	echoAlarm *clock.Alarm

	mu        sync.Mutex
	breaker   health.Breaker
	hearing   health.Hearing
	deafNoted bool
}

func (l *link) init(checkEchoes func()) {
	l.decided, l.echoAlarm = tasks.NewSignal(), clock.NewAlarm(checkEchoes)
}

// explain notes a failure of the heartbeat or the bus that only another setting will mend.
func (r *Remote) explain(err error) error {
	if err = r.Store.Explain(err); errors.Is(err, l2.ErrRefused) {
		r.link.refusal.Store(&err)
		r.link.decided.Raise()
	}
	return err
}

// Health is the state of the connection.
type Health struct {
	Redis, Bus  bool
	Err         error // why Redis is away
	Deferred    int
	Replayed    uint64
	MastersDown []string
	Logs        []LogHealth
	Strain
}

// LogHealth is the state of one master's log, as of its last check.
type LogHealth struct {
	Master       string
	Term, Behind int64
}

// Health returns the state of the connection.
func (r *Remote) Health() Health {
	h := Health{Deferred: int(r.owed.Load()), Replayed: r.replayed.Load(), MastersDown: r.masters.down(), Strain: r.strain()}
	for _, m := range r.masters.all() {
		if s := m.state(); s.Home && s.term != 0 {
			h.Logs = append(h.Logs, LogHealth{s.Addr, s.term, s.behind})
		}
	}
	l := &r.link
	l.mu.Lock()
	defer l.mu.Unlock()
	h.Redis, h.Bus, h.Err = l.breaker.Up(), l.breaker.Up() && l.hearing.Hears(), l.breaker.Cause()
	return h
}

// LastOutage is the latest outage of the server that has a Redis key.
func (r *Remote) LastOutage(key string) health.Outage {
	r.link.mu.Lock()
	outage := r.link.breaker.Outage()
	r.link.mu.Unlock()
	if m := r.masters.holding(key); m != nil {
		own := m.state()
		return outage.Latest(own.Outage())
	}
	return outage
}

// noteCheck acts on a check of one master. Redis is in use while any is, but is not taken into use without
// the control record's, whose check carried the heartbeat.
func (r *Remote) noteCheck(ctx context.Context, m *master, transition health.Transition, heartbeat bool, err error) {
	s, before := m.state(), r.Health()
	switch lastMaster := r.masters.firstUp(s.Addr) == nil; {
	case heartbeat && err == nil:
		if !before.Redis {
			r.masters.follow()
			r.masters.awaitOthers(ctx, m)
		}
		r.setLink(nil)
	case s.Cause() != nil && ((lastMaster && s.Home) || (heartbeat && !before.Redis)):
		r.setLink(err)
		return
	}
	switch {
	case !before.Redis:
	case transition == health.Opened:
		r.node.Log.Warn("tier: a master is unavailable; serving its keys from L1 and the loader", "master", s.Addr, "error", err)
		if r.masters.kick(); !before.Bus {
			r.bus.Resubscribe(err)
		}
	case transition == health.Recovered:
		r.node.Log.Info("tier: a master is available again", "master", s.Addr)
		r.node.Ledger.Doubt() // its keys' copies have been served without it
		r.resume()
	}
}

// setLink says why Redis is away, or with nil that it has answered a heartbeat.
func (r *Remote) setLink(cause error) {
	l, now := &r.link, clock.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	switch l.breaker.Set(cause, now) {
	case health.Opened:
		r.node.Log.Warn("tier: Redis is unavailable; serving from L1 and the loader", "error", cause)
		l.hearing.Lose(now, 0)
	case health.Recovered:
		r.node.Log.Info("tier: Redis is available again")
		l.hearing.Expect(now, beatEvery+r.handshakeTime()) // the subscription may have died with Redis
		defer r.resume()
	case health.Connected:
		l.hearing.Expect(now, health.EchoLimit+r.handshakeTime())
		defer r.resume()
	case health.Unchanged:
		if cause == nil && !l.deafNoted && l.hearing.DeafFor(now) > beatEvery {
			l.deafNoted = true // only after a good heartbeat, or every outage would be logged twice
			r.node.Log.Warn("tier: invalidations are not being heard; every read goes to Redis")
		}
	}
	r.Store.Suspend(!l.breaker.Up())
	r.applyMode()
}

// handshakeTime is what a new subscription may take.
func (r *Remote) handshakeTime() time.Duration { return r.timeout + r.Store.LoginTime() }

// resume starts what waited for Redis.
func (r *Remote) resume() {
	r.reregister()
	r.membershipDue.Raise() // the echo may have come before the reply
}

// applyMode tells the ledger what the link now means for L1. The caller holds link.mu.
func (r *Remote) applyMode() {
	l, mode := &r.link, health.Healthy
	switch {
	case !l.breaker.Up():
		r.node.Ledger.SetMode(health.Down)
		return
	case !l.hearing.Hears():
		mode = health.Deaf
	case l.deafNoted:
		l.deafNoted = false
		r.node.Log.Info("tier: invalidations are heard again")
	}
	if r.node.Ledger.SetMode(mode); mode == health.Healthy {
		l.decided.Raise()
	}
	l.echoAlarm.Set(l.hearing.Deadline())
}

func (r *Remote) heardEcho(number uint64, sent clock.Time) {
	l := &r.link
	l.mu.Lock()
	defer l.mu.Unlock()
	heardBefore := l.hearing.Hears()
	switch l.hearing.Heard(number, sent, clock.Now()) {
	case health.Useless:
		return
	case health.AfterGap:
		if r.masters.kick(); heardBefore {
			r.node.Ledger.Doubt()
		}
	default:
	}
	r.applyMode()
	r.membershipDue.Raise()
}

// loseHearing stops L1 being trusted. The caller holds link.mu.
func (r *Remote) loseHearing() {
	l := &r.link
	if l.hearing.Hears() {
		r.masters.kick()
	}
	l.hearing.Lose(clock.Now(), health.EchoLimit+r.handshakeTime())
	r.applyMode()
}

// checkEchoes gives up a subscription whose echo is overdue.
func (r *Remote) checkEchoes() {
	l := &r.link
	l.mu.Lock()
	overdue := l.breaker.Up() && clock.Now() >= l.hearing.Deadline()
	if overdue {
		r.loseHearing()
	}
	r.applyMode()
	l.mu.Unlock()
	if overdue {
		r.bus.Resubscribe(errNoEcho)
	}
}
