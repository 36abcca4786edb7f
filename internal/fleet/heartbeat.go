package fleet

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

// Sync waits for a heartbeat that begins after the call. The ledger is then up to date.
func (r *Remote) Sync(ctx context.Context) error { return r.link.pulse.await(ctx) }

// CatchUp is Sync, but asks first whether the ledger lacks anything.
func (r *Remote) CatchUp(ctx context.Context) error {
	counter, err := r.Store.Counter(ctx)
	if _, synced := r.node.Ledger.Progress(); err == nil && counter != synced {
		err = r.Sync(ctx)
	}
	return err
}

// AwaitCheck waits until a Redis key's server has been checked again, and has been given back what it had lost.
func (r *Remote) AwaitCheck(ctx context.Context, key string) error {
	if !r.Store.Clustered() {
		return r.Sync(ctx)
	}
	m := r.cluster.at(r.Store.MasterOf(key))
	if m == nil { // a heartbeat takes in the slot map
		r.Store.IncludeMasterOf(key)
		err := r.Sync(ctx)
		if m = r.cluster.at(r.Store.MasterOf(key)); m == nil {
			return err
		}
	}
	return m.pulse.await(ctx)
}

// heart is what only the heartbeat uses.
type heart struct {
	*Remote
	beats      uint64
	proven     uint64     // the last beat that checked every known write, and found them all
	newEpoch   clock.Time // when Redis last began one
	restoreLog rate.Sometimes
}

func (r *Remote) keepBeating(ctx context.Context) {
	h := &heart{Remote: r, restoreLog: rate.Sometimes{Interval: time.Minute}}
	r.link.pulse.run(ctx, h.check)
}

func (h *heart) check(ctx context.Context) error {
	l := &h.link
	l.mu.Lock()
	l.breaker.BeginBeat()
	wasUp, wasOpen := l.breaker.Up(), l.breaker.Cause() != nil
	l.mu.Unlock()

	thorough := l.thorough.Swap(false)
	h.Store.ExpectLargeValues(h.node.Ledger.AnyLargeValues())
	err := h.cluster.follow(ctx, thorough)
	// A cluster stays in use without its control record, but is not taken into use without.
	other, otherUp := h.cluster.anyUp(h.Store.MasterOf(h.Store.ControlKey()))
	if err == nil && wasUp && otherUp && !h.Store.Reaches(h.Store.ControlKey()) {
		err = l2.ErrDown // its master's own checks will tell when it is back
	}
	if err == nil {
		err = h.beat(ctx, thorough)
	}
	err = h.explain(err)
	health := err
	switch {
	case err != nil:
		if l.thorough.Store(true); wasUp && otherUp {
			health = h.Store.Echo(ctx, other, h.nextEcho())
		}
	case wasOpen:
		h.cluster.awaitChecks(ctx)
	}
	if ctx.Err() == nil {
		h.noteBeat(health)
	}
	return err
}

func (h *heart) nextEcho() []byte {
	h.beats++
	echo := invalidation.Message{Kind: invalidation.Echo, Origin: h.node.id, Request: h.beats, Numbers: []int64{int64(clock.Now()) / 1000}}
	return echo.Encode()
}

// beat brings the ledger up to date, once Redis has all that this instance knows of.
func (h *heart) beat(ctx context.Context, thorough bool) error {
	known, _ := h.node.Ledger.Progress()
	control, err := h.ask(ctx, l2.Pulse{Thorough: thorough})
	if err == nil && control.Loss != nil {
		control, err = h.mend(ctx)
	}
	if err != nil {
		return err
	}
	h.node.Ledger.Merge(control, &h.Store.Clock)
	h.Store.Adopt(control.Stamp.Epoch)
	switch {
	case known.Epoch != 0 && known.Epoch != control.Stamp.Epoch:
		h.noteNewEpoch(ctx)
		h.controlDoubted.Store(true) // it has lost the bypasses
	case slices.ContainsFunc(control.Records, func(r l2.Voided) bool { return r.Target == l2.RestoredTarget }):
		h.controlDoubted.Store(true)
	}
	if h.controlDoubted.Swap(false) {
		if err := h.reconcile(ctx); err != nil {
			h.controlDoubted.Store(true)
			return err
		}
	}
	h.Store.SetTrust("", l2.Trusted)
	return nil
}

// ask sends one heartbeat.
func (h *heart) ask(ctx context.Context, p l2.Pulse) (l2.Control, error) {
	notice := invalidation.Message{Kind: invalidation.NewEpoch, Origin: h.node.id}
	p.Known, p.Synced = h.node.Ledger.Progress()
	p.Echo, p.NewEpoch = h.nextEcho(), notice.Encode()
	control, err := h.Store.Beat(ctx, p)
	if err == nil && p.Thorough && control.Loss == nil {
		h.proven = h.beats
	}
	return control, err
}

// noteNewEpoch pauses if Redis evicts whatever is written, or the instances would answer each other's
// new epochs without end.
func (h *heart) noteNewEpoch(ctx context.Context) {
	if clock.Now().Sub(h.newEpoch) < time.Second {
		tasks.Sleep(ctx, probeEvery)
	} else {
		h.node.Log.Warn("tier: Redis has lost data, so every cached entry is void")
	}
	h.newEpoch = clock.Now()
	h.reregister()
}
