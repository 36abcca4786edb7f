package binlog

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tiercache/tiercache/invalidation/internal/column"
)

type field struct {
	column.MySQLType
	index              int
	charset, collation string
}

var integerBits = map[string]int{"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}

// ignoresCase goes by the suffix that both servers give to such collations.
func (c *field) ignoresCase() bool { return strings.HasSuffix(c.collation, "_ci") }

func (c *field) value(logged any) (column.Value, error) {
	switch v := logged.(type) {
	case nil:
		return column.Value{Null: true}, nil
	case string:
		return c.text(v)
	case []byte:
		return c.text(string(v))
	case int8:
		return c.integer(int64(v))
	case int16:
		return c.integer(int64(v))
	case int32:
		return c.integer(int64(v))
	case int64:
		return c.integer(v)
	}
	return c.Restore(fmt.Sprint(logged))
}

// integer undoes the sign that the library gives to a number whose column has none.
func (c *field) integer(n int64) (column.Value, error) {
	switch {
	case c.Unsigned:
		unused := 64 - integerBits[c.Name]
		return c.Restore(strconv.FormatUint(uint64(n)<<unused>>unused, 10))
	case c.Name == "bit" || c.Name == "set":
		return c.Restore(strconv.FormatUint(uint64(n), 10))
	}
	return c.Restore(strconv.FormatInt(n, 10))
}

func (c *field) text(logged string) (column.Value, error) {
	wide := c.charset == "ucs2" || strings.HasPrefix(c.charset, "utf16") || c.charset == "utf32"
	ascii := !strings.ContainsFunc(logged, func(r rune) bool { return r >= utf8.RuneSelf })
	if c.charset != "" && !strings.HasPrefix(c.charset, "utf8") && (wide || !ascii) {
		return column.Value{}, fmt.Errorf("logged in %s: convert the column to utf8mb4", c.charset)
	}
	return c.Restore(strings.Clone(logged)) // a key must not keep its whole event in memory
}
