package l2

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
)

// A mark is a lag deadline that a running write keeps ahead of itself: what is loaded under it expires at it.
// A key's is in its guard. That of a Clear or a tag is a control record, which voids nothing.

// KeyMark is a write's own mark on a key. Whoever else moves the deadline makes it differ from Until, so only
// the last to have marked a key can lift its mark, and that puts back the one before. The zero KeyMark is none.
type KeyMark struct{ Until, Before Time }

// NewMark asks for a KeyMark, and lifts none.
var NewMark = KeyMark{Until: -1}

// Then is a write's mark once it has also been given another. Of two that cover each other, neither is put back.
func (m KeyMark) Then(next KeyMark) KeyMark {
	switch {
	case m.Until == 0, next.Until == 0:
	case next.Before == m.Until:
		next.Before = m.Before
	case m.Before == next.Until:
		return KeyMark{m.Until, next.Before}
	}
	return next
}

// PushMarks moves each change's mark on to its Lag from now, and invalidates nothing. One that has run out or
// been lost comes back as zero.
func (s *Store) PushMarks(ctx context.Context, changes []Change) []Result {
	calls, results := make([]*call, len(changes)), make([]Result, len(changes))
	for i, change := range changes {
		calls[i] = markScript.call([]string{s.Key(change.Cache, change.Text)}, change.Lag.Microseconds(), int64(change.Mark.Until), int64(change.Mark.Before))
	}
	_ = s.do(ctx, calls...) // each has its own failure
	for i, c := range calls {
		if results[i].Err = c.failure; c.failure == nil {
			results[i].Mark = c.reply().keyMark(0)
		}
	}
	return results
}

func (r reply) keyMark(i int) KeyMark { return KeyMark{Time(r.int(i)), Time(r.int(i + 1))} }

// TargetMark is a write's mark on a Clear or a tag.
type TargetMark struct {
	On     uint64        // the Hash of that target
	Writer uint64        // 0 for a write that has failed, whose mark nobody lifts
	Term   time.Duration // from each time that it is recorded
}

const markPrefix, liftPrefix = "c:#mark:", "c:#lift:"

// Hash names a target in a TargetMark. A collision can only make an entry expire early.
func (s Target) Hash() uint64 { return xxh3.HashString(string(s)) }

// Set is the record that sets the mark, or moves it on.
func (m TargetMark) Set() Target { return m.record(markPrefix) }

// Lift is the record that removes the mark.
func (m TargetMark) Lift() Target { return m.record(liftPrefix) }

func (m TargetMark) record(prefix string) Target {
	return Target(fmt.Sprintf("%s%016x%016x%016d", prefix, m.On, m.Writer, m.Term.Microseconds()))
}

// Mark reads a record that sets a mark or lifts it.
func (s Target) Mark() (m TargetMark, lifts, ok bool) {
	lifts = strings.HasPrefix(string(s), liftPrefix)
	if len(s) != len(markPrefix)+3*16 || (!lifts && !strings.HasPrefix(string(s), markPrefix)) {
		return m, false, false
	}
	field := func(i, base int) uint64 {
		n, _ := strconv.ParseUint(string(s[len(markPrefix)+16*i:][:16]), base, 64) // a damaged one marks nothing
		return n
	}
	return TargetMark{field(0, 16), field(1, 16), micros(int64(field(2, 10)))}, lifts, true
}
