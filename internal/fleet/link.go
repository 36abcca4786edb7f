package fleet

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/l2"
)

var errNoEcho = errors.New("the heartbeat did not come back")

// link is the health of Redis and of the bus. The heartbeat judges both: its reply proves the command
// path, and its echo the subscription.
type link struct {
	pulse     *pulse
	decided   tasks.Signal          // raised when all is well, or Redis has refused this instance
	thorough  atomic.Bool           // a connection broke, so Redis may have been replaced
	refusal   atomic.Pointer[error] // the last l2.ErrRefused
	echoAlarm *clock.Alarm

	mu        sync.Mutex
	breaker   health.Breaker
	hearing   health.Hearing
	deafNoted bool
	outage    Outage
}

func (l *link) init(checkEchoes func()) {
	l.pulse, l.decided, l.echoAlarm = newPulse(), tasks.NewSignal(), clock.NewAlarm(checkEchoes)
}

func (l *link) checkThoroughly() {
	l.thorough.Store(true)
	l.pulse.kick.Raise()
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
	MastersDown []string
}

// Health returns the state of the connection.
func (r *Remote) Health() Health {
	l := &r.link
	l.mu.Lock()
	defer l.mu.Unlock()
	return Health{Redis: l.breaker.Up(), Bus: l.breaker.Up() && l.hearing.Hears(), Err: l.breaker.Cause(), Deferred: r.backlog.Len(), MastersDown: r.cluster.down()}
}

// suspect is told of each round trip that failed.
func (r *Remote) suspect(addr string) {
	if m := r.cluster.at(addr); m != nil {
		m.suspect()
		return
	}
	r.link.mu.Lock()
	defer r.link.mu.Unlock()
	r.link.breaker.Suspect()
	r.link.checkThoroughly()
}

// noteBeat gives the breaker a heartbeat's result.
func (r *Remote) noteBeat(err error) {
	l, now := &r.link, clock.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	transition := l.breaker.EndBeat(err)
	switch l.outage = l.outage.after(transition); transition {
	case health.Opened:
		r.node.Log.Warn("tier: Redis is unavailable; serving from L1 and the loader", "error", err)
		l.hearing.Lose(now, 0)
	case health.Recovered:
		r.node.Log.Info("tier: Redis is available again")
		l.hearing.Expect(now, beatEvery+r.timeout) // the subscription may have died with Redis
		defer r.resume()
	case health.Connected:
		l.hearing.Expect(now, health.EchoLimit+r.timeout)
		defer r.resume()
	case health.Unchanged:
		if err == nil && !l.deafNoted && l.hearing.DeafFor(now) > beatEvery {
			l.deafNoted = true // only after a good heartbeat, or every outage would be logged twice
			r.node.Log.Warn("tier: invalidations are not being heard; every read goes to Redis")
		}
	}
	r.Store.Suspend(!l.breaker.Up())
	r.applyMode()
}

// noteMaster acts on a check of one of a cluster's masters.
func (r *Remote) noteMaster(addr string, transition health.Transition, err error) {
	_, othersUp := r.cluster.anyUp(addr)
	switch state := r.Health(); transition {
	case health.Opened:
		if state.Redis && othersUp {
			r.node.Log.Warn("tier: a master is unavailable; serving its keys from L1 and the loader", "master", addr, "error", err)
		}
		if r.link.checkThoroughly(); !state.Bus {
			r.bus.Resubscribe(err)
		}
	case health.Recovered:
		if state.Redis {
			r.node.Log.Info("tier: a master is available again", "master", addr)
		}
		r.node.Ledger.Doubt() // its keys' copies have been served without it
		r.link.checkThoroughly()
		r.reregister()
	default:
	}
}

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
		if l.checkThoroughly(); heardBefore {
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
		l.checkThoroughly()
	}
	l.hearing.Lose(clock.Now(), health.EchoLimit+r.timeout) // allows for the handshake of a new subscription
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
