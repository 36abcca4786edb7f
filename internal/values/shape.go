package values

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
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
		if s.inlined(t, f) {
			name = "" // it is the name of a type, and is not stored
		}
		fmt.Fprintf(&s.text, "%s %t %q ", name, f.Anonymous, tag)
		s.write(f.Type)
		s.text.WriteString(";")
	}
	s.text.WriteString("}")
}

// inlined reports whether f is an embedded struct whose fields are sure to be stored as those of outer.
func (s *shape) inlined(outer reflect.Type, f reflect.StructField) bool {
	if s.tagKey == "" || !f.Anonymous || f.Type.Kind() != reflect.Struct || f.Tag.Get(s.tagKey) != "" {
		return false
	}
	return !slices.ContainsFunc(marshalers, reflect.PointerTo(f.Type).Implements) && s.distinct(outer, map[string]bool{})
}

// distinct reports whether no two fields in t share a name. If two do, msgpack nests an embedded struct.
func (s *shape) distinct(t reflect.Type, taken map[string]bool) bool {
	for f := range t.Fields() {
		if !stored(f, s.tagKey) {
			continue
		}
		name, _, _ := strings.Cut(f.Tag.Get(s.tagKey), ",")
		name = cmp.Or(name, f.Name)
		if taken[name] || (f.Anonymous && f.Type.Kind() == reflect.Struct && !s.distinct(f.Type, taken)) {
			return false
		}
		taken[name] = true
	}
	return true
}
