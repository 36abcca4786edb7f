package postgres

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pglogrepl"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/column"
)

// relation is a table's columns as they were when its rows were logged. Its names are in lower case.
type relation struct {
	names  []string
	fields map[string]field
	// untranslated says that text is in the server's encoding, which agrees with a key's only in ASCII.
	untranslated bool
}

type field struct {
	baseType
	index      int
	inIdentity bool
}

// baseType is a column's type, or what that is a domain over.
type baseType struct {
	Name   string
	IsText bool // an enum, or a kind of string such as citext
}

func (r *reader) newRelation(ctx context.Context, m *pglogrepl.RelationMessage) (_ relation, err error) {
	const partOfIdentity = 1
	rel := relation{fields: map[string]field{}, untranslated: r.untranslated.Load()}
	for i, c := range m.Columns {
		t, known := r.types[c.DataType]
		if !known {
			t, err = queryOne[baseType](ctx, r.server, `WITH RECURSIVE chain AS (
				SELECT typname, typtype, typcategory, typbasetype FROM pg_type WHERE oid = $1
				UNION ALL SELECT t.typname, t.typtype, t.typcategory, t.typbasetype FROM pg_type t JOIN chain ON t.oid = chain.typbasetype)
				SELECT typname::text, typcategory IN ('E', 'S') FROM chain WHERE typtype <> 'd'`, c.DataType)
			if err != nil {
				return rel, err
			}
			if t.Name != "" { // else it is dropped, or not yet visible
				r.types[c.DataType] = t
			}
		}
		rel.names = append(rel.names, strings.ToLower(c.Name))
		rel.fields[rel.names[i]] = field{t, i, c.Flags&partOfIdentity != 0}
	}
	return rel, nil
}

var (
	errNoColumn      = errors.New("not in the table as it was logged")
	errNotInIdentity = errors.New("not in the table's replica identity: add it with REPLICA IDENTITY USING INDEX or FULL")
	errUntranslated  = errors.New("not ASCII, in a database with text that has no form in UTF-8")
)

// image reads each column from the first of rows that has it. A row leaves out a TOASTed value that
// did not change.
func (rel relation) image(rows ...*pglogrepl.TupleData) change.Image {
	return func(name string) (column.Value, error) {
		f, ok := rel.fields[name]
		for _, row := range rows {
			if !ok || row == nil || f.index >= len(row.Columns) {
				continue
			}
			switch c := row.Columns[f.index]; c.DataType {
			case pglogrepl.TupleDataTypeNull:
				return column.Value{Null: true}, nil
			case pglogrepl.TupleDataTypeText:
				if rel.untranslated && slices.ContainsFunc(c.Data, func(b byte) bool { return b >= utf8.RuneSelf }) {
					return column.Value{}, errUntranslated
				}
				return f.value(string(c.Data))
			}
		}
		return column.Value{}, errNoColumn
	}
}

// identity is image for the row before a change, of which only the replica identity is logged.
func (rel relation) identity(rows ...*pglogrepl.TupleData) change.Image {
	image := rel.image(rows...)
	return func(name string) (column.Value, error) {
		if f, ok := rel.fields[name]; ok && !f.inIdentity {
			return column.Value{}, errNotInIdentity
		}
		return image(name)
	}
}

// changed relies on omitUnchanged.
func (rel relation) changed(m *pglogrepl.UpdateMessage) change.Changed {
	return func() (columns []string, known bool) {
		if m.OldTupleType != pglogrepl.UpdateMessageTupleTypeOld || len(m.NewTuple.Columns) != len(rel.names) {
			return nil, false
		}
		for i, c := range m.NewTuple.Columns {
			if c.DataType != pglogrepl.TupleDataTypeToast {
				columns = append(columns, rel.names[i])
			}
		}
		return columns, true
	}
}

// value reads what the type's output function wrote, under the settings of configure.
func (t baseType) value(text string) (column.Value, error) {
	switch t.Name {
	case "int2", "int4", "int8", "oid", "uuid", "time", "macaddr", "macaddr8", "ltree":
		return column.Value{Text: text}, nil
	case "bpchar":
		return column.Padded(text), nil
	case "bool":
		return column.Bool(text == "t"), nil
	case "numeric":
		return column.Decimal(text)
	case "float4", "float8":
		return column.Float(text), nil
	case "bytea":
		b, err := hex.DecodeString(strings.TrimPrefix(text, `\x`))
		return column.Value{Text: string(b)}, err
	case "bit", "varbit":
		n, err := strconv.ParseUint(text, 2, 64)
		return column.Bits(n), err
	case "inet", "cidr":
		return column.Address(text)
	case "date":
		return moment(text, time.DateOnly, column.Date)
	case "timestamp":
		return moment(text, time.DateTime, column.Timestamp)
	case "timestamptz":
		return moment(text, time.DateTime+"-07", column.Timestamp)
	}
	if t.IsText {
		return column.Value{Text: text}, nil
	}
	return column.Value{}, column.NoKey(t.Name)
}

func moment(text, layout string, as func(time.Time) (column.Value, error)) (column.Value, error) {
	t, err := time.Parse(layout, text)
	if err != nil {
		return column.Value{}, fmt.Errorf("%.80q is outside the years 1 to 9999, so it has no key text", text)
	}
	return as(t)
}
