package l2

import (
	"context"
	"slices"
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
	Mark        KeyMark // to lift or move on
}

// Result is what became of one Change.
type Result struct {
	Err      error
	Lock     Lease         // LockEach: granted, unless Busy
	Busy     time.Duration // LockEach: for how long another may keep the key
	Held     bool          // InvalidateEach: the lock had been held throughout
	Holder   int64         // LockEach: tells that one from the next
	Mark     KeyMark       // InvalidateEach, PushMarks: the one that Change.Lag has left
	SparedAt clock.Time    // InvalidateEach: when Change.Spare had the record left, or 0
}

// writing builds a call to a script that has the change's lag, token and spare as ARGV[1..3].
func (s *Store) writing(sc *script, change Change, args ...any) *call {
	w, spare := &invalidation.Write{Action: invalidation.Changed, Cache: change.Cache, Texts: []string{change.Text}, Lag: change.Lag}, ""
	if change.Spare.Since != 0 {
		w.Since, w.Checksum = int64(s.Clock.latest(change.Spare.Since)), change.Spare.Checksum
		spare = digits(w.Since) + digits(int64(w.Checksum))
	}
	c := sc.call([]string{s.Key(change.Cache, change.Text)}, append([]any{change.Lag.Microseconds(), string(change.Lock.Token), spare}, args...)...)
	c.logs(w)
	return c
}

func (s *Store) invalidation(change Change) *call {
	args := []any{"", 0, change.Lock.since}
	if change.Mark != (KeyMark{}) {
		args = append(args, int64(change.Mark.Until), int64(change.Mark.Before))
	}
	return s.writing(invalidateScript, change, args...)
}

// InvalidateEach removes each key's record and lease, and releases the change's lock. It leaves other
// writers' locks. Outside a cluster, the plain deletes of a cache share a script with
// those of concurrent callers.
func (s *Store) InvalidateEach(ctx context.Context, changes []Change) []Result {
	calls := make([]*call, len(changes))
	if len(changes) == 1 && s.single.takeIdle(ctx) {
		if c := s.invalidation(changes[0]); s.single.callHere(ctx, c) {
			calls[0] = c
		}
	}
	if slices.Contains(calls, nil) {
		s.enqueueInvalidations(ctx, changes, calls)
	}
	results := make([]Result, len(changes))
	for i, c := range calls {
		if results[i].Err = c.trip.wait(ctx); results[i].Err == nil {
			results[i] = Result{Err: c.Err(), Held: c.reply().int(0) == 1, SparedAt: s.reported(c.reply().int(1)), Mark: c.reply().keyMark(3)}
		}
	}
	return results
}

func (s *Store) enqueueInvalidations(ctx context.Context, changes []Change, calls []*call) {
	var apart []*call
	for i, c := range changes {
		if s.Clustered() || c.Lock.Token != "" || c.Spare != (Spare{}) || c.Mark != (KeyMark{}) {
			calls[i] = s.invalidation(c)
			apart = append(apart, calls[i])
		}
	}
	s.enqueue(ctx, apart)
	if len(apart) < len(changes) {
		s.mergeDeletes(ctx, changes, calls)
	}
}

// Set invalidates a key and stores a record, and reports whether it did the second. It is sent once,
// and past a deadline it only invalidates, so a late copy cannot undo a later write. After an error it may
// be stored until then; until is 0 if it was never sent.
func (s *Store) Set(ctx context.Context, change Change, r *Record) (stored bool, until clock.Time, err error) {
	record := r.encode()
	reply, until, err := s.doOnce(ctx, context.Background(), change, len(record), func(deadline Time) *call {
		return s.writing(invalidateScript, change, record, int64(deadline), 0)
	})
	return reply.int(0) == 1, until, err
}

// LockEach takes each key's exclusive lock and invalidates it, or says how long it may stay taken.
// Writers go in the order in which they began to wait. The caller joins the queue only for the first key.
//
// A request is logged before its answer is known. So one that is contended is not, or waiting writers would
// wake each other without end. If it is granted, it is made again.
func (s *Store) LockEach(ctx context.Context, changes []Change, waitingSince Time, contended bool) []Result {
	calls, results := make([]*call, len(changes)), make([]Result, len(changes))
	for i, change := range changes {
		calls[i] = s.writing(lockScript, change, int64(waitingSince), i == 0)
		if w := calls[i].write; contended {
			calls[i].write = nil
		} else if w.Since != 0 { // it may be refused, so its replay spares every NoLoader value; the unlock's does not
			w.Since = int64(time.Hour / time.Microsecond)
		}
	}
	_ = s.do(ctx, calls...) // each has its own failure
	for i, c := range calls {
		if change := changes[i]; c.failure == nil {
			results[i] = Result{Lock: Lease{Key: c.key, Token: change.Lock.Token, since: c.reply().int(0), lag: change.Lag}, Busy: micros(c.reply().int(1)), Holder: c.reply().int(2)}
		}
		results[i].Err = c.failure
	}
	if contended && results[0].Err == nil && results[0].Busy == 0 {
		if again := s.LockEach(ctx, changes, waitingSince, false); again[0].Err == nil { // else the unlock tells the others
			return again
		}
	}
	return results
}
