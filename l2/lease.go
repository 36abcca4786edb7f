package l2

import (
	"cmp"
	"context"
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

	Reply LeaseReply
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
	Behind      bool          // Changed, but the entry is yet to be read and checked
	Lock        Token         // Locked
	Left        time.Duration // Granted: until the lag deadline. Otherwise: of the holder's term
}

// AcquireEach gives each request its Reply. They may fail one by one, as they do when a master is down.
func (s *Store) AcquireEach(ctx context.Context, terms Terms, requests []LeaseRequest) {
	fresh, parts := NewToken(), make([]part, 0, 1)
	for i := range requests {
		r := &requests[i]
		head := r.Seen.head()
		fields := append(make([]byte, 0, 256), cmp.Or(r.Token, fresh)...)
		fields = appendDigits(appendDigits(appendDigits(fields, terms.Stamp.Epoch), terms.Stamp.Counter), terms.Cleared)
		fields = append(append(fields, cmp.Or(r.QueuedOn, nobody)...), terms.urgency(), byte(len(head)))
		fields = append(append(fields, head...), r.Wake...)
		parts = append(parts, part{key: r.Key, args: [3]any{string(fields)}, size: terms.Size})
	}
	s.doParts(ctx, acquireScript, parts)
	for i := range requests {
		requests[i].Reply = s.leaseReply(ctx, &parts[i], cmp.Or(requests[i].Token, fresh))
	}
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
		if g.Entry = parseEntry(r.text(3)); p.call.unchecked || p.call.trip.behind != nil {
			g.Entry, g.Behind = Entry{}, true
		} else if r.text(3) == "" {
			g.Entry, g.Err = s.readLarge(ctx, p.key)
		}
	case Locked:
		g.Lock = Token(r.text(3))
	}
	return g
}
