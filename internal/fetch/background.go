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

// launch begins a request's flights for the keys that have none, without waiting. It looks for a batch at a
// time, so that the queue for Redis is left to callers. The caller is a task.
func (f *Fetcher) launch(req *request, keys []copies.Key) (led []*miss) {
	listed := make(map[string]bool, len(keys))
	for _, key := range keys {
		if m := newMiss(req, key); !listed[key.Text] && f.Table.Join(&m.Flight) == &m.Flight {
			led, listed[key.Text] = append(led, m), true
		}
	}
	if len(led) > 0 {
		f.detach(req)
		routed := req.by(req.backend) // the last batch may be using req
		f.route(routed)
		f.Tasks.Go(func() {
			for batch := range slices.Chunk(led, fleet.Batch) {
				f.resolve(routed, steps{look: batch})
			}
		})
	}
	return led
}

// Start fetches keys for a caller that will not wait.
func (f *Fetcher) Start(keys ...copies.Key) {
	ctx := context.Background()
	// Outside the roster or in a bypass, nothing that it got could be kept.
	if len(keys) > 0 && f.Table.Judge.InRoster() && f.Table.Judge.BypassLeft() == 0 && f.enter(ctx).Err == nil {
		defer f.Tasks.Leave()
		req := f.newRequest(caller{ctx: ctx}, reading)
		for batch := range slices.Chunk(keys, fleet.Batch) {
			f.launch(req, batch)
		}
	}
}

// Renew makes sure, in the background, that the keys have values that are not within lead of stale.
func (f *Fetcher) Renew(lead time.Duration, due []copies.Key) {
	f.renew(context.Background(), lead, due)
}

// Queued reports whether a renewal of the key is waiting for its turn.
func (f *Fetcher) Queued(key copies.Key) bool {
	renewal := f.Table.Joinable(key.Text, copies.Refresh)
	return renewal != nil && !renewal.Admitted.Load() && !f.backlog.empty()
}

// AwaitRenewals waits for those of the keys, for at most LoadTimeout.
func (f *Fetcher) AwaitRenewals(ctx context.Context, due []copies.Key) {
	ctx, cancel := context.WithTimeout(ctx, f.LoadTimeout)
	defer cancel()
	kind := refreshing.adapt(&f.Fleet.Spec, caller{}).flight
	for _, key := range due {
		if renewal := f.Table.Joinable(key.Text, kind); renewal != nil {
			renewal.Wait(ctx)
		}
	}
}

// refresh reloads, in the background, the keys that a caller has found to be due.
func (f *Fetcher) refresh(c caller, due []copies.Key) {
	switch {
	case c.own != nil:
		f.refreshByCaller(c, due)
	case !f.Fleet.NoLoader:
		f.renew(c.ctx, 0, due)
	}
}

func (f *Fetcher) renew(ctx context.Context, lead time.Duration, due []copies.Key) {
	// Half the tasks are kept for callers with nothing to serve. A later read tries again.
	if len(due) == 0 || f.Tasks.Count() >= maxTasks/2 || !f.Tasks.Enter() {
		return
	}
	defer f.Tasks.Leave()
	req := f.newRequest(caller{ctx: ctx}, refreshing)
	req.want.Lead = lead
	f.launch(req, due)
}

// Warm loads up to fleet.Batch keys ahead of need. It waits out what is no outage: a slow
// reply, or a write that has yet to reach Redis.
func (f *Fetcher) Warm(ctx context.Context, batch []copies.Key) error {
	for began := clock.Now(); ; {
		err := f.warm(ctx, batch)
		var trouble passingTrouble
		if !errors.As(err, &trouble) || clock.Now().Sub(began) > f.LoadTimeout+trouble.patience {
			return err
		}
		if !tasks.Sleep(ctx, warmRetryPause) {
			return ctx.Err()
		}
	}
}

func (f *Fetcher) warm(ctx context.Context, batch []copies.Key) error {
	if err := f.enter(ctx).Err; err != nil {
		return err
	}
	defer f.Tasks.Leave()
	if f.Table.Judge.BypassLeft() > 0 {
		return fmt.Errorf("tier: cache %q is bypassed, so Warm could keep nothing", f.Fleet.Name)
	}
	req := f.newRequest(caller{ctx: ctx}, f.warming)
	var stop context.CancelFunc
	req.waiting, stop = context.WithCancel(req.waiting)
	defer stop()
	var failure error
	for _, m := range f.launch(req, batch) { // all of them, or the next Warm would skip those that have yet to fail
		if err := m.Wait(ctx).Err; failure == nil && err != nil && !errors.Is(err, errLeftAlone) {
			failure = err
			stop()
		}
	}
	return failure
}
