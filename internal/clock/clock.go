// Package clock is the process's monotonic time. Nothing here reads the wall clock, which
// game servers shift for testing.
package clock

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// Time is nanoseconds since the process started.
type Time int64

// Never is later than every other Time.
const Never Time = math.MaxInt64

// Tick is how often Coarse advances.
const Tick = 10 * time.Millisecond

var start = time.Now()

// Now reads the real monotonic clock.
func Now() Time { return Time(time.Since(start)) }

// Add returns t+d, or Never if that is too far away to represent.
func (t Time) Add(d time.Duration) Time {
	if t == Never || (d > 0 && t > Never-Time(d)) {
		return Never
	}
	return t + Time(d)
}

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

var coarse struct {
	_   [64]byte // every hit reads now, so it shares a cache line with nothing
	now atomic.Int64
	_   [64]byte

	mu    sync.Mutex
	users int
	stop  chan struct{}
}

// Coarse is Now as of the last tick, for the price of one load. It advances only between Start and
// its stop, and falls further behind while the process is starved of CPU.
func Coarse() Time { return Time(coarse.now.Load()) }

// Start keeps Coarse advancing until stop is called. All users share one goroutine.
func Start() (stop func()) {
	coarse.mu.Lock()
	defer coarse.mu.Unlock()
	if coarse.users++; coarse.users == 1 {
		coarse.now.Store(int64(Now()))
		coarse.stop = make(chan struct{})
		go advance(coarse.stop)
	}
	return sync.OnceFunc(func() {
		coarse.mu.Lock()
		defer coarse.mu.Unlock()
		if coarse.users--; coarse.users == 0 {
			coarse.stop <- struct{}{}
		}
	})
}

func advance(stop <-chan struct{}) {
	ticker := time.NewTicker(Tick)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			coarse.now.Store(int64(Now()))
		case <-stop:
			return
		}
	}
}
