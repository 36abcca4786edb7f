// Package layout describes how a codec lays out a type, and tells when one layout can read another's values.
package layout

import (
	"reflect"
	"slices"
	"strings"
)

// Layout lists a value's type and then every type inside it. Types refer to each other by index.
// It is stored in Redis as JSON.
type Layout []Type

// Type is one type, without its name.
type Type struct {
	// Kind is all that must be the same in both layouts, besides the parts.
	Kind string `json:"kind"`
	// Of are the parts that have no names: a key, an element.
	Of []int `json:"of,omitempty"`
	// Fields are the parts that are found by name.
	Fields []Field `json:"fields,omitempty"`
	// Fixed says that fields cannot be added, removed or moved.
	Fixed bool `json:"fixed,omitempty"`
	// Aliases are further names that the decoder takes for one of the fields.
	Aliases []string `json:"-"`
	// AnyCase says that the decoder takes a name in any case.
	AnyCase bool `json:"-"`
}

// Field is a field under its stored name.
type Field struct {
	Name string `json:"name"`
	// Number is that of a protobuf field or constant.
	Number int `json:"number,omitempty"`
	Type   int `json:"type"`
	// Form is an option of the field that changes how its type is encoded.
	Form string `json:"form,omitempty"`
}

// Interned is the Form of a string that later ones may refer back to, so a decoder cannot skip it.
const Interned = "intern"

// Source is a codec that has a schema of its own, in which fields may come and go.
type Source interface {
	// Layout returns the layout of t.
	Layout(t reflect.Type) Layout
	// DescribeWithout returns what the codec's Describe would if t lacked some of its members, given by their
	// positions, and how many members t has in all.
	DescribeWithout(t reflect.Type, leftOut []int) (description string, members int)
}

// Reads reports whether values written under stored keep their meaning under l. Stored may be damaged.
func (l Layout) Reads(stored Layout) bool {
	if !l.valid() || !stored.valid() {
		return false
	}
	m := matcher{ours: l, theirs: stored, seen: map[[2]int]bool{}}
	if !m.types(0, 0) {
		return false
	}
	// A field that left one struct and joined another has moved, and would read as zero.
	return !slices.ContainsFunc(m.lost, func(name string) bool { return slices.Contains(m.gained, name) })
}

// matcher walks two layouts side by side.
type matcher struct {
	ours, theirs Layout
	seen         map[[2]int]bool
	gained, lost []string // the names of fields, in all structs
}

func (m *matcher) types(i, j int) bool {
	if m.seen[[2]int{i, j}] {
		return true
	}
	m.seen[[2]int{i, j}] = true
	ours, theirs := m.ours[i], m.theirs[j]
	if (ours.Fixed || theirs.Fixed) && !slices.EqualFunc(ours.Fields, theirs.Fields, Field.is) {
		return false
	}
	return ours.Kind == theirs.Kind && slices.EqualFunc(ours.Of, theirs.Of, m.types) && m.fields(ours, theirs)
}

func (m *matcher) fields(ours, theirs Type) bool {
	gained, lost := false, false
	for _, f := range ours.Fields {
		if !slices.ContainsFunc(theirs.Fields, f.is) {
			gained, m.gained = true, append(m.gained, f.Name)
		}
	}
	for _, f := range theirs.Fields {
		i := slices.IndexFunc(ours.Fields, f.is)
		switch {
		case i >= 0:
			if ours.Fields[i].Form != f.Form || !m.types(ours.Fields[i].Type, f.Type) {
				return false
			}
		case ours.mistakes(f.Name) || m.theirs.interns(f, map[int]bool{}):
			return false
		default:
			lost, m.lost = true, append(m.lost, f.Name)
		}
	}
	return !gained || !lost // both at once may be a rename
}

func (f Field) is(other Field) bool { return f.Name == other.Name && f.Number == other.Number }

// mistakes reports whether the decoder would put a field that t does not have into one that it has.
func (t Type) mistakes(name string) bool {
	return slices.Contains(t.Aliases, name) ||
		t.AnyCase && slices.ContainsFunc(t.Fields, func(f Field) bool { return strings.EqualFold(f.Name, name) })
}

// interns reports whether f holds an interned string, at any depth.
func (l Layout) interns(f Field, seen map[int]bool) bool {
	if f.Form == Interned || seen[f.Type] {
		return f.Form == Interned
	}
	seen[f.Type] = true
	return slices.ContainsFunc(l[f.Type].Of, func(i int) bool { return l.interns(Field{Type: i}, seen) }) ||
		slices.ContainsFunc(l[f.Type].Fields, func(inner Field) bool { return l.interns(inner, seen) })
}

func (l Layout) valid() bool {
	outside := func(i int) bool { return i < 0 || i >= len(l) }
	return len(l) > 0 && !slices.ContainsFunc(l, func(t Type) bool {
		return slices.ContainsFunc(t.Of, outside) || slices.ContainsFunc(t.Fields, func(f Field) bool { return outside(f.Type) })
	})
}
