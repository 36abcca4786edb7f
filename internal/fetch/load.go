package fetch

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/internal/tasks"
)

// load makes one loader call for the attempts' keys. It returns by LoadTimeout, but a loader that
// ignores its context keeps its permit until it does return.
func (f *Fetcher[K, V]) load(j *job[K, V], permit loadPermit, rules scope.Rules, batch []*attempt[K, V]) []Loaded[K, V] {
	rules.Impatient = rules.Impatient || j.impatient
	inside, err := scope.Load(j.in, rules, f.Fleet, textsOf(batch))
	if err != nil {
		permit.giveBack()
		return failures[K, V](err, len(batch))
	}
	defer inside.End()
	began := clock.Now()
	ctx, cancel := context.WithTimeout(inside.Inside(j.values), permit.deadline.Sub(began))
	defer cancel()
	defer context.AfterFunc(f.Tasks.Life, cancel)()

	var results []Loaded[K, V]
	returned := f.Tasks.Guard("the loader", func() (err error) {
		defer inside.Recall(permit.release)
		results, err = f.callLoader(ctx, j, batch)
		return err
	})
	select {
	case err = <-returned:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if !errors.Is(err, errNeverAsked) {
		f.Counts.countLoad(batch[0].reason, clock.Now().Sub(began), err)
	}
	switch {
	case err == nil:
		for i, a := range batch {
			f.limitLife(a, &results[i], inside.HardEnd())
			f.noteFutility(a, &results[i])
		}
		return results
	case f.Tasks.Life.Err() != nil:
		err = tasks.ErrClosed
	case ctx.Err() != nil:
		err = fmt.Errorf("tier: the load outlasted LoadTimeout (%v): %w", f.LoadTimeout, err)
	}
	return failures[K, V](err, len(batch))
}

func failures[K comparable, V any](err error, n int) []Loaded[K, V] {
	if err == nil {
		return nil
	}
	return slices.Repeat([]Loaded[K, V]{{Err: err}}, n)
}

func (f *Fetcher[K, V]) callLoader(ctx context.Context, j *job[K, V], batch []*attempt[K, V]) ([]Loaded[K, V], error) {
	for _, a := range batch {
		a.Admitted.Store(true)
		a.Loading.Store(true)
	}
	switch {
	case j.own != nil:
		return f.loadByCaller(ctx, j.own, batch[0])
	case len(batch) > 1 || f.Load == nil:
		return f.loadMany(ctx, batch)
	}
	value, err := f.Load(ctx, batch[0].Key)
	return f.resultOf(batch[0], value, err)
}

// resultOf takes what a loader returned for one key.
func (f *Fetcher[K, V]) resultOf(a *attempt[K, V], value V, err error) ([]Loaded[K, V], error) {
	switch {
	case err == nil:
		return []Loaded[K, V]{f.Prepare(a.Key, a.Text, value)}, nil
	case errors.Is(err, ErrNotFound):
		return []Loaded[K, V]{f.notFound(a.Key, a.Text)}, nil
	}
	return nil, err
}

func (f *Fetcher[K, V]) loadMany(ctx context.Context, batch []*attempt[K, V]) ([]Loaded[K, V], error) {
	keys := make([]K, len(batch))
	for i, a := range batch {
		keys[i] = a.Key
	}
	rows, err := f.LoadMany(ctx, keys)
	switch {
	case err == nil:
	case !errors.Is(err, ErrNotFound):
		return nil, err
	case len(batch) > 1: // it does not say which row is missing
		return nil, fmt.Errorf("tier: LoadMany failed for %d keys (to report a missing row, leave it out): %w", len(batch), tasks.Disown(err, ErrNotFound))
	}
	if rows, err = f.asAsked(batch, rows); err != nil {
		return nil, err
	}
	results := make([]Loaded[K, V], len(batch))
	for i, a := range batch {
		if value, exists := rows[a.Key]; exists {
			results[i] = f.Prepare(a.Key, a.Text, value)
		} else {
			results[i] = f.notFound(a.Key, a.Text)
		}
	}
	return results, nil
}

// asAsked puts LoadMany's rows under the keys that were asked for. A row that fits none is most likely
// another spelling of one, which would then be cached as missing.
func (f *Fetcher[K, V]) asAsked(batch []*attempt[K, V], rows map[K]V) (map[K]V, error) {
	fitting := 0
	for _, a := range batch {
		if _, exists := rows[a.Key]; exists {
			fitting++
		}
	}
	if fitting == len(rows) {
		return rows, nil
	}
	asked, respelled := make(map[K]bool, len(batch)), make(map[K]V, len(rows))
	for _, a := range batch {
		asked[a.Key] = true
	}
	for given, row := range rows {
		key := given
		if f.Normalize != nil {
			key = f.Normalize(given)
		}
		if _, taken := respelled[key]; taken {
			return nil, fmt.Errorf("tier: cache %q: LoadMany returned two rows that Normalize gives the key %.80q: return one", f.Fleet.Name, fmt.Sprint(key))
		}
		if !asked[key] {
			return nil, fmt.Errorf("tier: cache %q: LoadMany returned a row for %.80q, which it was not asked for: "+
				"use the keys that it was given, or set Normalize if the database spells them otherwise", f.Fleet.Name, fmt.Sprint(given))
		}
		respelled[key] = row
	}
	return respelled, nil
}

// limitLife ends a value with the first thing that its loader read, or when its last write must have
// become visible. One that was read under a writer's lock has no life, nor has what is built on it.
func (f *Fetcher[K, V]) limitLife(a *attempt[K, V], result *Loaded[K, V], end clock.Time) {
	if result.Err != nil {
		return
	}
	it := &result.Entry.Item
	if f.Fleet.NoLoader { // a Delete that reaches Redis late spares only what was made after it
		it.LoadedAt = a.began
	}
	if deadline := max(a.lagDeadline, f.Table.Judge.LagDeadline(it.Tags())); a.began < deadline {
		end = min(end, deadline)
	}
	if a.locked {
		end = min(end, clock.Now())
	}
	it.EndAt(end)
	it.HardEnd = it.HardEnd || (it.NotFound && end != clock.Never) // what is built on it may outlive NotFoundTTL, but not end
	result.outdated = clock.Now() >= end
}
