package l2

import (
	"context"
	"encoding/binary"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/clock"
)

// PutOutcome is what became of a Put. With anything but Stored, nothing has changed.
type PutOutcome int

// The outcomes, as lua/put.lua numbers them.
const (
	Stored     PutOutcome = iota + 1
	KeyLocked             // by an Update
	TooLate               // it arrived after its deadline
	Superseded            // by a value that was made after it
	NoRoom                // Redis is full
	Outdated              // the key's value has a later stamp
)

// PutResult is an outcome, or an error.
type PutResult struct {
	Outcome PutOutcome
	At      clock.Time // when it was Superseded or Outdated
	Err     error
	Until   clock.Time // after Err it may have been stored, or may be until then; 0 if it was never sent
}

// Encoded is a record as Redis stores it.
type Encoded []byte

// Encoded returns the record's bytes.
func (r *Record) Encoded() Encoded { return r.encode() }

// Checksum identifies the record.
func (e Encoded) Checksum() uint32 { return binary.BigEndian.Uint32(e) }

// Put stores a value that cannot be loaded again, or changes nothing. The change's Spare says when the value
// was made. If caller ends before it is sent, it is TooLate; once sent, it is awaited until ctx ends.
func (s *Store) Put(ctx, caller context.Context, change Change, record Encoded) PutResult {
	change.Spare.Checksum = record.Checksum()
	reply, until, err := s.doOnce(ctx, caller, change, len(record), func(deadline Time) *call {
		return s.writing(putScript, change, []byte(record), int64(deadline))
	})
	if PutOutcome(reply.int(0)) == NoRoom {
		s.Strain.NoRoom.Add(1)
	}
	return PutResult{Outcome: PutOutcome(reply.int(0)), At: s.reported(reply.int(1)), Err: err, Until: until}
}

// doOnce runs a write that must reach Redis by a deadline. That is set as it is sent, so that its time in this
// instance's queue does not count against it.
func (s *Store) doOnce(ctx, caller context.Context, change Change, size int, write func(deadline Time) *call) (_ reply, until clock.Time, err error) {
	c := &call{key: s.Key(change.Cache, change.Text), lane: writing, once: true, size: size}
	var sent deadline
	c.composer = composeFunc(func() *call {
		if caller.Err() != nil {
			sent.withdraw()
		}
		enough := 2*s.Timeout(max(size, int(s.underWay.Load()))) + s.LoginTime() // it is sent again if Redis lacks the script
		return write(s.Clock.Remote(sent.set(clock.Now().Add(enough))))
	})
	if err := s.do(ctx, c); err != nil {
		return nil, sent.withdraw(), err
	}
	return c.reply(), 0, nil
}

// deadline is set by the one who sends a command, unless its caller has given up first.
type deadline struct{ at atomic.Int64 }

// longAgo is a deadline that any command misses.
const longAgo clock.Time = 1

func (d *deadline) set(at clock.Time) clock.Time {
	d.at.CompareAndSwap(0, int64(at))
	return clock.Time(d.at.Load())
}

func (d *deadline) withdraw() clock.Time {
	if at := d.set(longAgo); at != longAgo {
		return at
	}
	return 0
}
