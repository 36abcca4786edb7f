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
	"github.com/tiercache/tiercache/invalidation/internal/column"
	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

// maxPrepared bounds the XA transactions remembered. Forgetting one costs a wider clear.
const maxPrepared = 10_000

type tables map[change.Table]struct{}

// pingEvery keeps the connection for queries from being closed as idle.
const pingEvery = 10 * time.Second

// reader turns the events of one connection into invalidations, and tracks where it could resume.
type reader struct {
	server
	rules  *change.Rules
	events *replication.BinlogStreamer
	queue  *follow.Queue[transaction, position]

	at            position // the last one between transactions
	transaction   transaction
	madeAt        time.Time
	inTransaction bool
	pingAt        time.Time
	// rotating lasts until MariaDB logs that it is done with the former file. Logging that moves its
	// snapshot position, also past a commit that is still hidden.
	rotating bool

	layouts  map[change.Table]layout
	touched  tables            // by this transaction
	prepared map[string]tables // by XA id
}

func newReader(rules *change.Rules, s server, events *replication.BinlogStreamer, queue *follow.Queue[transaction, position], from position) *reader {
	return &reader{
		server: s, rules: rules, events: events, queue: queue, at: from,
		layouts: map[change.Table]layout{}, touched: tables{}, prepared: map[string]tables{},
	}
}

func (r *reader) Next(ctx context.Context) (*replication.BinlogEvent, error) {
	event, err := r.events.GetEvent(ctx)
	if err != nil && ctx.Err() == nil {
		err = streamFailure(err)
	}
	return event, err
}

func (r *reader) Read(_ context.Context, event *replication.BinlogEvent) error {
	if now := time.Now(); now.After(r.pingAt) {
		r.pingAt = now.Add(pingEvery)
		if err := r.conn.Ping(); err != nil {
			return err
		}
	}
	return r.read(event)
}

// Mark notes where the log ends now.
func (r *reader) Mark(context.Context) (passed func() bool, err error) {
	status, err := r.status()
	end := mysql.Position{Name: status.end.File, Pos: status.end.Offset}
	return func() bool { return mysql.Position{Name: r.at.File, Pos: r.at.Offset}.Compare(end) >= 0 }, err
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
	case *replication.RowsEvent:
		return r.rows(e)
	case *replication.QueryEvent:
		r.statement(string(e.Schema), string(e.Query))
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

func (r *reader) statement(database, sql string) {
	if xa, ok := strings.CutPrefix(sql, "XA "); ok {
		r.xa(xa)
		return
	}
	switch sql {
	case "BEGIN":
		r.inTransaction = true
	case "COMMIT", "ROLLBACK":
		r.inTransaction = false
	default:
		r.queue.Batch().Statement(database, sql, change.Replaces|change.Writes|change.Reorders)
		if !strings.HasPrefix(sql, "SAVEPOINT ") && !strings.HasPrefix(sql, "ROLLBACK TO ") {
			clear(r.layouts)
		}
	}
}

// xa clears at an XA COMMIT. The rows were logged at PREPARE, and may have been cached since.
func (r *reader) xa(command string) {
	verb, id, _ := strings.Cut(command, " ")
	switch verb {
	case "START":
		r.inTransaction = true
	case "END":
		if len(r.prepared) >= maxPrepared {
			clear(r.prepared)
		}
		r.prepared[id], r.touched = r.touched, tables{}
	case "COMMIT":
		if r.flavor() == mysql.MariaDBFlavor { // it moves its snapshot position before the engine commits this
			r.transaction.unsure = true
			r.queue.Begin(r.transaction, r.madeAt)
		}
		touched, known := r.prepared[id]
		if !known {
			r.queue.Batch().DoubtTables(change.Prepared)
		}
		for table := range touched {
			r.queue.Batch().DoubtTable(table, change.Prepared)
		}
		delete(r.prepared, id)
	case "ROLLBACK":
		delete(r.prepared, id)
	}
}

func tableOf(e *replication.RowsEvent) change.Table {
	return change.Table{Database: string(e.Table.Schema), Name: string(e.Table.Table)}
}

func undecodable(string) (column.Value, error) {
	return column.Value{}, errors.New("the table has a type of column that cannot be decoded")
}

func (r *reader) rows(e *replication.RowsEvent) (err error) {
	table := tableOf(e)
	if !r.rules.Watches(table) {
		return nil
	}
	r.touched[table] = struct{}{}
	if e.Rows == nil {
		r.queue.Row(table, undecodable)
		return nil
	}
	columns := r.layouts[table]
	if columns == nil {
		if columns, err = r.layout(table); err != nil {
			return err
		}
		r.layouts[table] = columns
	}
	if e.ColumnBitmap2 == nil {
		for i := range e.Rows {
			r.queue.Row(table, columns.image(e, i))
		}
		return nil
	}
	// Updates come as pairs of images, and a minimal second one has only what changed.
	for i := 0; i+1 < len(e.Rows); i += 2 {
		r.queue.Row(table, columns.image(e, i), columns.image(e, i+1, i))
	}
	return nil
}
