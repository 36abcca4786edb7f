// Package health judges whether Redis and the bus can be relied on. It is two state machines that do
// no I/O, read no clock and take no lock: their owner tells them what happened.
package health

import (
	"time"

	"github.com/tiercache/tiercache/internal/clock"
)

// Mode is what an instance can rely on.
type Mode int32

// The modes.
const (
	Down    Mode = iota // no Redis: L1 and the loader are all there is
	Deaf                // Redis, but no bus: L1 cannot be trusted
	Healthy             // both
)

// Breaker is the circuit breaker of one server. A failed round trip only calls for a heartbeat. The
// breaker opens if that fails too, so that one slow reply or a pause of this process is no outage.
//
// The zero Breaker is not up, and has not failed either.
type Breaker struct {
	up       bool
	cause    error
	suspect  bool // something has failed since the last heartbeat began
	deciding bool // the heartbeat under way follows a failure

	outage                Outage     // the latest
	steadySince, lastBeat clock.Time // of the heartbeats that have succeeded without a break
}

// steadyGap is the longest time between two heartbeats that is no break.
const steadyGap = time.Second

// Outage is the latest.
func (b *Breaker) Outage() Outage { return b.outage }

// SteadyFor is for how long every heartbeat has succeeded. It is negative if that is not so now.
func (b *Breaker) SteadyFor(now clock.Time) time.Duration {
	if now.Sub(b.lastBeat) > steadyGap {
		return -time.Second
	}
	return now.Sub(b.steadySince)
}

// Transition is what a heartbeat changed.
type Transition int

// The transitions.
const (
	Unchanged Transition = iota
	Connected            // it is up for the first time
	Opened
	Recovered
)

// Up reports whether the server is in use.
func (b *Breaker) Up() bool { return b.up }

// Cause is why the breaker is open, or nil.
func (b *Breaker) Cause() error { return b.cause }

// Suspect notes a failed round trip.
func (b *Breaker) Suspect() { b.suspect = true }

// BeginBeat notes that a heartbeat is being sent. Only failures before it can be confirmed by it.
func (b *Breaker) BeginBeat() { b.deciding, b.suspect = b.suspect, false }

// EndBeat notes the heartbeat's result.
func (b *Breaker) EndBeat(err error, now clock.Time) Transition {
	if err != nil {
		if b.lastBeat, b.suspect = 0, true; !b.deciding {
			return Unchanged
		}
	} else {
		if b.SteadyFor(now) < 0 {
			b.steadySince = now
		}
		b.lastBeat = now
	}
	return b.Set(err, now)
}

// Set opens the breaker for a cause, or closes it for nil.
func (b *Breaker) Set(cause error, now clock.Time) Transition {
	wasUp, wasOpen := b.up, b.cause != nil
	b.up, b.cause = cause == nil, cause
	switch {
	case !b.up && !wasOpen:
		b.outage = Outage{Began: now}
		return Opened
	case b.up && wasOpen:
		b.outage.Ended = now
		return Recovered
	case b.up && !wasUp:
		return Connected
	}
	return Unchanged
}
