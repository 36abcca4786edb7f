package l2

import (
	"context"
	"strconv"
	"time"
)

// RosterLease is how long an instance may serve strong entries after it sent a renewal.
const RosterLease = 2 * time.Second

// rosterMargin keeps a membership in Redis a little longer than its owner counts on it, for clock drift.
const rosterMargin = 10 * time.Millisecond

func (s *Store) roster(op string, args ...any) *call {
	lease := (RosterLease + rosterMargin).Microseconds()
	return rosterScript.call([]string{s.internalKey("roster")}, append([]any{op, lease, hex(s.cfg.Self)}, args...)...)
}

// Enrol takes or renews this instance's membership in the roster, and reports whether it still had one.
func (s *Store) Enrol(ctx context.Context) (kept bool, err error) {
	c := s.roster("renew")
	if err := s.pipeTo(c.key).express(ctx, c); err != nil {
		return false, err
	}
	return c.reply().int(0) == 0, nil
}

// Resign gives the membership up.
func (s *Store) Resign(ctx context.Context) error { return s.do(ctx, s.roster("leave")) }

// Roster lists who must acknowledge a write.
type Roster struct {
	Others []uint64
	Young  time.Duration // for this long, there may be members that Redis has lost
}

// RequestAcks reads the roster and publishes messages to it. Unless required, a missing roster is empty.
func (s *Store) RequestAcks(ctx context.Context, messages [][]byte, required bool) (Roster, error) {
	op := "ask-if-any"
	if required {
		op = "ask"
	}
	c := s.roster(op, s.channel)
	for _, message := range messages {
		c.args = append(c.args, message)
	}
	if err := s.do(ctx, c); err != nil {
		return Roster{}, err
	}
	r := c.reply()
	roster := Roster{Young: micros(r.int(0))}
	for i := 1; i < len(r); i++ {
		if id, err := strconv.ParseUint(r.text(i), 16, 64); err == nil && id != s.cfg.Self {
			roster.Others = append(roster.Others, id)
		}
	}
	return roster, nil
}

// Tell publishes a message to one instance, without waiting.
func (s *Store) Tell(instance uint64, message []byte) {
	c := tellScript.call([]string{s.internalKey("roster")}, s.Inbox(instance), message)
	s.enqueue(Keeping(context.Background()), []*call{c}) // if it is lost, the writer asks again
}
