package fleet

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/backlog"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/fleet/journal"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

// Giving Redis back what it has lost: the keys if the journal has them, else their caches, else a new epoch.

const (
	// witnessWait is how long an instance that missed a lost write waits for one that heard it.
	witnessWait = 1500 * time.Millisecond
	mendPoll    = 25 * time.Millisecond
	// maxMends ends the mending of a Redis that evicts whatever is written.
	maxMends = 5
	// maxRestoredTags keeps a restoring script short. Older tag deletions are restored as one for all tags.
	maxRestoredTags = 2000
)

// remember puts a message in the journal. It must come before Store.Heard.
func (r *Remote) remember(m *invalidation.Message) {
	w := journal.Write{At: clock.Now()}
	if m.Kind == invalidation.Keys { // the ledger has the rest
		w.Cache, w.Texts, w.Spare = m.Cache, m.Items, r.Store.SpareOf(m)
		if c := r.node.cache(m.Cache); c != nil && w.Spare.Since == 0 { // the last release sends none
			w.Spare = c.spareFromNow()
		}
	}
	if !r.Store.Clustered() {
		if w.Lane, w.Count = l2.LaneOf(m.Origin), m.Number(0); w.Count == 0 {
			w.Count, w.Uncounted = r.Store.Count(w.Lane)+1, true
		}
	}
	r.journal.Add(w)
}

// mend returns the first heartbeat that finds nothing lost. Until then, what is read is not believed.
func (h *heart) mend(ctx context.Context) (l2.Control, error) {
	h.Store.SetTrust("", l2.Distrusted)
	h.Store.Suspend(false)
	defer h.reregister()
	began, giveUp := clock.Now(), false
	for mends := 0; ; {
		control, err := h.ask(ctx, l2.Pulse{Thorough: true, GiveUp: giveUp || mends == maxMends})
		if err != nil || control.Loss == nil {
			return control, err
		}
		result, err := h.mendOnce(ctx, control.Loss, clock.Now().Sub(began) < witnessWait)
		switch {
		case err != nil:
			return control, err
		case result == mended:
			mends++
		case result == beyondMending:
			h.node.Log.Warn("tier: Redis has lost invalidations that no instance can replay, so the whole prefix is voided, except for NoLoader values")
			giveUp = true
		case !tasks.Sleep(ctx, mendPoll):
			return control, ctx.Err()
		}
	}
}

// mending is what came of one try.
type mending int

const (
	mended mending = iota
	leftToAnother
	beyondMending
)

func (h *heart) mendOnce(ctx context.Context, loss *l2.Loss, patient bool) (mending, error) {
	if loss.ControlBehind {
		known, _ := h.node.Ledger.Progress()
		if err := h.Store.RestoreControl(ctx, known, h.node.Ledger.Records(maxRestoredTags)); err != nil {
			return 0, err
		}
		h.restoreLog.Do(func() { h.node.Log.Warn("tier: Redis had lost its record of Clears and tags, which has been restored") })
	}
	if !loss.HistoryMissing && len(loss.Lanes) == 0 {
		return mended, nil
	}
	plan := h.journal.Lacking(loss.Lanes)
	if looksEvicted(loss, plan) && h.sameServer(ctx) {
		if loss.ControlMissing { // or all of it, to a FLUSHALL
			h.node.Ledger.Doubt()
		}
		return mended, h.Store.RaiseHistory(ctx, loss.Lanes)
	}

	h.controlDoubted.Store(true)
	defer h.node.Ledger.Doubt() // L1 may have been filled with what Redis had brought back
	if plan.Unheard && patient {
		return leftToAnother, nil
	}
	if claimed, err := h.Store.ClaimMending(ctx); !claimed {
		return leftToAnother, err
	}
	if plan.Unheard {
		return beyondMending, nil
	}
	if err := h.voidNow(ctx, h.widen(plan)); err != nil {
		return 0, err
	}
	for keys := range slices.Chunk(h.toReplay(plan), Batch) {
		if err := h.resend(ctx, keys, nil); err != nil {
			return 0, err
		}
		_, _ = h.Store.ClaimMending(ctx) // if the claim has lapsed, another only repeats the work
	}
	h.node.Log.Warn("tier: Redis had lost invalidations, which have been replayed", "keys", len(plan.Keys))
	return mended, h.Store.RaiseHistory(ctx, loss.Lanes)
}

// looksEvicted reports whether the history is gone, or has been raised by an instance that never heard
// of these lanes. In the second case a replay, if it is cheap, is safer.
func looksEvicted(loss *l2.Loss, plan journal.Plan) bool {
	wholeLanes := !slices.ContainsFunc(slices.Collect(maps.Values(loss.Lanes)), func(s l2.Shortfall) bool { return s.Has > 0 })
	return loss.HistoryMissing || (wholeLanes && (plan.Unheard || len(plan.Caches) > 0))
}

// sameServer reports whether one subscription has carried every echo from a beat that found nothing
// lost to the last one. Redis has then neither restarted nor failed over.
func (h *heart) sameServer(ctx context.Context) bool {
	for giveUp := clock.Now().Add(min(h.timeout, health.EchoLimit)); ; {
		h.link.mu.Lock()
		first, last := h.link.hearing.Chain()
		h.link.mu.Unlock()
		if first == 0 || first > h.proven {
			return false
		}
		if last >= h.beats {
			return true
		}
		if clock.Now() > giveUp || !tasks.Sleep(ctx, time.Millisecond) {
			return false
		}
	}
}

// widen returns the Clears of a plan.
func (r *Remote) widen(plan journal.Plan) (targets []l2.Target) {
	for _, name := range plan.Caches {
		r.node.Log.Warn("tier: Redis has lost more invalidations than this instance remembers, so the cache is cleared", "cache", name)
		targets = append(targets, l2.CacheTarget(name))
	}
	return targets
}

func (r *Remote) toReplay(plan journal.Plan) []backlog.Invalidation {
	keys := make([]backlog.Invalidation, len(plan.Keys))
	for i, key := range plan.Keys {
		keys[i] = backlog.Invalidation{Change: l2.Change{Cache: key.Cache, Text: key.Text, Spare: plan.Spares[key]}, Filtered: true}
		if c := r.node.cache(key.Cache); c != nil {
			keys[i].Lag, keys[i].Filtered = c.ReplicaLag, c.Filtered
		}
	}
	return keys
}

// reconcile voids again the targets that the control record has lost. Its counter cannot tell, since
// later writes, or another instance's mirror, may have raised that.
func (h *heart) reconcile(ctx context.Context) error {
	known, _ := h.node.Ledger.Progress()
	mirror := h.node.Ledger.Records(l2.MaxTagRecords)
	control, err := h.Store.Beat(ctx, l2.Pulse{Known: known})
	if err != nil || control.Stamp.Epoch != known.Epoch { // a further loss leads here again
		return err
	}
	return h.voidNow(ctx, h.node.Ledger.WithClears(validity.Lacking(control.Records, mirror)))
}

// voidNow is sendTargets for the heartbeat, which cannot wait for itself.
func (h *heart) voidNow(ctx context.Context, targets []l2.Target) error {
	if len(targets) == 0 {
		return nil
	}
	h.Store.Suspend(false)
	if !h.Store.Reaches(h.Store.ControlKey()) { // its master cannot replay, and so return, while the breaker is open
		h.cluster.awaitChecks(ctx)
	}
	for batch := range slices.Chunk(targets, Batch) {
		if _, _, err := h.record(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}
