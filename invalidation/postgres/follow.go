package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pglogrepl"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

// errPositionLost means that the log cannot be read from where the follower stands.
var errPositionLost = errors.New("position lost")

// beginning gives a reader its slot and its position, or fails with errPositionLost.
type beginning func(r *reader, ctx context.Context, now present) error

// Follow reads the log from the term's position; failing that, from the position of former rules; and failing
// that, from its end.
func (d *database) Follow(ctx context.Context, term *follow.Term[position]) error {
	lost := func(err error) bool { return errors.Is(err, errPositionLost) && ctx.Err() == nil }
	publication, err := term.Saved().Origin.Publication, fmt.Errorf("%w: Redis has none, as at a first start", errPositionLost)
	if term.Saved().LSN != 0 {
		if err = d.tail(ctx, term, publication, (*reader).resume); !lost(err) {
			return err
		}
	}
	former, failure := term.Predecessor(ctx)
	if failure != nil {
		return failure
	}
	if former != nil {
		publication = former.Position.Origin.Publication // a slot cannot read one that was made after its position
		succeed := func(r *reader, ctx context.Context, now present) error { return r.succeed(ctx, now, former) }
		if err = d.tail(ctx, term, publication, succeed); !lost(err) {
			return err
		}
	}
	if !d.Alone || term.Saved().LSN != 0 {
		d.Logger.WarnContext(ctx, "tiercache: postgres follower makes a new slot and clears its caches that have a loader", "slot", d.slot, "reason", err)
	}
	return d.tail(ctx, term, publication, (*reader).startAnew)
}

func (d *database) tail(ctx context.Context, term *follow.Term[position], publication uint32, begin beginning) error {
	return d.withPublication(ctx, publication, func(s server) error {
		settings, catalog, err := s.inspect(ctx)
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
		now, err := s.readPresent(ctx, system, catalog.publication.OID)
		if err != nil {
			return err
		}
		r := newReader(s, term, replication, d.slotFor(settings))
		if err := begin(r, ctx, now); err != nil {
			return err
		}
		return r.run(ctx)
	})
}

// resume goes on from the term's own position.
func (r *reader) resume(ctx context.Context, now present) error {
	slot, err := r.takeSlot(ctx, r.reading)
	if err != nil {
		return err
	}
	if !slot.Exists && r.reading != r.slot { // it has lasted so far, and may no longer
		if slot, err = r.copySlot(ctx, r.slot); err != nil {
			return err
		}
	}
	if err := r.goOnFrom(ctx, r.term.Saved(), now, slot, r.slot); err != nil {
		return err
	}
	return r.dropOtherKind(ctx)
}

// succeed goes on from where former rules stand, in a copy of their slot.
func (r *reader) succeed(ctx context.Context, now present, former *follow.Former[position]) error {
	if err := r.dropOwnSlots(ctx); err != nil {
		return err
	}
	slot, err := r.copySlot(ctx, slotOf(former.Key))
	if err != nil {
		return err
	}
	if err := r.term.Refresh(ctx, former); err != nil { // their follower may have moved the slot before it was copied
		return err
	}
	if err := r.goOnFrom(ctx, former.Position, now, slot, slotOf(former.Key)); err != nil {
		return err
	}
	r.at.Origin.SlotMade = r.at.LSN
	r.Logger.InfoContext(ctx, "tiercache: postgres follower goes on from former rules", "slot", r.reading, "new_rules", len(former.New))
	if former.New == nil {
		return nil
	}
	return r.clear(ctx, func(batch *change.Batch) { batch.DoubtRules(former.New, change.Gap) })
}

func (r *reader) goOnFrom(ctx context.Context, from position, now present, slot slot, name string) error {
	reason := from.fault(now, slot)
	if reason == failedOver && from.LSN != 0 && r.reading == r.slot {
		r.Logger.WarnContext(ctx, "tiercache: a former primary that runs on as a standby still has the feed's slot, and keeps its log for it",
			"slot", name, "remedy", fmt.Sprintf("on that server: SELECT pg_drop_replication_slot('%s');", name))
	}
	if reason != "" {
		return fmt.Errorf("%w: %s", errPositionLost, reason)
	}
	if from.crashedSince(now) {
		r.Logger.WarnContext(ctx, "tiercache: postgres follower clears its caches that have a loader",
			"reason", "the server has crashed, which takes back asynchronous commits")
		r.queue.Add(transaction{}).DoubtTables(change.Gap)
	}
	r.at, r.at.Run = from, now.serverRun
	return nil
}

// startAnew begins at the end of the log.
func (r *reader) startAnew(ctx context.Context, now present) (err error) {
	now.SlotMade, err = r.renewSlot(ctx)
	if err != nil {
		return err
	}
	r.at = position{Origin: now.origin, LSN: now.SlotMade, Run: now.serverRun} // with no shapes, so each table's caches are cleared
	r.queue.Add(transaction{}).DoubtTables(change.Gap)                         // also those of a table that is gone
	return nil
}
