// Package message reads the JSON that queues carry: plain messages, Canal's and Debezium's.
package message

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/column"
)

// MaxSize is the largest message, in bytes.
const MaxSize = 8 << 20

// object is a JSON object whose values stay unread, so that numbers stay exact.
type object map[string]json.RawMessage

// Read adds what data invalidates to b. On an error it has still added all that it could read, and put in doubt
// what the rest may have changed.
func Read(b *change.Batch, data []byte) (err error) {
	size := len(data)
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF")))
	if size > MaxSize {
		err = fmt.Errorf("%d bytes is over the limit of %d: send fewer rows in each message, or leave out large columns", size, MaxSize)
	} else {
		err = read(b, data)
	}
	if err != nil && !change.IsUnreadKey(err) { // that one has cost its own cache, and no other
		doubtSubject(b, data)
	}
	return err
}

func read(b *change.Batch, data []byte) error {
	if len(data) == 0 || string(data) == "default" { // a tombstone; the delete came just before it
		return nil
	}
	var h head
	if err := decode(data, &h); err != nil {
		return fmt.Errorf("%w: send one JSON object, in UTF-8", err)
	}
	var schema json.RawMessage
	if h.Payload != nil && !h.Cache {
		data, schema, h = h.Payload, h.Schema, head{}
		if err := decode(data, &h); err != nil {
			return fmt.Errorf("payload: %w", err)
		}
	}
	switch {
	case bool(h.Cache):
		return readPlain(b, data)
	case bool(h.Op):
		return readDebezium(b, data, schema)
	case bool(h.IsDDL):
		return readCanal(b, data)
	}
	return readRare(b, data)
}

// head tells the usual messages apart, without keeping their rows.
type head struct {
	Cache   present         `json:"cache"`
	Op      present         `json:"op"`
	IsDDL   present         `json:"isDdl"`
	Payload json.RawMessage `json:"payload"`
	Schema  json.RawMessage `json:"schema"`
}

// present is whether a field is there, with any value.
type present bool

func (p *present) UnmarshalJSON([]byte) error {
	*p = true
	return nil
}

// readRare reads a message that its head does not identify.
func readRare(b *change.Batch, data []byte) error {
	var m object
	switch err := decode(data, &m); {
	case err != nil, m == nil: // null is a tombstone too
		return err
	case m.has("source") && (m.has("ddl") || m.has("tablechanges")):
		return readDebezium(b, data, nil)
	case isMaxwell(m):
		return errors.New("this is Maxwell's format, whose columns have no types: send Canal's flat message or Debezium's envelope, or use binlog.Follow")
	case m.has("table") && m.has("type"):
		return readCanal(b, data)
	case isDebeziumNotice(m):
		return nil
	}
	return errors.New(`unknown format: send {"cache":…,"keys":[…]}, Canal's flat message, or Debezium's whole envelope (no ExtractNewRecordState)`)
}

// isMaxwell recognises a row or DDL of Maxwell's. It has Canal's field names, but an object for its data, and
// types such as "table-drop".
func isMaxwell(m object) bool {
	data, _ := m.find("data")
	kind, _ := m.find("type")
	return kind != nil && m.has("database") && m.has("ts") && (bytes.HasPrefix(data, []byte("{")) || bytes.Contains(kind, []byte("-")))
}

// decode is json.Unmarshal, with errors that speak of the message and not of Go's types.
func decode[T any](data []byte, into *T) error {
	err := json.Unmarshal(data, into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Field == "" {
			return fmt.Errorf("unexpected JSON %s", mismatch.Value)
		}
		return fmt.Errorf("unexpected JSON %s in %q", mismatch.Value, mismatch.Field)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("not JSON at byte %d: %w", syntax.Offset, err)
	}
	return err
}

// find looks a name up in any letter case.
func (o object) find(name string) (json.RawMessage, bool) {
	if raw, ok := o[name]; ok {
		return raw, true
	}
	for other, raw := range o {
		if strings.EqualFold(other, name) {
			return raw, true
		}
	}
	return nil, false
}

func (o object) has(name string) bool {
	_, ok := o.find(name)
	return ok
}

var errNoColumn = errors.New("not in the row: check the rule, and have the database log whole rows")

// millis is a time in milliseconds since 1970. It only serves the lag, so a bad one is passed over.
type millis struct{ time.Time }

func (m *millis) UnmarshalJSON(raw []byte) error {
	if n, err := strconv.ParseInt(strings.Trim(string(raw), `"`), 10, 64); err == nil && n > 0 {
		m.Time = time.UnixMilli(n)
	}
	return nil
}

// wholeFloat is an id such as 7.0, short enough to have come through a float64 unchanged.
var wholeFloat = regexp.MustCompile(`^(-?\d{1,15})\.0+$`)

func scalar(raw json.RawMessage) (v column.Value, err error) {
	switch raw[0] {
	case 'n':
		v.Null = true
	case '{', '[':
		err = fmt.Errorf("%.80q is not a string or a number", raw)
	case '"':
		if !utf8.Valid(raw) { // json would mend it into another key
			return v, fmt.Errorf("%.80q is not UTF-8: have the sender write UTF-8", raw)
		}
		err = decode(raw, &v.Text)
	default:
		v.Text = string(raw)
		if m := wholeFloat.FindSubmatch(raw); m != nil {
			v.Otherwise = string(m[1])
		}
	}
	return v, err
}
