package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/internal/admit"
	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/fleet/outbox"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/l2"
)

// Filling the outbox, and the one loop that empties it.

const (
	deliverEvery  = 50 * time.Millisecond
	registerEvery = 10 * time.Second // since Redis may evict the descriptions
	// flushLimit is as long as recovery takes: go-redis repeats an old dial error for up to a second.
	flushLimit = 3 * time.Second
)

func (r *Remote) withOutbox(use func(*outbox.Outbox)) {
	r.outboxMu.Lock()
	defer r.outboxMu.Unlock()
	use(&r.outbox)
	r.owed.Store(int64(r.outbox.Len()))
}

// ifOwing spares the usual read the lock.
func (r *Remote) ifOwing(ask func(*outbox.Outbox) bool) (yes bool) {
	if r.owed.Load() > 0 {
		r.withOutbox(func(o *outbox.Outbox) { yes = ask(o) })
	}
	return yes
}

// Pending is what this instance has yet to tell Redis about a key.
func (r *Remote) Pending(c *Cache, text string) (cover outbox.Cover) {
	if c.localLocks.mayStandIn(text) {
		return outbox.Cover{Invalid: true}
	}
	if r.owed.Load() > 0 {
		r.withOutbox(func(o *outbox.Outbox) { cover = o.Covers(c.Name, text, c.Tagged && !c.NoLoader) })
	}
	return cover
}

func (r *Remote) hasRoomFor(key outbox.Invalidation) bool {
	return !r.ifOwing(func(o *outbox.Outbox) bool { return !o.HasRoomFor(key) })
}

// postponeKeys refuses a NoLoader cache's keys past the outbox's limit, where those of another become a
// Clear. An unlock is owed, since its write has run.
func (r *Remote) postponeKeys(keys []outbox.Invalidation, owed bool) (refused error) {
	for _, key := range keys {
		if !owed && !r.hasRoomFor(key) {
			refused = outboxFull("keys of the NoLoader cache " + strconv.Quote(key.Cache))
			continue
		}
		r.postpone(reach{r}.RouteOf(&key), key)
	}
	return refused
}

func (r *Remote) postpone(route outbox.Route, key outbox.Invalidation) {
	var cleared string
	r.withOutbox(func(o *outbox.Outbox) { cleared = o.AddKey(route, key) })
	r.noteCollapse(cleared)
	r.chores.Raise()
}

// postponeTargets likewise refuses tags, as far as NoLoader caches may carry them.
func (r *Remote) postponeTargets(targets []l2.Target) (refused error) {
	defer r.chores.Raise()
	for _, target := range targets {
		if mark, _, isMark := target.Mark(); isMark && (mark.Writer != 0 || r.ifOwing((*outbox.Outbox).Full)) {
			continue // a running write sends its mark again, and one that is not lifted runs out
		}
		cleared, whole := "", true
		r.withOutbox(func(o *outbox.Outbox) { cleared, whole = o.AddTarget(target) })
		if r.noteCollapse(cleared); whole {
			continue
		}
		r.tagsLog.Do(func() {
			r.node.Log.Warn("tier: too many deletions of tags are waiting for Redis, so every tagged entry will be voided")
		})
		if refused == nil && (r.node.Ledger.RetainsTags() || len(r.node.taggedWithoutLoader()) > 0) {
			refused = outboxFull("tags")
		}
	}
	return refused
}

func (r *Remote) noteCollapse(cache string) {
	if cache != "" {
		r.node.Log.Warn("tier: too many invalidations are waiting for Redis, so the cache will be cleared", "cache", cache)
	}
}

func outboxFull(what string) error {
	return refusal{
		fmt.Sprintf("Redis is away and %d MiB of %s are waiting for it, so NoLoader values may outlive this write: repeat it later", outbox.Limit>>20, what),
		[]error{admit.ErrOverloaded, ErrUnavailable},
	}
}

// reach implements outbox.Reach.
type reach struct{ *Remote }

func (r reach) Route(route outbox.Route) bool {
	return r.Store.Reaches(cmp.Or(route.Log, r.Store.ControlKey())) && (route.Filter == "" || r.Store.ReachesBitmaps(route.Filter))
}

func (r reach) RouteOf(key *outbox.Invalidation) outbox.Route {
	route := outbox.Route{Log: cmp.Or(r.Store.HomeOf(r.Store.Key(key.Cache, key.Text)).Tag, l2.FirstLog)}
	if key.Filtered {
		route.Filter = key.Cache
	}
	return route
}

func (r reach) Key(key *outbox.Invalidation) bool {
	return r.stragglers.of(key.Cache, key.Text) == nil && r.Store.Reaches(r.Store.Key(key.Cache, key.Text))
}

func (r *Remote) reregister() {
	r.registerDue.Store(true)
	r.chores.Raise()
}

// keepHouse delivers the outbox and keeps the caches registered.
func (r *Remote) keepHouse(ctx context.Context) {
	registered := clock.Now()
	for pause := registerEvery; r.chores.Wait(ctx, pause); {
		if pause = registerEvery; r.node.Ledger.Mode() == health.Down {
			continue // recovery raises the signal
		}
		if err := r.deliver(ctx); err != nil {
			tasks.Sleep(ctx, deliverEvery)
		}
		if r.registerDue.Swap(false) || clock.Now().Sub(registered) >= registerEvery {
			registered = clock.Now()
			for _, c := range r.node.allCaches() {
				_ = r.register(ctx, c) // the next round tries again
			}
			r.Store.ExpireHistory(ctx)
		}
		if r.owed.Load() > 0 {
			pause = deliverEvery
		}
	}
}

// deliver sends everything that is due.
func (r *Remote) deliver(ctx context.Context) error {
	for replayed := 0; ; {
		var due outbox.Batch
		if !r.ifOwing(func(o *outbox.Outbox) (found bool) {
			due, found = o.Due(Batch, clock.Now(), reach{r})
			return found
		}) {
			if replayed > 0 {
				r.node.Log.Warn("tier: Redis had lost invalidations, which have been replayed", "keys", replayed)
			}
			return nil
		}
		if err := r.sendBatch(ctx, &due); err != nil {
			r.deliveryErr.Store(&err)
			r.withOutbox(func(o *outbox.Outbox) { o.Failed(due, clock.Now()) })
			return err
		}
		r.deliveryErr.Store(nil)
		r.withOutbox(func(o *outbox.Outbox) { o.Delivered(due) })
		if len(due.Mends) > 0 {
			replayed += len(due.Keys)
			r.replayed.Add(uint64(len(due.Keys)))
		}
	}
}

// sendBatch takes its steps in order. The last says that the lost entries among them need no other's replay.
func (r *Remote) sendBatch(ctx context.Context, due *outbox.Batch) error {
	if err := r.resend(ctx, due.Keys, len(due.Mends) == 0); err != nil {
		return err
	}
	if len(due.Targets) > 0 {
		if _, err := r.sendTargets(ctx, r.node.Ledger.WithClears(due.Targets)); err != nil {
			return err
		}
	}
	if err := r.resend(ctx, due.Later, true); err != nil || len(due.Mends) == 0 {
		return err
	}
	for _, cache := range due.Filters {
		if err := r.Store.DropBitmaps(ctx, cache); err != nil {
			return err
		}
	}
	if err := r.Store.Dismiss(ctx, due.Left...); err != nil {
		return err
	}
	if known, _ := r.node.Ledger.Progress(); due.Spoilt >= known.Epoch {
		r.node.Log.Warn("tier: Redis has lost invalidations that no instance can replay, so the whole prefix is voided, except for NoLoader values")
		r.heart.spoilt.Store(due.Spoilt)
	}
	if due.Control {
		if err := r.Sync(ctx); err != nil {
			return err
		}
	}
	return r.Store.Mend(ctx, due.Log, due.Mends...)
}

// resend makes invalidations that have been applied here before. Those that were deferred get the fleet's
// settings of today. A replay needs no filter, whose own changes are logged.
func (r *Remote) resend(ctx context.Context, keys []outbox.Invalidation, deferred bool) (err error) {
	if keys, err = r.inFleetOrder(ctx, keys); err != nil || len(keys) == 0 {
		return err
	}
	settings := map[string]*agreement{}
	for i := range keys {
		key := &keys[i]
		if settings[key.Cache] == nil {
			settings[key.Cache] = r.members.of(l2.Settings{Cache: key.Cache})
		}
		key.Lag, key.Filtered = max(key.Lag, settings[key.Cache].ReplicaLag), deferred && (key.Filtered || settings[key.Cache].Filtered)
	}
	for i, result := range r.sendKeys(ctx, keys) {
		// L1 may have been filled by a load that nothing held off.
		if c := r.node.cache(keys[i].Cache); c != nil && !errors.Is(result.Err, l2.ErrDown) {
			c.invalidateHere(keys[i].Text, keys[i].Lag)
		}
		err = cmp.Or(err, result.Err)
	}
	return err
}

// flush waits until the outbox is empty or ctx ends. With no deadline, it gives up once nothing has been
// delivered for flushLimit, unless Redis answers.
func (r *Remote) flush(ctx context.Context) error {
	_, limited := ctx.Deadline()
	for giveUp, left := clock.Now().Add(flushLimit), r.owed.Load(); left > 0; left = r.owed.Load() {
		state := r.Health()
		cause := state.Err
		if failure := r.deliveryErr.Load(); failure != nil {
			cause = *failure
		} else if len(state.MastersDown) > 0 {
			cause = cmp.Or(cause, l2.ErrDown)
		}
		if cause == nil && state.Redis { // what is left waits for its time
			giveUp = clock.Now().Add(flushLimit)
		}
		if r.chores.Raise(); (!limited && clock.Now() > giveUp) || !tasks.Sleep(ctx, deliverEvery) {
			return fmt.Errorf("%w: %d never reached Redis: %w", ErrDeferred, left, cmp.Or(cause, ctx.Err(), l2.ErrDown))
		}
	}
	return nil
}
