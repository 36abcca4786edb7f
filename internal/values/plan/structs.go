package plan

import (
	"cmp"
	"reflect"
	"slices"
	"unsafe"

	"github.com/vmihailenco/tagparser/v2"
)

// structForm is how msgpack stores a struct: as a map from names to fields, unless it is positional.
type structForm struct {
	stored     []storedField // in the order in which they are written, with those of embedded structs
	byName     map[string]*storedField
	positional bool
	omits      bool // some field has omitempty
}

type storedField struct {
	*Plan
	offset    uintptr
	name      string
	label     string // the name, encoded
	omitEmpty bool
	next      int    // the index of the field that is written after it
	bits      uint64 // its place in a set of fields; none after the 64th
}

// tagOf reports whether msgpack stores a field, too.
func tagOf(f reflect.StructField) (tag *tagparser.Tag, stored bool) {
	tag = tagparser.Parse(f.Tag.Get("msgpack"))
	return tag, tag.Name != "-" && (f.IsExported() || f.Anonymous)
}

// addFields follows getFields in msgpack's source. It reports false for a struct that is left to msgpack.
func (s *structForm) addFields(p *Plan) bool {
	s.byName = map[string]*storedField{}
	omitAll := false
	for i, part := range p.fields {
		declared := p.typ.Field(i)
		tag, stored := tagOf(declared)
		if declared.Name == "_msgpack" && tag.Name != "-" {
			s.positional = tag.HasOption("as_array") || tag.HasOption("asArray")
			omitAll = tag.HasOption("omitempty")
		}
		f := storedField{Plan: part.Plan, offset: part.offset, name: cmp.Or(tag.Name, declared.Name), omitEmpty: omitAll || tag.HasOption("omitempty")}
		if stored && !s.addDeclared(f, declared, tag) {
			return false
		}
	}
	return true
}

func (s *structForm) addDeclared(f storedField, declared reflect.StructField, tag *tagparser.Tag) bool {
	if tag.HasOption("intern") || f.omitEmpty && !f.knowsEmpty() {
		return false
	}
	if declared.Anonymous && !tag.HasOption("noinline") {
		if f.kind == reflect.Pointer || tag.HasOption("inline") {
			return false
		}
		f.learnStorage()
		if f.form >= unplanned {
			return false
		}
		if f.form == asStruct && !slices.ContainsFunc(f.stored, func(inner storedField) bool { return s.takes(inner.name) }) {
			return s.inline(f)
		}
	}
	if !declared.IsExported() || !s.add(f) {
		return false
	}
	alias, hasAlias := tag.Options["alias"]
	return !hasAlias || s.answerTo(alias, *s.byName[f.name])
}

// inline stores the fields of an embedded struct in its place. It can still be read under its own name.
func (s *structForm) inline(embedded storedField) bool {
	for _, f := range embedded.stored {
		f.offset += embedded.offset
		s.add(f)
		embedded.bits |= s.byName[f.name].bits
	}
	embedded.next = len(s.stored)
	return s.answerTo(embedded.name, embedded)
}

func (s *structForm) add(f storedField) bool {
	f.label, f.bits, f.next = string(appendString(nil, f.name)), 1<<len(s.stored), len(s.stored)+1
	s.stored, s.omits = append(s.stored, f), s.omits || f.omitEmpty
	return s.answerTo(f.name, f)
}

// answerTo reports false if the name is taken.
func (s *structForm) answerTo(name string, f storedField) bool {
	taken := s.takes(name)
	s.byName[name] = &f
	return !taken
}

func (s *structForm) takes(name string) bool {
	_, taken := s.byName[name]
	return taken
}

type zeroer interface{ IsZero() bool }

// knowsEmpty is false for a struct that msgpack stores by one rule and finds empty by another: by its fields.
func (p *Plan) knowsEmpty() bool {
	if p.kind != reflect.Struct {
		return true
	}
	p.learnStorage()
	return p.form == asStruct || p.hasIsZero
}

// countFields returns how many of a struct's fields are not left out.
func (e *encoder) countFields(p *Plan, at unsafe.Pointer) int {
	n := len(p.stored)
	for i := 0; p.omits && i < len(p.stored); i++ {
		if f := &p.stored[i]; f.omitEmpty && e.isEmpty(f.Plan, unsafe.Add(at, f.offset)) {
			n--
		}
	}
	return n
}

// isEmpty follows isEmptyValue in msgpack's source.
func (e *encoder) isEmpty(p *Plan, at unsafe.Pointer) bool {
	v := p.value(at)
	switch {
	case p.kind == reflect.Interface:
		return v.IsNil() || e.holdsEmpty(*(*any)(at))
	case (p.kind == reflect.Pointer || p.kind == reflect.Slice || p.kind == reflect.Map) && v.IsNil():
		return true
	case p.form == asTime:
		return timeAt(at).IsZero()
	case p.hasIsZero:
		z, _ := reflect.TypeAssert[zeroer](v)
		return z.IsZero()
	}
	switch p.kind {
	case reflect.Array, reflect.Map, reflect.Slice, reflect.String:
		return v.Len() == 0
	case reflect.Struct:
		return e.countFields(p, at) == 0
	default:
		return v.IsZero()
	}
}

func (e *encoder) holdsEmpty(held any) bool {
	p, at := unbox(held)
	if p.coverage() != byPlan || !p.knowsEmpty() {
		e.fail(errUnplanned)
		return false
	}
	return e.isEmpty(p, at)
}
