package fetch

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/internal/tasks"
)

// load makes one loader call for the misses' keys, on this goroutine. then has the results by LoadTimeout,
// though a loader that ignores its context keeps the goroutine and its permit until it does return.
func (f *Fetcher) load(req *request, permit loadPermit, rules scope.Rules, batch []*miss, then func([]loaded)) {
	rules.NoWait = rules.NoWait || req.rules.NoWait
	inside, err := scope.Load(req.in, rules, f.Fleet, textsOf(batch))
	if err != nil {
		permit.giveBack()
		then(failures(err, len(batch)))
		return
	}
	began := clock.Now()
	ctx, cancel := context.WithTimeout(inside.Inside(req.values), permit.deadline.Sub(began))
	tasks.Attend(ctx, f.Tasks, "the loader", func() ([]loaded, error) {
		defer inside.Recall(permit.release)
		return f.callLoader(ctx, req, batch)
	}, func(results []loaded, err error) {
		results = f.afterLoad(ctx, inside, batch, began, results, err)
		cancel()
		inside.End()
		then(results)
	})
}

// afterLoad counts a load, and gives each miss its result.
func (f *Fetcher) afterLoad(ctx context.Context, inside *scope.Scope, batch []*miss, began clock.Time, results []loaded, err error) []loaded {
	if !errors.Is(err, errNeverAsked) {
		f.Counts.countLoad(batch[0].reason, clock.Now().Sub(began), err)
		f.failing.Store(err != nil)
	}
	switch {
	case err == nil:
		for i, m := range batch {
			f.limitLife(m, &results[i], inside.HardEnd())
			f.noteFutility(m, &results[i])
		}
		return results
	case f.Tasks.Life.Err() != nil:
		err = tasks.ErrClosed
	case ctx.Err() != nil:
		err = f.timedOut(err)
	}
	return failures(err, len(batch))
}

func (f *Fetcher) timedOut(err error) error {
	return fmt.Errorf("tier: the load outlasted LoadTimeout (%v): %w", f.LoadTimeout, err)
}

func (f *Fetcher) callLoader(ctx context.Context, req *request, batch []*miss) ([]loaded, error) {
	keys := make([]copies.Key, 0, 1)
	for _, m := range batch {
		m.Admitted.Store(true)
		m.Loading.Store(true)
		keys = append(keys, m.Key)
	}
	if req.own != nil {
		return f.loadByCaller(ctx, req.own, keys[0])
	}
	return f.loadKeys(ctx, keys)
}

func (f *Fetcher) loadKeys(ctx context.Context, keys []copies.Key) ([]loaded, error) {
	if len(keys) > 1 || f.Load == nil {
		return f.loadMany(ctx, slices.Clone(keys)) // so that one key needs no slice on the heap
	}
	value, err := f.Load(ctx, keys[0])
	return f.resultOf(keys[0], value, err)
}

// resultOf takes what a loader returned for one key.
func (f *Fetcher) resultOf(key copies.Key, value any, err error) ([]loaded, error) {
	switch {
	case err == nil:
		return []loaded{f.prepare(key, value)}, nil
	case errors.Is(err, ErrNotFound):
		return []loaded{f.notFound(key)}, nil
	}
	return nil, err
}

func (f *Fetcher) loadMany(ctx context.Context, asked []copies.Key) ([]loaded, error) {
	rows, err := f.LoadMany(ctx, asked)
	switch {
	case errors.Is(err, ErrNotFound) && len(asked) > 1: // it does not say which row is missing
		return nil, fmt.Errorf("tier: LoadMany failed for %d keys (to report a missing row, leave it out): %w", len(asked), tasks.Disown(err, ErrNotFound))
	case err != nil:
		return f.resultOf(asked[0], nil, err)
	}
	results := make([]loaded, len(asked))
	for i, row := range rows {
		if row != nil {
			results[i] = f.prepare(asked[i], row)
		} else {
			results[i] = f.notFound(asked[i])
		}
	}
	return results, nil
}

// limitLife ends a value with the first thing that its loader read, or when its last write must have
// become visible. One that was read under a writer's lock has no life, nor has what is built on it.
func (f *Fetcher) limitLife(m *miss, result *loaded, end clock.Time) {
	if result.err != nil {
		return
	}
	it := result.item
	if f.Fleet.NoLoader { // a Delete that reaches Redis late spares only what was made after it
		it.LoadedAt = m.began
	}
	if deadline := max(m.lagDeadline, f.Table.Judge.LagDeadline(it.Tags()), f.Table.Judge.MarkEnd(m.began, it.Tags())); m.began < deadline {
		end = min(end, f.Fleet.EndUnderMark(m.began, deadline))
	}
	if m.locked {
		end = min(end, clock.Now())
	}
	it.EndAt(end)
	it.HardEnd = it.HardEnd || (it.NotFound && end != clock.Never) // what is built on it may outlive NotFoundTTL, but not end
	result.outdated = clock.Now() >= end
}
