package values

import (
	"bytes"
	"fmt"
	"math"
	"reflect"
	"unicode/utf8"

	"github.com/tiercache/tiercache/internal/values/plan"
)

// loss is a part of a value that did not come back as it went in.
type loss struct {
	path      string
	typ       reflect.Type
	owner     reflect.Type // the innermost type with marshalers around the part, or nil
	omittable bool         // the part, or one around it
	notUTF8   bool
}

func (l *loss) Error() string {
	what := l.typ.String()
	if name := fieldName(l.path); name != "" {
		what = fmt.Sprintf("%s (%s)", name, l.typ)
	}
	const orOmit = ", or take omitempty and omitzero off the field"
	switch {
	case l.notUTF8:
		return what + " is not valid UTF-8, which JSON would change: keep it in a []byte, or use the msgpack codec"
	case l.owner != nil:
		text := fmt.Sprintf("%s does not come back from the marshalers of %s as it went in: "+
			"make them keep it, use another type, or give the type an Equal method that ignores what does not matter", what, l.owner)
		if l.omittable {
			text += orOmit
		}
		return text
	case l.omittable:
		return what + " does not come back as it went in: use another type" + orOmit
	}
	return what + " does not come back as it went in: use another type or codec, and give each field and key a stored form of its own"
}

// audit compares a value with what its round trip gave. It is stricter than Equal, which asks whether a value
// has changed: a time must keep its offset, and only a type with marshalers may speak for itself.
// All that it visits is addressable.
type audit struct {
	*model
	depth int
	seen  visits
}

// compare returns the first loss, or nil. Unless it is thorough, it skips the parts that are at no risk.
func (c *audit) compare(n *node, sent, got reflect.Value, thorough bool) *loss {
	if !thorough && n.holds&aRisk == 0 || c.depth > maxCompareDepth {
		return nil
	}
	c.depth++
	l := c.compareByMeaning(n, sent, got, thorough || n.is&aRisk != 0)
	c.depth--
	if l != nil {
		l.omittable = l.omittable || n.omittable
		if l.owner == nil && (n.own || decodesItself(n.typ, c.tagKey) && n.typ != timeType) {
			l.owner = n.typ
		}
	}
	return l
}

func (c *audit) compareByMeaning(n *node, sent, got reflect.Value, thorough bool) *loss {
	if n.same == nil {
		return c.compareByKind(n, sent, got, thorough)
	}
	if n.same(sent, got) {
		return nil
	}
	// A value may be unequal even to itself, as a NaN is.
	return lostUnless(c.compareByKind(n, sent, got, true) == nil, n.typ)
}

func (c *audit) compareByKind(n *node, sent, got reflect.Value, thorough bool) *loss {
	if plainlyKept(n, sent, got) {
		return nil
	}
	switch sent.Kind() {
	case reflect.Interface:
		return c.compareContents(n, sent, got)
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return c.compareReferences(n, sent, got, thorough)
	case reflect.Array:
		return c.compareElements(n, sent, got, thorough)
	case reflect.Struct:
		return c.compareStructs(n, sent, got, thorough)
	case reflect.Float32, reflect.Float64:
		return lostUnless(sent.Float() == got.Float() || math.IsNaN(sent.Float()) && math.IsNaN(got.Float()), n.typ)
	case reflect.String:
		return c.compareStrings(sent, got)
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return nil
	default:
		return lostUnless(sent.Equal(got), n.typ)
	}
}

// compareContents takes two interfaces.
func (c *audit) compareContents(n *node, sent, got reflect.Value) *loss {
	if sent.IsNil() || got.IsNil() {
		return lostUnless(sent.IsNil() == got.IsNil(), n.typ)
	}
	a, b := sent.Elem(), got.Elem()
	if a.Type() != b.Type() {
		return &loss{typ: a.Type()}
	}
	if isBasic(a.Kind()) && a.Equal(b) {
		return nil
	}
	return c.compare(c.of(a.Type(), n.scope), addressable(a), addressable(b), true)
}

func (c *audit) compareStrings(sent, got reflect.Value) *loss {
	if sent.String() == got.String() {
		return nil
	}
	return &loss{typ: sent.Type(), notUTF8: c.tagKey == jsonTags && !utf8.ValidString(sent.String())}
}

func (c *audit) compareReferences(n *node, sent, got reflect.Value, thorough bool) *loss {
	length := 1
	if sent.Kind() != reflect.Pointer {
		if length = sent.Len(); length != got.Len() || length == 0 {
			return lostUnless(length == got.Len() && (sent.IsNil() == got.IsNil() || n.scope == private), n.typ)
		}
	} else if sent.IsNil() || got.IsNil() {
		return lostUnless(sent.IsNil() == got.IsNil(), n.typ)
	}
	if n.elem.scope != byCodec && !c.seen.first(sent, got, length) { // marshalers may hide a cycle
		return nil
	}
	switch sent.Kind() {
	case reflect.Pointer:
		return c.compare(n.elem, sent.Elem(), got.Elem(), thorough)
	case reflect.Slice:
		return c.compareElements(n, sent, got, thorough)
	default:
		return c.compareEntries(n, sent, got, thorough)
	}
}

func (c *audit) compareElements(n *node, sent, got reflect.Value, thorough bool) *loss {
	if n.elem.typ == reflect.TypeFor[byte]() {
		return lostUnless(bytes.Equal(sent.Bytes(), got.Bytes()), n.typ)
	}
	for i := range sent.Len() {
		if l := c.compare(n.elem, sent.Index(i), got.Index(i), thorough); l != nil {
			return l.under("[]")
		}
	}
	return nil
}

// compareEntries takes maps of one length. It pairs their entries by order, since a key that holds a time or a NaN cannot be looked up.
func (c *audit) compareEntries(n *node, sent, got reflect.Value, thorough bool) *loss {
	ours, theirs := entriesOf(sent), entriesOf(got)
	sortByKey(ours, c.tagKey)
	sortByKey(theirs, c.tagKey)
	for i, e := range ours {
		if l := c.compare(n.key, e.key, theirs[i].key, true); l != nil {
			return l.under("[key]")
		}
		if l := c.compare(n.elem, e.value, theirs[i].value, thorough); l != nil {
			return l.under("[]")
		}
	}
	return nil
}

func (c *audit) compareStructs(n *node, sent, got reflect.Value, thorough bool) *loss {
	if n.is&aTime != 0 {
		a, b := *timeAt(sent), *timeAt(got)
		return lostUnless(a.Equal(b) && offsetOf(a) == offsetOf(b), n.typ)
	}
	if plan.Immutable(n.typ) {
		return lostUnless(sent.Equal(got), n.typ)
	}
	for i := range n.fields {
		f := &n.fields[i]
		if l := c.compare(f.node, f.in(sent), f.in(got), thorough); l != nil {
			return l.under("." + f.Name)
		}
	}
	return nil
}

func lostUnless(same bool, t reflect.Type) *loss {
	if same {
		return nil
	}
	return &loss{typ: t}
}

func (l *loss) under(step string) *loss {
	if l != nil {
		l.path = step + l.path
	}
	return l
}
