package values

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/tiercache/tiercache/codec"
)

// marshalers change a type's encoding without changing its structure. Their positions are part of a shape.
var marshalers = []reflect.Type{
	reflect.TypeFor[encoding.TextMarshaler](),
	reflect.TypeFor[encoding.BinaryMarshaler](),
	reflect.TypeFor[json.Marshaler](),
	reflect.TypeFor[msgpack.Marshaler](),
	reflect.TypeFor[msgpack.CustomEncoder](),
}

// shapeOf returns the fingerprint stored with each entry. Changing how it is computed empties every cache.
func shapeOf(t reflect.Type, c codec.Codec, version int) uint64 {
	base := innermost(c)
	s := shape{tagKey: tagKey(base), seen: map[reflect.Type]int{}}
	fmt.Fprintf(&s.text, "%q %d ", c.Name(), version)
	if describer, ok := base.(codec.Describer); ok {
		s.text.WriteString(describer.Describe(t))
	} else {
		s.write(t)
	}
	return xxhash.Sum64String(s.text.String())
}

// shape spells out a structure without the names of its types.
type shape struct {
	text   strings.Builder
	tagKey string
	seen   map[reflect.Type]int // composite types, numbered as they are met
}

func (s *shape) write(t reflect.Type) {
	if immutable(t) { // its fields may differ between Go releases
		name, _, _ := strings.Cut(t.String(), "[")
		s.text.WriteString(name)
		return
	}
	if n, ok := s.seen[t]; ok {
		fmt.Fprintf(&s.text, "#%d", n)
		return
	}
	s.text.WriteString(t.Kind().String())
	for i, m := range marshalers {
		if reflect.PointerTo(t).Implements(m) {
			fmt.Fprintf(&s.text, "+%d", i)
		}
	}
	switch t.Kind() {
	case reflect.Struct:
		s.seen[t] = len(s.seen)
		s.writeFields(t)
	case reflect.Array:
		fmt.Fprintf(&s.text, "[%d]", t.Len())
		fallthrough
	case reflect.Pointer, reflect.Slice, reflect.Map:
		s.seen[t] = len(s.seen)
		for part := range parts(t, everyField) {
			s.text.WriteString(" ")
			s.write(part)
		}
	default:
	}
}

// writeFields includes unexported fields, which a type's own marshaler may store.
func (s *shape) writeFields(t reflect.Type) {
	s.text.WriteString("{")
	for f := range t.Fields() {
		name, tag := f.Name, string(f.Tag)
		if s.tagKey != "" {
			tag = f.Tag.Get(s.tagKey)
		}
		if tag == "-" || name == "_" {
			continue
		}
		if f.Anonymous && f.Type.Kind() == reflect.Struct && tag == "" && inlines(t, f) {
			name = "" // it is the name of a type, and is not stored
		}
		fmt.Fprintf(&s.text, "%s %t %q ", name, f.Anonymous, tag)
		s.write(f.Type)
		s.text.WriteString(";")
	}
	s.text.WriteString("}")
}

// inlines reports whether the fields of an embedded struct are sure to be stored as those of outer.
func inlines(outer reflect.Type, embedded reflect.StructField) bool {
	for _, m := range marshalers {
		if reflect.PointerTo(embedded.Type).Implements(m) {
			return false
		}
	}
	for _, f := range reflect.VisibleFields(embedded.Type) {
		if seen, ok := outer.FieldByName(f.Name); !ok || seen.Index[0] != embedded.Index[0] || f.Tag.Get("msgpack") != "" {
			return false // it may clash with another name, and msgpack then nests the struct
		}
	}
	return true
}
