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
	Superseded            // by a value that was stored after it had been sent
	NoRoom                // Redis is full
)

// Put stores a value that cannot be loaded again, or changes nothing. After an error it may have been
// stored, or may yet be until the time returned, which is zero if it was never sent.
func (s *Store) Put(ctx context.Context, change Change, r *Record) (outcome PutOutcome, until clock.Time, err error) {
	record := r.encode()
	c := &call{key: s.Key(change.Cache, change.Text), once: true, size: len(record)}
	var sent deadline
	// Made only as it is sent, so that its time in this instance's queue does not count against it.
	c.compose = func() *call {
		change.Spare = Spare{Since: clock.Now(), Checksum: binary.BigEndian.Uint32(record)}
		by := sent.set(change.Spare.Since.Add(2 * s.Timeout(len(record)))) // it is sent again if Redis lacks the script
		return s.writing(putScript, change, record, int64(s.Clock.Remote(by)))
	}
	if err := s.do(ctx, c); err != nil {
		return 0, sent.withdraw(), err
	}
	return PutOutcome(c.reply().int(1)), 0, nil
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
