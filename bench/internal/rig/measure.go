package rig

import (
	"cmp"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Must ends the benchmark on an error.
func Must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Work does the operations from one number up to another.
type Work func(from, to int) error

// Each makes Work of a single operation.
func Each(op func(i int) error) Work {
	return func(from, to int) error {
		for i := from; i < to; i++ {
			if err := op(i); err != nil {
				return err
			}
		}
		return nil
	}
}

// Spread shares n operations, numbered from first, among callers, and returns how long they took.
func Spread(tb testing.TB, callers, first, n int, work Work) time.Duration {
	tb.Helper()
	var (
		next    atomic.Int64
		failure atomic.Pointer[error]
		wg      sync.WaitGroup
	)
	share := max(1, n/callers/64) // small enough for the callers to finish together
	began := time.Now()
	for range callers {
		wg.Go(func() {
			for failure.Load() == nil {
				from := int(next.Add(int64(share))) - share
				if from >= n {
					return
				}
				if err := work(first+from, first+min(from+share, n)); err != nil {
					failure.CompareAndSwap(nil, new(err))
				}
			}
		})
	}
	wg.Wait()
	took := time.Since(began)
	if err := failure.Load(); err != nil {
		tb.Fatal(*err)
	}
	return took
}

// AllCores is one caller for each processor.
func AllCores() int { return runtime.GOMAXPROCS(0) }

// Rate runs work in passes of that many operations, and reports wall time and allocations for one
// operation. It returns their number and that time in nanoseconds.
//
// With RunParallel the benchmark's set-up would run again for each trial of b.N; with Loop it runs
// once. So the count that go test prints is of passes.
func Rate(b *testing.B, callers, pass int, work Work) (ops int, ns float64) {
	b.Helper()
	var before, after runtime.MemStats
	var took time.Duration
	runtime.GC()
	runtime.ReadMemStats(&before)
	for b.Loop() {
		took += Spread(b, callers, ops, pass, work)
		ops += pass
	}
	runtime.ReadMemStats(&after)
	ns = float64(took) / float64(ops)
	b.ReportAllocs()
	b.ReportMetric(ns, "ns/op")
	b.ReportMetric(float64(after.TotalAlloc-before.TotalAlloc)/float64(ops), "B/op")
	b.ReportMetric(float64(after.Mallocs-before.Mallocs)/float64(ops), "allocs/op")
	return ops, ns
}

// Figures are results, by unit.
type Figures map[string]float64

// Repeat runs a trial until the benchmark's time is up, and reports each figure's median in place
// of ns/op. What a trial opens is closed when that trial ends.
func Repeat(b *testing.B, trial func(testing.TB) Figures) {
	b.Helper()
	samples := map[string][]float64{}
	for b.Loop() {
		Scoped(b, func(tb testing.TB) {
			for unit, value := range trial(tb) {
				samples[unit] = append(samples[unit], value)
			}
		})
	}
	b.ReportMetric(0, "ns/op")
	for unit, values := range samples {
		b.ReportMetric(Quantile(values, 0.5), unit)
	}
}

// Scoped calls do, and then the Cleanup functions that it registered.
func Scoped(tb testing.TB, do func(testing.TB)) {
	s := &scope{TB: tb}
	defer func() {
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
	}()
	do(s)
}

type scope struct {
	testing.TB
	cleanups []func()
}

func (s *scope) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

// Quantile returns the sample that has the share q of them below it.
func Quantile[T cmp.Ordered](samples []T, q float64) T {
	return slices.Sorted(slices.Values(samples))[min(int(q*float64(len(samples))), len(samples)-1)]
}

// Ms gives a duration in milliseconds.
func Ms(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// Us gives a duration in microseconds.
func Us(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// Timed returns how long an operation took, which must succeed.
func Timed(tb testing.TB, op func() error) time.Duration {
	tb.Helper()
	began := time.Now()
	err := op()
	took := time.Since(began)
	Must(tb, err)
	return took
}

// Await polls for a condition, and returns how long that took.
func Await(tb testing.TB, what string, holds func() bool) time.Duration {
	tb.Helper()
	return Timed(tb, func() error {
		for began := time.Now(); !holds(); time.Sleep(time.Millisecond) {
			if time.Since(began) > time.Minute {
				return errors.New("waited a minute for " + what)
			}
		}
		return nil
	})
}

// Heap returns the bytes of live objects.
func Heap() float64 {
	runtime.GC()
	runtime.GC() // the second empties sync.Pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// Pace calls step n times at even intervals, catching up if it falls behind.
func Pace(n int, every time.Duration, step func(i int)) {
	began := time.Now()
	for i := range n {
		time.Sleep(time.Until(began.Add(time.Duration(i) * every)))
		step(i)
	}
}
