package l2

import (
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"time"
)

// renewEvery is how often a holder renews. A lease or lock lapses 2 s after its last renewal.
const renewEvery = 500 * time.Millisecond

// Lease is the right to fill a key, or its exclusive lock.
type Lease struct {
	Key   string
	Token Token
	since int64
	lag   time.Duration
}

// LeaseRequest asks for the lease on a key.
type LeaseRequest struct {
	Key      string
	Seen     Entry  // what the caller read and cannot use
	QueuedOn Token  // the lock that it last waited for
	Wake     []byte // published if a writer waits for this reader
	Token    Token  // of an earlier request that got no reply, and may have been granted; or ""
}

// Terms are what the requests of one AcquireEach have in common.
type Terms struct {
	Stamp      Stamp
	Cleared    int64 // the counter of the cache's last Clear; older leases are taken over
	Background bool  // the caller has something to serve meanwhile
	Failing    bool  // its last load has failed, so after a rest the others go first
	Size       int   // that an entry is likely to have, below LargeSize
}

// urgency is as lua/acquire.lua spells it.
func (t *Terms) urgency() string {
	switch {
	case !t.Background:
		return "now"
	case t.Failing:
		return "last"
	}
	return "soon"
}

// Status is the answer to a LeaseRequest.
type Status int

// The statuses, as lua/acquire.lua numbers them.
const (
	Granted Status = iota // load, then release it
	Changed               // there is a new entry to look at
	Busy                  // another load holds the lease
	Locked                // a writer holds the lock
	Resting               // a refresh failed within the last second
)

// LeaseReply is a Status and what goes with it.
type LeaseReply struct {
	Err         error // there is no status
	Unanswered  Token // with Err, for LeaseRequest.Token
	Status      Status
	Lease       Lease         // Granted
	Intact      bool          // Granted: the record that the request had seen is still there
	ReadersTurn bool          // Granted: a writer waits for this load
	Entry       Entry         // Changed
	Behind      bool          // Changed, but see ErrBehind
	Lock        Token         // Locked
	Left        time.Duration // Granted: until the lag deadline. Otherwise: of the holder's term
}

// AcquireEach answers each request. They may fail one by one, as they do when a master is down.
func (s *Store) AcquireEach(ctx context.Context, terms Terms, requests []LeaseRequest) []LeaseReply {
	token, epoch, counter := NewToken(), digits(terms.Stamp.Epoch), digits(terms.Stamp.Counter)
	calls := make([]*call, len(requests))
	for i, c := range requests {
		calls[i] = acquireScript.call([]string{c.Key}, s.channel, c.Wake, string(cmp.Or(c.Token, token)), c.Seen.head(), string(c.QueuedOn),
			epoch, counter, terms.Cleared, terms.urgency())
		calls[i].verified, calls[i].size = true, terms.Size
	}
	_ = s.do(ctx, calls...) // each has its own failure
	replies := make([]LeaseReply, len(requests))
	for i, c := range calls {
		token := cmp.Or(requests[i].Token, token)
		if c.failure != nil {
			replies[i] = LeaseReply{Err: c.failure, Unanswered: token}
			continue
		}
		r := c.reply()
		g := LeaseReply{Status: Status(r.int(0)), Left: micros(r.int(2))}
		switch g.Status {
		case Granted:
			g.Lease = Lease{Key: requests[i].Key, Token: token, since: r.int(1)}
			g.Intact, g.ReadersTurn = r.int(4) == 1, r.int(5) == 1
		case Changed:
			if g.Entry = parseEntry(r.text(3)); c.trip.behind != nil {
				g.Entry, g.Behind = Entry{}, true
			} else if r.text(3) == "" {
				g.Entry, g.Err = s.readLarge(ctx, requests[i].Key)
			}
		case Locked:
			g.Lock = Token(r.text(3))
		}
		replies[i] = g
	}
	return replies
}

// KeepAlive renews the leases until stop is called. One that is lost shows when it is released.
func (s *Store) KeepAlive(leases ...Lease) (stop func()) {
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

// Renewing calls renew every renewEvery, until stop is called.
func Renewing(renew func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	// Most holders are done before the first renewal, and need no goroutine.
	timer := time.AfterFunc(renewEvery, func() {
		defer close(done)
		ticker := time.NewTicker(renewEvery)
		defer ticker.Stop()
		for ctx.Err() == nil {
			renew(Keeping(ctx))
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
	Fill Action = "fill"
	Keep Action = "keep" // keep the old record
	Rest Action = "rest" // keep it, and hold off background refreshes for a second
	Drop Action = "drop"
)

// Release ends a lease.
type Release struct {
	Lease  Lease
	Action Action
	Record Record // Fill
	Wake   []byte // published if anyone waits

	Beside   *Record // Fill: a record of another shape, to be kept
	Checksum uint32  // set by ReleaseEach: that of the entry that was sent, if it is Large
}

// ReleaseEach reports for each lease whether it was still held. If not, nothing was changed.
func (s *Store) ReleaseEach(ctx context.Context, releases []Release) []Result {
	if slow := slowToSend(releases); len(slow) > 0 {
		defer s.KeepAlive(slow...)()
	}
	calls := make([]*call, len(releases))
	for i := range releases {
		st := &releases[i]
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
		calls[i] = releaseScript.call([]string{st.Lease.Key}, s.channel, st.Wake, string(st.Lease.Token), digits(st.Lease.since),
			string(st.Action), record, int64(stored.ExpiresAt/1000*1000))
		calls[i].size = len(record)
	}
	_ = s.do(ctx, calls...) // each has its own failure
	results := make([]Result, len(calls))
	for i, c := range calls {
		results[i] = Result{Err: c.failure, Held: c.failure == nil && c.reply().int(0) == 1}
		if c.failure == nil && c.reply().int(1) == 1 {
			s.Strain.NoRoom.Add(1)
		}
	}
	return results
}

// slowToSend returns the leases that could lapse while their values are on the way. Renewals of the
// others would only queue behind their own fills.
func slowToSend(releases []Release) (leases []Lease) {
	for i := range releases {
		if releases[i].Record.Size() >= LargeSize {
			leases = append(leases, releases[i].Lease)
		}
	}
	return leases
}
