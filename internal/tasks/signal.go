package tasks

import (
	"context"
	"runtime"
	"time"
)

// Signal wakes one waiter. Signals that nobody has taken yet merge into one.
type Signal chan struct{}

// NewSignal returns a Signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait returns true when the signal is raised or d has passed, and false when ctx ends.
func (s Signal) Wait(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-s:
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Sleep returns false when ctx ends.
func Sleep(ctx context.Context, d time.Duration) bool { return Signal(nil).Wait(ctx, d) }

// Await waits for a channel. It prefers one that is ready to the end of ctx.
func Await(ctx context.Context, ready <-chan struct{}) error {
	select {
	case <-ready:
		return nil
	default:
	}
	select {
	case <-ready:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Yield lets the goroutines that are ready run first. The simulation replaces it, to starve the instance that
// has a certain Redis client.
var Yield = func(any) { runtime.Gosched() }
