package l2

import (
	"context"
	"slices"
	"sync"
	"time"
)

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
