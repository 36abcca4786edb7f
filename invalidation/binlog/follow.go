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
	// Lost is set, and nothing else, once the log is known to lack changes.
	Lost bool `json:"lost,omitempty"`
}

func (p position) inLog() mysql.Position { return mysql.Position{Name: p.File, Pos: p.Offset} }

type origin struct {
	Server  uint32 `json:"server"`
	Created uint32 `json:"created"`
}

// errPositionLost means that the log cannot be read from where the follower stands.
var errPositionLost = errors.New("position lost")

// start is where a term begins, and which of its rules have not been served up to there.
type start struct {
	position
	unserved []change.Rule
}

// Follow reads the log from the term's position or that of former rules, or from its end if that position is no good.
func (d *database) Follow(ctx context.Context, term *follow.Term[position]) error {
	from := start{position: term.Saved()}
	if from.position == (position{}) {
		former, err := term.Predecessor(ctx)
		if err != nil {
			return err
		}
		if former != nil {
			from = start{former.Position, former.New}
		}
	}
	err := fmt.Errorf("%w: none is stored", errPositionLost)
	if from.File != "" {
		err = d.withServer(ctx, func(s server) error { return d.tail(ctx, s, term, from) })
	}
	if errors.Is(err, errPositionLost) && ctx.Err() == nil {
		reason := err
		err = d.withServer(ctx, func(s server) error {
			if _, err := s.checkSettings(); err != nil { // or it would warn at every attempt
				return err
			}
			d.Logger.WarnContext(ctx, "tiercache: binlog follower starts from the end of the log and clears its caches that have a loader", "reason", reason)
			return d.tail(ctx, s, term, start{})
		})
	}
	if errors.Is(err, errSilentReplica) { // once that is mended, the log would go on as if nothing had been left out
		follow.NewQueue[transaction](term).Reached(position{Lost: true})
	}
	return err
}

// Retire has nothing to free: the server keeps no state for a reader of its log.
func (d *database) Retire(context.Context, follow.Former[position]) error { return nil }

// tail reads the log from a position, or from its end if that is zero.
func (d *database) tail(ctx context.Context, s server, term *follow.Term[position], from start) error {
	status, err := s.checkSettings()
	if err != nil {
		return err
	}
	catalog, err := newCatalog(s, d.Rules)
	if err != nil {
		return err
	}
	queue := follow.NewQueue[transaction](term)
	if queue.RepeatAfter, err = s.longestCommit(); err != nil {
		return err
	}
	// A clear comes after the position was noted, so nothing falls between the two. It waits for the commits
	// before that position, which nobody has waited for.
	end, unfinished, err := s.startAt(status.end)
	switch {
	case err != nil:
		return err
	case from.File == "":
		from.position = end
		queue.Add(unfinished).DoubtTables(change.Gap)
	case from.unserved != nil:
		unfinished.inside = from.inLog()
		queue.Add(unfinished).DoubtRules(from.unserved, change.Gap)
	}
	events, hangUp, err := d.openLog(ctx, s.flavor(), from.position)
	defer hangUp()
	if err != nil {
		return err
	}
	return follow.Pump(ctx, newReader(catalog, events, queue, from.position), queue)
}

// openLog asks the server for its log. Call hangUp even after an error.
func (d *database) openLog(ctx context.Context, flavor string, from position) (events *replication.BinlogStreamer, hangUp func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	syncer := d.newSyncer(ctx, flavor)
	events, err = syncer.StartSync(from.inLog())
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
		Dialer: dialer(ctx), HeartbeatPeriod: time.Second,
		DisableRetrySync: true, // it would resume in the middle of a transaction
		VerifyChecksum:   true, EventCacheCount: 256, TimestampStringLocation: time.UTC,
		Logger:              slog.New(slog.DiscardHandler),
		RowsEventDecodeFunc: d.decodeWatched,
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
