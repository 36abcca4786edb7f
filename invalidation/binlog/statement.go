package binlog

import (
	"regexp"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/tiercache/tiercache/invalidation/internal/change"
)

// maxPrepared bounds the XA transactions remembered. Forgetting one costs a wider clear.
const maxPrepared = 10_000

func (r *reader) statement(database, sql string) error {
	switch xa, isXA := strings.CutPrefix(sql, "XA "); {
	case isXA:
		r.xa(xa)
	case sql == "BEGIN":
		r.inTransaction = true
	case sql == "COMMIT", sql == "ROLLBACK":
		r.inTransaction = false
	default:
		return r.command(database, sql)
	}
	return nil
}

var addsForeignKey = regexp.MustCompile(`(?i)\breferences\b`)

// command reads DDL, or a write that was logged without its rows.
func (r *reader) command(database, sql string) error {
	if err := r.catalog.refresh(); err != nil {
		return err
	}
	r.queue.Batch().Statement(database, sql, change.Replaces|change.Reorders|change.Writes)
	for _, table := range change.Affected(database, sql, change.Writes) {
		r.doubtFamily(table, change.Unlogged)
	}
	r.catalog.stale = addsForeignKey.MatchString(sql)
	for _, table := range change.Affected(database, sql, change.Replaces|change.Reorders|change.Unlinks) {
		if !r.catalog.follows(table) {
			continue
		}
		// Tables are known only as they are now. So a parent's earlier rows may have been misread, and a key that
		// has been dropped may have cascaded unseen.
		if !r.catalog.ancestry.logged {
			r.doubtFamily(table, change.Altered)
		}
		r.catalog.forget(table)
	}
	return nil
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
