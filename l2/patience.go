package l2

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/tasks"
)

// When a round trip is overdue. The timeout measures Redis's silence, and leaves out what is this process's
// own: its queue, its login, its bytes on the link and its wait for a processor.

const (
	// timePerByte is allowed for the bytes under way: a second for 8 MB.
	timePerByte = 125 * time.Nanosecond
	// bulkSize is the size of a command or reply that shows others to have been waiting for the link.
	bulkSize = 32 << 10

	// usualLag is how late a timer may be, with its turns, in a process that has CPU to spare.
	usualLag = 10 * time.Millisecond
	// turnsToHear is how often a goroutine may have to be scheduled to take in a reply that has arrived.
	turnsToHear = 3
	// mostExcuses lets a process that is always starved notice an outage all the same.
	mostExcuses, shortestExcuse = 8, 50 * time.Millisecond
)

// Timeout is how long Redis may be silent while so many bytes are under way.
func (t *transport) Timeout(size int) time.Duration {
	if size < LargeSize {
		return t.cfg.Timeout
	}
	return t.cfg.Timeout + time.Duration(size)*timePerByte
}

// outwait runs once a trip has taken the timeout. It returns that failure, or nil when ctx ends.
func (p *pipe) outwait(ctx context.Context, t *trip) error {
	ahead, due := int(p.underWay.Load()), t.began.Add(p.cfg.Timeout)
	for excuses, counted := 0, false; ; {
		lag := p.lagSince(due)
		if lag > usualLag && !counted {
			p.Strain.Starved.Add(1)
			counted = true
		}
		now, size := clock.Now(), max(t.size+t.allowance, min(ahead, int(p.underWay.Load())))
		deadline := p.deadline(t, size)
		switch {
		case ctx.Err() != nil:
			return nil
		case now < deadline:
			excuses = 0
		case lag <= usualLag || excuses == mostExcuses:
			return timeoutError(p.Timeout(size))
		default:
			excuses, deadline = excuses+1, now.Add(max(lag, shortestExcuse))
		}
		if due = min(deadline, now.Add(p.cfg.Timeout)); !tasks.Sleep(ctx, due.Sub(now)) {
			return nil
		}
	}
}

// lagSince lets the goroutines that are ready run, and returns how long after a timer's time that has ended.
func (t *transport) lagSince(due clock.Time) time.Duration {
	for range turnsToHear {
		tasks.Yield(t.cfg.Redis)
	}
	lag := clock.Now().Sub(due)
	t.lag.Store(int64(min(lag, time.Second)))
	return lag
}

// deadline is when a trip is overdue unless more is heard. A connection has the client's own time to come,
// unless there is already reason to think that the server is away.
func (p *pipe) deadline(t *trip, size int) clock.Time {
	since := clock.Time(t.moved.Load())
	switch {
	case since != 0:
	case p.suspected.Load():
		since = t.began.Add(p.LoginTime())
	default:
		since = t.began.Add(p.dialTimeout)
	}
	if ahead := p.oldestBulk.Load(); ahead != nil && ahead.began <= since {
		since = max(since, ahead.moved)
	}
	return since.Add(p.Timeout(size))
}

// bulk is a trip that has moved bulkSize bytes, for which those that began after it may have been waiting.
type bulk struct{ began, moved clock.Time }

func (t *transport) noteBulk(next bulk) {
	if old := t.oldestBulk.Load(); old == nil || next.began <= old.began || next.moved.Sub(old.moved) > t.cfg.Timeout/4 {
		t.oldestBulk.Store(&next)
	}
}

// Suspect says that something else has failed, so that no trip waits long for a connection until one is answered.
func (t *transport) Suspect() {
	for p := range t.pipes {
		p.suspected.Store(true)
	}
}
