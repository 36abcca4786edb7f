package binlog

import (
	"errors"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/column"
)

// Flags of a rows event.
const (
	endsStatement      = 1 << 0
	withoutForeignKeys = 1 << 1 // foreign_key_checks=0, under which nothing cascades
)

// encoded stands in an event's Rows until they are asked for.
type encoded struct {
	at   int
	data []byte
}

// decodeWatched runs ahead of the reader, and so cannot know the rules' ancestors. It leaves their rows, as those of
// every other table, for later.
func (d *database) decodeWatched(e *replication.RowsEvent, data []byte) error {
	at, err := e.DecodeHeader(data)
	if err == nil && (!d.Rules.Watches(tableOf(e.Table)) || e.DecodeData(at, data) != nil) {
		e.Rows = [][]any{{encoded{at, data}}}
	}
	return err
}

func decode(e *replication.RowsEvent) error {
	if len(e.Rows) == 1 && len(e.Rows[0]) == 1 {
		if rows, later := e.Rows[0][0].(encoded); later {
			return e.DecodeData(rows.at, rows.data)
		}
	}
	return nil
}

func undecodable(string) (column.Value, error) {
	return column.Value{}, errors.New("the table has a type of column that cannot be decoded")
}

// tableMap reads the event that names each table of a statement, before its rows.
func (r *reader) tableMap(logged *replication.TableMapEvent) error {
	if err := r.catalog.checkParent(logged, r.at.inLog()); err != nil {
		return err
	}
	altered, err := r.catalog.define(logged)
	if err != nil {
		return err
	}
	if altered {
		r.doubtFamily(tableOf(logged), change.Altered)
	}
	if table := tableOf(logged); r.catalog.ancestry.hasHidden(table) {
		r.exposed = append(r.exposed, table)
	}
	return nil
}

func (r *reader) rows(e *replication.RowsEvent) {
	table := tableOf(e.Table)
	mayCascade := e.Type() != replication.EnumRowsEventTypeInsert && e.Flags&withoutForeignKeys == 0
	isParent := mayCascade && r.catalog.ancestry.isParent(table)
	if isParent || r.rules.Watches(table) {
		r.followedRows(e, table, isParent)
	}
	// MariaDB names the tables that a statement's foreign keys can reach, which tells of an ancestor beyond a hidden one.
	for _, child := range r.exposed {
		if mayCascade && !r.catalog.ancestry.reaches(table, child) {
			r.doubtFamily(child, change.Unnamed)
		}
	}
	if e.Flags&endsStatement != 0 {
		r.exposed = nil
	}
}

func (r *reader) followedRows(e *replication.RowsEvent, table change.Table, isParent bool) {
	r.touched[table] = struct{}{}
	definition := r.catalog.tables[table]
	if definition == nil || decode(e) != nil { // costs this table's caches, not the position
		r.queue.Row(table, undecodable)
		if isParent {
			r.doubtFamily(table, change.Unread)
		}
		return
	}
	if !definition.fits {
		r.doubtFamily(table, change.Unread)
	}
	columns := definition.logged
	if e.ColumnBitmap2 == nil {
		for i := range e.Rows {
			image := columns.image(e, i)
			r.queue.Row(table, image)
			if isParent {
				r.cascade(cascade{table: table, deleted: true}, image)
			}
		}
		return
	}
	// Updates come as pairs of images, and a minimal second one has only what changed.
	for i := 0; i+1 < len(e.Rows); i += 2 {
		before, after := columns.image(e, i), columns.image(e, i+1, i)
		r.queue.Update(table, func() ([]string, bool) { return columns.changed(e, i), true }, before, after)
		if isParent {
			r.cascade(cascade{table: table, changed: columns.changed(e, i)}, before, after)
		}
	}
}

// cascade adds what the foreign keys have done for one logged row.
func (r *reader) cascade(logged cascade, images ...change.Image) {
	for _, c := range r.catalog.ancestry.cascadesOf(logged) {
		r.touched[c.table] = struct{}{}
		if c.deleted {
			r.queue.Row(c.table, c.images(images)...)
		} else {
			r.queue.Update(c.table, func() ([]string, bool) { return c.changed, true }, c.images(images)...)
		}
	}
}

// doubtFamily clears the caches of a table, and of those that its foreign keys can change.
func (r *reader) doubtFamily(t change.Table, why change.Doubt) {
	for _, table := range r.catalog.ancestry.family(t) {
		if r.rules.Watches(table) {
			r.touched[table] = struct{}{}
			r.queue.Batch().DoubtTable(table, why)
		}
	}
}
