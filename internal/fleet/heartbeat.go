package fleet

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

const (
	remapEvery = 2 * time.Second
	// maxRestores ends the restoring of a control record that Redis evicts as soon as it is written.
	maxRestores = 5
)

// heart is the heartbeat, which travels with the checks of the control record's master. It keeps the ledger
// and the control record equal, renews the membership, and sends the echo that proves the subscription.
type heart struct {
	*Remote
	rounds   *pulse // only to be waited on
	echoes   atomic.Uint64
	remapped atomic.Int64 // a clock.Time
	doubted  atomic.Bool  // the control record may have lost records that its counter does not show
	spoilt   atomic.Int64 // an epoch that is to end

	beating    *semaphore.Weighted // held from join to finish, and guards the rest
	newEpoch   clock.Time          // when Redis last began one
	restoreLog rate.Sometimes
	strainLog  strainLog
}

// Sync waits for a heartbeat that begins after the call. The ledger and the fleet's settings are then up to date.
func (r *Remote) Sync(ctx context.Context) error {
	next := r.heart.rounds.next.Load()
	r.heart.kick()
	return next.await(ctx)
}

// CatchUp is Sync, but asks first whether the ledger lacks anything.
func (r *Remote) CatchUp(ctx context.Context) error {
	counter, err := r.Store.Counter(ctx)
	if _, synced := r.node.Ledger.Progress(); err == nil && counter != synced {
		err = r.Sync(ctx)
	}
	return err
}

func (h *heart) kick() {
	if m := h.masters.holding(h.Store.ControlKey()); m != nil {
		m.pulse.kick.Raise()
	}
}

// beat is one heartbeat under way.
type beat struct {
	*heart
	round   *round
	renewal renewal
}

// join adds the heartbeat to a check of the control record's master. While that one is away, another master
// carries the echo alone, and join returns nil as it does for all the others.
func (h *heart) join(check *l2.Check) *beat {
	h.Store.ExpectLargeValues(h.node.Ledger.AnyLargeValues())
	control := h.Store.ControlKey()
	if addr := h.Store.MasterOf(control); !check.Home || check.Addr != addr || !h.beating.TryAcquire(1) {
		inUse := h.node.Ledger.Mode() != health.Down // read first, since it is the last to change
		if other := h.masters.firstUp(addr); other != nil && other.tag == check.Tag && !h.Store.Reaches(control) {
			if inUse { // else an echo proves nothing, and could overtake another's
				check.Echo = h.nextEcho()
			}
			h.followSlots()
		}
		return nil
	}
	h.followSlots()
	b := &beat{heart: h, round: h.rounds.next.Swap(newRound()), renewal: h.members.begin(h.Remote)}
	check.Beat, check.Renewal = new(h.pulse(true)), &b.renewal.Renewal
	check.Beat.Echo = h.nextEcho()
	return b
}

func (h *heart) followSlots() {
	if now := clock.Now(); h.Store.Clustered() && now.Sub(clock.Time(h.remapped.Load())) >= remapEvery {
		h.remapped.Store(int64(now))
		h.Store.Remap()
		h.masters.follow()
	}
}

func (h *heart) nextEcho() []byte {
	echo := invalidation.Message{Kind: invalidation.Echo, Origin: h.node.id, Request: h.echoes.Add(1), Numbers: []int64{int64(clock.Now()) / 1000}}
	return echo.Encode()
}

func (h *heart) pulse(restores bool) l2.Pulse {
	notice := invalidation.Message{Kind: invalidation.NewEpoch, Origin: h.node.id}
	p := l2.Pulse{NewEpoch: notice.Encode(), Restores: restores, Spoilt: h.spoilt.Load()}
	p.Known, p.Synced = h.node.Ledger.Progress()
	return p
}

// finish takes in the reply, and returns what counts against the master.
func (b *beat) finish(ctx context.Context, checked l2.Checked, err error) error {
	defer b.beating.Release(1)
	if err == nil {
		b.members.finish(b.Remote, b.renewal, checked.Members)
		err = b.mirror(ctx, checked.Control)
	}
	b.round.end(err)
	b.strainLog.report(b.Remote)
	if errors.Is(err, l2.ErrRestoring) { // the ledger lacks nothing meanwhile
		b.kickIn(probeEvery)
		return nil
	}
	return err
}

func (h *heart) kickIn(d time.Duration) {
	if m := h.masters.holding(h.Store.ControlKey()); m != nil {
		m.checkIn(d, false)
	}
}

// mirror brings the ledger up to date, once the control record has all that the ledger does.
func (h *heart) mirror(ctx context.Context, control l2.Control) (err error) {
	ledger := h.node.Ledger
	known, _ := ledger.Progress()
	for restores := 1; control.Behind; restores++ {
		if err := h.restore(ctx, ledger.Records(control.Has)); err != nil {
			return err
		}
		if control, err = h.Store.Beat(ctx, h.pulse(restores < maxRestores)); err != nil {
			return err
		}
	}
	ledger.Merge(control)
	if known.Epoch != 0 && known.Epoch != control.Stamp.Epoch {
		h.noteNewEpoch(ctx)
	} else if known.Epoch != 0 && slices.ContainsFunc(control.Records, func(r l2.Voided) bool { return r.Target == l2.RestoredTarget }) {
		h.doubted.Store(true)
	}
	if !h.doubted.Swap(false) {
		return nil
	}
	if err = h.compare(ctx); err != nil {
		h.doubted.Store(true)
	}
	return err
}

// compare reads the whole control record, and gives each side what only the other has. The counter cannot
// tell what that is, since later writes, or another instance's mirror, may have raised it.
func (h *heart) compare(ctx context.Context) error {
	ledger := h.node.Ledger
	p, mirror := h.pulse(true), ledger.Records(0)
	p.Synced = 0
	control, err := h.Store.Beat(ctx, p)
	if err != nil || control.Stamp.Epoch != p.Known.Epoch { // a further loss leads here again
		return err
	}
	ledger.Merge(control)
	if lacking := validity.Lacking(control.Records, mirror); len(lacking) > 0 {
		return h.restore(ctx, lacking)
	}
	return nil
}

func (h *heart) restore(ctx context.Context, records []l2.Voided) error {
	known, _ := h.node.Ledger.Progress()
	if err := h.Store.RestoreControl(ctx, known, records); err != nil {
		return err
	}
	h.restoreLog.Do(func() { h.node.Log.Warn("tier: Redis had lost its record of Clears and tags, which has been restored") })
	targets := make([]l2.Target, len(records))
	for i, r := range records {
		targets[i] = r.Target
	}
	_ = h.postponeTargets(h.node.Ledger.WithClears(targets)[len(targets):]) // only tags are refused
	h.reregister()
	return nil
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
	h.doubted.Store(true) // it may have lost the bypasses
	h.reregister()
}
