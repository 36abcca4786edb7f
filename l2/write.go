package l2

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
)

// Write is a change to one key.
type Write struct {
	Key     string
	Message []byte        // published by the script that makes the change
	Lag     time.Duration // loads that begin within it expire at its end
	Token   Token         // the lock to take or release, if any
}

func (s *Store) invalidation(w Write, record []byte, deadline Time, lockedAt int64) *call {
	return s.announcing(invalidateScript, w.Key, w.Message, w.Lag.Microseconds(), string(w.Token), record, int64(deadline), lockedAt)
}

// Invalidate removes each key's record and lease. It leaves other writers' locks.
func (s *Store) Invalidate(ctx context.Context, writes []Write) error {
	calls := make([]*call, len(writes))
	for i, w := range writes {
		calls[i] = s.invalidation(w, nil, 0, 0)
	}
	return s.write(ctx, calls...)
}

// Set invalidates a key and stores a record, and reports whether it did the second. It is sent once,
// and past the deadline it only invalidates, so a late copy cannot undo a later write.
func (s *Store) Set(ctx context.Context, w Write, r *Record, deadline clock.Time) (stored bool, err error) {
	record := r.encode()
	c := s.invalidation(w, record, s.Clock.Remote(deadline), 0)
	c.once, c.size = true, len(record)
	if err := s.write(ctx, c); err != nil {
		return false, err
	}
	return c.reply().int(1) == 1, nil
}

// Lock takes a key's exclusive lock and invalidates it, or says how long it may stay taken.
// Writers go in the order in which they began to wait.
func (s *Store) Lock(ctx context.Context, w Write, waitingSince Time) (lock Lease, busy time.Duration, err error) {
	c := s.announcing(lockScript, w.Key, w.Message, w.Lag.Microseconds(), string(w.Token), int64(waitingSince))
	if err := s.write(ctx, c); err != nil {
		return Lease{}, 0, err
	}
	r := c.reply()
	return Lease{Key: w.Key, Token: w.Token, since: r.int(1), lag: w.Lag}, micros(r.int(2)), nil
}

// Unlock invalidates a key, releases its lock, and reports whether that had been held throughout.
func (s *Store) Unlock(ctx context.Context, w Write, lock Lease) (held bool, err error) {
	c := s.invalidation(w, nil, 0, lock.since)
	if err := s.write(ctx, c); err != nil {
		return false, err
	}
	return c.reply().int(1) == 1, nil
}
