package l2

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
)

// How far a pipeline has got: being written, sent, or answered in part. go-redis has no hook for any of these,
// so each is seen through something that it calls at that moment.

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

// sentWatch tells calls that their pipeline has left this process. go-redis says that only by asking its context
// for the deadline again, as it turns from writing to reading.
type sentWatch struct {
	context.Context
	trip  *trip
	calls []*call
	once  sync.Once
}

// watchSending returns the context with which to execute the calls' pipeline.
func (t *trip) watchSending(ctx context.Context, calls []*call) context.Context {
	if !slices.ContainsFunc(calls, func(c *call) bool { return c.onSent != nil }) {
		return ctx
	}
	return &sentWatch{Context: ctx, trip: t, calls: calls}
}

func (w *sentWatch) Deadline() (time.Time, bool) {
	if written := w.trip.moved.Load() != 0; written {
		w.once.Do(w.tell)
	}
	return w.Context.Deadline()
}

func (w *sentWatch) tell() {
	for _, c := range w.calls {
		for _, sent := range c.onSent {
			sent()
		}
	}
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
