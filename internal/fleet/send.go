package fleet

import (
	"cmp"
	"context"
	"errors"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/outbox"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

// send implements destination.
func (r *Remote) send(ctx context.Context, ch change) (sent receipt) {
	if len(ch.targets) > 0 {
		if sent.recorded, sent.err = r.sendTargets(ctx, ch.targets); sent.recorded == nil {
			sent.refused = r.postponeTargets(ch.targets)
		} else if sent.err == nil {
			sent.err = r.catchUpOnSettings(ctx, nil)
		}
		return sent
	}
	if ch.unlocks { // nothing renews the locks meanwhile
		ctx = l2.Keeping(ctx)
	}
	keys := invalidations(ch.keys)
	for _, key := range ch.keys {
		if sent.err = r.awaitTurn(ctx, key.cache, key.Text); sent.err != nil {
			sent.refused = r.postponeKeys(keys, ch.unlocks)
			return sent
		}
	}
	switch {
	case ch.value != nil:
		sent.stored, sent.err = r.sendValue(ctx, keys[0], &ch.value.Record)
	default:
		sent.lockHeld, sent.marks = make([]bool, len(keys)), make([]l2.KeyMark, len(keys))
		for i, result := range r.sendKeysFirstTime(ctx, keys) {
			if sent.lockHeld[i], sent.marks[i] = result.Held, result.Mark; result.Err != nil {
				sent.err = cmp.Or(sent.err, result.Err)
				sent.refused = cmp.Or(r.postponeKeys(keys[i:i+1], ch.unlocks), sent.refused)
			}
		}
	}
	if sent.err == nil {
		sent.err = r.catchUpOnSettings(ctx, ch.keys)
	}
	return sent
}

func (r *Remote) keepsOrder() bool { return !r.Store.Clustered() }

// awaitTurn returns nil once a write of the key may be sent.
func (r *Remote) awaitTurn(ctx context.Context, c *Cache, text string) error {
	if err := c.CheckKeyOrder(ctx); err != nil {
		return err
	}
	return r.stragglers.await(ctx, c.Name, text)
}

// sendKeysFirstTime is sendKeys for a write that has not returned. No value is later than that, whatever
// the clocks say, so one that it spared is deleted after all.
func (r *Remote) sendKeysFirstTime(ctx context.Context, keys []outbox.Invalidation) []l2.Result {
	results := r.sendKeys(ctx, keys)
	for i, key := range keys {
		if at := results[i].SparedAt; at != 0 {
			key.Spare = l2.Spare{Since: at} // this may arrive late too
			results[i].Err = r.sendKeys(ctx, []outbox.Invalidation{key})[0].Err
		}
	}
	return results
}

func invalidations(keys []keyChange) []outbox.Invalidation {
	plain := make([]outbox.Invalidation, len(keys))
	for i, key := range keys {
		plain[i] = key.Invalidation
	}
	return plain
}

func changes(keys []outbox.Invalidation) []l2.Change {
	plain := make([]l2.Change, len(keys))
	for i, key := range keys {
		plain[i] = key.Change
	}
	return plain
}

// addToFilters tells the caches' filters that the keys may exist, and returns the failures by cache.
func (r *Remote) addToFilters(ctx context.Context, keys []outbox.Invalidation) map[string]error {
	return r.Store.AddToFilters(ctx, filteredByCache(keys))
}

func filteredByCache(keys []outbox.Invalidation) map[string][]string {
	texts := map[string][]string{}
	for _, key := range keys {
		if key.Filtered {
			texts[key.Cache] = append(texts[key.Cache], key.Text)
		}
	}
	return texts
}

// sendKeys adds keys to their filters, then invalidates them and releases their locks.
func (r *Remote) sendKeys(ctx context.Context, keys []outbox.Invalidation) []l2.Result {
	notAdded := r.addToFilters(ctx, keys)
	results := r.Store.InvalidateEach(ctx, changes(keys))
	for i, key := range keys {
		results[i].Err = cmp.Or(results[i].Err, notAdded[key.Cache])
	}
	return results
}

func (r *Remote) sendValue(ctx context.Context, key outbox.Invalidation, record *l2.Record) (stored bool, err error) {
	if err = r.addToFilters(ctx, []outbox.Invalidation{key})[key.Cache]; err == nil {
		var until clock.Time
		if stored, until, err = r.Store.Set(ctx, key.Change, record); until != 0 { // it may yet arrive, and the replay must come after it
			key.NotBefore = until.Add(r.Store.Clock.Error())
		}
	}
	if err != nil {
		_ = r.postponeKeys([]outbox.Invalidation{key}, true) // what is owed is never refused
	}
	return stored, err
}

// sendTargets writes targets to the control record and the ledger, and returns what was published.
func (r *Remote) sendTargets(ctx context.Context, targets []l2.Target) (*invalidation.Message, error) {
	notice, judged, err := r.record(ctx, targets)
	if errors.Is(err, l2.ErrBehind) && r.Sync(ctx) == nil { // which has restored the control record
		notice, judged, err = r.record(ctx, targets)
	}
	if err == nil && !judged {
		err = r.Sync(ctx)
	}
	return notice, err
}

// record is one try of that. judged is false if entries are not judged by the targets until a heartbeat.
func (r *Remote) record(ctx context.Context, targets []l2.Target) (notice *invalidation.Message, judged bool, err error) {
	notice = &invalidation.Message{Kind: invalidation.Void, Origin: r.node.id}
	for _, target := range targets {
		notice.Items = append(notice.Items, string(target))
	}
	known, _ := r.node.Ledger.Progress()
	stamp, before, err := r.Store.Void(ctx, known, notice.Encode(), targets)
	if err != nil {
		return nil, false, err
	}
	notice.Numbers = []int64{0, stamp.Epoch, before, stamp.Counter}
	return notice, r.node.Ledger.Record(targets, stamp, before), nil
}

// DeclareLargeValues has every instance read the cache's keys with time for a large value.
func (r *Remote) DeclareLargeValues(ctx context.Context, c *Cache) {
	_, _, _ = r.record(ctx, []l2.Target{c.Judge.LargeTarget()}) // the next large value tries again
}

// confirm implements destination.
func (r *Remote) confirm(ctx context.Context, notices []*invalidation.Message, rosterRequired bool) error {
	return r.acks.Await(l2.Keeping(ctx), r.Store.RequestAcks, notices, rosterRequired)
}
