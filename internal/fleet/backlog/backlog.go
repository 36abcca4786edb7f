// Package backlog holds the invalidations that Redis has not confirmed, in bounded memory.
package backlog

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l2"
)

// Limit is how many keys of one cache, or how many tags, are held. Past it the keys collapse into a Clear
// of their cache, unless they have a Spare, and further tags void all tagged entries that have a loader.
const Limit = 10_000

// Invalidation is all that is needed to invalidate one key in Redis, now or later.
type Invalidation struct {
	l2.Change
	Filtered  bool       // the cache has a filter, which must learn of the key first
	NotBefore clock.Time // until then an unconfirmed Set of the key may still be stored
	Order     string     // of the fields in Text, if that may not be the fleet's
}

// Reach tells what Redis could take now, so that one master that is down holds up no other's keys.
type Reach interface {
	Key(Invalidation) bool
	Scopes() bool
}

// Backlog is safe for concurrent use. The zero Backlog is empty.
type Backlog struct {
	Reach Reach // if set, what it denies is not due
	size  atomic.Int64

	mu      sync.Mutex
	version uint64 // of the last change
	keys    map[string]map[string]pendingInvalidation
	scopes  map[l2.Scope]uint64 // to the version that added each
	tags    int                 // how many of scopes are about tags
}

// pendingInvalidation is settled by a replay only if it was not added again meanwhile.
type pendingInvalidation struct {
	Invalidation
	version uint64
}

// Len is how many invalidations are pending.
func (b *Backlog) Len() int { return int(b.size.Load()) }

// Covers reports whether Redis may hold a value of the key that this instance has invalidated.
func (b *Backlog) Covers(cache, text string, tagged bool) bool {
	if b.Len() == 0 {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.scopes[l2.CacheScope(cache)] != 0 || (tagged && b.tags > 0) || b.keys[cache][text].version != 0
}

// HasTags reports whether any deletion of tags is pending.
func (b *Backlog) HasTags() bool { return b.Covers("", "", true) }

// HasRoomFor is false for a key that can neither be held within Limit nor become a Clear.
func (b *Backlog) HasRoomFor(key Invalidation) bool {
	if key.mayBecomeClear() || b.Len() < Limit {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	keys := b.keys[key.Cache]
	return len(keys) < Limit || keys[key.Text].version != 0
}

func (key Invalidation) mayBecomeClear() bool { return key.Spare.Since == 0 }

// change returns the function that ends a change.
func (b *Backlog) change() (done func()) {
	b.mu.Lock()
	if b.version++; b.keys == nil {
		b.keys, b.scopes = map[string]map[string]pendingInvalidation{}, map[l2.Scope]uint64{}
	}
	return func() {
		size := len(b.scopes)
		for _, keys := range b.keys {
			size += len(keys)
		}
		b.size.Store(int64(size))
		b.mu.Unlock()
	}
}

// Add merges invalidations with those that are pending, and reports whether it holds each of the tags.
func (b *Backlog) Add(keys []Invalidation, scopes []l2.Scope) (whole bool) {
	defer b.change()()
	for _, key := range keys {
		b.addKey(key)
	}
	whole = true
	for _, scope := range scopes {
		if aboutTags(scope) && b.tags >= Limit && b.scopes[scope] == 0 {
			scope, whole = l2.AllTags, false
		}
		b.addScope(scope)
	}
	return whole
}

func (b *Backlog) addKey(key Invalidation) {
	keys := b.keys[key.Cache]
	if keys == nil {
		keys = map[string]pendingInvalidation{}
		b.keys[key.Cache] = keys
	}
	old := keys[key.Text]
	key.Lag, key.Lock, key.NotBefore = max(key.Lag, old.Lag), cmp.Or(key.Lock, old.Lock), max(key.NotBefore, old.NotBefore)
	key.Spare.Since = max(key.Spare.Since, old.Spare.Since)
	keys[key.Text] = pendingInvalidation{key, b.version}
	// A Clear also voids a Set that arrives after it, whose stamp is older.
	if whole := l2.CacheScope(key.Cache); key.mayBecomeClear() && (len(keys) > Limit || b.scopes[whole] != 0) {
		delete(b.keys, key.Cache)
		b.addScope(whole)
	}
}

func (b *Backlog) addScope(scope l2.Scope) {
	if aboutTags(scope) && b.scopes[scope] == 0 {
		b.tags++
	}
	b.scopes[scope] = b.version
}

func aboutTags(scope l2.Scope) bool {
	_, whole := scope.Cache()
	return !whole
}

// Batch is what one step of a replay sends: scopes, or else keys.
type Batch struct {
	Keys    []Invalidation
	Scopes  []l2.Scope
	version uint64
}

// Due returns up to n invalidations that may be sent now.
func (b *Backlog) Due(n int, now clock.Time) (due Batch, found bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	due.version = b.version
	for scope := range b.scopes {
		if len(due.Scopes) == n || (b.Reach != nil && !b.Reach.Scopes()) {
			break
		}
		due.Scopes = append(due.Scopes, scope)
	}
	for _, keys := range b.keys {
		for _, key := range keys {
			if len(due.Scopes) > 0 || len(due.Keys) == n {
				return due, true
			}
			if key.NotBefore < now && (b.Reach == nil || b.Reach.Key(key.Invalidation)) {
				due.Keys = append(due.Keys, key.Invalidation)
			}
		}
	}
	return due, len(due.Keys)+len(due.Scopes) > 0
}

// Settle removes a batch that has been sent, except what has been added since it was due.
func (b *Backlog) Settle(sent Batch) {
	defer b.change()()
	for _, scope := range sent.Scopes {
		if version := b.scopes[scope]; version != 0 && version <= sent.version {
			if delete(b.scopes, scope); aboutTags(scope) {
				b.tags--
			}
		}
	}
	for _, key := range sent.Keys {
		if keys := b.keys[key.Cache]; keys[key.Text].version <= sent.version {
			if delete(keys, key.Text); len(keys) == 0 {
				delete(b.keys, key.Cache)
			}
		}
	}
}
