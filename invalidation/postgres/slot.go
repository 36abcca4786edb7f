package postgres

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/tiercache/tiercache/invalidation/internal/retry"
)

// A set of rules has one slot, of one of two kinds. A lasting one lets another instance resume. Where nothing
// limits the log that it keeps, a stopped fleet would fill the disk, so the slot is temporary: it ends with its
// connection.
const (
	namePrefix = "tiercache_" // of every slot, and of the publications that followers make
	temporary  = "_tmp"       // ends the name of such a slot
)

// slotOf names the lasting slot of the rules with a Redis key.
func slotOf(key string) string {
	if id := key[strings.LastIndexByte(key, ':')+1:]; strings.Contains(id, "_") {
		return namePrefix + id
	}
	return fmt.Sprintf("%s%.8x", namePrefix, sha256.Sum256([]byte(key))) // of the release that recorded no rules
}

func (d *database) slotFor(is settings) string {
	if d.Alone || is.unlimited() {
		return d.slot + temporary
	}
	return d.slot
}

// slot is a row of pg_replication_slots.
type slot struct {
	Exists    bool
	Usable    bool
	Confirmed pglogrepl.LSN
	Holder    int32 // the process that reads it, or 0
}

func (s server) readSlot(ctx context.Context, name string) (slot, error) {
	return queryOne[slot](ctx, s, `SELECT true, wal_status IS DISTINCT FROM 'lost' AND restart_lsn IS NOT NULL AND confirmed_flush_lsn IS NOT NULL,
		coalesce(confirmed_flush_lsn, '0/0')::text, coalesce(active_pid, 0) FROM pg_replication_slots WHERE slot_name = $1`, name)
}

// takeSlot ends the connection of a former follower that still has the slot, perhaps because its
// machine is gone. Only the holder of the lease may call it.
func (s server) takeSlot(ctx context.Context, name string) (slot, error) {
	for giveUp := time.Now().Add(patience); ; {
		state, err := s.readSlot(ctx, name)
		if err != nil || state.Holder == 0 {
			return state, err
		}
		if time.Now().After(giveUp) {
			return state, fmt.Errorf("process %d does not let go of slot %s", state.Holder, name)
		}
		if err := s.exec(ctx, "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = $1", name); err != nil {
			return state, err
		}
		retry.Sleep(ctx, 20*time.Millisecond)
	}
}

func (s server) dropSlots(ctx context.Context, names ...string) error {
	return s.exec(ctx, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = ANY ($1)", names)
}

// seizeAndDrop is for the holder of the slots' lease.
func (s server) seizeAndDrop(ctx context.Context, names ...string) error {
	for _, name := range names {
		if _, err := s.takeSlot(ctx, name); err != nil {
			return err
		}
	}
	return s.dropSlots(ctx, names...)
}

func (r *reader) dropOwnSlots(ctx context.Context) error {
	return r.seizeAndDrop(ctx, r.slot, r.slot+temporary)
}

// dropOtherKind drops the one of the rules' two slots that is not being read.
func (r *reader) dropOtherKind(ctx context.Context) error {
	if r.reading == r.slot {
		return r.seizeAndDrop(ctx, r.slot+temporary)
	}
	return r.seizeAndDrop(ctx, r.slot)
}

// copySlot makes the reader's slot a copy of the lasting one of that name, or else of its temporary twin. It
// returns the copy, or the original if that is of no use.
func (r *reader) copySlot(ctx context.Context, name string) (slot, error) {
	original, err := r.readSlot(ctx, name)
	if err == nil && !original.Exists {
		name += temporary
		original, err = r.readSlot(ctx, name)
	}
	if err != nil || !original.Usable {
		return original, err
	}
	// On the connection that a temporary copy is to end with. That takes no parameters.
	sql := fmt.Sprintf("SELECT pg_copy_logical_replication_slot(%s, %s, %t)", literal(name), literal(r.reading), r.reading != r.slot)
	if err := execSimple(ctx, r.stream.conn, sql); err != nil {
		return slot{}, streamFailure(err)
	}
	return r.readSlot(ctx, r.reading)
}

// renewSlot replaces the slot by one at the end of the log. The server first waits for the
// transactions that are writing.
func (r *reader) renewSlot(ctx context.Context) (pglogrepl.LSN, error) {
	if err := r.dropOwnSlots(ctx); err != nil {
		return 0, err
	}
	// If the follower is killed meanwhile, only this ends the wait, and with it the slot.
	const leasesToWait = 100
	if err := execSimple(ctx, r.stream.conn, fmt.Sprint("SET lock_timeout = ", min(leasesToWait*r.Lease, time.Hour).Milliseconds())); err != nil {
		return 0, err
	}
	stop := r.attendNewSlot(ctx)
	created, err := pglogrepl.CreateReplicationSlot(ctx, r.stream.conn, r.reading, "pgoutput",
		pglogrepl.CreateReplicationSlotOptions{Temporary: r.reading != r.slot, SnapshotAction: "NOEXPORT_SNAPSHOT"})
	if err = cmp.Or(stop(), err); err != nil {
		r.abandonSlot(ctx)
		return 0, err
	}
	if err := execSimple(ctx, r.stream.conn, "RESET lock_timeout"); err != nil {
		return 0, err
	}
	return pglogrepl.ParseLSN(created.ConsistentPoint)
}

// checkKind ends the reading of a slot that is no longer of the right kind, so that the next term resumes in a copy.
func (r *reader) checkKind(ctx context.Context, is settings) error {
	wanted := r.slotFor(is)
	if wanted == r.reading {
		return nil
	}
	var err error
	if wanted == r.slot { // now, since the temporary one will be gone
		err = r.exec(ctx, "SELECT pg_copy_logical_replication_slot($1, $2, false)", r.reading, wanted)
	}
	return errors.Join(fmt.Errorf("max_slot_wal_keep_size is now %s, so the follower changes to slot %s", is.SlotLimit, wanted), err)
}

// awaitSlotGone gives the server a moment to notice that a temporary slot's connection has ended.
func (d *database) awaitSlotGone(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = d.withServer(ctx, func(s server) error { return s.seizeAndDrop(ctx, d.slot+temporary) }) // it will notice by itself
}
