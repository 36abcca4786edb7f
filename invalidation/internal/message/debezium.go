package message

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"github.com/tiercache/tiercache/invalidation/internal/change"
)

// debezium is a change event or a schema change event.
type debezium struct {
	Op     string `json:"op"`
	Before object `json:"before"`
	After  object `json:"after"`
	Source struct {
		DB     string `json:"db"`
		Schema string `json:"schema"`
		Table  string `json:"table"`
	} `json:"source"`
	DDL          string          `json:"ddl"`
	DatabaseName string          `json:"databaseName"`
	TableChanges json.RawMessage `json:"tableChanges"`
}

// connectSchema is Kafka Connect's description of a value.
type connectSchema struct {
	Field      string          `json:"field"`
	Type       string          `json:"type"`
	Name       string          `json:"name"`
	Fields     []connectSchema `json:"fields"`
	Parameters struct {
		Scale string `json:"scale"`
	} `json:"parameters"`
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
		b.ClearTable(table)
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
	var err error
	if m.Before != nil {
		err = b.Row(table, debeziumRow(m.Before, schema.field("before")))
	}
	if m.After != nil {
		err = cmp.Or(b.Row(table, debeziumRow(m.After, schema.field("after"))), err)
	}
	return err
}

func (s connectSchema) field(name string) connectSchema {
	for _, f := range s.Fields {
		if strings.EqualFold(f.Field, name) {
			return f
		}
	}
	return connectSchema{}
}

func debeziumRow(row object, schema connectSchema) change.Row {
	return func(column string) (change.Value, error) {
		v, quoted, err := row.column(column)
		if err != nil || v.Null {
			return v, err
		}
		if !quoted {
			// By default a BIGINT UNSIGNED of 2^63 or more wraps around.
			if n, err := strconv.ParseInt(v.Text, 10, 64); err == nil && n < 0 {
				v.Otherwise = strconv.FormatUint(uint64(n), 10)
			}
			return v, nil
		}
		if raw, err := base64.StdEncoding.DecodeString(v.Text); err == nil {
			return schema.field(column).binary(v.Text, raw)
		}
		return v, nil
	}
}

// binary reads a text that may be raw in base64.
func (s connectSchema) binary(text string, raw []byte) (change.Value, error) {
	const maxDecimal = 28 // bytes, for MySQL's 65 digits
	switch {
	case s.Type != "bytes":
		return change.Value{Text: text, Otherwise: string(raw)}, nil
	case s.Name != "org.apache.kafka.connect.data.Decimal":
		return change.Value{Text: string(raw)}, nil
	case s.Parameters.Scale != "0" || len(raw) == 0 || len(raw) > maxDecimal:
		return change.Value{}, errors.New("a decimal that is not a whole number: set decimal.handling.mode=string")
	}
	n := new(big.Int).SetBytes(raw)
	if raw[0] >= 0x80 { // two's complement
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), 8*uint(len(raw))))
	}
	return change.Value{Text: n.String()}, nil
}
