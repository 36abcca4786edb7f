// Package copies is a cache's L1: the copies that it holds, how long each may be served, and the
// fetches that may bring new ones. Every change to L1 is made by a Table.
package copies

import (
	"cmp"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/clock"
)

// Item is an answer as L1 holds it, but for the value, which its Store keeps beside it. Once installed,
// only its atomic fields change.
type Item struct {
	quickUntil clock.Time    // before this, a hit has nothing else to check or do
	checked    atomic.Uint64 // the validity.Seq at which it was last known good

	// These three are the same in both tiers, so that copying a value never extends its life.
	LoadedAt  clock.Time
	StaleAt   clock.Time // RefreshAfter later
	ExpiresAt clock.Time // L2TTL later

	KeepUntil   clock.Time // past this, ask Redis: L1TTL after it last confirmed the copy
	Extra       *Extra     // a pointer, because most items have none
	Size        uint32
	NotFound    bool
	HardEnd     bool        // ExpiresAt is an instant that was asked for, not a TTL
	Unconfirmed bool        // it is past L1TTL, and served for want of Redis
	Passing     bool        // it is for the followers alone: L1 does not keep it
	renewing    atomic.Bool // its early refresh has been started
}

// Extra is what few items have. Items that share one have the same value.
type Extra struct {
	Tags     []string
	Checksum uint32 // of the entry in Redis, if that is large
	Basis    Basis  // of a derived value

	doubtedAt clock.Time // when a Set of the key may have been stored, unknown to this copy; or 0
}

// Basis is what a derived value was computed from.
type Basis interface {
	// Void reports whether any of it has changed.
	Void() bool
	// Valid reports whether all of it has outlived the events in the ledger.
	Valid() bool
	// RenewAt is when some of it is due to be renewed.
	RenewAt() clock.Time
}

// PlainHit is the common case of Table.Servable, by the coarse clock. It leaves out the roster.
func (it *Item) PlainHit(now clock.Time, barrier *atomic.Uint64) bool {
	return now < it.quickUntil && it.checked.Load() >= barrier.Load()
}

// Tags are those of Config.Tags.
func (it *Item) Tags() []string {
	if it.Extra == nil {
		return nil
	}
	return it.Extra.Tags
}

// Checksum is 0 unless the value came from a large entry in Redis. The item may be nil.
func (it *Item) Checksum() uint32 {
	if it == nil || it.Extra == nil {
		return 0
	}
	return it.Extra.Checksum
}

// SetChecksum is for an item that has not been installed.
func (it *Item) SetChecksum(sum uint32) { it.Extra = &Extra{Tags: it.Tags(), Checksum: sum} }

// Basis is nil unless the value is derived.
func (it *Item) Basis() Basis {
	if it == nil || it.Extra == nil {
		return nil
	}
	return it.Extra.Basis
}

func (it *Item) doubtedAt() clock.Time {
	if it.Extra == nil {
		return clock.Never
	}
	return cmp.Or(it.Extra.doubtedAt, clock.Never)
}

func (it *Item) baseless() bool { return it.Basis() != nil && it.Basis().Void() }

// EndAt brings the item's end forward.
func (it *Item) EndAt(end clock.Time) {
	if end < it.ExpiresAt {
		it.ExpiresAt, it.StaleAt, it.HardEnd = end, min(it.StaleAt, end), true
	}
}

// ClaimRenewal returns true once, to the one who is to start the item's early refresh.
func (it *Item) ClaimRenewal() bool { return it.renewing.CompareAndSwap(false, true) }

// Source is who answered a read. It is numbered as tier.Source is.
type Source int

// The sources.
const (
	FromL1 Source = iota + 1
	FromL2
	FromLoader
	FromFallback
	FromFilter
)

// Answer is the result of a read, before it is copied for a caller.
type Answer struct {
	Item      *Item // nil with Err
	Source    Source
	Stale     bool
	Hit       bool // l1 has counted it
	Overtaken bool // it was invalidated during its load, so it will not do for those who joined that late
	Err       error
}

// Answer serves the item.
func (it *Item) Answer(source Source, now clock.Time) Answer {
	return Answer{Item: it, Source: source, Stale: it.Stale(now)}
}

// Stale is as tier.Result says.
func (it *Item) Stale(now clock.Time) bool { return now >= it.StaleAt || it.Unconfirmed }
