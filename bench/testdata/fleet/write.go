package main

import (
	"log"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// maxLag is how long an instance may take to hear a write before the writers wait for it. One that fell
// seconds behind would take the bus for dead. It is several times as long as a batch is held.
const maxLag = 150 * time.Millisecond

// brake holds the writers back while any instance lags.
type brake struct {
	gate   sync.RWMutex
	passed atomic.Int64
	off    chan struct{}
}

// newBrake returns a brake that works until off is closed.
func (f *fleet) newBrake() *brake {
	b, first := &brake{off: make(chan struct{})}, f.written
	go func() {
		for {
			due := first + int(b.passed.Load())
			select {
			case <-b.off:
				return
			case <-time.After(maxLag):
			}
			if slices.ContainsFunc(f.instances, func(in instance) bool { return in.lags(due) }) {
				b.gate.Lock()
				f.hear(due)
				b.gate.Unlock()
			}
		}
	}()
	return b
}

// pass waits for leave to make one write.
func (b *brake) pass() {
	b.gate.RLock()
	defer b.gate.RUnlock()
	b.passed.Add(1)
}

// flood has callers on the first few instances delete keys, each as soon as its last Delete returns,
// until a number of writes or a time is reached. It returns their number once all have been heard.
func (f *fleet) flood(writing, callers, limit int, d time.Duration) int64 {
	var (
		claimed atomic.Int64
		wg      sync.WaitGroup
	)
	end, brake := time.Now().Add(d), f.newBrake()
	defer close(brake.off)
	for i := range callers {
		wg.Go(func() {
			for time.Now().Before(end) {
				n := int(claimed.Add(1)) - 1
				if n >= limit {
					return
				}
				brake.pass()
				check(f.instances[i%writing].Delete(ctx, key(f.written+n)))
			}
		})
	}
	wg.Wait()
	writes := min(claimed.Load(), int64(limit))
	f.written += int(writes)
	f.hear(f.written)
	return writes
}

// pace starts Deletes at even intervals on the instances in turn, whether or not earlier ones have
// returned, and returns when each began. Time lost to the brake or a busy machine is not made up in a burst.
func (f *fleet) pace(writes int, every time.Duration) []int64 {
	var wg sync.WaitGroup
	began, due, brake := make([]int64, writes), time.Now(), f.newBrake()
	defer close(brake.off)
	for i := range writes {
		time.Sleep(time.Until(due))
		brake.pass()
		if time.Since(due) > maxLag/2 {
			due = time.Now()
		}
		due = due.Add(every)
		wg.Go(func() {
			began[i] = now()
			check(f.instances[i%len(f.instances)].Delete(ctx, key(f.written+i)))
		})
	}
	wg.Wait()
	f.written += writes
	return began
}

// lone measures Deletes one at a time, each of a key that Redis and every instance hold.
func (f *fleet) lone(writes int, measure func(n int) time.Duration) []int64 {
	for n := f.written; n < f.written+writes; n++ {
		for _, in := range f.instances {
			in.hold(n)
		}
	}
	took := make([]int64, writes)
	for i := range took {
		took[i] = int64(measure(f.written))
		f.written++
		for _, in := range f.instances {
			await("every instance to hear a write", runtime.Gosched, func() bool { return !in.lags(f.written) })
		}
	}
	return took
}

// hold reads a key, and waits until it is in both tiers.
func (in instance) hold(n int) {
	must(in.Get(ctx, key(n)))
	await("a key to be stored", runtime.Gosched, func() bool {
		_, held := in.TryGet(key(n))
		return held && must(in.redis.Exists(ctx, "tier:row:"+key(n)).Result()) == 1
	})
}

// timeDelete is how long a Delete takes its caller.
func (f *fleet) timeDelete(n int) time.Duration {
	k, began := key(n), time.Now()
	check(f.instances[0].Delete(ctx, k))
	return time.Since(began)
}

// timeDrop is the time from the start of a Delete until another instance no longer serves its copy.
func (f *fleet) timeDrop(n int) time.Duration {
	k, reader, ear := key(n), f.instances[1], f.instances[1].ear
	gone := func() bool { _, held := reader.TryGet(k); return !held }
	if gone() {
		log.Fatal("the reader has no copy to drop")
	}
	ear.arrived[n].Store(0) // loading the key may have carried its name
	dropped, timeout := make(chan time.Time), time.After(20*time.Second)
	go func() {
		// Polling from the start would take a processor from the Delete, so wait for its message first.
		for ear.arrived[n].Load() == 0 {
			select {
			case <-ear.news:
			case <-timeout:
				log.Fatal("the reader never got ", k)
			}
		}
		await("the copy to be dropped", runtime.Gosched, gone)
		dropped <- time.Now()
	}()
	began := time.Now()
	check(f.instances[0].Delete(ctx, k))
	took := (<-dropped).Sub(began)
	reader.hold(n) // the TryGet that missed began a load, which must not overlap the next Delete
	return took
}
