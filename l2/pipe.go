package l2

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/clock"
)

// pipe lets concurrent callers share round trips to one master. Runners do the I/O, so
// that callers can leave at their deadline whatever the client's own timeouts are.
type pipe struct {
	*transport
	master    string
	server    atomic.Pointer[redis.Client] // nil until a key has led here
	away      atomic.Bool                  // its breaker is open
	loaded    sync.Map                     // the scripts that it has been sent
	homeLog   homeLog
	stillness stillness // of that log

	answered   atomic.Int64 // the clock.Time of the last round trip that succeeded
	suspected  atomic.Bool  // something has failed since
	connecting atomic.Bool  // see connect
	congested  atomic.Bool  // as the queue last said

	mu          sync.Mutex
	queue       queue
	running     int
	gatherAlarm *clock.Alarm    // nil until a trip has had to wait for that
	parked      []chan struct{} // idle runners, kept because their stacks have grown
}

func (p *pipe) down() bool {
	return p.closed.Load() || p.suspended.Load() || p.away.Load()
}

// read adds a key to the next round trip.
func (p *pipe) read(key string, likelySize int) Read {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.open(reading)
	t.keys, t.size = append(t.keys, key), t.size+likelySize
	return Read{t, len(t.keys) - 1}
}

func (p *pipe) add(ctx context.Context, calls []*call) {
	l := laneOf(ctx, calls[0].lane)
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range calls {
		t := p.open(l)
		t.calls, t.size, c.trip = append(t.calls, c), t.size+c.size, t
	}
}

// open returns a queued trip with room in it, or one that has failed. The caller holds mu.
func (p *pipe) open(l lane) *trip {
	if p.down() {
		return failedTrip(ErrDown)
	}
	if t := p.queue.withRoom(l); t != nil {
		return t
	}
	if len(p.queue.waiting[l]) >= maxQueued {
		p.Strain.Refused.Add(1)
		return failedTrip(ErrBacklog)
	}
	t := newTrip()
	p.queue.push(l, t)
	p.noteCongestion()
	p.dispatch()
	return t
}

// noteCongestion follows each change to the queue. The caller holds mu.
func (p *pipe) noteCongestion() {
	switch now := p.queue.congested(p.cfg.Timeout); {
	case now == p.congested.Load():
	case p.congested.Swap(now):
		p.congestedPipes.Add(-1)
	default:
		p.congestedPipes.Add(1)
	}
}

// dispatch starts a runner if one more may run. The caller holds mu.
func (p *pipe) dispatch() {
	if !p.due(p.running) {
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

// due is the queue's, and sees to it that a trip which is gathering is asked about again. The caller holds mu.
func (p *pipe) due(underWay int) bool {
	if p.queue.due(underWay) {
		return true
	}
	if until := p.queue.gathersUntil(); until != 0 && underWay < maxTrips {
		if p.gatherAlarm == nil {
			p.gatherAlarm = clock.NewAlarm(func() {
				p.mu.Lock()
				defer p.mu.Unlock()
				p.dispatch()
			})
		}
		p.gatherAlarm.Set(until)
	}
	return false
}

func (p *pipe) run() {
	wake := make(chan struct{}, 1)
	var t *trip
	for crowded := false; ; {
		if crowded && !p.congested.Load() { // callers that are ready to run would fill this trip, and save one of their own
			runtime.Gosched()
		}
		switch t, crowded = p.take(wake, t, crowded); {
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

// take takes the next trip after a runner's last, or parks it. It also tells whether there are many callers.
func (p *pipe) take(wake chan struct{}, last *trip, wasCrowded bool) (t *trip, crowded bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last != nil && last.err == nil {
		p.queue.noteTrip(clock.Now().Sub(last.began))
	}
	if p.due(p.running - 1) {
		t = p.queue.pop()
		p.noteCongestion()
		return t, p.running > 1 || t.items() > 1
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
	t.pipe, t.began = p, clock.Now()
	p.underWay.Add(int64(t.size))
	finish := func(err error) {
		p.underWay.Add(-int64(t.size))
		t.finish(p.note(err))
	}
	var decided atomic.Bool
	timer := time.AfterFunc(p.cfg.Timeout, func() {
		if err := p.outwait(ctx, t); err != nil && decided.CompareAndSwap(false, true) {
			cancel() // ends the client's retries, though not a read under way
			if late(); t.moved.Load() == 0 {
				p.connect()
			}
			finish(err)
		}
	})
	err := exchange(ctx, t)
	if timer.Stop(); !decided.CompareAndSwap(false, true) {
		<-t.done
		return false
	}
	finish(err)
	return true
}

// note tells the Store's owner how a round trip went, before its callers hear.
func (p *pipe) note(err error) error {
	p.suspected.Store(err != nil)
	if err != nil {
		if p.cfg.Failed != nil {
			p.cfg.Failed(p.master)
		}
		return err
	}
	p.answered.Store(int64(clock.Now()))
	return nil
}
