// Package filter keeps a cache's Bloom filter of the keys that exist. A filter that is missing,
// unfinished, unreachable or older than a Clear rejects nothing.
package filter

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/bloom"
	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/internal/tasks"
)

const (
	checkEvery = time.Second
	retryLimit = time.Minute
)

// Bitmaps is where a filter's bits are: in Redis, or in this process.
type Bitmaps interface {
	// Rejects reports for each key whether it certainly does not exist.
	Rejects(ctx context.Context, texts []string) []bool
	// inspect returns the status, and the build that is due, if one is.
	inspect(ctx context.Context, p Plan) (Status, func() error)
}

// Plan describes a filter.
type Plan struct {
	Scan     func(ctx context.Context, add func(text string)) error // visits every key that exists
	Shape    bloom.Shape
	Capacity int
	Rebuild  time.Duration
}

// Status is whether a filter is rejecting keys, and about how many it holds.
type Status struct {
	Ready bool
	Keys  int64
}

// Filter is one cache's filter, as this instance knows it.
type Filter struct {
	Bitmaps
	Log    *slog.Logger
	status atomic.Pointer[Status]
}

// Status is as of the last second.
func (f *Filter) Status() (s Status) {
	if known := f.status.Load(); known != nil {
		s = *known
	}
	return s
}

// Keep builds the filter whenever it is missing or old and no other instance is at it, until ctx ends.
func (f *Filter) Keep(ctx context.Context, p Plan) {
	usual := min(checkEvery, max(p.Rebuild/2, clock.Tick))
	for rest, nextBuild := usual, clock.Time(0); ctx.Err() == nil; tasks.Sleep(ctx, usual) {
		build, began := f.review(ctx, p), clock.Now()
		if build == nil || began < nextBuild {
			continue
		}
		if err := build(); err == nil || ctx.Err() != nil {
			rest = usual
		} else if rest = min(2*rest, retryLimit); rest == 2*usual {
			f.Log.Warn("tier: the filter could not be built; trying again", "error", err)
		}
		// Resting as long as a build took keeps a run of Clears from scanning without end.
		nextBuild = clock.Now().Add(max(rest, clock.Now().Sub(began)))
		f.review(ctx, p)
	}
}

func (f *Filter) review(ctx context.Context, p Plan) (build func() error) {
	status, build := f.inspect(ctx, p)
	old, capacity := f.Status(), int64(p.Capacity)
	if !status.Ready {
		status.Keys = old.Keys
	}
	f.status.Store(&status) // first, so that whoever reads the warning finds it in Stats
	if status.Keys > capacity && old.Keys <= capacity {
		f.Log.Warn("tier: the filter is over capacity and admits more made-up keys; raise Filter.Capacity", "keys", status.Keys, "capacity", capacity)
	}
	return build
}

// scan first waits until every row whose key the new bitmap was not told of can be read. That includes the
// rows of a write that has marked the whole cache.
func (p Plan) scan(ctx context.Context, judge *validity.Judge, wait time.Duration, add func(string)) (keys int64, err error) {
	marked := func() bool { return judge.MarkEnd(clock.Now(), nil) > clock.Now() }
	for tasks.Sleep(ctx, wait) && marked() {
		wait = checkEvery
	}
	if ctx.Err() == nil {
		err = p.Scan(ctx, func(text string) {
			keys++
			add(text)
		})
	}
	if ctx.Err() != nil { // a scan may have stopped early without saying so
		return 0, context.Cause(ctx)
	}
	if err != nil {
		return 0, fmt.Errorf("Filter.Keys: %w", err)
	}
	return keys, nil
}
