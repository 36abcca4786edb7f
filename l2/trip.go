package l2

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/tasks"
)

// trip is one round trip. Its results may be read once done is closed, and only if err is nil.
type trip struct {
	keys   []string
	calls  []*call
	size   int
	merged int // keys that were added to its calls
	large  int // the size of the value that it must allow time for, if any

	remapped bool // a redirection has had the slot map read again

	done   chan struct{} // nil if its caller makes it
	err    error
	values []any // for each key: a string, or nil
	behind error // ErrBehind, if the entries read must not be used
}

func newTrip(calls ...*call) *trip { return &trip{calls: calls, done: make(chan struct{})} }

// wait returns the trip's error, or ctx's.
func (t *trip) wait(ctx context.Context) error {
	if t.done != nil {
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
