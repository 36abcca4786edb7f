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
	Type int    `json:"type"`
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
	type pair struct{ ours, theirs int }
	queue, seen := []pair{{}}, map[pair]bool{{}: true}
	match := func(ours, theirs int) {
		if p := (pair{ours, theirs}); !seen[p] {
			seen[p] = true
			queue = append(queue, p)
		}
	}
	for i := 0; i < len(queue); i++ {
		ours, theirs := l[queue[i].ours], stored[queue[i].theirs]
		if ours.Kind != theirs.Kind || len(ours.Of) != len(theirs.Of) {
			return false
		}
		if (ours.Fixed || theirs.Fixed) && !slices.EqualFunc(ours.Fields, theirs.Fields, sameName) {
			return false
		}
		for j := range ours.Of {
			match(ours.Of[j], theirs.Of[j])
		}
		shared := 0
		for _, f := range theirs.Fields {
			j := slices.IndexFunc(ours.Fields, func(own Field) bool { return sameName(own, f) })
			switch {
			case j >= 0 && ours.Fields[j].Form == f.Form:
				shared++
				match(ours.Fields[j].Type, f.Type)
			case j >= 0, ours.mistakes(f.Name), stored.interns(f, map[int]bool{}):
				return false
			}
		}
		if shared < len(ours.Fields) && shared < len(theirs.Fields) { // a gain and a loss may be a rename
			return false
		}
	}
	return true
}

func sameName(a, b Field) bool { return a.Name == b.Name }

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
