// Package tasks is the plumbing of goroutines: what Close waits for, wake-ups, and users' callbacks.
package tasks

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/clock"
)

// ErrClosed is exported and documented by package tier.
var ErrClosed = errors.New("tier: closed")

// Group counts the calls and goroutines that Close waits for. Unlike a WaitGroup it can refuse more.
type Group struct {
	// Open ends when Close begins, and Life when Close stops waiting.
	Open, Life   context.Context
	shut, finish context.CancelFunc
	Workers      *Workers // may be set before the first task

	count    atomic.Int64
	closing  atomic.Pointer[chan struct{}] // closed when Close has returned
	idle     Signal
	watchers clock.Delay // see Attend
}

// NewGroup returns an open Group.
func NewGroup() *Group {
	g := &Group{idle: NewSignal(), watchers: clock.Delay{By: unattended}}
	g.Life, g.finish = context.WithCancel(context.Background())
	g.Open, g.shut = context.WithCancel(g.Life)
	return g
}

// Enter begins a task, unless Close has begun.
func (g *Group) Enter() bool {
	if g.count.Add(1); g.Closed() {
		g.Leave()
		return false
	}
	return true
}

// EnterLate begins a task while Close is waiting for others.
func (g *Group) EnterLate() bool {
	for n := g.count.Load(); n > 0 && g.Life.Err() == nil; n = g.count.Load() {
		if g.count.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

// Drain is Close with nothing to shut down.
func (g *Group) Drain(ctx context.Context) error {
	return g.Close(ctx, func(drain func() error) error { return drain() })
}

// Leave ends a task.
func (g *Group) Leave() {
	if g.count.Add(-1) == 0 && g.Closed() {
		g.idle.Raise()
	}
}

// Do runs f as a task, or returns ErrClosed.
func (g *Group) Do(f func() error) error {
	if !g.Enter() {
		return ErrClosed
	}
	defer g.Leave()
	return f()
}

// Go runs f as a task on another goroutine. The caller must be a task.
func (g *Group) Go(f func()) {
	g.count.Add(1)
	g.Workers.Go(func() {
		defer g.Leave()
		f()
	})
}

// Count is how many tasks are under way.
func (g *Group) Count() int64 { return g.count.Load() }

// Closed reports whether Close has begun.
func (g *Group) Closed() bool { return g.closing.Load() != nil }

// Close refuses new tasks and calls shutdown, which must call drain to wait for the old ones until ctx
// ends. Later calls wait for the first and return nil.
func (g *Group) Close(ctx context.Context, shutdown func(drain func() error) error) error {
	done := make(chan struct{})
	if !g.closing.CompareAndSwap(nil, &done) {
		return Await(ctx, *g.closing.Load())
	}
	defer close(done)
	g.shut()
	return shutdown(func() (err error) {
		defer g.finish()
		for g.Count() > 0 && err == nil {
			err = Await(ctx, g.idle)
		}
		return err
	})
}
