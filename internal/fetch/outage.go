package fetch

import (
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/l2"
)

// What an attempt does when Redis cannot be used for its key.

// withoutReading answers with the L1 copy that Redis was to confirm, if that is allowed. The verdict busy
// asks for the read to be made again once Redis has been checked.
func (b *redis[K, V]) withoutReading(j *job[K, V], a *attempt[K, V], cause error, mayReread bool) outcome[K, V] {
	old, now, key := b.f.Table.Copy(a.Key), clock.Now(), b.key(a)
	v := validity.Void
	if old != nil && now < old.ExpiresAt && !j.strict && !j.needsRedis && !a.locked && !b.f.Fleet.Strong {
		v = b.f.Table.Validity(old)
	}
	down := !b.store.Reaches(key)
	if down && v != validity.Void && !b.leftUnchecked(old, key) {
		if until := b.graceEnd(a, key); now < min(until, old.StaleAt) && b.f.accepts(j, old, now) {
			return serveUnconfirmed(a.Key, old, until, now)
		}
		if !j.background && (now < old.KeepUntil || !old.NotFound) {
			return serveStale(a.Key, old, now)
		}
	}
	switch {
	case down, errors.Is(cause, errPending):
	case errors.Is(cause, l2.ErrBehind) && mayReread, errors.Is(cause, l2.ErrDown) && mayReread && v != validity.Void: // it has just come back
		return outcome[K, V]{verdict: busy}
	case errors.Is(cause, l2.ErrBehind), errors.Is(cause, l2.ErrDown):
	// One slow reply is no outage. A copy that was already due to be checked may have missed its invalidation.
	case v == validity.Valid && !j.background && old.KeepUntil > b.store.LastAnswerAbout(key) && !old.NotFound:
		return outcome[K, V]{verdict: answered, answer: copies.Answer[V]{Item: old, Source: copies.FromL1, Stale: true}}
	case mayReread && (v != validity.Void || b.habits.large.Load()):
		return outcome[K, V]{verdict: busy}
	}
	return b.withoutRedis(j, a, cause)
}

// leftUnchecked reports whether Redis has been there since a copy came into doubt. It could have told that
// the copy is old, so a later outage is no reason to serve it.
func (b *redis[K, V]) leftUnchecked(old *copies.Item[V], key string) bool {
	const onset = time.Second // an outage may begin with doubts, between Redis's last answers
	return b.f.Table.DoubtedSince(old).Add(onset) < b.store.LastAnswerAbout(key)
}

// spread is a key's share of OutageGrace, by which keys are kept from coming due together.
func (b *redis[K, V]) spread(a *attempt[K, V]) time.Duration {
	return time.Duration(copies.Draw(a.Text) * float64(b.f.OutageGrace))
}

// graceEnd is when an outage begins to cost loads of the key.
func (b *redis[K, V]) graceEnd(a *attempt[K, V], key string) clock.Time {
	if outage := b.remote.LastOutage(key); b.f.OutageGrace > 0 && outage.Ended == 0 {
		return outage.Began.Add(b.f.OutageGrace + b.spread(a))
	}
	return 0
}

// returnBy is until when a copy that was loaded during a long outage is still served although Redis, now
// back, has nothing for its key. That is never past its L1TTL.
func (b *redis[K, V]) returnBy(j *job[K, V], a *attempt[K, V], old *copies.Item[V]) clock.Time {
	outage := b.remote.LastOutage(b.key(a))
	if b.f.OutageGrace <= 0 || j.strict || j.background || b.f.Fleet.Strong || !a.seen.Empty() || b.f.Table.Validity(old) == validity.Void ||
		outage.Ended.Sub(outage.Began) < b.f.OutageGrace || old.LoadedAt < outage.Began || old.LoadedAt > outage.Ended {
		return 0
	}
	return min(outage.Ended.Add(b.spread(a)), old.LoadedAt.Add(b.f.Table.L1TTL), old.StaleAt)
}

// serveUnconfirmed answers with a copy that Redis has not confirmed, and starts no load.
func serveUnconfirmed[K comparable, V any](key K, old *copies.Item[V], until, now clock.Time) outcome[K, V] {
	e := copies.Again(key, old)
	it := &e.Item
	if it.Unconfirmed = old.Unconfirmed || now >= old.KeepUntil; it.Unconfirmed {
		it.KeepUntil = min(until, now.Add(copies.RetryEvery), it.StaleAt)
	} else {
		it.KeepUntil = min(until, it.KeepUntil)
	}
	return foundEntry(e, copies.FromL1, now)
}

// withoutRedis has the key loaded for this instance alone.
func (b *redis[K, V]) withoutRedis(j *job[K, V], a *attempt[K, V], cause error) outcome[K, V] {
	if j.looksOnly && errors.Is(cause, errPending) {
		return outcome[K, V]{verdict: needsClaim}
	}
	if j.needsRedis || j.looksOnly || (b.f.Fleet.Strong && j.background) {
		return failed[K, V](b.unavailable(cause))
	}
	if b.f.Fleet.Strong { // no lock holds this load off, so it is only for those already waiting
		a.Withdraw()
	}
	if a.reason = noRedis; a.locked {
		a.reason = wasLocked
	}
	return outcome[K, V]{verdict: rerouted, backend: local[K, V]{b.f}}
}

// passingTrouble is a failure that is no outage, and may be tried again for so long.
type passingTrouble struct {
	error
	patience time.Duration
}

func (t passingTrouble) Unwrap() error { return t.error }

func (b *redis[K, V]) unavailable(cause error) error {
	if errors.Is(cause, errPending) && b.f.Table.Judge.Mode() != health.Down || l2.IsTimeout(cause) {
		cause = passingTrouble{cause, b.remote.Patience()}
	}
	return fmt.Errorf("%w: %w", fleet.ErrUnavailable, cause)
}
