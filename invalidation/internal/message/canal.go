package message

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/google/uuid"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/column"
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
	Made      millis            `json:"es"`

	types map[string]column.MySQLType // of the columns asked for so far
}

func readCanal(b *change.Batch, data []byte) error {
	m := canal{types: map[string]column.MySQLType{}}
	if err := decode(data, &m); err != nil {
		return fmt.Errorf("not Canal's flat message: %w", err)
	}
	table := change.Table{Database: strings.TrimSpace(m.Database), Name: strings.TrimSpace(m.Table)}
	b.MadeAt(m.Made.Time)
	switch kind := strings.ToUpper(strings.TrimSpace(m.Type)); {
	case kind == "INSERT" || kind == "UPDATE" || kind == "DELETE" || kind == "INIT": // INIT is a row of a first full copy
		if table.Name != "" && len(m.Data) > 0 {
			return m.rows(b, table, kind)
		}
		if m.SQL == "" && (table.Name == "" || b.Watches(table)) {
			return fmt.Errorf(`a Canal %s needs "table" and "data"`, kind)
		}
		b.Statement(m.Database, m.SQL, change.Writes) // a session that logged statements
		b.DoubtTable(table, change.Unlogged)
	case kind == "TRUNCATE":
		b.Statement(m.Database, m.SQL, change.Replaces)
		b.Truncate(table)
	case kind == "ERASE" || kind == "RENAME":
		b.Statement(m.Database, m.SQL, change.Replaces)
		b.DoubtTable(table, change.Altered)
	case kind == "XACOMMIT": // names no table; its rows came at the prepare, and may be cached again
		b.DoubtTables(change.Prepared)
	case kind == "XAROLLBACK":
	case m.IsDDL || kind == "QUERY": // DML under QUERY only annotates the rows that follow
		b.Statement(m.Database, m.SQL, change.Replaces)
	case b.Watches(table):
		return fmt.Errorf("unknown Canal type %.40q: want INSERT, UPDATE, DELETE, INIT or DDL", m.Type)
	}
	return nil
}

func (m *canal) rows(b *change.Batch, table change.Table, kind string) (err error) {
	for i, row := range m.Data {
		images := []change.Image{m.image(row)}
		if i < len(m.Old) {
			images = append(images, m.image(m.Old[i], row)) // old holds only what changed
		}
		switch kind {
		case "INIT":
			err = cmp.Or(err, b.SnapshotRow(table, images...))
		case "UPDATE":
			err = cmp.Or(err, b.Update(table, m.changed(i), images...))
		default:
			err = cmp.Or(err, b.Row(table, images...))
		}
	}
	return err
}

// changed gives the columns that an update changed in row i.
func (m *canal) changed(i int) change.Changed {
	return func() (columns []string, known bool) {
		if len(m.Old) != len(m.Data) || len(m.Old[i]) == 0 { // Canal leaves an empty one out, so the others may have moved up
			return nil, false
		}
		for name := range m.Old[i] {
			columns = append(columns, strings.ToLower(name))
		}
		return columns, true
	}
}

// image reads each column from the first of rows that has it.
func (m *canal) image(rows ...object) change.Image {
	return func(name string) (column.Value, error) {
		for _, row := range rows {
			if raw, ok := row.find(name); ok {
				v, err := scalar(raw)
				if err != nil || v.Null {
					return v, err
				}
				return canalValue(m.typeOf(name), v)
			}
		}
		return column.Value{}, errNoColumn
	}
}

func canalValue(t column.MySQLType, sent column.Value) (column.Value, error) {
	switch {
	case t.Name == "":
		return sent, nil
	case t.Binary():
		return t.Restore(fromLatin1(sent.Text))
	case t.Name == "timestamp":
		return column.Value{}, errors.New("a TIMESTAMP comes in the time zone of Canal's own process, which is not stated: use DATETIME")
	// Canal reads the bytes of MariaDB's own types as characters, which loses them. Other senders write text.
	case t.Name == "inet4" || t.Name == "inet6":
		return column.Address(sent.Text)
	case t.Name == "uuid":
		id, err := uuid.Parse(sent.Text)
		return column.Value{Text: id.String()}, err
	}
	v, err := t.Restore(sent.Text)
	v.Otherwise = cmp.Or(v.Otherwise, sent.Otherwise)
	return v, err
}

func (m *canal) typeOf(name string) column.MySQLType {
	t, known := m.types[name]
	if known {
		return t
	}
	for other, text := range m.MySQLType {
		if strings.EqualFold(other, name) {
			t = column.ParseMySQLType(text)
		}
	}
	m.types[name] = t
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
