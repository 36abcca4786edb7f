package binlog

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/tiercache/tiercache/invalidation/internal/change"
)

// layout is a table's columns by their names in lower case. By default the log has neither names
// nor signs, so they come from the table as it is now. Rows older than a change of layout may be
// misread; the statement that changed it comes later in the log, and clears the cache.
type layout map[string]*column

type column struct {
	change.ColumnType
	index    int
	bits     int // of an unsigned integer
	charset  string
	dataType string
}

var integerBits = map[string]int{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}

func (s server) layout(t change.Table) (layout, error) {
	rows, err := s.query(`SELECT COLUMN_NAME, ORDINAL_POSITION, DATA_TYPE, COLUMN_TYPE, CHARACTER_SET_NAME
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
		c := &column{ColumnType: change.ParseColumnType(row[3]), index: ordinal - 1, dataType: row[2], charset: row[4]}
		if strings.Contains(row[3], "unsigned") {
			c.bits = integerBits[c.dataType]
		}
		if c.dataType == "uuid" { // MariaDB logs it as BINARY(16)
			c.ColumnType = change.ParseColumnType("binary(16)")
		}
		columns[strings.ToLower(row[0])] = c
	}
	return columns, nil
}

// row reads the images of e with the given numbers: each column from the first that has it.
func (l layout) row(e *replication.RowsEvent, images ...int) change.Row {
	return func(name string) (change.Value, error) {
		c := l[name]
		if c == nil || c.index >= len(e.Rows[images[0]]) {
			return change.Value{}, errors.New("not in the table as it was logged, or hidden from the user")
		}
		for _, i := range images {
			if !slices.Contains(e.SkippedColumns[i], c.index) {
				return c.value(e.Rows[i][c.index])
			}
		}
		return change.Value{}, errors.New("left out of the log: set binlog_row_image=FULL")
	}
}

func (c *column) value(logged any) (change.Value, error) {
	switch v := logged.(type) {
	case nil:
		return change.Value{Null: true}, nil
	case string:
		return c.text(v)
	case []byte:
		return c.text(string(v))
	case int8:
		return c.integer(int64(v)), nil
	case int16:
		return c.integer(int64(v)), nil
	case int32:
		return c.integer(int64(v)), nil
	case int64:
		return c.integer(v), nil
	}
	return change.Value{Text: fmt.Sprint(logged)}, nil
}

func (c *column) integer(n int64) change.Value {
	if c.bits > 0 {
		unused := 64 - c.bits
		return change.Value{Text: strconv.FormatUint(uint64(n)<<unused>>unused, 10)}
	}
	return c.Restore(strconv.FormatInt(n, 10))
}

func (c *column) text(logged string) (change.Value, error) {
	wide := c.charset == "ucs2" || strings.HasPrefix(c.charset, "utf16") || c.charset == "utf32"
	ascii := !strings.ContainsFunc(logged, func(r rune) bool { return r >= utf8.RuneSelf })
	if c.charset != "" && !strings.HasPrefix(c.charset, "utf8") && (wide || !ascii) {
		return change.Value{}, fmt.Errorf("logged in %s: convert the column to utf8mb4", c.charset)
	}
	v := c.Restore(strings.Clone(logged)) // a key must not keep its whole event in memory
	if c.dataType == "uuid" && len(v.Text) == 16 {
		b := v.Text
		v.Text = fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
	}
	return v, nil
}
