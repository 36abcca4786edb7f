package l2

import (
	"context"
)

// Loss is what Redis lacks of all that an instance knows of.
type Loss struct {
	ControlBehind  bool // the control record has an older epoch or counter
	ControlMissing bool // it is not there at all
	HistoryMissing bool // nor is the history
	Lanes          map[int]Shortfall
}

// Shortfall is a lane's count in Redis, and the count that it is known to have reached.
type Shortfall struct{ Has, Known int64 }

func parseLoss(r reply) *Loss {
	loss := &Loss{ControlBehind: r.int(0) == 1, ControlMissing: r.int(1) == 1, HistoryMissing: r.int(2) == 1, Lanes: map[int]Shortfall{}}
	for lanes, i := r.list(3), 0; i < len(lanes); i += 3 {
		loss.Lanes[int(lanes.int(i))] = Shortfall{lanes.int(i + 1), lanes.int(i + 2)}
	}
	return loss
}

// Count is the highest count that is known of a lane.
func (s *Store) Count(lane int) int64 {
	if s.history == nil {
		return 0
	}
	return s.history.known[lane].Load()
}

func (s *Store) mend(ctx context.Context, op string, args ...any) (done bool, err error) {
	keys := []string{s.ControlKey()}
	if s.history != nil {
		keys = append(keys, s.history.key)
	}
	c := mendScript.call(keys, append([]any{op}, args...)...)
	if err := s.express(ctx, c); err != nil {
		return false, err
	}
	return c.reply().int(0) == 1, nil
}

// ClaimMending reports whether this instance is the one to replay lost writes. The claim lapses 2 s
// after the last call.
func (s *Store) ClaimMending(ctx context.Context) (bool, error) {
	return s.mend(ctx, "claim", hex(s.cfg.Self))
}

// RaiseHistory declares the lanes' lost writes made up for.
func (s *Store) RaiseHistory(ctx context.Context, lanes map[int]Shortfall) error {
	var args []any
	for lane, shortfall := range lanes {
		args = append(args, lane, shortfall.Known)
	}
	if _, err := s.mend(ctx, "raise", args...); err != nil {
		return err
	}
	// Writes made while a lane was behind went uncounted. This one is counted, so that losing them shows.
	return s.express(ctx, s.deleting([]string{s.internalKey("nothing")}, s.notice(""), 0))
}

// RestoredTarget is voided whenever the control record has been restored from a mirror. Whoever knows
// of a record that it lacks must then void that target again. No cache can have its name.
const RestoredTarget Target = "c:#restored"

// RestoreControl raises the control record to a mirror of it, in one step.
func (s *Store) RestoreControl(ctx context.Context, known Stamp, records []Voided) error {
	args := []any{known.Epoch, known.Counter, string(RestoredTarget)}
	for _, r := range records {
		args = append(args, string(r.Target), r.Counter)
	}
	_, err := s.mend(ctx, "restore", args...)
	return err
}
