package binlog

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/tiercache/tiercache/invalidation/internal/change"
)

// maxPrepared bounds the XA transactions remembered. Forgetting one costs a wider clear.
const maxPrepared = 10_000

type tables map[change.Table]struct{}

// reader turns the events of one connection into a batch, and tracks where it could resume.
type reader struct {
	*follower
	batch *change.Batch

	at            position // of the last event
	safe          position // the last one between transactions; zero until the file is recognised
	inTransaction bool

	layouts  map[change.Table]layout
	warned   tables
	touched  tables            // by this transaction
	prepared map[string]tables // by XA id
}

func newReader(f *follower, from position) *reader {
	return &reader{
		follower: f, batch: f.rules.NewBatch(), at: from,
		layouts: map[change.Table]layout{}, warned: tables{}, touched: tables{}, prepared: map[string]tables{},
	}
}

func (r *reader) read(ctx context.Context, event *replication.BinlogEvent) error {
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
		r.safe = r.at
	case *replication.MariadbGTIDEvent:
		r.inTransaction = !e.IsStandalone()
	case *replication.RowsEvent:
		return r.rows(ctx, e)
	case *replication.QueryEvent:
		r.statement(string(e.Schema), string(e.Query))
		if !r.inTransaction {
			r.commit(header)
		}
	case *replication.XIDEvent:
		r.commit(header)
	case *replication.TransactionPayloadEvent: // MySQL's compressed transaction
		for _, inner := range e.Events {
			if err := r.read(ctx, inner); err != nil {
				return err
			}
		}
	case *replication.ExecuteLoadQueryEvent: // LOAD DATA as a statement, whose text the library drops
		r.batch.ClearTables()
	default:
		if header.EventType == replication.INCIDENT_EVENT { // the server failed to log something
			r.batch.ClearTables()
		}
		if header.EventType == replication.XA_PREPARE_LOG_EVENT {
			r.commit(header)
		}
	}
	return nil
}

func (r *reader) commit(header *replication.EventHeader) {
	r.inTransaction = false
	clear(r.touched)
	if header.LogPos > 0 {
		r.at.Offset = header.LogPos
		r.safe = r.at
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
		r.batch.Statement(database, sql, change.Replaces|change.Writes|change.Reorders)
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
		touched, known := r.prepared[id]
		if !known {
			r.batch.ClearTables()
		}
		for table := range touched {
			r.batch.ClearTable(table)
		}
		delete(r.prepared, id)
	case "ROLLBACK":
		delete(r.prepared, id)
	}
}

func tableOf(e *replication.RowsEvent) change.Table {
	return change.Table{Database: string(e.Table.Schema), Name: string(e.Table.Table)}
}

func (r *reader) rows(ctx context.Context, e *replication.RowsEvent) error {
	table := tableOf(e)
	if !r.rules.Watches(table) {
		return nil
	}
	r.touched[table] = struct{}{}
	if e.Rows == nil {
		r.batch.ClearTable(table)
		r.warn(ctx, table, errors.New("the table has a type of column that cannot be decoded"))
		return nil
	}
	columns, err := r.layoutOf(ctx, table)
	if err != nil {
		return err
	}
	// Updates come as pairs of images, and a minimal second one has only what changed.
	pairs := e.ColumnBitmap2 != nil
	for i := range e.Rows {
		row := columns.row(e, i)
		if pairs && i%2 == 1 {
			row = columns.row(e, i, i-1)
		}
		if err := r.batch.RowOrClear(table, row); err != nil {
			r.warn(ctx, table, err)
		}
	}
	return nil
}

func (r *reader) layoutOf(ctx context.Context, table change.Table) (columns layout, err error) {
	if columns = r.layouts[table]; columns == nil {
		err = r.withServer(ctx, func(s server) error {
			columns, err = s.layout(table)
			return err
		})
		r.layouts[table] = columns
	}
	return columns, err
}

func (r *reader) warn(ctx context.Context, table change.Table, reason error) {
	if _, done := r.warned[table]; !done {
		r.warned[table] = struct{}{}
		r.Logger.WarnContext(ctx, "tiercache: binlog follower clears a whole cache for each row whose key it cannot read",
			"table", table.String(), "reason", reason)
	}
}
