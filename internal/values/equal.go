package values

import (
	"cmp"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
)

const (
	maxDifferences = 8
	// maxCompareDepth keeps a very long list from overflowing the stack. Past it, values differ.
	maxCompareDepth = 100_000
	// wholeValue is the path of a difference that lies in no named field.
	wholeValue = "(value)"
)

// Equal reports whether two decoded values mean the same. It asks the type's own Equal method, or else the
// codec, or else compares deeply: by the Equal method of each part that has one, with NaN equal to
// NaN, and without the fields that the codec is told to leave out. Funcs are equal only if nil.
func (h *Handler) Equal(a, b any) bool {
	if h.comparer != nil && !hasEqualMethod(h.typ) {
		return h.comparer.Equal(pointee(a).Interface(), pointee(b).Interface())
	}
	c := comparison{tagKey: h.tagKey, limit: 1}
	c.compare(pointee(a), pointee(b))
	return len(c.found) == 0
}

// Differences returns the paths of up to 8 fields in which two values differ, such as "Bag[].Count",
// or nil if they are Equal. A path holds no contents, not even a map's key or a slice's index.
func (h *Handler) Differences(a, b any) []string {
	if h.Equal(a, b) {
		return nil
	}
	c := comparison{tagKey: h.tagKey, limit: maxDifferences, lookInside: true}
	c.compare(pointee(a), pointee(b))
	if len(c.found) == 0 {
		return []string{wholeValue}
	}
	return c.found
}

// comparison is one pass over two values. All that it visits is addressable.
type comparison struct {
	tagKey     string
	limit      int
	lookInside bool // the outermost Equal method has said no already

	path  []string
	depth int
	seen  visits
	found []string
}

type visit struct {
	a, b   uintptr
	length int
	typ    reflect.Type
}

// visits ends cycles, and has shared parts visited once.
type visits map[visit]bool

// first is false, too, for two references to the same memory.
func (seen *visits) first(a, b reflect.Value, length int) bool {
	v := visit{a.Pointer(), b.Pointer(), length, a.Type()}
	if v.a == v.b || (*seen)[v] {
		return false
	}
	if *seen == nil {
		*seen = visits{}
	}
	(*seen)[v] = true
	return true
}

func (c *comparison) compare(a, b reflect.Value) {
	if len(c.found) >= c.limit {
		return
	}
	c.depth++
	if c.depth > maxCompareDepth || !c.alike(a, b) {
		c.differ()
	}
	c.depth--
}

func (c *comparison) differ() {
	path := cmp.Or(strings.TrimPrefix(strings.Join(c.path, ""), "."), wholeValue)
	if len(c.found) < c.limit && !slices.Contains(c.found, path) {
		c.found = append(c.found, path)
	}
}

// alike reports false for a difference at this very place. Those further in are recorded on the way.
func (c *comparison) alike(a, b reflect.Value) bool {
	kind := a.Kind()
	if (kind == reflect.Pointer || kind == reflect.Interface) && (a.IsNil() || b.IsNil()) {
		return a.IsNil() == b.IsNil()
	}
	if own := equalMethod(a.Type()); own != nil && (!c.lookInside || len(c.path) > 0) {
		return own(a, b)
	}
	switch kind {
	case reflect.Float32, reflect.Float64:
		return a.Float() == b.Float() || math.IsNaN(a.Float()) && math.IsNaN(b.Float())
	case reflect.Func:
		return a.IsNil() && b.IsNil()
	case reflect.Interface:
		if a.Elem().Type() != b.Elem().Type() {
			return false
		}
		c.compare(addressable(a.Elem()), addressable(b.Elem()))
	case reflect.Pointer:
		if c.seen.first(a, b, 1) {
			c.compare(a.Elem(), b.Elem())
		}
	case reflect.Slice, reflect.Map:
		if a.IsNil() != b.IsNil() || a.Len() != b.Len() {
			return false
		}
		return !c.seen.first(a, b, a.Len()) || c.compareElements(a, b)
	case reflect.Array:
		return c.compareElements(a, b)
	case reflect.Struct:
		c.compareFields(a, b)
	default:
		return a.Equal(b)
	}
	return true
}

// compareElements takes collections of one length, and reports whether they have the same keys.
func (c *comparison) compareElements(a, b reflect.Value) bool {
	if a.Kind() == reflect.Slice && a.Type().Elem() == reflect.TypeFor[byte]() {
		return slices.Equal(a.Bytes(), b.Bytes())
	}
	if a.Kind() != reflect.Map {
		for i := range a.Len() {
			c.compareAt("[]", a.Index(i), b.Index(i))
		}
		return true
	}
	for key, value := range a.Seq2() {
		other := b.MapIndex(key)
		if !other.IsValid() {
			return false
		}
		c.compareAt("[]", addressable(value), addressable(other))
	}
	return true
}

func (c *comparison) compareFields(a, b reflect.Value) {
	for f := range a.Type().Fields() {
		if f.Name == "_" || f.Tag.Get(c.tagKey) == "-" || isProtobufBookkeeping(a.Type(), f) {
			continue
		}
		step := "" // an unexported field's name means nothing to the reader of a log
		if f.IsExported() {
			step = "." + f.Name
		}
		c.compareAt(step, exposed(a.Field(f.Index[0])), exposed(b.Field(f.Index[0])))
	}
}

func (c *comparison) compareAt(step string, a, b reflect.Value) {
	c.path = append(c.path, step)
	c.compare(a, b)
	c.path = c.path[:len(c.path)-1]
}

// isProtobufBookkeeping recognises the fields of a generated message that change when it is merely read.
func isProtobufBookkeeping(message reflect.Type, f reflect.StructField) bool {
	return (f.Name == "state" || f.Name == "sizeCache") && message.Field(0).Type.Name() == "MessageState"
}

func addressable(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}

// exposed lets the methods of an unexported field be called.
func exposed(field reflect.Value) reflect.Value {
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

// equality is a type's own Equal method.
type equality func(a, b reflect.Value) bool

var equalMethods sync.Map // reflect.Type to equality

func hasEqualMethod(t reflect.Type) bool {
	return equalMethod(t) != nil || t.Kind() == reflect.Pointer && equalMethod(t.Elem()) != nil
}

// equalMethod returns nil unless T or *T has a method Equal that takes a T or a *T and returns a bool.
func equalMethod(t reflect.Type) equality {
	if known, ok := equalMethods.Load(t); ok {
		own, _ := known.(equality)
		return own
	}
	var own equality
	if m, ok := reflect.PointerTo(t).MethodByName("Equal"); ok {
		own = askingMethod(t, m, reflect.Bool, reflect.Value.Bool)
	}
	equalMethods.Store(t, own)
	return own
}

// askingMethod returns nil unless m, a method of *T, takes a T or a *T and has one result of the given kind.
func askingMethod(t reflect.Type, m reflect.Method, result reflect.Kind, meansEqual func(reflect.Value) bool) equality {
	pointer := reflect.PointerTo(t)
	if m.Type.NumIn() != 2 || m.Type.In(1) != t && m.Type.In(1) != pointer || m.Type.NumOut() != 1 || m.Type.Out(0).Kind() != result {
		return nil
	}
	return func(a, b reflect.Value) (equal bool) {
		defer func() { _ = recover() }() // then they differ
		if m.Type.In(1) == pointer {
			b = b.Addr()
		}
		return meansEqual(m.Func.Call([]reflect.Value{a.Addr(), b})[0])
	}
}
