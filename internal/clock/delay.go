package clock

import (
	"sync"
	"time"
)

// Delay is time.AfterFunc for one length of time, and for calls that are mostly stopped. They share a timer,
// since setting one can wake a thread.
type Delay struct {
	By time.Duration

	mu             sync.Mutex
	oldest, newest *Delayed
	timerSet       bool
}

// Delayed is a call that waits for its time.
type Delayed struct {
	delay        *Delay
	at           Time
	call         func() // nil once it has been made or stopped
	older, newer *Delayed
}

// After calls f on a goroutine of its own.
func (d *Delay) After(f func()) *Delayed {
	c := &Delayed{delay: d, call: f}
	d.mu.Lock()
	defer d.mu.Unlock()
	if c.at, c.older = Now().Add(d.By), d.newest; c.older == nil {
		d.oldest = c
	} else {
		c.older.newer = c
	}
	if d.newest = c; !d.timerSet {
		d.timerSet = true
		time.AfterFunc(d.By, d.callDue)
	}
	return c
}

// Stop reports whether it has prevented the call.
func (c *Delayed) Stop() bool {
	c.delay.mu.Lock()
	defer c.delay.mu.Unlock()
	return c.call != nil && c.delay.remove(c) != nil
}

func (d *Delay) callDue() {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := Now()
	for d.oldest != nil && d.oldest.at <= now {
		go d.remove(d.oldest)()
	}
	if d.timerSet = d.oldest != nil; d.timerSet {
		time.AfterFunc(d.oldest.at.Sub(now), d.callDue)
	}
}

func (d *Delay) remove(c *Delayed) (call func()) {
	if c.older == nil {
		d.oldest = c.newer
	} else {
		c.older.newer = c.newer
	}
	if c.newer == nil {
		d.newest = c.older
	} else {
		c.newer.older = c.older
	}
	call, c.call, c.older, c.newer = c.call, nil, nil, nil
	return call
}
