package binlog

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

type tables map[change.Table]struct{}

// reader turns the events of one connection into invalidations, and tracks where it could resume.
type reader struct {
	server
	rules  *change.Rules
	events *replication.BinlogStreamer
	queue  *follow.Queue[transaction, position]
	progress

	wait    context.Context // Next's alone; one serves many events
	endWait context.CancelFunc

	at            position // the last one between transactions
	transaction   transaction
	madeAt        time.Time
	inTransaction bool
	// rotating lasts until MariaDB logs that it is done with the former file. Logging that moves its
	// snapshot position, also past a commit that is still hidden.
	rotating bool

	catalog  *catalog
	exposed  []change.Table    // the tables of this statement that descend from a hidden one
	touched  tables            // by this transaction
	prepared map[string]tables // by XA id
}

func newReader(catalog *catalog, events *replication.BinlogStreamer, queue *follow.Queue[transaction, position], from position) *reader {
	return &reader{
		server: catalog.server, rules: catalog.rules, events: events, queue: queue, at: from,
		catalog: catalog, touched: tables{}, prepared: map[string]tables{},
	}
}

// Next also returns nil once in a while, so that the reader looks around even if the server sends nothing.
func (r *reader) Next(ctx context.Context) (*replication.BinlogEvent, error) {
	if r.wait == nil {
		r.wait, r.endWait = context.WithTimeout(ctx, probeEvery)
	}
	event, err := r.events.GetEvent(r.wait)
	switch {
	case err == nil || ctx.Err() != nil:
		return event, err
	case errors.Is(err, context.DeadlineExceeded) && r.wait.Err() != nil:
		r.endWait()
		r.wait = nil
		return nil, nil
	}
	return nil, streamFailure(err)
}

func (r *reader) Read(_ context.Context, event *replication.BinlogEvent) error {
	if event != nil {
		if err := r.read(event); err != nil {
			return err
		}
		r.advance(event)
	}
	return r.lookAround()
}

func (r *reader) read(event *replication.BinlogEvent) error {
	header := event.Header
	switch e := event.Event.(type) {
	case *replication.RotateEvent:
		if next := string(e.NextLogName); next != r.at.File {
			r.at = position{File: next, Offset: uint32(e.Position)}
		}
	case *replication.FormatDescriptionEvent: // sent first, wherever in the file reading starts
		found := origin{Server: header.ServerID, Created: header.Timestamp}
		if r.at.Origin != (origin{}) && r.at.Origin != found {
			return fmt.Errorf("%w: %s is not the file that it was", errPositionLost, r.at.File)
		}
		r.at.Origin = found
		r.catalog.forgetIDs()
		r.queue.Reached(r.at)
	case *replication.MariadbBinlogCheckPointEvent: // names the oldest file with unfinished commits
		r.rotating = !strings.HasSuffix(string(e.Info), r.at.File)
	case *replication.MariadbGTIDEvent:
		r.inTransaction = !e.IsStandalone()
		r.begin(header, transaction{inside: mysql.Position{Name: r.at.File, Pos: header.LogPos}, unsure: r.rotating})
	case *replication.GTIDEvent:
		r.begin(header, numbered(e.GNO))
	case *replication.GtidTaggedLogEvent:
		r.begin(header, numbered(e.GNO))
	case *replication.TableMapEvent:
		return r.tableMap(e)
	case *replication.RowsEvent:
		r.rows(e)
	case *replication.QueryEvent:
		if err := r.statement(string(e.Schema), string(e.Query)); err != nil {
			return err
		}
		if !r.inTransaction {
			r.commit(header)
		}
	case *replication.XIDEvent:
		r.commit(header)
	case *replication.TransactionPayloadEvent: // MySQL's compressed transaction; the library gives its last event the outer position
		for _, inner := range e.Events {
			if err := r.read(inner); err != nil {
				return err
			}
		}
	case *replication.ExecuteLoadQueryEvent: // LOAD DATA as a statement, whose text the library drops
		r.queue.Batch().DoubtTables(change.Unlogged)
	default:
		if header.EventType == replication.INCIDENT_EVENT { // the server failed to log something
			r.queue.Batch().DoubtTables(change.Unlogged)
		}
		if header.EventType == replication.XA_PREPARE_LOG_EVENT {
			r.commit(header)
		}
	}
	return nil
}

func (r *reader) begin(header *replication.EventHeader, t transaction) {
	r.transaction, r.madeAt = t, time.Unix(int64(header.Timestamp), 0)
	r.queue.Begin(t, r.madeAt)
}

func (r *reader) commit(header *replication.EventHeader) {
	r.inTransaction = false
	clear(r.touched)
	if header.LogPos > 0 {
		r.at.Offset = header.LogPos
		r.queue.Reached(r.at)
	}
}
