package fetch

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/derive"
)

// A read that is made inside a loader, or inside a write with no loader to call.

// queuePatience is how long a load may wait for a permit while others wait for it. They may be loaders
// that hold every permit, so it then lets them go ahead.
const queuePatience = 50 * time.Millisecond

func (f *Fetcher) readInside(c caller, reads []Read) {
	c.rules = c.in.Rules
	if c.rules.Derivation != nil {
		recorded, ok := f.record(c.rules.Derivation, reads)
		if !ok {
			return
		}
		defer recorded()
	}
	if !c.rules.AskRedis || f.Fleet.Strong { // a strong copy is never behind a write, whatever this instance has heard
		f.serve(c, reads)
	}
	var missed []string
	for i := range reads {
		if !reads[i].Answer.Hit {
			missed = append(missed, reads[i].Key.Text)
		}
	}
	if len(missed) > 0 {
		circular, done := c.in.Await(f.Fleet, missed)
		defer done()
		c.rules.NoWait = c.rules.NoWait || circular
	}
	f.fetchRest(c, reads)
	for i := range reads {
		if it := reads[i].Answer.Item; it != nil && it.HardEnd {
			c.in.EndBy(it.ExpiresAt)
		}
	}
}

// record makes the keys sources of a derived value. If that is refused, it answers the reads.
func (f *Fetcher) record(d *derive.Derivation, reads []Read) (recorded func(), ok bool) {
	source, answered := f.AsSource(), make([]func(copies.Answer), len(reads))
	for i := range reads {
		var err error
		if answered[i], err = source.Record(d, reads[i].Key.Text); err != nil {
			for i := range reads {
				reads[i].Answer.Err = err
			}
			return nil, false
		}
	}
	return func() {
		for i := range reads {
			answered[i](reads[i].Answer)
		}
	}, true
}

// leaveQueuedFlights gives reads flights of their own if those that they joined get no permit.
func (f *Fetcher) leaveQueuedFlights(c caller, reads []Read) {
	waiting, cancel := context.WithTimeout(c.ctx, queuePatience)
	defer cancel()
	for i := range reads {
		r := &reads[i]
		if r.flight == nil || !r.joined || r.flight.Admitted.Load() {
			continue
		}
		if !r.flight.EndsBefore(waiting) && !r.flight.Admitted.Load() {
			r.flight = nil
			f.joinOrLead(c.again(), reads[i:i+1])
		}
	}
}

// again is the caller on a second try, when it no longer waits to see whether a flight gets its permit.
func (c caller) again() caller {
	c.holdsPermit = c.in != nil
	return c
}
