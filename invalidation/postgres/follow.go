package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/follow"
	"github.com/tiercache/tiercache/invalidation/internal/retry"
)

// position is a place between two transactions, up to which everything has been invalidated.
type position struct {
	Origin origin        `json:"origin"`
	LSN    pglogrepl.LSN `json:"lsn"`
	// Tables are the shapes for which the caches have been cleared. It is replaced, never changed.
	Tables []tableShape `json:"tables"`
}

// origin is the history that a position belongs to.
type origin struct {
	System      string        `json:"system"`
	Timeline    int32         `json:"timeline"`
	Publication uint32        `json:"publication"`
	SlotMade    pglogrepl.LSN `json:"slot_made"`
}

// errPositionLost means that the log cannot be read from where the follower stands.
var errPositionLost = errors.New("position lost")

// Follow reads the log from the term's position, or from its end if that position is no good.
func (d *database) Follow(ctx context.Context, term *follow.Term[position]) error {
	err := d.withServer(ctx, func(s server) error { return s.tail(ctx, term, resume) })
	if errors.Is(err, errPositionLost) && ctx.Err() == nil {
		d.Logger.WarnContext(ctx, "tiercache: postgres follower makes a new slot and clears its caches that have a loader", "slot", d.slot, "reason", err)
		err = d.withServer(ctx, func(s server) error { return s.tail(ctx, term, startAnew) })
	}
	return err
}

type beginning int

const (
	resume beginning = iota
	startAnew
)

func (s server) tail(ctx context.Context, term *follow.Term[position], how beginning) error {
	catalog, err := s.inspect(ctx)
	if err != nil {
		return err
	}
	if catalog.publication.OID == 0 {
		return cmp.Or(catalog.problem, errors.New("the publication is gone"))
	}
	replication, err := s.connectForReplication(ctx)
	if err != nil {
		return err
	}
	defer hangUp(ctx, replication)
	system, err := pglogrepl.IdentifySystem(ctx, replication)
	if err != nil {
		return err
	}
	slot, err := s.takeSlot(ctx)
	if err != nil {
		return err
	}

	r := newReader(s, term, replication)
	here := origin{System: system.SystemID, Timeline: system.Timeline, Publication: catalog.publication.OID}
	if how == resume {
		if reason := r.at.fault(here, slot); reason != "" {
			return fmt.Errorf("%w: %s", errPositionLost, reason)
		}
	} else {
		stop := s.clearIfSlow(ctx, term)
		here.SlotMade, err = s.renewSlot(ctx, replication)
		stop()
		if err != nil {
			return err
		}
		r.at = position{Origin: here, LSN: here.SlotMade}  // with no shapes, so each table's caches are cleared
		r.queue.Add(transaction{}).DoubtTables(change.Gap) // also those of a table that is gone
	}
	return r.run(ctx)
}

// clearIfSlow clears the caches unless it is stopped soon. A new slot can take as long as the oldest
// transaction, and what was missed before must not be served all that time.
func (d *database) clearIfSlow(ctx context.Context, term *follow.Term[position]) (stop func()) {
	const slow = time.Second
	ctx, cancel := context.WithCancel(ctx)
	var clearing sync.WaitGroup
	clearing.Go(func() {
		if !retry.Sleep(ctx, slow) {
			return
		}
		d.Logger.WarnContext(ctx, "tiercache: postgres follower's new slot waits for open transactions, and no change is invalidated until they end",
			"slot", d.slot, "remedy", "end the oldest that has a backend_xid in pg_stat_activity, or is in pg_prepared_xacts")
		term.DoubtTables(ctx)
	})
	return func() {
		cancel()
		clearing.Wait()
	}
}

// fault says why the log cannot be read on from p, or nothing if it can.
func (p position) fault(here origin, slot slot) string {
	switch {
	case p.LSN == 0:
		return "Redis has none"
	case p.Origin.System != here.System || p.Origin.Timeline != here.Timeline:
		return "the database has failed over, or has been restored"
	case p.Origin.Publication != here.Publication:
		return "the publication has been replaced"
	case !slot.Exists:
		return "the slot is gone"
	case !slot.Usable:
		return "the server has removed log that the slot needs, as max_slot_wal_keep_size lets it"
	case slot.Confirmed > p.LSN: // only what Redis holds is ever confirmed
		return "the slot is ahead of Redis, which has lost writes; or a fleet with another Redis uses it, and needs its own Options.Name"
	}
	return ""
}
