package values

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/values/plan"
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
	if describer, ok := base.(codec.Describer); ok {
		return fingerprint(shapePrefix(c, version), []byte(describer.Describe(t)))
	}
	return fingerprint(shapePrefix(c, version), newSpeller(tagKey(base)).spell(t, nil))
}

func shapePrefix(c codec.Codec, version int) string { return fmt.Sprintf("%q %d ", c.Name(), version) }

func fingerprint(prefix string, structure []byte) uint64 {
	var d xxhash.Digest
	d.Reset()
	_, _ = d.WriteString(prefix)
	_, _ = d.Write(structure)
	return d.Sum64()
}

type fieldID struct {
	owner reflect.Type
	index int
}

// speller spells out a structure without the names of its types. It keeps what it has
// learnt by reflection, since the search for an earlier shape spells a type thousands of times.
type speller struct {
	tagKey    string
	spellings map[reflect.Type]*spelling

	text     []byte
	numbered []*spelling        // composite types, in the order in which they were met
	tags     map[fieldID]string // that stand in for the fields' own
}

type spelling struct {
	typ        reflect.Type
	head       string
	composite  bool
	marshalers bool
	parts      []*spelling
	fields     []spelledField // with the unexported ones, which a type's own marshaler may store
	number     int            // in this text, or -1
}

type spelledField struct {
	reflect.StructField
	tag, quotedTag string
	spelling       *spelling
}

func newSpeller(tagKey string) *speller {
	return &speller{tagKey: tagKey, spellings: map[reflect.Type]*spelling{}}
}

// spell returns a text that is valid until the next call.
func (s *speller) spell(t reflect.Type, tags map[fieldID]string) []byte {
	for _, met := range s.numbered {
		met.number = -1
	}
	s.text, s.numbered, s.tags = s.text[:0], s.numbered[:0], tags
	s.write(s.learn(t))
	return s.text
}

func (s *speller) learn(t reflect.Type) *spelling {
	if known, ok := s.spellings[t]; ok {
		return known
	}
	p := &spelling{typ: t, head: t.Kind().String(), number: -1}
	s.spellings[t] = p
	for i, m := range marshalers {
		if reflect.PointerTo(t).Implements(m) {
			p.head, p.marshalers = p.head+"+"+strconv.Itoa(i), true
		}
	}
	if plan.Immutable(t) { // its fields may differ between Go releases
		p.head, _, _ = strings.Cut(t.String(), "[")
		return p
	}
	switch t.Kind() {
	case reflect.Struct:
		p.composite = true
		for f := range t.Fields() {
			tag := string(f.Tag)
			if s.tagKey != "" {
				tag = f.Tag.Get(s.tagKey)
			}
			p.fields = append(p.fields, spelledField{f, tag, strconv.Quote(tag), s.learn(f.Type)})
		}
	case reflect.Array:
		p.head += fmt.Sprintf("[%d]", t.Len())
		fallthrough
	case reflect.Pointer, reflect.Slice, reflect.Map:
		p.composite = true
		for part := range parts(t, everyField) {
			p.parts = append(p.parts, s.learn(part))
		}
	default:
	}
	return p
}

func (s *speller) add(words ...string) {
	for _, word := range words {
		s.text = append(s.text, word...)
	}
}

func (s *speller) write(p *spelling) {
	if p.number >= 0 {
		s.add("#", strconv.Itoa(p.number))
		return
	}
	s.add(p.head)
	if !p.composite {
		return
	}
	p.number = len(s.numbered)
	s.numbered = append(s.numbered, p)
	for _, part := range p.parts {
		s.add(" ")
		s.write(part)
	}
	if p.typ.Kind() == reflect.Struct {
		s.writeFields(p)
	}
}

func (s *speller) writeFields(p *spelling) {
	s.add("{")
	for i := range p.fields {
		f := &p.fields[i]
		name, tag, quoted := f.Name, s.tag(p, f), f.quotedTag
		if tag == "-" || name == "_" {
			continue
		}
		if tag != f.tag {
			quoted = strconv.Quote(tag)
		}
		if tag == "" && s.inlined(p, f) {
			name = "" // it is the name of a type, and is not stored
		}
		s.add(name, " ", strconv.FormatBool(f.Anonymous), " ", quoted, " ")
		s.write(f.spelling)
		s.add(";")
	}
	s.add("}")
}

func (s *speller) tag(owner *spelling, f *spelledField) string {
	if tag, ok := s.tags[fieldID{owner.typ, f.Index[0]}]; ok {
		return tag
	}
	return f.tag
}

// inlined reports whether f, which has no tag, is an embedded struct whose fields are sure to be stored as those of outer.
func (s *speller) inlined(outer *spelling, f *spelledField) bool {
	return s.tagKey != "" && f.Anonymous && f.Type.Kind() == reflect.Struct && !f.spelling.marshalers && s.distinct(outer, map[string]bool{})
}

// distinct reports whether no two fields in p share a name. If two do, msgpack nests an embedded struct.
func (s *speller) distinct(p *spelling, taken map[string]bool) bool {
	for i := range p.fields {
		f := &p.fields[i]
		tag := s.tag(p, f)
		if tag == "-" || !visible(f.StructField) {
			continue
		}
		name, _, _ := strings.Cut(tag, ",")
		name = cmp.Or(name, f.Name)
		if taken[name] || (f.Anonymous && f.Type.Kind() == reflect.Struct && !s.distinct(f.spelling, taken)) {
			return false
		}
		taken[name] = true
	}
	return true
}
