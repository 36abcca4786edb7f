package health

import (
	"time"

	"github.com/tiercache/tiercache/internal/clock"
)

// EchoLimit is how long after sending the last heartbeat that came back the bus counts as heard.
const EchoLimit = 1500 * time.Millisecond

// Hearing judges the subscription by the echoes of this instance's own heartbeats, since a socket can
// fall silent without failing. The zero Hearing hears nothing.
type Hearing struct {
	hears     bool
	lastEcho  uint64
	deadline  clock.Time // for the next echo
	deafSince clock.Time
}

// Echo is what an echo proves.
type Echo int

// The meanings of an echo.
const (
	Useless  Echo = iota // it is repeated, or too late
	Unbroken             // nothing was missed since the last
	AfterGap             // the bus is heard from here on, but messages may have been lost
)

// Hears reports whether the bus is heard.
func (h *Hearing) Hears() bool { return h.hears }

// DeafFor is for how long it has not been.
func (h *Hearing) DeafFor(now clock.Time) time.Duration {
	if h.hears {
		return 0
	}
	return now.Sub(h.deafSince)
}

// Heard notes the echo of the heartbeat with this number.
func (h *Hearing) Heard(number uint64, sent, now clock.Time) Echo {
	if number <= h.lastEcho || now.Sub(sent) > EchoLimit {
		return Useless
	}
	unbroken := h.hears && number == h.lastEcho+1 // what lost an echo may have lost more
	h.hears, h.lastEcho, h.deadline = true, number, sent.Add(EchoLimit)
	if unbroken {
		return Unbroken
	}
	return AfterGap
}

// Lose notes that messages may have been lost. The next echo has this much patience.
func (h *Hearing) Lose(now clock.Time, patience time.Duration) {
	if h.hears {
		h.deafSince = now
	}
	h.hears, h.deadline = false, now.Add(patience)
}

// Expect begins the wait for a first echo, unless that has come.
func (h *Hearing) Expect(now clock.Time, patience time.Duration) {
	if !h.hears {
		h.deafSince, h.deadline = now, now.Add(patience)
	}
}

// Deadline is when the subscription is to be given up, unless an echo comes first.
func (h *Hearing) Deadline() clock.Time { return h.deadline }
