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
	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

// position is a place between two transactions, up to which everything has been invalidated.
type position struct {
	File   string `json:"file"`
	Offset uint32 `json:"offset"`
	// Origin tells the file from one of the same name on another server, or after RESET MASTER.
	Origin origin `json:"origin"`
}

type origin struct {
	Server  uint32 `json:"server"`
	Created uint32 `json:"created"`
}

// errPositionLost means that the log cannot be read from where the follower stands.
var errPositionLost = errors.New("position lost")

// Follow reads the log from the term's position, or from its end if that position is no good.
func (d *database) Follow(ctx context.Context, term *follow.Term[position]) error {
	err := fmt.Errorf("%w: Redis has none", errPositionLost)
	if from := term.Saved(); from.File != "" {
		err = d.withServer(ctx, func(s server) error { return d.tail(ctx, s, term, from) })
	}
	if errors.Is(err, errPositionLost) && ctx.Err() == nil {
		d.Logger.WarnContext(ctx, "tiercache: binlog follower starts from the end of the log and clears its caches that have a loader", "reason", err)
		err = d.withServer(ctx, func(s server) error { return d.tail(ctx, s, term, position{}) })
	}
	return err
}

// Retire has nothing to free: the server keeps no state for a reader of its log.
func (d *database) Retire(context.Context, follow.Former[position]) error { return nil }

// tail reads the log from a position, or from its end if that is zero.
func (d *database) tail(ctx context.Context, s server, term *follow.Term[position], from position) error {
	status, err := s.checkSettings()
	if err != nil {
		return err
	}
	queue := follow.NewQueue[transaction](term)
	if queue.RepeatAfter, err = s.longestCommit(); err != nil {
		return err
	}
	if from.File == "" {
		// The clear comes after the end was noted, so nothing falls between the two.
		var unfinished transaction
		if from, unfinished, err = s.startAt(status.end); err != nil {
			return err
		}
		queue.Add(unfinished).DoubtTables(change.Gap)
	}
	events, hangUp, err := d.openLog(ctx, s.flavor(), from)
	defer hangUp()
	if err != nil {
		return err
	}
	return follow.Pump(ctx, newReader(d.Rules, s, events, queue, from), queue)
}

// openLog asks the server for its log. Call hangUp even after an error.
func (d *database) openLog(ctx context.Context, flavor string, from position) (events *replication.BinlogStreamer, hangUp func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	syncer := d.newSyncer(ctx, flavor)
	events, err = syncer.StartSync(mysql.Position{Name: from.File, Pos: from.Offset})
	return events, func() {
		cancel() // first, or Close would KILL by an id that a restarted server has given to another
		syncer.Close()
	}, explain(err)
}

func (d *database) newSyncer(ctx context.Context, flavor string) *replication.BinlogSyncer {
	return replication.NewBinlogSyncer(replication.BinlogSyncerConfig{
		// The server drops a replica when another comes with its id, so keep clear of the usual ones.
		ServerID: 1<<31 | rand.Uint32(),
		Flavor:   flavor, Host: d.opts.Addr, User: d.opts.User, Password: d.opts.Password, TLSConfig: d.opts.TLS,
		Dialer: dialer(ctx), HeartbeatPeriod: time.Second, ReadTimeout: patience,
		DisableRetrySync: true, // it would resume in the middle of a transaction
		VerifyChecksum:   true, EventCacheCount: 256, TimestampStringLocation: time.UTC,
		Logger: slog.New(slog.DiscardHandler),
		RowsEventDecodeFunc: func(e *replication.RowsEvent, data []byte) error {
			at, err := e.DecodeHeader(data)
			if err == nil && d.Rules.Watches(tableOf(e)) && e.DecodeData(at, data) != nil {
				e.Rows = nil // costs this table's caches, not the position
			}
			return err
		},
	})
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
