package message

import (
	"cmp"
	"fmt"
	"strings"
	"unicode"

	"github.com/tiercache/tiercache/invalidation/internal/change"
)

// canal is Canal's flat message.
type canal struct {
	Database  string            `json:"database"`
	Table     string            `json:"table"`
	Type      string            `json:"type"`
	IsDDL     bool              `json:"isDdl"`
	SQL       string            `json:"sql"`
	Data      []object          `json:"data"`
	Old       []object          `json:"old"`
	MySQLType map[string]string `json:"mysqlType"`

	types map[string]canalType // of the columns asked for so far
}

type canalType struct {
	change.ColumnType
	binary bool
}

func readCanal(b *change.Batch, data []byte) error {
	m := canal{types: map[string]canalType{}}
	if err := decode(data, &m); err != nil {
		return fmt.Errorf("not Canal's flat message: %w", err)
	}
	table := change.Table{Database: strings.TrimSpace(m.Database), Name: strings.TrimSpace(m.Table)}
	switch kind := strings.ToUpper(strings.TrimSpace(m.Type)); {
	case kind == "INSERT" || kind == "UPDATE" || kind == "DELETE":
		if table.Name != "" && len(m.Data) > 0 {
			return m.rows(b, table)
		}
		if m.SQL == "" && (table.Name == "" || b.Watches(table)) {
			return fmt.Errorf(`a Canal %s needs "table" and "data"`, kind)
		}
		b.Statement(m.Database, m.SQL, change.Writes) // a session that logged statements
		b.ClearTable(table)
	case kind == "TRUNCATE" || kind == "ERASE" || kind == "RENAME":
		b.Statement(m.Database, m.SQL, change.Replaces)
		b.ClearTable(table)
	case m.IsDDL || kind == "QUERY": // DML under QUERY only annotates the rows that follow
		b.Statement(m.Database, m.SQL, change.Replaces)
	case b.Watches(table):
		return fmt.Errorf("unknown Canal type %.40q: want INSERT, UPDATE, DELETE or DDL", m.Type)
	}
	return nil
}

func (m *canal) rows(b *change.Batch, table change.Table) (err error) {
	for i, row := range m.Data {
		err = cmp.Or(err, b.Row(table, func(column string) (change.Value, error) { return m.value(row, column) }))
		if i >= len(m.Old) {
			continue
		}
		err = cmp.Or(err, b.Row(table, func(column string) (change.Value, error) {
			if m.Old[i].has(column) { // old holds only what changed
				return m.value(m.Old[i], column)
			}
			return m.value(row, column)
		}))
	}
	return err
}

func (m *canal) value(row object, column string) (change.Value, error) {
	v, _, err := row.column(column)
	if err != nil || v.Null {
		return v, err
	}
	t := m.typeOf(column)
	if t.binary {
		v.Text = fromLatin1(v.Text)
	}
	return t.Restore(v.Text), nil
}

func (m *canal) typeOf(column string) canalType {
	t, known := m.types[column]
	if known {
		return t
	}
	for name, text := range m.MySQLType {
		if strings.EqualFold(name, column) {
			base, _, _ := strings.Cut(strings.ToLower(text), "(")
			t = canalType{change.ParseColumnType(text), base == "binary" || base == "varbinary" || strings.HasSuffix(base, "blob")}
		}
	}
	m.types[column] = t
	return t
}

// fromLatin1 undoes Canal's spelling of bytes, one character for each.
func fromLatin1(text string) string {
	raw := make([]byte, 0, len(text))
	for _, r := range text {
		if r < 0 || r > unicode.MaxLatin1 {
			return text
		}
		raw = append(raw, byte(r))
	}
	return string(raw)
}
