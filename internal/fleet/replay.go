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
	"github.com/tiercache/tiercache/internal/fleet/backlog"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/l2"
)

const (
	replayEvery   = 50 * time.Millisecond
	registerEvery = 10 * time.Second // since Redis may evict the descriptions
	// flushLimit is as long as recovery takes: go-redis repeats an old dial error for up to a second.
	flushLimit = 3 * time.Second
)

// postpone leaves invalidations to keepHouse.
func (r *Remote) postpone(keys []backlog.Invalidation, targets []l2.Target) {
	r.backlog.Add(keys, targets)
	r.chores.Raise()
}

// postponeKeys refuses a NoLoader cache's keys past the backlog's limit, where those of another become a
// Clear. An unlock is owed, since its write has run.
func (r *Remote) postponeKeys(keys []backlog.Invalidation, owed bool) (refused error) {
	for i, key := range keys {
		if owed || r.backlog.HasRoomFor(key) {
			r.postpone(keys[i:i+1], nil)
		} else {
			refused = backlogFull("keys of the NoLoader cache " + strconv.Quote(key.Cache))
		}
	}
	return refused
}

// postponeTargets likewise refuses tags, as far as NoLoader caches may carry them.
func (r *Remote) postponeTargets(targets []l2.Target) (refused error) {
	defer r.chores.Raise()
	if whole := r.backlog.Add(nil, targets); !whole && (r.node.Ledger.RetainsTags() || len(r.node.taggedWithoutLoader()) > 0) {
		return backlogFull("tags")
	}
	return nil
}

func backlogFull(what string) error {
	return refusal{
		fmt.Sprintf("Redis is away and %d %s are waiting for it, so NoLoader values may outlive this write: repeat it later", backlog.Limit, what),
		[]error{admit.ErrOverloaded, ErrUnavailable},
	}
}

// Pending reports whether Redis may hold a value of the key that this instance has invalidated.
func (r *Remote) Pending(c *Cache, text string) bool {
	return c.localLocks.mayStandIn(text) || r.backlog.Covers(c.Name, text, c.Tagged && !c.NoLoader)
}

// reach implements backlog.Reach.
type reach struct{ *Remote }

func (r reach) Targets() bool { return r.Store.Reaches(r.Store.ControlKey()) }

func (r reach) Key(key backlog.Invalidation) bool {
	return r.Store.Reaches(r.Store.Key(key.Cache, key.Text)) && (!key.Filtered || r.Store.ReachesBitmaps(key.Cache)) &&
		r.stragglers.of(key.Cache, key.Text) == nil
}

func (r *Remote) reregister() {
	r.registerDue.Store(true)
	r.chores.Raise()
}

// keepHouse replays the backlog and keeps the caches registered.
func (r *Remote) keepHouse(ctx context.Context) {
	registered := clock.Now()
	for pause := registerEvery; r.chores.Wait(ctx, pause); {
		if pause = registerEvery; r.node.Ledger.Mode() == health.Down {
			continue // recovery raises the signal
		}
		if err := r.replay(ctx); err != nil {
			tasks.Sleep(ctx, replayEvery)
		}
		if r.registerDue.Swap(false) || clock.Now().Sub(registered) >= registerEvery {
			registered = clock.Now()
			for _, c := range r.node.allCaches() {
				_ = r.register(ctx, c) // the next round tries again
			}
		}
		if r.backlog.Len() > 0 {
			pause = replayEvery
		}
	}
}

// replay sends everything that is due.
func (r *Remote) replay(ctx context.Context) error {
	for {
		due, found := r.backlog.Due(Batch, clock.Now())
		if !found {
			return nil
		}
		keys, err := r.inFleetOrder(ctx, due.Keys)
		if err == nil {
			err = r.resend(ctx, keys, due.Targets)
		}
		if err != nil {
			return err
		}
		r.backlog.Remove(due)
	}
}

// resend makes invalidations that have been applied here before.
func (r *Remote) resend(ctx context.Context, keys []backlog.Invalidation, targets []l2.Target) (err error) {
	if len(targets) > 0 {
		_, err = r.sendTargets(ctx, r.node.Ledger.WithClears(targets))
	}
	if len(keys) == 0 {
		return err
	}
	for i, result := range r.sendKeys(ctx, keys) {
		// After a failover, L1 may have been filled with what Redis had lost.
		if c := r.node.cache(keys[i].Cache); c != nil && !errors.Is(result.Err, l2.ErrDown) {
			c.invalidateHere(keys[i].Text, keys[i].Lag)
		}
		err = cmp.Or(err, result.Err)
	}
	return err
}

// flush keeps at the backlog until it is empty or ctx ends. With no deadline, it gives up once it has
// failed for flushLimit.
func (r *Remote) flush(ctx context.Context) error {
	var cause error
	_, limited := ctx.Deadline()
	for giveUp := clock.Now().Add(flushLimit); r.backlog.Len() > 0; {
		err := r.Sync(ctx)
		if health := r.Health(); health.Redis {
			if err = cmp.Or(r.replay(ctx), err); err == nil && len(health.MastersDown) > 0 {
				err = l2.ErrDown
			}
		}
		if err == nil { // what is left waits for the deadline of an unconfirmed Set
			giveUp = clock.Now().Add(flushLimit)
		} else if ctx.Err() == nil {
			cause = err
		}
		if left := r.backlog.Len(); left > 0 && (!limited && clock.Now() > giveUp || !tasks.Sleep(ctx, replayEvery)) {
			return fmt.Errorf("%w: %d never reached Redis: %w", ErrDeferred, left, cmp.Or(cause, ctx.Err(), err))
		}
	}
	return nil
}
