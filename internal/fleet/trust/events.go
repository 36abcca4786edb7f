// Package trust decides what one master's log has lost, and when its reads may be believed. It has no
// goroutine, lock, clock or I/O: its owner calls Step with what has happened, and performs the effects.
//
// The rule is that of a chain. A log that has an entry's mark has everything before it, so an instance needs
// to ask only about the ends of what it knows. An entry is lost exactly when the log does not have its mark.
package trust

import (
	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

// Event is one of the types below.
type Event interface {
	apply(t *Tail, now clock.Time, do *Effects)
}

// Heard is a batch from the bus.
type Heard struct{ invalidation.Batch }

// Appended is this instance's own entries, which the log has put after the marks that they follow.
type Appended struct {
	invalidation.Batch
	Follows []invalidation.Mark
}

// Checked is the answer to a Query.
type Checked struct {
	l2.Query
	l2.Report
}

// Woken is the time that WakeAt asked for.
type Woken struct{}

// Effects are what the owner is to do. Lost, Mended and Found must reach the outbox before Marks is called again.
type Effects struct {
	News    []invalidation.Entry // to apply to L1
	Lost    []invalidation.Entry // to replay, oldest first; one without a body is remembered by nobody here
	Claimed bool                 // this instance is to replay all of them now, and not only its own
	Mended  []invalidation.Mark  // another has replayed these
	Found   []invalidation.Mark  // these were among the lost, and have been learnt of since
	Gap     bool                 // entries have been missed for good, so L1 is doubtful
	Check   bool                 // make a Query now
	WakeAt  clock.Time
}
