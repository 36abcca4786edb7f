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
	Targets() bool
}

// Backlog is safe for concurrent use. The zero Backlog is empty.
type Backlog struct {
	Reach Reach // if set, what it denies is not due
	size  atomic.Int64

	mu      sync.Mutex
	version uint64 // of the last change
	keys    map[string]map[string]pendingInvalidation
	targets map[l2.Target]uint64 // to the version that added each
	tags    int                  // how many of targets are about tags
}

// pendingInvalidation is removed by a replay only if it was not added again meanwhile.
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
	return b.targets[l2.CacheTarget(cache)] != 0 || (tagged && b.tags > 0) || b.keys[cache][text].version != 0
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
		b.keys, b.targets = map[string]map[string]pendingInvalidation{}, map[l2.Target]uint64{}
	}
	return func() {
		size := len(b.targets)
		for _, keys := range b.keys {
			size += len(keys)
		}
		b.size.Store(int64(size))
		b.mu.Unlock()
	}
}

// Add merges invalidations with those that are pending, and reports whether it holds each of the tags.
func (b *Backlog) Add(keys []Invalidation, targets []l2.Target) (whole bool) {
	defer b.change()()
	for _, key := range keys {
		b.addKey(key)
	}
	whole = true
	for _, target := range targets {
		if aboutTags(target) && b.tags >= Limit && b.targets[target] == 0 {
			target, whole = l2.AllTags, false
		}
		b.addTarget(target)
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
	if whole := l2.CacheTarget(key.Cache); key.mayBecomeClear() && (len(keys) > Limit || b.targets[whole] != 0) {
		delete(b.keys, key.Cache)
		b.addTarget(whole)
	}
}

func (b *Backlog) addTarget(target l2.Target) {
	if aboutTags(target) && b.targets[target] == 0 {
		b.tags++
	}
	b.targets[target] = b.version
}

func aboutTags(target l2.Target) bool {
	_, whole := target.Cache()
	return !whole
}

// Batch is what one step of a replay sends: targets, or else keys.
type Batch struct {
	Keys    []Invalidation
	Targets []l2.Target
	version uint64
}

// Due returns up to n invalidations that may be sent now.
func (b *Backlog) Due(n int, now clock.Time) (due Batch, found bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	due.version = b.version
	for target := range b.targets {
		if len(due.Targets) == n || (b.Reach != nil && !b.Reach.Targets()) {
			break
		}
		due.Targets = append(due.Targets, target)
	}
	for _, keys := range b.keys {
		for _, key := range keys {
			if len(due.Targets) > 0 || len(due.Keys) == n {
				return due, true
			}
			if key.NotBefore < now && (b.Reach == nil || b.Reach.Key(key.Invalidation)) {
				due.Keys = append(due.Keys, key.Invalidation)
			}
		}
	}
	return due, len(due.Keys)+len(due.Targets) > 0
}

// Remove takes out a batch that has been sent, except what has been added since it was due.
func (b *Backlog) Remove(sent Batch) {
	defer b.change()()
	for _, target := range sent.Targets {
		if version := b.targets[target]; version != 0 && version <= sent.version {
			if delete(b.targets, target); aboutTags(target) {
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
