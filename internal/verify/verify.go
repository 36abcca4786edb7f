// Package verify finds served values that differ from the database, because a write forgot the cache.
package verify

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fetch"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/keeper"
	"github.com/tiercache/tiercache/internal/tasks"
)

const (
	// grace is how long a write has to invalidate.
	grace = 2 * time.Second
	// idlePause is the wait after finding nothing to check.
	idlePause = 100 * time.Millisecond
	// maxChecks bounds the keys being checked, nearly all of which are waiting out the grace.
	maxChecks = 1024
)

// Verifier is one cache's.
type Verifier struct {
	Verified, Mismatches atomic.Uint64

	fetcher    *fetch.Fetcher
	remote     *fleet.Remote // nil if there is no Redis
	sample     sampler
	onMismatch func(key copies.Key, cached, loaded *copies.Item)
	loads      *rate.Limiter
	logs       *rate.Limiter

	mu       sync.Mutex
	checking map[string]bool
}

// New returns a Verifier that makes so many loads a second.
func New(k *keeper.Keeper, f *fetch.Fetcher, remote *fleet.Remote, perSecond float64, onMismatch func(key copies.Key, cached, loaded *copies.Item)) *Verifier {
	v := &Verifier{
		fetcher: f, remote: remote, sample: sampler{store: f.Table, keeper: k, source: f.AsSource},
		onMismatch: onMismatch, checking: map[string]bool{},
		loads: rate.NewLimiter(rate.Limit(perSecond), 1), logs: rate.NewLimiter(rate.Every(10*time.Second), 10),
	}
	f.Rejected = v.sample.rejected
	return v
}

// Run checks values until the cache closes.
func (v *Verifier) Run() {
	group := v.fetcher.Tasks
	for group.Open.Err() == nil {
		key, cached := v.sample.draw(v.worthChecking)
		if cached == nil {
			tasks.Sleep(group.Open, idlePause)
			continue
		}
		if load := v.awaitTurn(key); load != nil {
			v.mark(key, true)
			group.Go(func() {
				defer v.mark(key, false)
				v.check(key, cached, load)
			})
		}
	}
}

func (v *Verifier) mark(key copies.Key, checking bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.checking[key.Text] = true; !checking {
		delete(v.checking, key.Text)
	}
}

// awaitTurn waits for VerifyRate, and then behind every other load. It returns nil if it gets no turn.
func (v *Verifier) awaitTurn(key copies.Key) (load func() *copies.Item) {
	if v.loads.Wait(v.fetcher.Tasks.Open) == nil {
		load, _ = v.fetcher.Reload(key)
	}
	return load
}

func (v *Verifier) worthChecking(key copies.Key, it *copies.Item) bool {
	v.mu.Lock()
	busy := v.checking[key.Text] || len(v.checking) >= maxChecks
	v.mu.Unlock()
	return !busy && (it.Passing || v.fetcher.Table.Servable(it, clock.Now())) && v.atRest(key, it, clock.Now())
}

// atRest reports whether only drift could make the item wrong at a time from since on: it is not due to
// be replaced anyway, and every write could reach Redis.
func (v *Verifier) atRest(key copies.Key, it *copies.Item, since clock.Time) bool {
	table, now := v.fetcher.Table, clock.Now()
	if (!it.Passing && now >= table.DueAt(it, 0)) || table.Judge.BypassLeft() > 0 || (it.HardEnd && it.ExpiresAt.Sub(now) <= fleet.LateCommit+table.Judge.ReplicaLag) {
		return false
	}
	if v.remote == nil {
		return true
	}
	outage := v.remote.LastOutage(v.remote.Store.Key(table.Judge.Cache, key.Text))
	return table.Judge.Mode() == health.Healthy && (outage.Began == 0 || (outage.Ended != 0 && outage.Ended.Add(grace) < since))
}

// check reports a value only if it differs from the database, is still stored after the grace, and still differs.
func (v *Verifier) check(key copies.Key, cached *copies.Item, load func() *copies.Item) {
	f := v.fetcher
	wait, began := grace+f.Table.Judge.ReplicaLag, clock.Now()
	loaded := load()
	if loaded == nil {
		return
	}
	v.Verified.Add(1)
	confirmations := 1
	if began.Sub(cached.LoadedAt) < wait { // the database may have yet to catch up with a Set
		confirmations++
	}
	for ; !f.Table.Same(cached, loaded); confirmations-- {
		if confirmations == 0 {
			v.report(key, cached, loaded)
			return
		}
		if !tasks.Sleep(f.Tasks.Open, wait) || !v.stillStored(key, cached, began) {
			return
		}
		if load = v.awaitTurn(key); load == nil {
			return
		}
		if loaded = load(); loaded == nil {
			return
		}
	}
}

// stillStored asks Redis, since this instance may not have heard of an invalidation.
func (v *Verifier) stillStored(key copies.Key, cached *copies.Item, since clock.Time) bool {
	f := v.fetcher
	stored, sure := f.Stored(key)
	if held := v.sample.heldOutsideL1(key); stored == nil && v.remote == nil && f.Table.Servable(held, clock.Now()) {
		stored = held // L1 has evicted it, and there is no other tier
	}
	if sure && (stored == nil || !f.Table.Same(stored, cached)) && f.Table.Copy(key) == cached {
		f.Table.Invalidate(key) // only this instance's copy is wrong
	}
	return sure && stored != nil && f.Table.Same(stored, cached) && (stored.Passing || stored.LoadedAt <= since) && v.atRest(key, stored, since)
}

func (v *Verifier) report(key copies.Key, cached, loaded *copies.Item) {
	f := v.fetcher
	_ = f.Fleet.Delete(f.Tasks.Life, key.Text) // if it is deferred, it is sent later
	v.Mismatches.Add(1)
	err := <-f.Tasks.Guard("OnMismatch or Equal", func() error {
		if v.logs.Allow() {
			f.Log.Warn("tier: a cached value differs from the database, and has been invalidated; some write does not invalidate it",
				"key", key.Text, "age", v.age(cached), "fields", v.differences(cached, loaded))
		}
		v.onMismatch(key, cached, loaded)
		return nil
	})
	if err != nil && v.logs.Allow() {
		f.Log.Error("tier: a mismatch could not be reported", "error", err)
	}
}

func (v *Verifier) age(it *copies.Item) time.Duration {
	if it.Passing {
		return 0
	}
	return clock.Now().Sub(it.LoadedAt).Round(time.Millisecond)
}

func (v *Verifier) differences(cached, loaded *copies.Item) []string {
	switch {
	case cached.Passing:
		return []string{"(the Filter rejects a row that exists)"}
	case cached.NotFound:
		return []string{"(the row exists)"}
	case loaded.NotFound:
		return []string{"(the row is gone)"}
	}
	return v.fetcher.Values.Differences(v.fetcher.Table.Value(cached), v.fetcher.Table.Value(loaded))
}
