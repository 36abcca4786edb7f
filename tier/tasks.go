package tier

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/fleet"
)

// tasks counts the calls and goroutines that Close waits for. Unlike a WaitGroup it can refuse more.
type tasks struct {
	count  atomic.Int64
	closed atomic.Bool
	idle   fleet.Signal
}

func (t *tasks) init() { t.idle = fleet.NewSignal() }

// enter begins a task, unless closed.
func (t *tasks) enter() bool {
	if t.count.Add(1); t.closed.Load() {
		t.leave()
		return false
	}
	return true
}

func (t *tasks) leave() {
	if t.count.Add(-1) == 0 && t.closed.Load() {
		t.idle.Raise()
	}
}

// spawn runs f as a task. The caller must be one.
func (t *tasks) spawn(f func()) {
	t.count.Add(1)
	go func() {
		defer t.leave()
		f()
	}()
}

func (t *tasks) close() { t.closed.Store(true) }

func (t *tasks) wait(ctx context.Context) error {
	for t.count.Load() > 0 {
		select {
		case <-t.idle:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// guard runs a user's callback as a task, and turns its panic or Goexit into an error. The caller
// must be a task.
func (t *tasks) guard(what string, f func() error) <-chan error {
	result := make(chan error, 1)
	t.spawn(func() {
		returned := false
		defer func() {
			if p := recover(); p != nil {
				result <- panicError(what, p)
			} else if !returned {
				result <- fmt.Errorf("tier: %s called runtime.Goexit", what)
			}
		}()
		result <- f()
		returned = true
	})
	return result
}

func panicError(what string, p any) error {
	return fmt.Errorf("tier: %s panicked: %v\n%s", what, p, debug.Stack())
}

// closer makes a Close run once. Later calls wait for the first and return nil.
type closer struct{ done atomic.Pointer[chan struct{}] }

func (c *closer) do(ctx context.Context, f func() error) error {
	done := make(chan struct{})
	if c.done.CompareAndSwap(nil, &done) {
		defer close(done)
		return f()
	}
	select {
	case <-*c.done.Load():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
