package l2

import (
	"cmp"
	"context"
	"encoding/binary"
	"time"
)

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
func (t *Terms) urgency() byte {
	switch {
	case !t.Background:
		return 'n'
	case t.Failing:
		return 'l'
	}
	return 's'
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
	fresh, parts := NewToken(), make([]part, len(requests))
	for i, r := range requests {
		head := r.Seen.head()
		fields := append(make([]byte, 0, 256), cmp.Or(r.Token, fresh)...)
		fields = appendDigits(appendDigits(appendDigits(fields, terms.Stamp.Epoch), terms.Stamp.Counter), terms.Cleared)
		fields = append(append(fields, cmp.Or(r.QueuedOn, nobody)...), terms.urgency(), byte(len(head)))
		parts[i] = part{key: r.Key, fields: string(append(append(fields, head...), r.Wake...)), size: terms.Size}
	}
	s.doParts(ctx, acquireScript, parts)
	replies := make([]LeaseReply, len(requests))
	for i := range parts {
		replies[i] = s.leaseReply(ctx, &parts[i], cmp.Or(requests[i].Token, fresh))
	}
	return replies
}

func (s *Store) leaseReply(ctx context.Context, p *part, token Token) LeaseReply {
	now, r, err := p.await(ctx)
	switch {
	case err != nil:
		return LeaseReply{Err: err, Unanswered: token}
	case r == nil:
		return LeaseReply{Status: Granted, Lease: Lease{Key: p.key, Token: token, since: now}}
	}
	g := LeaseReply{Status: Status(r.int(0)), Left: micros(r.int(2))}
	switch g.Status {
	case Granted:
		g.Lease = Lease{Key: p.key, Token: token, since: r.int(1)}
		g.Intact, g.ReadersTurn = r.int(4) == 1, r.int(5) == 1
	case Changed:
		if g.Entry = parseEntry(r.text(3)); p.call.trip.behind != nil {
			g.Entry, g.Behind = Entry{}, true
		} else if r.text(3) == "" {
			g.Entry, g.Err = s.readLarge(ctx, p.key)
		}
	case Locked:
		g.Lock = Token(r.text(3))
	}
	return g
}

// Action is what happens to the record when a lease ends.
type Action string

// The actions, each of four letters.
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
	parts := make([]part, len(releases))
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
		fields := appendDigits(append(make([]byte, 0, 256), st.Lease.Token...), st.Lease.since)
		fields = append(appendDigits(fields, int64(stored.ExpiresAt/1000*1000)), cmp.Or(st.Action, Keep)...)
		parts[i] = part{key: st.Lease.Key, record: record, fields: string(append(fields, st.Wake...)), size: len(record)}
	}
	s.doParts(ctx, releaseScript, parts)
	results := make([]Result, len(parts))
	for i := range parts {
		_, r, err := parts[i].await(ctx)
		if results[i] = (Result{Err: err, Held: err == nil && (r == nil || r.int(0) == 1)}); r.int(1) == 1 {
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
