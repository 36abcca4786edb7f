package values

import (
	"encoding"
	"encoding/json"
	"iter"
	"reflect"
	"strings"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/values/plan"
)

// The keys of the struct tags that the two reflecting codecs follow. They are also the codecs' names.
const (
	msgpackTags = "msgpack"
	jsonTags    = "json"
)

// tagKey returns the key of the struct tags that c follows, or "" if that is unknown.
func tagKey(c codec.Codec) string {
	if t := reflect.TypeOf(c); t == reflect.TypeOf(codec.Msgpack()) || t == reflect.TypeOf(codec.JSON()) {
		return c.Name()
	}
	return ""
}

// stored reports whether a codec that follows the given tags reads f.
func stored(f reflect.StructField, tagKey string) bool { return visible(f) && !leftOut(f, tagKey) }

func visible(f reflect.StructField) bool {
	return f.IsExported() || f.Anonymous || strings.HasPrefix(string(f.Tag), "protobuf")
}

func leftOut(f reflect.StructField, tagKey string) bool {
	tag := f.Tag.Get(tagKey)
	return tag == "-" || tagKey == msgpackTags && strings.HasPrefix(tag, "-,")
}

// encodesItself reports whether a codec that follows the given tags leaves the encoding of t to t's own methods.
func encodesItself(t reflect.Type, tagKey string) bool {
	if tagKey == jsonTags {
		return has[encoding.TextMarshaler](t) || has[json.Marshaler](t)
	}
	return has[encoding.TextMarshaler](t) || has[encoding.BinaryMarshaler](t) || has[msgpack.Marshaler](t) || has[msgpack.CustomEncoder](t)
}

// decodesItself is the same for decoding. A type may do only that, to validate or to fill in defaults.
func decodesItself(t reflect.Type, tagKey string) bool {
	if tagKey == jsonTags {
		return has[encoding.TextUnmarshaler](t) || has[json.Unmarshaler](t)
	}
	return has[encoding.TextUnmarshaler](t) || has[encoding.BinaryUnmarshaler](t) || has[msgpack.Unmarshaler](t) || has[msgpack.CustomDecoder](t)
}

func has[Methods any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[Methods]())
}

// isBasic reports whether k is a bool, a string or a real number.
func isBasic(k reflect.Kind) bool {
	return k >= reflect.Bool && k <= reflect.Float64 || k == reflect.String
}

func everyField(reflect.StructField) bool { return true }

// parts yields the types directly inside t, through the fields that follow accepts.
func parts(t reflect.Type, follow func(reflect.StructField) bool) iter.Seq[reflect.Type] {
	return func(yield func(reflect.Type) bool) {
		switch t.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Array:
			yield(t.Elem())
		case reflect.Map:
			_ = yield(t.Key()) && yield(t.Elem())
		case reflect.Struct:
			if plan.Immutable(t) || isTime(t) {
				return
			}
			for f := range t.Fields() {
				if follow(f) && !yield(f.Type) {
					return
				}
			}
		default:
		}
	}
}

// reachable returns t and every type inside it.
func reachable(t reflect.Type) []reflect.Type {
	types, seen := []reflect.Type{t}, map[reflect.Type]bool{t: true}
	for i := 0; i < len(types); i++ {
		for part := range parts(types[i], everyField) {
			if !seen[part] {
				seen[part] = true
				types = append(types, part)
			}
		}
	}
	return types
}

// unbounded reports whether values of t can nest without end: through an interface, or a type inside itself.
func unbounded(t reflect.Type, follow func(reflect.StructField) bool) bool {
	open := map[reflect.Type]bool{} // true while being visited, false once found bounded
	var visit func(reflect.Type) bool
	visit = func(t reflect.Type) bool {
		if inside, seen := open[t]; seen {
			return inside
		}
		open[t] = true
		for part := range parts(t, follow) {
			if visit(part) {
				return true
			}
		}
		open[t] = false
		return t.Kind() == reflect.Interface
	}
	return visit(t)
}
