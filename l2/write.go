package l2

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/invalidation"
)

// Change is a write to one key of a cache.
type Change struct {
	Cache, Text string
	Lag         time.Duration // loads that begin within it expire at its end
	Lock        Lease         // to take or release: one that LockEach granted, or just a Token
	Spare       Spare
}

// Result is what became of one Change.
type Result struct {
	Err      error
	Lock     Lease         // LockEach: granted, unless Busy
	Busy     time.Duration // LockEach: for how long another may keep the key
	Held     bool          // InvalidateEach, ReleaseEach: the lock or lease had been held throughout
	SparedAt clock.Time    // InvalidateEach: when Change.Spare had the record left, or 0
}

func (s *Store) notice(cache string, texts ...string) []byte {
	return (&invalidation.Message{Kind: invalidation.Keys, Origin: s.cfg.Self, Cache: cache, Items: texts}).Encode()
}

// writing builds a call to a script that has the change's lag, token and spare as ARGV[5..7].
func (s *Store) writing(sc *script, change Change, args ...any) *call {
	spare := s.numbers(change.Spare)
	c := s.publishing(sc, []string{s.Key(change.Cache, change.Text)}, s.notice(change.Cache, change.Text),
		append([]any{change.Lag.Microseconds(), string(change.Lock.Token), trailer(spare)}, args...)...)
	c.trailer = spare
	return c
}

func (s *Store) invalidation(change Change) *call {
	return s.writing(invalidateScript, change, "", 0, change.Lock.since)
}

// deleting builds a call that deletes keys, and publishes one message for all.
func (s *Store) deleting(keys []string, message []byte, lag time.Duration) *call {
	return s.publishing(invalidateScript, keys, message, lag.Microseconds(), "", "", "", 0, 0)
}

// InvalidateEach removes each key's record and lease, and releases the change's lock. It leaves other
// writers' locks. Outside a cluster, the plain deletes of a cache share a script and a message with
// those of concurrent callers.
func (s *Store) InvalidateEach(ctx context.Context, changes []Change) []Result {
	calls := make([]*call, len(changes))
	if len(changes) == 1 && s.single.takeIdle(ctx) {
		calls[0] = s.invalidation(changes[0])
		calls[0].trip = &trip{calls: calls}
		s.single.sendHere(ctx, calls[0].trip)
	} else {
		s.enqueueInvalidations(changes, calls)
	}
	results := make([]Result, len(changes))
	for i, c := range calls {
		if results[i].Err = c.trip.wait(ctx); results[i].Err == nil {
			results[i] = Result{Err: c.Err(), Held: c.reply().int(1) == 1, SparedAt: s.reported(c.reply().int(2))}
		}
	}
	return results
}

func (s *Store) enqueueInvalidations(changes []Change, calls []*call) {
	var apart []*call
	for i, c := range changes {
		if s.Clustered() || c.Lock.Token != "" || c.Spare != (Spare{}) {
			calls[i] = s.invalidation(c)
			apart = append(apart, calls[i])
		}
	}
	s.enqueue(apart)
	if len(apart) < len(changes) {
		s.mergeDeletes(changes, calls)
	}
}

// Set invalidates a key and stores a record, and reports whether it did the second. It is sent once,
// and past the deadline it only invalidates, so a late copy cannot undo a later write.
func (s *Store) Set(ctx context.Context, change Change, r *Record, deadline clock.Time) (stored bool, err error) {
	record := r.encode()
	c := s.writing(invalidateScript, change, record, int64(s.Clock.Remote(deadline)), 0)
	c.once, c.size = true, len(record)
	if err := s.do(ctx, c); err != nil {
		return false, err
	}
	return c.reply().int(1) == 1, nil
}

// LockEach takes each key's exclusive lock and invalidates it, or says how long it may stay taken.
// Writers go in the order in which they began to wait. The caller joins the queue only for the first key.
func (s *Store) LockEach(ctx context.Context, changes []Change, waitingSince Time) []Result {
	calls, results := make([]*call, len(changes)), make([]Result, len(changes))
	for i, change := range changes {
		calls[i] = s.writing(lockScript, change, int64(waitingSince), i == 0)
	}
	_ = s.do(ctx, calls...) // each has its own failure
	for i, c := range calls {
		if change := changes[i]; c.failure == nil {
			results[i] = Result{Lock: Lease{Key: c.key, Token: change.Lock.Token, since: c.reply().int(1), lag: change.Lag}, Busy: micros(c.reply().int(2))}
		}
		results[i].Err = c.failure
	}
	return results
}
