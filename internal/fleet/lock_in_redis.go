package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/l2"
)

const (
	// lockCheckEvery is how often a waiter that is not woken asks again.
	lockCheckEvery = time.Second
	// What is asked for past a conflict has to be given back, so a wide Update asks for a stretch of keys at a time.
	firstStretch, shortestStretch = 128, 8
)

var errLockLost = errors.New("tier: the Update's lock was lost")

// lock implements destination. It asks for many keys at once. On a conflict it keeps only the keys before
// that one and waits there, so writers cannot deadlock.
func (r *Remote) lock(ctx context.Context, l *Lock) (stopRenewing func(), err error) {
	stopRenewing = l2.Renewing(func(ctx context.Context) { r.renew(ctx, l) })
	if err := r.awaitHearing(ctx, l); err != nil {
		return stopRenewing, err
	}
	if err := r.admit(ctx, l); err != nil {
		return stopRenewing, err
	}
	answered := clock.Now()
	since := r.Store.Clock.Remote(answered)
	var wakeUps *WakeUps // of the key that is being waited for
	defer func() { wakeUps.Stop() }()
	var behind holder

	for next, stretch, lastConflict := 0, firstStretch, 0; next < len(l.keys); {
		asked := l.keys[next:min(next+stretch, len(l.keys))]
		if wakeUps != nil {
			asked = asked[:1]
		}
		taken, refusal := r.ask(ctx, l, asked, since, wakeUps != nil)
		busy, err := refusal.Busy, refusal.Err
		switch next += taken; {
		case busy > 0 && behind.outstays(l.keys[next], refusal.Holder):
			return stopRenewing, heldTooLong{behind.key}
		case err == nil:
			answered = clock.Now()
		case errors.Is(err, l2.ErrDown), errors.Is(err, l2.ErrBacklog), clock.Now().Sub(answered) > r.Patience():
			return stopRenewing, err
		default: // one slow reply is no outage: a heartbeat decides
			_, busy = r.AwaitCheck(ctx, r.Store.Key(l.keys[next].Cache, l.keys[next].Text)), deafPollEvery
		}
		switch {
		case taken == len(asked) && wakeUps == nil:
			stretch *= 2
		case taken == len(asked):
			wakeUps.Stop()
			wakeUps = nil
		case wakeUps == nil: // ask once more, now that a wake-up cannot be missed
			stretch, lastConflict = max(next-lastConflict, shortestStretch), next
			wakeUps = l.keys[next].cache.WakeUps(l.keys[next].Text)
		case !wakeUps.Wait(ctx, min(busy, lockCheckEvery)):
			return stopRenewing, ctx.Err()
		}
	}
	if behind.since != 0 {
		for _, key := range l.keys {
			key.cache.localLocks.noteTurn(key.Text)
		}
	}
	if !r.members.current() && r.Store.Reaches(r.Store.ControlKey()) {
		_ = r.Sync(ctx) // the keys may have become strong; if this fails, so will the unlock's
	}
	return stopRenewing, ctx.Err()
}

// holder is whom a writer waits for.
type holder struct {
	key   Key
	id    int64
	since clock.Time
}

// outstays notes who has a key now, and reports whether that one has been waited for long enough.
func (h *holder) outstays(k keyChange, id int64) bool {
	if key := (Key{k.cache, k.Text}); key != h.key || id != h.id || id == 0 { // 0 is nobody: others have their turn
		*h = holder{key, id, clock.Now()}
		k.cache.localLocks.noteTurn(k.Text)
	}
	return clock.Now().Sub(h.since) >= k.cache.LockPatience
}

// admit keeps a write from running that could not be followed by its invalidation.
func (r *Remote) admit(ctx context.Context, l *Lock) error {
	for _, key := range l.keys {
		if !r.hasRoomFor(key.Invalidation) {
			return outboxFull("keys of the NoLoader cache " + strconv.Quote(key.Cache))
		}
		if err := r.awaitTurn(ctx, key.cache, key.Text); err != nil && !errors.Is(err, l2.ErrDown) {
			return err
		}
	}
	return nil
}

// awaitHearing keeps a writer that cannot hear acknowledgements from holding readers up for nothing.
func (r *Remote) awaitHearing(ctx context.Context, l *Lock) error {
	strong := slices.ContainsFunc(l.keys, func(key keyChange) bool { return key.cache.agreed.Load().Strong })
	for giveUp := clock.Now().Add(health.EchoLimit); strong && r.node.Ledger.Mode() == health.Deaf; {
		if clock.Now() > giveUp || !tasks.Sleep(ctx, deafPollEvery) {
			return errNoEcho
		}
	}
	return nil
}

// ask returns how many of the keys, from the first, need no more asking, and what stopped it at the next.
func (r *Remote) ask(ctx context.Context, l *Lock, keys []keyChange, waitingSince l2.Time, contended bool) (taken int, refusal l2.Result) {
	asked, token := invalidations(keys), l2.NewToken()
	for _, err := range r.addToFilters(ctx, asked) {
		if !errors.Is(err, l2.ErrDown) { // else the unlock will defer that
			return 0, l2.Result{Err: err}
		}
	}
	for i := range asked {
		asked[i].Lock.Token = cmp.Or(asked[i].Lock.Token, token) // a request that got no reply is repeated as it was
	}
	results := r.Store.LockEach(ctx, changes(asked), waitingSince, contended)

	var surplus []keyChange
	l.mu.Lock()
	for i, result := range results {
		key, down := keys[i], errors.Is(result.Err, l2.ErrDown)
		switch {
		case result.Busy > 0:
			key.Lock = l2.Lease{}
		case result.Err == nil:
			key.Lock = result.Lock
		case !down:
			key.Lock = asked[i].Lock
		}
		switch {
		case i > taken && key.Lock.Token != "":
			surplus, key.Lock = append(surplus, key), l2.Lease{}
		case i > taken:
		case result.Busy == 0 && result.Err == nil:
			taken++
		case down && !key.cache.agreed.Load().Strong:
			taken, l.localLocks = taken+1, append(l.localLocks, key.cache.localLocks.standIn())
		default:
			refusal = result
		}
		keys[i].Lock = key.Lock
	}
	l.mu.Unlock()
	if len(surplus) > 0 {
		r.send(ctx, change{keys: surplus, unlocks: true})
	}
	return taken, refusal
}

// renew adds the keys to their filters first, so that a lock never outlasts the last addition by more than a
// filter build waits before its scan.
func (r *Remote) renew(ctx context.Context, l *Lock) {
	l.mu.Lock()
	keys := invalidations(l.keys)
	for i, key := range l.keys {
		keys[i].Filtered = key.cache.agreed.Load().Filtered
	}
	l.mu.Unlock()
	notAdded := r.addToFilters(ctx, keys)
	var held []l2.Lease
	for _, key := range keys {
		if err := notAdded[key.Cache]; key.Lock.Key != "" && (err == nil || errors.Is(err, l2.ErrDown)) {
			held = append(held, key.Lock)
		}
	}
	if lost, _ := r.Store.Renew(ctx, held...); lost { // after a failure the next tick tries again
		l.lost(errLockLost)
	}
}
