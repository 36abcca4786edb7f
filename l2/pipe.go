package l2

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
)

const (
	maxTrips     = 4 // under way at once; what arrives meanwhile shares the next one
	maxTripItems = 256
	maxTripBytes = 1 << 20
	maxQueued    = 1024
)

var errBacklog = errors.New("too many commands are waiting for Redis")

// pipe lets concurrent callers share round trips to one master, without waiting on a timer. Runners do
// the I/O, so that callers can leave at their deadline whatever the client's own timeouts are.
type pipe struct {
	*transport
	master   string
	server   atomic.Pointer[server] // nil until a key has led here
	away     atomic.Bool            // its breaker is open
	loaded   sync.Map               // the scripts that it has been sent
	homeLog  homeLog
	answered atomic.Int64 // the clock.Time of the last round trip that succeeded

	mu      sync.Mutex
	queue   []*trip
	running int
	parked  []chan struct{} // idle runners, kept because their stacks have grown
}

func (p *pipe) down() bool {
	return p.closed.Load() || p.suspended.Load() || p.away.Load()
}

// read adds a key to the next round trip.
func (p *pipe) read(key string) Read {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.open()
	t.keys = append(t.keys, key)
	return Read{t, len(t.keys) - 1}
}

func (p *pipe) add(calls []*call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range calls {
		t := p.open()
		t.calls, t.size, c.trip = append(t.calls, c), t.size+c.size, t
	}
}

// open returns a queued trip with room in it, or one that has failed. The caller holds mu.
func (p *pipe) open() *trip {
	if p.down() {
		return failedTrip(ErrDown)
	}
	if n := len(p.queue); n > 0 {
		if t := p.queue[n-1]; len(t.keys)+len(t.calls)+t.merged < maxTripItems && t.size < maxTripBytes {
			return t
		}
		if n >= maxQueued {
			return failedTrip(errBacklog)
		}
	}
	t := newTrip()
	p.queue = append(p.queue, t)
	p.dispatch()
	return t
}

// dispatch starts a runner if one more may run. The caller holds mu.
func (p *pipe) dispatch() {
	if p.running == maxTrips || len(p.queue) == 0 {
		return
	}
	p.running++
	if n := len(p.parked); n > 0 {
		p.parked[n-1] <- struct{}{}
		p.parked = p.parked[:n-1]
	} else if !p.spawn(p.run) {
		go p.run() // only to fail what is queued
	}
}

func (p *pipe) run() {
	wake := make(chan struct{}, 1)
	for crowded := false; ; {
		if crowded { // callers that are ready to run would fill this trip, and save one of their own
			runtime.Gosched()
		}
		var t *trip
		switch t, crowded = p.take(wake, crowded); {
		case t == nil:
			if _, open := <-wake; !open {
				return
			}
		case p.down():
			t.finish(ErrDown)
		case !p.send(t, p.exchange, p.release):
			return
		}
	}
}

// take takes the oldest trip, or parks the runner. It also tells whether there are many callers.
func (p *pipe) take(wake chan struct{}, wasCrowded bool) (t *trip, crowded bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) > 0 {
		t = p.queue[0]
		p.queue = append(p.queue[:0], p.queue[1:]...)
		return t, p.running > 1 || len(t.keys)+len(t.calls)+t.merged > 1
	}
	p.running--
	if p.closed.Load() {
		close(wake)
	} else {
		p.parked = append(p.parked, wake)
	}
	return nil, wasCrowded
}

// release gives a runner's place to another.
func (p *pipe) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running--
	p.dispatch()
}

func (p *pipe) dismissParked() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, wake := range p.parked {
		close(wake)
	}
	p.parked = nil
}

// express runs calls in a round trip of their own, past the queue and the breaker.
func (p *pipe) express(ctx context.Context, calls ...*call) error {
	t := p.newCheck(calls...)
	for _, c := range calls {
		c.trip = t
	}
	p.sendApart(t, p.exchange)
	return await(ctx, calls)
}

// sendApart makes a round trip on a goroutine of its own.
func (p *pipe) sendApart(t *trip, exchange func(context.Context, *trip) error) {
	if !p.spawn(func() { p.send(t, exchange, func() {}) }) {
		t.finish(ErrDown)
	}
}

// send makes the round trip and reports whether it ended in time. If not, its callers have been
// told, and late has been called.
func (p *pipe) send(t *trip, exchange func(context.Context, *trip) error, late func()) bool {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var decided atomic.Bool
	limit := p.Timeout(t.large)
	timer := time.AfterFunc(limit, func() {
		p.large.await(ctx, t)
		if decided.CompareAndSwap(false, true) {
			cancel() // ends the client's retries, though not a read under way
			late()
			t.finish(p.note(timeoutError(limit)))
		}
	})
	err := exchange(ctx, t)
	if timer.Stop(); !decided.CompareAndSwap(false, true) {
		<-t.done
		return false
	}
	t.finish(p.note(err))
	return true
}

// note tells the Store's owner how a round trip went, before its callers hear.
func (p *pipe) note(err error) error {
	if err != nil {
		if p.cfg.Failed != nil {
			p.cfg.Failed(p.master)
		}
		return err
	}
	p.answered.Store(int64(clock.Now()))
	return nil
}
