package fetch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/tasks"
)

const warmRetryPause = 50 * time.Millisecond

// launch begins a job's flights for the keys that have none, without waiting. The caller is a task.
func (f *Fetcher[K, V]) launch(j *job[K, V], keys []K) (led []*attempt[K, V], err error) {
	listed := make(map[K]bool, len(keys))
	for _, key := range keys {
		if a, keyErr := f.newAttempt(j, key); keyErr != nil {
			err = keyErr
		} else if !listed[key] && f.Table.Join(&a.Flight) == &a.Flight {
			led, listed[key] = append(led, a), true
		}
	}
	if len(led) > 0 {
		f.detach(j)
		routed := j.by(j.backend) // the last batch may be using j
		f.route(routed)
		f.Tasks.Go(func() { f.resolve(routed, steps[K, V]{look: led}) })
	}
	return led, err
}

// Start fetches a key for a caller that will not wait.
func (f *Fetcher[K, V]) Start(key K) {
	// Outside the roster or in a bypass, nothing that it got could be kept.
	if ctx := context.Background(); f.Table.Judge.Awaited() && f.Table.Judge.BypassLeft() == 0 && f.enter(ctx).Err == nil {
		defer f.Tasks.Leave()
		_, _ = f.launch(f.newJob(caller[V]{ctx: ctx}, &reading), []K{key}) // Get reports a bad key
	}
}

// Renew makes sure, in the background, that the keys have values that are not within lead of stale.
func (f *Fetcher[K, V]) Renew(lead time.Duration, keys []K) {
	f.renew(caller[V]{ctx: context.Background()}, lead, keys)
}

// AwaitRenewals waits for those of the keys, for at most LoadTimeout.
func (f *Fetcher[K, V]) AwaitRenewals(ctx context.Context, keys []K) {
	ctx, cancel := context.WithTimeout(ctx, f.LoadTimeout)
	defer cancel()
	kind := f.newJob(caller[V]{}, &refreshing).kind
	for _, key := range keys {
		if renewal := f.Table.Joinable(key, kind); renewal != nil {
			renewal.Wait(ctx)
		}
	}
}

// refresh reloads, in the background, the keys that a caller has found to be due.
func (f *Fetcher[K, V]) refresh(c caller[V], keys []K) {
	switch {
	case c.own != nil:
		f.refreshByCaller(c, keys)
	case !f.Fleet.NoLoader:
		f.renew(caller[V]{ctx: c.ctx}, 0, keys)
	}
}

func (f *Fetcher[K, V]) renew(c caller[V], lead time.Duration, keys []K) {
	// Half the tasks are kept for callers with nothing to serve. A later read tries again.
	if len(keys) == 0 || f.Tasks.Count() >= maxTasks/2 || !f.Tasks.Enter() {
		return
	}
	defer f.Tasks.Leave()
	j := f.newJob(c, &refreshing)
	j.lead = lead
	for batch := range slices.Chunk(keys, fleet.Batch) {
		_, _ = f.launch(j, batch) // they have been read, so none is bad
	}
}

// awaitRefresh trades one read's stale answer for the refresh's, if that comes before the deadline.
func (f *Fetcher[K, V]) awaitRefresh(c caller[V], one []Read[K, V], deadline clock.Time) {
	r := &one[0]
	a, outdated := r.Answer, false
	if refresh := f.Table.Joinable(r.Key, copies.Refresh); refresh != nil {
		waiting, cancel := context.WithTimeout(c.ctx, deadline.Sub(clock.Now()))
		defer cancel()
		a = refresh.Wait(waiting)
		outdated = f.Table.Outdated(refresh, a, f.Table.Judge.Seq(), true)
	} else if it := f.Table.Copy(r.Key); f.Table.Servable(it, clock.Now()) { // it may have just ended
		a = it.Answer(copies.FromL1, clock.Now())
	}
	switch fresh := a.Err == nil && !a.Stale; {
	case fresh && !outdated:
		a.Hit = r.Answer.Hit
		r.Answer = a
	case fresh, clock.Now() >= r.Answer.Item.ExpiresAt:
		r.Answer.Hit = false
		f.fetch(c, one)
	}
}

// Warm loads up to fleet.Batch keys ahead of need. It waits out what is no outage: a slow
// reply, or a write that has yet to reach Redis.
func (f *Fetcher[K, V]) Warm(ctx context.Context, keys []K) error {
	for began := clock.Now(); ; {
		err := f.warm(ctx, keys)
		var trouble passingTrouble
		if !errors.As(err, &trouble) || clock.Now().Sub(began) > f.LoadTimeout+trouble.patience {
			return err
		}
		if !tasks.Sleep(ctx, warmRetryPause) {
			return ctx.Err()
		}
	}
}

func (f *Fetcher[K, V]) warm(ctx context.Context, keys []K) error {
	if err := f.enter(ctx).Err; err != nil {
		return err
	}
	defer f.Tasks.Leave()
	if f.Table.Judge.BypassLeft() > 0 {
		return fmt.Errorf("tier: cache %q is bypassed, so Warm could keep nothing", f.Fleet.Name)
	}
	j := f.newJob(caller[V]{ctx: ctx}, f.warming)
	var stop context.CancelFunc
	j.waiting, stop = context.WithCancel(j.waiting)
	defer stop()
	led, err := f.launch(j, keys)
	for i := 0; i < len(led) && (err == nil || errors.Is(err, errLeftAlone)); i++ {
		err = led[i].Wait(ctx).Err
	}
	if errors.Is(err, errLeftAlone) {
		return nil
	}
	return err
}
