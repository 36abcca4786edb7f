package l2

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/tasks"
)

// trip is one round trip. Its results may be read once done is closed, and only if err is nil.
type trip struct {
	keys      []string
	calls     []*call
	merged    int // keys that were added to its calls
	size      int // the bytes that it sends, and those that it is likely to bring
	allowance int // further bytes to allow time for

	pipe  *pipe
	began clock.Time
	moved atomic.Int64 // the clock.Time at which it was last written, or a reply came; 0 before that

	remapped bool // a redirection has had the slot map read again

	done   chan struct{} // nil if its caller makes it
	err    error
	values []any // for each key: a string, or nil
	behind error // ErrBehind, if the entries read must not be used
}

// direct is true of a trip that its only caller makes.
func (t *trip) direct() bool { return t.done == nil }

func newTrip(calls ...*call) *trip { return &trip{calls: calls, done: make(chan struct{})} }

func (t *trip) items() int { return len(t.keys) + len(t.calls) + t.merged }

func (t *trip) hasRoom() bool { return t.items() < maxTripItems && t.size < maxTripBytes }

// wait returns the trip's error, or ctx's.
func (t *trip) wait(ctx context.Context) error {
	if !t.direct() {
		if err := tasks.Await(ctx, t.done); err != nil {
			return err
		}
	}
	return t.err
}

func failedTrip(err error) *trip {
	t := newTrip()
	t.finish(err)
	return t
}

func (t *trip) finish(err error) {
	t.err = err
	close(t.done)
}

type timeoutError time.Duration

func (e timeoutError) Error() string {
	return fmt.Sprintf("no reply from Redis within RedisTimeout (%v): it is down, unreachable or slow", time.Duration(e))
}

// IsTimeout reports whether Redis did not answer in time. The command may still run.
func IsTimeout(err error) bool { return errors.As(err, new(timeoutError)) }
