package l2

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tiercache/tiercache/internal/tasks"
)

const (
	// LargeSize is the size from which a value travels alone. lua/layout.lua has it too.
	LargeSize = 128 << 10
	// timePerByte is added to the timeout for each byte of a large value: a second for 8 MB.
	timePerByte = 125 * time.Nanosecond
	largeAtOnce = 2
	// maxEntry is two records of the largest value, with room for their tags.
	maxEntry = 33 << 20
)

// largeTransfers are the round trips that carry one large value each.
type largeTransfers struct {
	turns     *semaphore.Weighted
	count     atomic.Int32
	elsewhere atomic.Bool // other instances make them too

	mu       sync.Mutex
	underWay map[*trip]struct{}
}

// ExpectLargeValues gives heartbeats time to outwait another instance's large value, so that none opens the breaker.
func (t *transport) ExpectLargeValues(expect bool) { t.large.elsewhere.Store(expect) }

// newCheck returns a trip whose failure would count against the server.
func (t *transport) newCheck(calls ...*call) *trip {
	const allowance = 8 << 20
	check := newTrip(calls...)
	if t.large.elsewhere.Load() {
		check.large = allowance
	}
	return check
}

func (l *largeTransfers) busy() bool { return l.count.Load() > 0 }

// await lets a round trip that is late outwait the large ones that may have held it up.
func (l *largeTransfers) await(ctx context.Context, late *trip) {
	l.mu.Lock()
	var ahead []*trip
	for t := range l.underWay {
		ahead = append(ahead, t)
	}
	l.mu.Unlock()
	if late.large > 0 || len(ahead) == 0 {
		return
	}
	for _, t := range ahead {
		_ = tasks.Await(ctx, t.done)
	}
	tasks.Sleep(ctx, promptly)
}

func (l *largeTransfers) track(t *trip) (done func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.count.Add(1)
	l.underWay[t] = struct{}{}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.count.Add(-1)
		delete(l.underWay, t)
	}
}

// sendLarge gives a call a round trip of its own. Only a Set, which has a deadline, waits for no turn.
func (p *pipe) sendLarge(c *call) {
	t := newTrip(c)
	c.trip, t.large = t, c.size
	if p.down() || !p.spawn(func() {
		if !c.once {
			_ = p.large.turns.Acquire(context.Background(), 1) // every turn ends by its timeout
			defer p.large.turns.Release(1)
		}
		if p.down() {
			t.finish(ErrDown)
			return
		}
		done := sync.OnceFunc(p.large.track(t))
		defer done()
		p.send(t, p.exchange, done)
	}) {
		t.finish(ErrDown)
	}
}
