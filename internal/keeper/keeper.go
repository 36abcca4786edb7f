// Package keeper renews pinned and hot keys before they run out. It has no goroutine between renewals.
package keeper

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fetch"
)

const rankEvery = 250 * time.Millisecond

// Keeper is one cache's. It follows the cache's Table from the first pin on.
type Keeper struct {
	fetcher *fetch.Fetcher
	table   *copies.Table
	alarm   *clock.Alarm
	follow  func()
	recheck atomic.Bool // any pin may have stopped being servable

	// Only the alarm uses these.
	keepHot int
	hot     map[string]*hotKey
	ranked  clock.Time

	mu   sync.Mutex
	pins map[string]*Pin
	due  map[string]struct{}
}

type hotKey struct {
	key     copies.Key
	retryAt clock.Time
}

// New returns a Keeper that keeps so many of the hottest keys.
func New(fetcher *fetch.Fetcher, keepHot int) *Keeper {
	k := &Keeper{fetcher: fetcher, table: fetcher.Table, keepHot: keepHot, pins: map[string]*Pin{}, due: map[string]struct{}{}}
	k.alarm, k.follow = clock.NewAlarm(k.renew), sync.OnceFunc(func() { k.table.Follow(k) })
	if keepHot > 0 {
		k.alarm.Set(clock.Now().Add(k.pause()))
	}
	return k
}

// Close stops all renewals.
func (k *Keeper) Close() { k.alarm.Stop() }

// pause is the time between rounds. The keys that come due within one are renewed together.
func (k *Keeper) pause() time.Duration {
	return min(max(min(k.table.L1TTL, k.table.RefreshAfter)/20, clock.Tick), 100*time.Millisecond)
}

// lead is how long before it turns stale a value is reloaded, so that the new one is in time.
func (k *Keeper) lead() time.Duration {
	if k.fetcher.Fleet.NoLoader {
		return 0
	}
	return max(k.table.RefreshAfter/5, 2*(k.pause()+time.Duration(k.fetcher.Counts.LastDuration.Load())))
}

// RenewAt is when an item should be reloaded, or read from Redis again.
func (k *Keeper) RenewAt(it *copies.Item) clock.Time {
	at := k.table.DueAt(it, k.lead())
	if basis := it.Basis(); basis != nil {
		return min(at, basis.RenewAt())
	}
	if it.Unconfirmed {
		return min(at, it.KeepUntil)
	}
	if it.KeepUntil < it.StaleAt {
		at = min(at, it.KeepUntil.Add(-min(max(k.table.L1TTL/5, 3*k.pause()), k.table.L1TTL/2)))
	}
	return at
}

// Renew does so in the background.
func (k *Keeper) Renew(keys ...copies.Key) { k.fetcher.Renew(k.lead(), keys) }

// RenewAndWait also waits for that, until ctx ends.
func (k *Keeper) RenewAndWait(ctx context.Context, keys []copies.Key) {
	k.Renew(keys...)
	k.fetcher.AwaitRenewals(ctx, keys)
}

func (k *Keeper) renew() {
	k.Renew(append(k.duePins(), k.dueHot()...)...)
	if k.keepHot > 0 {
		k.alarm.Set(clock.Now().Add(k.pause()))
	}
}

// dueHot leaves out keys that are not in L1: they were invalidated, and their next reader loads them.
func (k *Keeper) dueHot() (due []copies.Key) {
	now := clock.Now()
	if old := k.hot; k.keepHot > 0 && now.Sub(k.ranked) >= rankEvery {
		k.hot, k.ranked = map[string]*hotKey{}, now
		for _, key := range k.table.Hottest(k.keepHot) {
			k.hot[key.Text] = cmp.Or(old[key.Text], &hotKey{key: key})
		}
	}
	for _, hot := range k.hot {
		it := k.table.Copy(hot.key)
		if it == nil || it.NotFound || now < k.RenewAt(it) {
			continue
		}
		if firstTry := now < it.StaleAt && it.ClaimRenewal(); firstTry || now >= hot.retryAt {
			due, hot.retryAt = append(due, hot.key), now.Add(copies.RetryEvery)
		}
	}
	return due
}
