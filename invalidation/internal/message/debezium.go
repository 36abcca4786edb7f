package message

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/column"
)

// debezium is a change event or a schema change event.
type debezium struct {
	Op     string `json:"op"`
	Before object `json:"before"`
	After  object `json:"after"`
	Source struct {
		Connector string `json:"connector"`
		Made      millis `json:"ts_ms"`
		DB        string `json:"db"`
		Schema    string `json:"schema"`
		Table     string `json:"table"`
	} `json:"source"`
	DDL          string          `json:"ddl"`
	DatabaseName string          `json:"databaseName"`
	TableChanges json.RawMessage `json:"tableChanges"`
}

// isDebeziumNotice recognises heartbeats and the marks around a transaction.
func isDebeziumNotice(m object) bool {
	return len(m) == 1 && m.has("ts_ms") || m.has("status") && m.has("event_count")
}

func readDebezium(b *change.Batch, data []byte, rawSchema json.RawMessage) error {
	var m debezium
	if err := decode(data, &m); err != nil {
		return fmt.Errorf("not Debezium's envelope: %w", err)
	}
	op := strings.ToLower(strings.TrimSpace(m.Op))
	table := change.Table{
		Database: strings.TrimSpace(m.Source.DB), Schema: strings.TrimSpace(m.Source.Schema), Name: strings.TrimSpace(m.Source.Table),
	}
	switch {
	case op == "" && (m.DDL != "" || m.TableChanges != nil):
		b.Statement(cmp.Or(m.Source.Schema, m.DatabaseName, m.Source.DB), m.DDL, change.Replaces)
		return nil
	case op == "m": // a note in PostgreSQL's log
		return nil
	case table.Name == "":
		return errors.New(`a Debezium event needs "source" with its "table": send the whole envelope`)
	case !b.Watches(table):
		return nil
	case op == "t":
		b.Truncate(table)
		return nil
	case op != "c" && op != "u" && op != "d" && op != "r":
		return fmt.Errorf("unknown Debezium op %.40q: want c, u, d, r or t", m.Op)
	case m.Before == nil && m.After == nil:
		return errors.New(`a Debezium event needs "before" or "after": have the database log the row's key`)
	}
	var schema connectSchema
	if rawSchema != nil {
		if err := decode(rawSchema, &schema); err != nil {
			return fmt.Errorf("schema: %w", err)
		}
	}
	var images []change.Image
	if m.Before != nil {
		images = append(images, m.image(schema.field("before"), m.Before))
	}
	if m.After != nil {
		images = append(images, m.image(schema.field("after"), m.After, m.Before))
	}
	if op == "r" { // its rows are as old as the snapshot, and none is late
		return b.SnapshotRow(table, images...)
	}
	b.MadeAt(m.Source.Made.Time)
	if op == "u" {
		return b.Update(table, m.changed, images...)
	}
	return b.Row(table, images...)
}

// changed compares the rows as they were sent, so a value that is only spelt differently counts as changed.
func (m *debezium) changed() (columns []string, known bool) {
	for name, after := range m.After {
		if before, _ := m.Before.find(name); !bytes.Equal(before, after) && !unavailable.Match(after) {
			columns = append(columns, strings.ToLower(name))
		}
	}
	return columns, m.Before != nil && m.After != nil
}

var (
	errNotInIdentity = errors.New("the deleted row has it empty, as it would if the column were not logged: " +
		"if it is outside the primary key, set REPLICA IDENTITY FULL on the table")

	// unavailable stands for a large value that did not change, as text and as bytes.
	unavailable = regexp.MustCompile(`^"(__debezium_unavailable_value|X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==)"$`)
	// filler is what Debezium writes, for each type, in a column that was not logged.
	filler = regexp.MustCompile(`^(null|false|"?0?(\.0+)?"?|"AA=="|"[0-]{36}"|"(1970-01-01)?T?(00:00:00)?(\.0+)?Z"|\{.*"AA==".*\})$`)
)

// image reads each column from the first of rows that has it.
func (m *debezium) image(schema connectSchema, rows ...object) change.Image {
	fromPostgres := strings.EqualFold(strings.TrimSpace(m.Source.Connector), "postgresql")
	return func(name string) (column.Value, error) {
		for _, row := range rows {
			raw, ok := row.find(name)
			if !ok || unavailable.Match(raw) {
				continue
			}
			field := schema.field(name)
			// Of a deleted row PostgreSQL logs only the replica identity, and the event does not say what that is.
			if fromPostgres && m.After == nil && (filler.Match(raw) || bytes.Equal(raw, field.Default)) {
				return column.Value{}, errNotInIdentity
			}
			return field.read(raw, fromPostgres)
		}
		return column.Value{}, errNoColumn
	}
}
