package values

import (
	"encoding/json"
	"reflect"
	"sync"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/values/plan"
)

// model knows where, in the types of one cache, the codec can lose something. It is worked out once,
// so that a pass over a value goes only to those places, and a type that has none needs no pass.
type model struct {
	codec  codec.Codec
	tagKey string
	// roots has, for each scope, a map from reflect.Type to *node. The types that turn up in an any are added as they do.
	roots [private + 1]sync.Map
}

// trait is something that a pass over a value looks for.
type trait uint8

const (
	aTime    trait = 1 << iota
	aNilable       // it can be nil or empty
	aFragile       // a nilable that the codec may turn from one into the other
	anAny          // it forgets the type of what it holds
	aRisk          // only a comparison can tell whether it comes back
	aContest       // a struct whose fields want the same name

	nilTraits  = aNilable | aFragile
	needsAPass = aTime | aFragile | anAny | aRisk | aContest
)

// scope says who encodes a part.
type scope uint8

const (
	byCodec   scope = iota
	byMethods       // the marshaler of a type around it
	private         // the same, and it is that type's own business: unexported, or behind an Equal method
)

// setting is a type, and all about its position that changes what becomes of it.
type setting struct {
	typ       reflect.Type
	scope     scope
	omittable bool
	inlinedAs string // the name of an embedded pointer, which has no step of its own in a path
}

// node is a type in a setting.
type node struct {
	setting
	own       bool // it has a marshaler
	is, holds trait
	key, elem *node
	fields    []field
	form      structForm // of a struct that the codec encodes
	same      equality   // the type's own idea of equality, or nil
	routes    []route    // of a root, or nil
}

type field struct {
	storedField
	*node
	// remote is set if the field is unexported and can lead anywhere, such as to a pool that others are using.
	remote bool
}

func (m *model) of(t reflect.Type, s scope) *node {
	known, ok := m.roots[s].Load(t)
	if !ok {
		b := builder{m.tagKey, map[setting]*node{}}
		n := b.node(setting{typ: t, scope: s})
		b.spreadTraits()
		n.routes = routesOf(n)
		known, _ = m.roots[s].LoadOrStore(t, n)
	}
	n, _ := known.(*node)
	return n
}

type builder struct {
	tagKey string
	nodes  map[setting]*node
}

func (b builder) node(s setting) *node {
	if n, ok := b.nodes[s]; ok {
		return n
	}
	t, n := s.typ, &node{setting: s}
	b.nodes[s] = n
	if isTime(t) {
		n.own, n.is = t != timeType, aTime
		if n.own {
			n.is |= aRisk
		}
		return n
	}
	n.own = encodesItself(t, b.tagKey)
	inner := s.scope
	if n.own || s.scope != byCodec {
		inner, n.same = max(inner, byMethods), sameMeaning(t)
		if n.same != nil {
			inner = private
		}
	}
	switch t.Kind() {
	case reflect.Map:
		n.key = b.node(setting{typ: t.Key(), scope: inner})
		fallthrough
	case reflect.Pointer, reflect.Slice, reflect.Array:
		n.elem = b.node(setting{typ: t.Elem(), scope: inner})
	case reflect.Struct:
		b.addFields(n, inner)
	default:
	}
	n.is = b.traits(n)
	return n
}

func (b builder) addFields(n *node, inner scope) {
	if inner == byCodec {
		n.form = formOf(n.typ, b.tagKey)
		for _, f := range n.form.fields {
			s := setting{typ: f.Type, omittable: f.omittable}
			if f.inlined && f.Type.Kind() == reflect.Pointer {
				s.inlinedAs = f.name
			}
			n.fields = append(n.fields, field{storedField: f, node: b.node(s)})
		}
		return
	}
	if plan.Immutable(n.typ) {
		return
	}
	for f := range n.typ.Fields() {
		if f.Name == "_" || leftOut(f, b.tagKey) || isMachinery(f.Type) || isProtobufBookkeeping(n.typ, f) {
			continue
		}
		s, hidden := setting{typ: f.Type, scope: inner}, !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct)
		if hidden {
			s.scope = private
		}
		n.fields = append(n.fields, field{storedField{StructField: f, name: f.Name}, b.node(s), hidden && unbounded(f.Type, everyField)})
	}
}

func (b builder) traits(n *node) (is trait) {
	if n.typ.Kind() == reflect.Interface {
		is = aTime // it may hold one
	}
	if b.tagKey == "" { // what another codec leaves out on purpose is unknown
		return is
	}
	if b.atRisk(n) {
		is |= aRisk
	}
	if n.form.contested {
		is |= aContest
	}
	if n.scope == private {
		return is
	}
	switch {
	case n.typ.Kind() == reflect.Interface && n.typ.NumMethod() == 0:
		is |= anAny
	case n.typ == reflect.TypeFor[json.Number]() && b.tagKey == jsonTags: // "" is written as 0
		is |= aNilable | aFragile
	case nilable(n.typ) && b.fragile(n):
		is |= aNilable | aFragile
	case nilable(n.typ):
		is |= aNilable
	}
	return is
}

// atRisk reports whether code or data that the type does not show decides what comes back.
func (b builder) atRisk(n *node) bool {
	t := n.typ
	omitsItself := n.omittable && hasIsZero(t) && t != reflect.PointerTo(timeType)
	keysMayMerge := t.Kind() == reflect.Map && !isScalar(t.Key())
	return n.own || decodesItself(t, b.tagKey) || t.Kind() == reflect.Interface || omitsItself || keysMayMerge
}

// fragile reports whether a pointer, slice or map may turn from nil to empty, or back.
func (b builder) fragile(n *node) bool {
	if n.own || n.scope == byMethods || n.inlinedAs != "" || n.omittable && hasIsZero(n.typ) {
		return true
	}
	if n.typ.Kind() != reflect.Pointer {
		return n.omittable
	}
	to := n.typ.Elem() // a pointer comes back nil if what it points to is written as nil
	return nilable(to) || to.Kind() == reflect.Interface || to != timeType && encodesItself(to, b.tagKey)
}

// spreadTraits gives each node the traits of all that is inside it. Types can be recursive, so it repeats until nothing changes.
func (b builder) spreadTraits() {
	for changed := true; changed; {
		changed = false
		for _, n := range b.nodes {
			holds := n.is
			if n.key != nil {
				holds |= n.key.holds &^ nilTraits
			}
			if n.elem != nil {
				holds |= n.elem.holds
			}
			for _, f := range n.fields {
				if !f.remote {
					holds |= f.holds
				}
			}
			changed = changed || holds != n.holds
			n.holds = holds
		}
	}
}

func nilable(t reflect.Type) bool {
	return t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map
}

func hasIsZero(t reflect.Type) bool {
	zeroer := reflect.TypeFor[interface{ IsZero() bool }]()
	return t.Implements(zeroer) || reflect.PointerTo(t).Implements(zeroer)
}

// isMachinery reports whether t holds no data that a marshaler could be expected to keep.
func isMachinery(t reflect.Type) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.PkgPath() == "sync" || t.Kind() == reflect.Func || t.Kind() == reflect.Chan || t.Kind() == reflect.UnsafePointer
}

// in returns the field's part of an addressable struct. It can be read and set, exported or not.
func (f *field) in(v reflect.Value) reflect.Value {
	part := v.Field(f.Index[0])
	if part.CanSet() {
		return part
	}
	return exposed(part)
}
