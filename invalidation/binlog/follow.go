package binlog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/retry"
)

const (
	// settle passes between reading a change and invalidating it. The server sends a transaction
	// just before it becomes visible, and a load in between would cache the old row again.
	settle = 10 * time.Millisecond
	// A batch ends when the log has been quiet for settle, or at one of these.
	batchTime = 50 * time.Millisecond
	batchKeys = 5000

	applyAttempts = 4
)

// errPositionLost means that the log cannot be read from where the follower stands.
var errPositionLost = errors.New("position lost")

// follow reads the log from the term's position, or from its end if that position is no good.
func (f *follower) follow(ctx context.Context, t *term) error {
	err := fmt.Errorf("%w: Redis has none", errPositionLost)
	if t.applied.Load().File != "" {
		err = f.tail(ctx, t, false)
	}
	if errors.Is(err, errPositionLost) && ctx.Err() == nil {
		f.Logger.WarnContext(ctx, "tiercache: binlog follower starts from the end of the log and clears its caches", "reason", err)
		err = f.tail(ctx, t, true)
	}
	return err
}

func (f *follower) tail(ctx context.Context, t *term, fromEnd bool) error {
	r := newReader(f, *t.applied.Load())
	var flavor string
	err := f.withServer(ctx, func(s server) error {
		status, err := s.checkSettings()
		if flavor = s.flavor(); fromEnd {
			// The clear comes after the end was noted, so nothing falls between the two.
			r.at = status.end
			r.batch.ClearTables()
		}
		return err
	})
	if err != nil {
		return err
	}

	events, hangUp, err := f.openLog(ctx, flavor, r.at)
	defer hangUp()
	if err != nil {
		return err
	}
	for first := true; ; first = false {
		if err := r.gather(ctx, events); err != nil {
			return err
		}
		if err := f.apply(ctx, r.batch); err != nil {
			return err
		}
		if safe := r.safe; safe.File != "" {
			t.applied.Store(&safe)
			f.following.Worked(ctx)
		}
		if first {
			f.Logger.InfoContext(ctx, "tiercache: binlog follower is active", "file", r.at.File, "offset", r.at.Offset)
		}
	}
}

// openLog asks the server for its log. Call hangUp even after an error.
func (f *follower) openLog(ctx context.Context, flavor string, from position) (events *replication.BinlogStreamer, hangUp func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	syncer := f.newSyncer(ctx, flavor)
	events, err = syncer.StartSync(mysql.Position{Name: from.File, Pos: from.Offset})
	return events, func() {
		cancel() // first, or Close would KILL by an id that a restarted server has given to another
		syncer.Close()
	}, explain(err)
}

func (f *follower) newSyncer(ctx context.Context, flavor string) *replication.BinlogSyncer {
	return replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		// The server drops a replica when another comes with its id, so keep clear of the usual ones.
		ServerID: 1<<31 | rand.Uint32(),
		Flavor:   flavor, Host: f.Addr, User: f.User, Password: f.Password, TLSConfig: f.TLS,
		Dialer: dialer(ctx), HeartbeatPeriod: time.Second, ReadTimeout: patience,
		DisableRetrySync: true, // it would resume in the middle of a transaction
		VerifyChecksum:   true, EventCacheCount: 256, TimestampStringLocation: time.UTC,
		Logger: slog.New(slog.DiscardHandler),
		RowsEventDecodeFunc: func(e *replication.RowsEvent, data []byte) error {
			at, err := e.DecodeHeader(data)
			if err == nil && f.rules.Watches(tableOf(e)) && e.DecodeData(at, data) != nil {
				e.Rows = nil // costs this table's caches, not the position
			}
			return err
		},
	})
}

// gather waits for an event, and reads on until the batch is due.
func (r *reader) gather(ctx context.Context, events *replication.BinlogStreamer) error {
	event, err := events.GetEvent(ctx)
	for due := time.Now().Add(batchTime); err == nil; {
		if err := r.read(ctx, event); err != nil {
			return err
		}
		if r.batch.Len() >= batchKeys || time.Now().After(due) {
			retry.Sleep(ctx, settle)
			return ctx.Err()
		}
		quiet, cancel := context.WithTimeout(ctx, settle)
		event, err = events.GetEvent(quiet)
		cancel()
		if err != nil && errors.Is(err, quiet.Err()) {
			return ctx.Err()
		}
	}
	return streamFailure(err)
}

// streamFailure tells a log that cannot be read from a link or a server that failed.
func streamFailure(err error) error {
	if undecodable, ok := errors.AsType[*replication.EventError](err); ok { // its text holds the rows
		return fmt.Errorf("%w: cannot decode a %s", errPositionLost, undecodable.Header.EventType)
	}
	_, fromServer := errors.AsType[*mysql.MyError](err)
	if errors.Is(err, mysql.ErrBadConn) || fromServer && !hasCode(err, mysql.ER_MASTER_FATAL_ERROR_READING_BINLOG) {
		return explain(err)
	}
	return fmt.Errorf("%w: %w", errPositionLost, err)
}

// apply tries a few times, so that one slow round trip does not restart a long transaction.
func (f *follower) apply(ctx context.Context, batch *change.Batch) error {
	for attempt := 1; ; attempt++ {
		err := batch.Apply(ctx)
		if err == nil || attempt == applyAttempts || !retry.Sleep(ctx, retry.Pause) {
			return err
		}
	}
}
