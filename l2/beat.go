package l2

import (
	"context"
	"errors"
	"slices"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/invalidation"
)

// recordsPerPage keeps the scripts that read and restore the control record short.
const recordsPerPage = 2000

// Pulse is what an instance sends with a heartbeat.
type Pulse struct {
	Known    Stamp  // the newest that it has heard of
	Synced   int64  // the counter up to which it has every record
	Echo     []byte // published to its inbox
	NewEpoch []byte // published to all, if this beat begins an epoch
	Restores bool   // if the control record is behind Known, report that in place of beginning an epoch
	Spoilt   int64  // an epoch that has lost invalidations for good: begin another, unless that has been done
}

// Control is the control record, as far as it is news.
type Control struct {
	Stamp   Stamp
	Records []Voided // tags are oldest first

	Behind bool  // it has less than Pulse.Known, and the above are empty
	Has    int64 // then its counter, if it has the known epoch
}

// Voided says that a target's entries with an older counter are void.
type Voided struct {
	Target  Target
	Counter int64
}

// Beat learns Redis's clock, and fetches the records that are missing. A Check does the same.
func (s *Store) Beat(ctx context.Context, p Pulse) (Control, error) {
	c, sent := s.beat(p), clock.Now()
	if err := s.pipeTo(c.key).express(ctx, c); err != nil {
		return Control{}, err
	}
	return s.controlFrom(ctx, c, sent, p.NewEpoch)
}

func (s *Store) beat(p Pulse) *call {
	return beatScript.call([]string{s.ControlKey()},
		s.Inbox(s.cfg.Self), p.Echo, s.channel, p.NewEpoch, p.Known.Epoch, p.Known.Counter, p.Synced, recordsPerPage, p.Restores, p.Spoilt)
}

// controlFrom reads a beat's reply, and asks for the pages after it.
func (s *Store) controlFrom(ctx context.Context, beat *call, sent clock.Time, newEpoch []byte) (Control, error) {
	r := beat.reply()
	s.Clock.observe(Time(r.int(0)), sent, clock.Now())
	if r.int(1) == 0 {
		return Control{Behind: true, Has: r.int(2)}, nil
	}
	control := Control{Stamp: Stamp{Epoch: r.int(1), Counter: r.int(2)}}
	for others, i := r.list(3), 0; i < len(others); i += 2 {
		if name := others.text(i); name != "epoch" && name != "counter" {
			control.Records = append(control.Records, Voided{Target(name), -others.int(i + 1)})
		}
	}
	tags := r.list(4)
	for i := 0; i < len(tags); i += 2 {
		control.Records = append(control.Records, Voided{Target(tags.text(i)), tags.int(i + 1)})
	}
	if len(tags) < 2*recordsPerPage {
		return control, nil
	}
	rest, err := s.Beat(ctx, Pulse{Known: control.Stamp, Synced: tags.int(len(tags) - 1), NewEpoch: newEpoch, Restores: true})
	if rest.Stamp.Epoch == control.Stamp.Epoch {
		rest.Records = append(control.Records, rest.Records...)
	}
	return rest, err
}

// RestoredTarget is voided whenever the control record has been restored from a mirror. Every instance then
// compares all of it with its own. No cache can have its name.
const RestoredTarget Target = "c:#restored"

// ErrRestoring means that another instance is restoring the control record.
var ErrRestoring = errors.New("the record of Clears and tags is being restored")

// RestoreControl raises the control record to a mirror's records. Each keeps its counter, so what was stored
// after it stays.
func (s *Store) RestoreControl(ctx context.Context, known Stamp, records []Voided) error {
	for from := 0; from == 0 || from < len(records); from += recordsPerPage {
		page := records[from:min(from+recordsPerPage, len(records))]
		args := slices.Grow([]any{from == 0, from+len(page) == len(records), known.Epoch, known.Counter, string(RestoredTarget)}, 2*len(page))
		for _, r := range page {
			args = append(args, string(r.Target), r.Counter)
		}
		c := restoreScript.call([]string{s.ControlKey()}, args...)
		c.logs(&invalidation.Write{Action: invalidation.Voided})
		if err := s.pipeTo(c.key).express(ctx, c); err != nil {
			return err
		}
		if c.reply().int(0) == 0 {
			return ErrRestoring
		}
	}
	return nil
}
