package postgres

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/retry"
)

// Any slot, also a temporary one and one that is still being made, keeps the log from the start of the oldest
// transaction that has written. So one forgotten transaction would fill the disk, where the server sets no limit.

const endOldest = "end the oldest transaction that has a backend_xid in pg_stat_activity, or is in pg_prepared_xacts"

// checkRetention stands in for max_slot_wal_keep_size, where that is unlimited.
func (r *reader) checkRetention(ctx context.Context, is settings) error {
	if !is.unlimited() {
		return nil
	}
	kept, err := queryOne[struct{ TooMuch bool }](ctx, r.server, `SELECT true FROM pg_replication_slots
		WHERE slot_name = $1 AND pg_current_wal_lsn() - restart_lsn > 2 * pg_size_bytes(current_setting('max_wal_size'))`, r.reading)
	if err != nil || !kept.TooMuch {
		return err
	}
	return fmt.Errorf("%w: the slot keeps over twice max_wal_size of log: %s; or set max_slot_wal_keep_size to what the disk can spare", errPositionLost, endOldest)
}

// attendNewSlot stands in for the reader while the server makes its slot, which can take as long as the oldest
// transaction. It has the connection for queries until stop, which returns why it has dropped the slot, if it has.
func (r *reader) attendNewSlot(ctx context.Context) (stop func() error) {
	slow := min(2*r.Lease, time.Second)
	waiting, cancel := context.WithCancel(ctx)
	var attending sync.WaitGroup
	var failure error
	attending.Go(func() {
		if !retry.Sleep(waiting, slow) {
			return
		}
		r.Logger.WarnContext(ctx, "tiercache: postgres follower's new slot waits for open transactions, "+
			"and until they end it clears its caches that have a loader every few seconds", "slot", r.reading, "remedy", endOldest)
		for waiting.Err() == nil && failure == nil {
			r.term.DoubtTables(waiting)
			if failure = r.guardDatabase(ctx); failure == nil { // not with waiting, whose end would close the connection
				retry.Sleep(waiting, change.ClearEvery)
			}
		}
		if failure != nil {
			r.abandonSlot(ctx)
		}
	})
	return func() error {
		cancel()
		attending.Wait()
		return failure
	}
}

func (r *reader) guardDatabase(ctx context.Context) error {
	settings, _, err := r.inspect(ctx)
	if err != nil {
		return err
	}
	return r.checkRetention(ctx, settings)
}

// abandonSlot ends the process that is making the slot. While that waits, it does not notice that its client has gone.
func (r *reader) abandonSlot(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = r.withServer(ctx, func(s server) error { // else its lock_timeout ends the wait
		return s.exec(ctx, "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = $1 AND active_pid = $2", r.reading, r.sender)
	})
}
