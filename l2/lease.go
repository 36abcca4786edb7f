package l2

import (
	"context"
	"encoding/binary"
	"slices"
	"time"
)

// RenewEvery is how often a holder renews. A lease or lock lapses 2 s after its last renewal.
const RenewEvery = 500 * time.Millisecond

// Lease is the right to fill a key, or its exclusive lock.
type Lease struct {
	Key   string
	Token Token
	since int64
	lag   time.Duration
}

// Claim asks for the lease on a key.
type Claim struct {
	Key      string
	Seen     Entry  // what the caller read and cannot use
	QueuedOn Token  // the lock that it last waited for
	Wake     []byte // published if a writer waits for this reader
}

// Terms are what the claims of one Acquire have in common.
type Terms struct {
	Stamp      Stamp
	Cleared    int64 // the counter of the cache's last Clear; older leases are taken over
	Background bool  // the caller has something to serve meanwhile
}

// Verdict is the answer to a Claim.
type Verdict int

// The verdicts, as lua/acquire.lua numbers them.
const (
	Granted Verdict = iota // load, then Settle
	Changed                // there is a new entry to look at
	Busy                   // another load holds the lease
	Locked                 // a writer holds the lock
	Resting                // a refresh failed within the last second
)

// Grant is a Verdict and what goes with it.
type Grant struct {
	Err         error // there is no verdict
	Verdict     Verdict
	Lease       Lease         // Granted
	Intact      bool          // Granted: the record that the Claim had seen is still there
	ReadersTurn bool          // Granted: a writer waits for this load
	Entry       Entry         // Changed
	Behind      bool          // Changed, but see ErrBehind
	Lock        Token         // Locked
	Left        time.Duration // Granted: until the lag deadline. Otherwise: of the holder's term
}

// AcquireEach answers each claim. They may fail one by one, as they do when a master is down.
func (s *Store) AcquireEach(ctx context.Context, terms Terms, claims []Claim) []Grant {
	token, epoch, counter := NewToken(), digits(terms.Stamp.Epoch), digits(terms.Stamp.Counter)
	calls := make([]*call, len(claims))
	for i, c := range claims {
		calls[i] = acquireScript.call([]string{c.Key}, s.channel, c.Wake, string(token), c.Seen.head(), string(c.QueuedOn),
			epoch, counter, terms.Cleared, terms.Background)
		calls[i].verified = true
	}
	_ = s.do(ctx, calls...) // each has its own failure
	grants := make([]Grant, len(claims))
	for i, c := range calls {
		if grants[i].Err = c.failure; c.failure != nil {
			continue
		}
		r := c.reply()
		g := Grant{Verdict: Verdict(r.int(0)), Left: micros(r.int(2))}
		switch g.Verdict {
		case Granted:
			g.Lease = Lease{Key: claims[i].Key, Token: token, since: r.int(1)}
			g.Intact, g.ReadersTurn = r.int(4) == 1, r.int(5) == 1
		case Changed:
			if g.Entry = parseEntry(r.text(3)); c.trip.behind != nil {
				g.Entry, g.Behind = Entry{}, true
			} else if r.text(3) == "" {
				g.Entry, g.Err = s.readLarge(ctx, claims[i].Key)
			}
		case Locked:
			g.Lock = Token(r.text(3))
		}
		grants[i] = g
	}
	return grants
}

// Keep renews the leases until stop is called. One that is lost shows when it is settled.
func (s *Store) Keep(leases ...Lease) (stop func()) {
	return Renewing(func(ctx context.Context) {
		_, _ = s.Renew(ctx, leases...) // the next tick tries again
	})
}

// Renew extends the leases or locks, and reports whether any is known to be lost.
func (s *Store) Renew(ctx context.Context, leases ...Lease) (lost bool, err error) {
	calls := make([]*call, len(leases))
	for i, l := range leases {
		calls[i] = renewScript.call([]string{l.Key}, string(l.Token), l.since, l.lag.Microseconds())
	}
	err = s.do(ctx, calls...)
	return slices.ContainsFunc(calls, func(c *call) bool { return c.failure == nil && c.reply().int(0) == 0 }), err
}

// Renewing calls renew every RenewEvery, until stop is called.
func Renewing(renew func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	// Most holders are done before the first renewal, and need no goroutine.
	timer := time.AfterFunc(RenewEvery, func() {
		defer close(done)
		ticker := time.NewTicker(RenewEvery)
		defer ticker.Stop()
		for ctx.Err() == nil {
			renew(ctx)
			select {
			case <-ticker.C:
			case <-ctx.Done():
			}
		}
	})
	return func() {
		cancel()
		if !timer.Stop() {
			<-done
		}
	}
}

// Action is what happens to the record when a lease ends.
type Action string

// The actions.
const (
	Fill    Action = "fill"
	Release Action = "release" // keep the old record
	Rest    Action = "rest"    // keep it, and hold off background refreshes for a second
	Drop    Action = "drop"
)

// Settlement ends a lease.
type Settlement struct {
	Lease  Lease
	Action Action
	Record Record // Fill
	Wake   []byte // published if anyone waits

	Beside   *Record // Fill: a record of another shape, to be kept
	Checksum uint32  // set by SettleEach: that of the entry that was sent, if it is Large
}

// SettleEach reports for each lease whether it was still held. If not, nothing was changed.
func (s *Store) SettleEach(ctx context.Context, settlements []Settlement) []Result {
	if slow := slowToSend(settlements); len(slow) > 0 {
		defer s.Keep(slow...)()
	}
	calls := make([]*call, len(settlements))
	for i := range settlements {
		st := &settlements[i]
		var record []byte
		stored := st.Record
		if st.Action == Fill {
			if st.Beside != nil {
				stored = stored.beside(st.Beside)
			}
			if record = stored.encode(); len(record) >= LargeSize {
				st.Checksum = binary.BigEndian.Uint32(record)
			}
		}
		calls[i] = settleScript.call([]string{st.Lease.Key}, s.channel, st.Wake, string(st.Lease.Token), digits(st.Lease.since),
			string(st.Action), record, int64(stored.ExpiresAt/1000*1000))
		calls[i].size = len(record)
	}
	_ = s.do(ctx, calls...) // each has its own failure
	results := make([]Result, len(calls))
	for i, c := range calls {
		results[i] = Result{Err: c.failure, Held: c.failure == nil && c.reply().int(0) == 1}
	}
	return results
}

// slowToSend returns the leases that could lapse while their values are on the way. Renewals of the
// others would only queue behind their own fills.
func slowToSend(settlements []Settlement) (leases []Lease) {
	for i := range settlements {
		if settlements[i].Record.Size() >= LargeSize {
			leases = append(leases, settlements[i].Lease)
		}
	}
	return leases
}
