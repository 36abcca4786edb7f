package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/tiercache/tiercache/invalidation/internal/follow"
	"github.com/tiercache/tiercache/invalidation/internal/retry"
)

// slot is the follower's row of pg_replication_slots.
type slot struct {
	Exists    bool
	Usable    bool
	Confirmed pglogrepl.LSN
	Holder    int32 // the process that reads it, or 0
}

// takeSlot ends the connection of a former follower that still has the slot, perhaps because its
// machine is gone. Only the holder of the lease may call it.
func (s server) takeSlot(ctx context.Context) (slot, error) {
	for giveUp := time.Now().Add(patience); ; {
		state, err := queryOne[slot](ctx, s, `SELECT true, wal_status IS DISTINCT FROM 'lost' AND confirmed_flush_lsn IS NOT NULL,
			coalesce(confirmed_flush_lsn, '0/0')::text, coalesce(active_pid, 0) FROM pg_replication_slots WHERE slot_name = $1`, s.slot)
		if err != nil || state.Holder == 0 {
			return state, err
		}
		if time.Now().After(giveUp) {
			return state, fmt.Errorf("process %d does not let go of slot %s", state.Holder, s.slot)
		}
		if err := s.exec(ctx, "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = $1", s.slot); err != nil {
			return state, err
		}
		retry.Sleep(ctx, 20*time.Millisecond)
	}
}

func (s server) dropSlot(ctx context.Context) error {
	return s.exec(ctx, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1", s.slot)
}

// renewSlot replaces the slot by one at the end of the log. The server first waits for the
// transactions that are writing.
func (s server) renewSlot(ctx context.Context, replication *pgconn.PgConn) (pglogrepl.LSN, error) {
	if err := s.dropSlot(ctx); err != nil {
		return 0, err
	}
	made, err := pglogrepl.CreateReplicationSlot(ctx, replication, s.slot, "pgoutput",
		pglogrepl.CreateReplicationSlotOptions{SnapshotAction: "NOEXPORT_SNAPSHOT"})
	if err != nil {
		return 0, err
	}
	return pglogrepl.ParseLSN(made.ConsistentPoint)
}

func (s server) remove(ctx context.Context) error {
	err := s.dropSlot(ctx)
	if hasCode(err, objectInUse) {
		return fmt.Errorf("%w: stop the feed's followers first", err)
	}
	if err != nil || s.publication != s.slot {
		return err
	}
	sql := fmt.Sprintf("DROP PUBLICATION IF EXISTS %s;", quote(s.publication))
	if err = s.exec(ctx, sql); hasCode(err, insufficientPrivilege) {
		return fmt.Errorf("the slot is gone, but %w: as that owner, run %s", err, sql)
	}
	return err
}

// reportIdleSlots warns once of each other feed's slot that nobody reads, such as that of former rules.
func (s server) reportIdleSlots(ctx context.Context) error {
	idle, err := query[struct{ Name string }](ctx, s, `SELECT slot_name::text FROM pg_replication_slots
		WHERE NOT active AND database = current_database() AND starts_with(slot_name::text, $1) AND slot_name <> $2`, slotPrefix, s.slot)
	for _, other := range idle {
		if !s.reportedSlots[other.Name] {
			s.reportedSlots[other.Name] = true
			s.Logger.WarnContext(ctx, "tiercache: nobody follows another feed's slot, which keeps the database's log: drop it if that feed is gone",
				"slot", other.Name, "remedy", fmt.Sprintf("SELECT pg_drop_replication_slot('%s'); DROP PUBLICATION IF EXISTS %[1]s;", other.Name))
		}
	}
	return err
}

// Retire drops the slot of former rules.
func (d *database) Retire(ctx context.Context, former follow.Former[position]) error {
	return d.withServer(ctx, func(s server) error {
		return s.exec(ctx, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1", slotOf(former.Key))
	})
}
