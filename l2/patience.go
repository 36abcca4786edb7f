package l2

import (
	"context"
	"slices"
	"strconv"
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

// watchWriting has the trip told when a pipeline is written to a connection. go-redis says that only by
// encoding its arguments, so one of those stands in: a command's last, which hooks have no reason to know.
func (t *trip) watchWriting(calls []*call, end *ending) {
	watches := func(c *call) bool {
		if c == nil || c.ran || (c.script == nil && c.args[0] != "xrange" && c.args[0] != "getrange") || (c.script != nil && c.args[2] == len(c.args)-3) {
			return false
		}
		last := &c.Args()[len(c.args)-1]
		text, plain := textOf(*last)
		if plain {
			*last = &watchedArgument{text, t}
		}
		return plain
	}
	if !slices.ContainsFunc(calls, watches) && !watches(end.append) && (len(end.searches) == 0 || !watches(end.searches[0].call)) {
		t.noteWriting()
	}
}

func (t *trip) noteWriting() { t.moved.Store(int64(clock.Now())) }

type watchedArgument struct {
	text string
	trip *trip
}

func (a *watchedArgument) String() string { return a.text }

func (a *watchedArgument) MarshalBinary() ([]byte, error) {
	a.trip.noteWriting()
	return []byte(a.text), nil
}

func textOf(arg any) (text string, plain bool) {
	switch arg := arg.(type) {
	case string:
		return arg, len(arg) < bulkSize
	case int:
		return strconv.Itoa(arg), true
	case int64:
		return strconv.FormatInt(arg, 10), true
	case *watchedArgument:
		return arg.text, true
	}
	return "", false
}

// SetErr is how go-redis ends each reply of a pipeline, and so tells a trip that Redis is not silent.
func (c *call) SetErr(err error) {
	c.Cmd.SetErr(err)
	if err != nil || c.carrier == nil {
		return
	}
	now := clock.Now()
	c.carrier.moved.Store(int64(now))
	if max(c.size, sizeOf(c.Val())) >= bulkSize {
		c.carrier.pipe.noteBulk(bulk{c.carrier.began, now})
	}
}

func sizeOf(reply any) (size int) {
	switch reply := reply.(type) {
	case string:
		return len(reply)
	case []any:
		for _, element := range reply {
			size += sizeOf(element)
		}
	}
	return size
}
