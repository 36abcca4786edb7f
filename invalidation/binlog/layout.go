package binlog

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/column"
)

// layout is a table's columns by their names in lower case. By default the log has neither names
// nor signs, so they come from the table as it is now.
type layout map[string]*field

func (s server) layout(t change.Table) (layout, error) {
	rows, err := s.query(`SELECT COLUMN_NAME, ORDINAL_POSITION, COLUMN_TYPE, CHARACTER_SET_NAME, COLLATION_NAME
		FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?`, t.Database, t.Name)
	if err != nil {
		return nil, err
	}
	columns := layout{}
	for _, row := range rows {
		ordinal, err := strconv.Atoi(row[1])
		if err != nil {
			return nil, err
		}
		columns[strings.ToLower(row[0])] = &field{MySQLType: column.ParseMySQLType(row[2]), index: ordinal - 1, charset: row[3], collation: row[4]}
	}
	return columns, nil
}

// loggedTypes has the SQL types for which the log gives each code. Other codes, such as that of a compressed column, prove nothing.
var loggedTypes = map[byte][]string{
	mysql.MYSQL_TYPE_TINY: {"tinyint"}, mysql.MYSQL_TYPE_SHORT: {"smallint"}, mysql.MYSQL_TYPE_INT24: {"mediumint"},
	mysql.MYSQL_TYPE_LONG: {"int"}, mysql.MYSQL_TYPE_LONGLONG: {"bigint"}, mysql.MYSQL_TYPE_NEWDECIMAL: {"decimal"},
	mysql.MYSQL_TYPE_FLOAT: {"float"}, mysql.MYSQL_TYPE_DOUBLE: {"double"}, mysql.MYSQL_TYPE_BIT: {"bit"},
	mysql.MYSQL_TYPE_YEAR: {"year"}, mysql.MYSQL_TYPE_DATE: {"date"}, mysql.MYSQL_TYPE_TIME2: {"time"},
	mysql.MYSQL_TYPE_DATETIME2: {"datetime"}, mysql.MYSQL_TYPE_TIMESTAMP2: {"timestamp"},
	mysql.MYSQL_TYPE_VARCHAR: {"varchar", "varbinary"}, mysql.MYSQL_TYPE_STRING: {"char", "binary", "enum", "set"},
	mysql.MYSQL_TYPE_BLOB: {"tinytext", "text", "mediumtext", "longtext", "tinyblob", "blob", "mediumblob", "longblob"},
}

// contradicts reports whether a column of this type cannot have been logged with that code.
func (c *field) contradicts(code byte) bool {
	has := func(names []string) bool { return slices.Contains(names, c.Name) }
	names, known := loggedTypes[code]
	return known && !has(names) && slices.ContainsFunc(slices.Collect(maps.Values(loggedTypes)), has)
}

// fitted returns the columns that can be found in rows of the logged table, and whether that is all. It is not
// if the table has changed since. A log with more columns proves nothing: some are hidden from every user.
func (l layout) fitted(logged *replication.TableMapEvent) (found layout, all bool) {
	found = layout{}
	if names := logged.ColumnNameString(); len(names) > 0 { // binlog_row_metadata=FULL
		for i, name := range names {
			if c := l[strings.ToLower(name)]; c != nil && !c.contradicts(logged.ColumnType[i]) {
				moved := *c
				moved.index, found[strings.ToLower(name)] = i, &moved
			}
		}
		return found, true // a key column that is left out makes its rows unreadable
	}
	for _, name := range l.inOrder() {
		c := l[name]
		if c.index >= len(logged.ColumnType) || c.contradicts(logged.ColumnType[c.index]) {
			return found, false
		}
		found[name] = c
	}
	return found, true
}

func (l layout) inOrder() []string {
	return slices.SortedFunc(maps.Keys(l), func(a, b string) int { return cmp.Compare(l[a].index, l[b].index) })
}

// extends reports whether l has every column of former, in its place and with its type.
func (l layout) extends(former layout) bool {
	for name, was := range former {
		if c := l[name]; c == nil || c.index != was.index || c.Name != was.Name {
			return false
		}
	}
	return true
}

// image reads the images of e with the given numbers: each column from the first that has it.
func (l layout) image(e *replication.RowsEvent, images ...int) change.Image {
	return func(name string) (column.Value, error) {
		c := l[name]
		if c == nil || c.index >= len(e.Rows[images[0]]) {
			return column.Value{}, errors.New("not in the table as it was logged, or hidden from the user")
		}
		for _, i := range images {
			if !slices.Contains(e.SkippedColumns[i], c.index) {
				return c.value(e.Rows[i][c.index])
			}
		}
		return column.Value{}, errors.New("left out of the log: set binlog_row_image=FULL")
	}
}

// changed returns the columns that may differ between image i of an update and the next. A minimal
// second image has only those that were set. One without a name is "", which no rule ignores.
func (l layout) changed(e *replication.RowsEvent, i int) (names []string) {
	for index, after := range e.Rows[i+1] {
		if slices.Contains(e.SkippedColumns[i+1], index) {
			continue
		}
		if slices.Contains(e.SkippedColumns[i], index) || !same(e.Rows[i][index], after) {
			names = append(names, l.nameAt(index))
		}
	}
	return names
}

func (l layout) nameAt(index int) string {
	for name, c := range l {
		if c.index == index {
			return name
		}
	}
	return ""
}

// same compares two decoded values. A partial update of JSON is a pointer, and so differs from any.
func same(a, b any) bool {
	if first, isBytes := a.([]byte); isBytes {
		second, isBytes := b.([]byte)
		return isBytes && bytes.Equal(first, second)
	}
	return a == b
}
