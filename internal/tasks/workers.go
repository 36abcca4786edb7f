package tasks

import (
	"sync"
	"time"
)

// linger is the longest that a goroutine waits for another task.
const linger = 100 * time.Millisecond

// Workers runs functions on goroutines that have run others, whose stacks need not grow again. A nil Workers
// keeps none.
type Workers struct {
	mu       sync.Mutex
	idle     []chan func()
	timerSet bool
	closed   bool
}

// Go runs f on another goroutine.
func (w *Workers) Go(f func()) {
	if next := w.take(); next != nil {
		next <- f
	} else {
		go w.work(f)
	}
}

func (w *Workers) take() (next chan func()) {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if n := len(w.idle); n > 0 {
		next, w.idle = w.idle[n-1], w.idle[:n-1]
	}
	return next
}

func (w *Workers) work(f func()) {
	growStack()
	if f(); w == nil {
		return
	}
	next := make(chan func(), 1)
	w.keep(next)
	for f := range next {
		f()
		w.keep(next)
	}
}

func (w *Workers) keep(next chan func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		close(next)
	} else if w.idle = append(w.idle, next); !w.timerSet {
		w.timerSet = true
		time.AfterFunc(linger, w.dismiss)
	}
}

func (w *Workers) dismiss() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, next := range w.idle {
		close(next)
	}
	w.idle, w.timerSet = nil, false
}

// Close ends the goroutines that wait, and each of the others once it is done.
func (w *Workers) Close() {
	if w != nil {
		w.mu.Lock()
		w.closed = true
		w.mu.Unlock()
		w.dismiss()
	}
}

// growStack gives a new goroutine the stack that a fetch or a codec will need. Growing it now takes one
// step and moves no frames, where growing it on the way takes a tenth of a miss.
//
//go:noinline
func growStack() {
	var frame [6 << 10]byte
	use(frame[:])
}

//go:noinline
func use([]byte) {}
