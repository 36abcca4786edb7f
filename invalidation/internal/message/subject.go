package message

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/tiercache/tiercache/invalidation/internal/change"
)

// subject is what a message that cannot be read says of itself.
type subject struct {
	cache        string
	table        change.Table
	fromPostgres bool
	// several is set if it may concern more than that: it has a statement, or another message follows it.
	several bool
}

// doubtSubject clears what an unreadable message may have changed: its cache, its table's caches, or all.
func doubtSubject(b *change.Batch, data []byte) {
	switch s := subjectOf(data); {
	case s.several:
		b.DoubtAll(change.Unread)
	case s.cache != "":
		if cache, err := b.Cache(s.cache); err == nil { // else it is another feed's
			cache.Doubt(change.Unread)
		}
	case s.table.Name != "":
		b.DoubtTable(s.table, change.Unread)
	default:
		b.DoubtAll(change.Unread)
	}
}

// subjectOf reads as far as data is JSON, holding one field at a time. It goes by where a name stands, since a
// row may have a column that is called "table".
func subjectOf(data []byte) (s subject) {
	d := json.NewDecoder(bytes.NewReader(data))
	if err := s.scan(d, ""); err == nil {
		_, err = d.Token()
		s.several = s.several || !errors.Is(err, io.EOF)
	} else if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) { // not cut short, so anything may follow
		s.several = true
	}
	// A message that ends before its schema's name has only the database's, which a rule need not give.
	if s.table.Schema == "" && s.fromPostgres {
		s.table.Database = ""
	}
	return s
}

var errNoObject = errors.New("not an object")

// scan reads the object at path: "" for the message, or "payload" or "source" within it.
func (s *subject) scan(d *json.Decoder, path string) error {
	if open, err := d.Token(); err != nil || open != json.Delim('{') {
		return errors.Join(err, errNoObject)
	}
	for d.More() {
		token, err := d.Token()
		if err != nil {
			return err
		}
		name, _ := token.(string)
		if name = strings.ToLower(name); name == "payload" && path == "" || name == "source" && path != "source" {
			err = s.scan(d, name)
		} else {
			err = s.note(d, name, path == "source")
		}
		if err != nil {
			return err
		}
	}
	_, err := d.Token()
	return err
}

func (s *subject) note(d *json.Decoder, name string, inSource bool) error {
	var text shortText
	err := d.Decode(&text)
	if name == "ddl" || name == "sql" {
		s.several = s.several || err != nil || text != ""
	}
	switch value := strings.TrimSpace(string(text)); {
	case value == "":
	case name == "table":
		s.table.Name = value
	case name == "database", name == "db":
		s.table.Database = value
	case name == "schema" && inSource:
		s.table.Schema = value
	case name == "connector":
		s.fromPostgres = strings.EqualFold(value, "postgresql")
	case name == "cache":
		s.cache = value
	}
	return err
}

// shortText is a JSON string, or empty for any other value. One too long to be a name is only "…".
type shortText string

func (t *shortText) UnmarshalJSON(raw []byte) error {
	const longestName = 1024
	switch {
	case raw[0] != '"':
		return nil
	case len(raw) > longestName:
		*t = "…"
		return nil
	}
	return json.Unmarshal(raw, (*string)(t))
}
