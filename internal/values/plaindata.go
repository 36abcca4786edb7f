package values

import (
	"reflect"
	"slices"
)

// Plain data is what an any mostly holds: scalars of built-in types, and []string, []any and map[string]any of them.
// Compiled code goes over it many times faster than reflection. When it says no, the general pass takes over.

// maxPlainDepth bounds how often a part is looked at, since the general pass asks again at each level.
const maxPlainDepth = 8

var documentType = reflect.TypeFor[map[string]any]()

// documentIn reports whether v is a map[string]any.
func documentIn(v reflect.Value) (map[string]any, bool) {
	if v.Type() != documentType || !v.CanInterface() {
		return nil, false
	}
	return reflect.TypeAssert[map[string]any](v)
}

func isPlainScalar(held any) bool {
	switch held.(type) {
	case nil, string, bool, float32, float64, int, int8, int16, int32, int64, uint, uint8, uint16, uint32, uint64:
		return true
	}
	return false
}

// isPlainData reports true only for a value that holds no time.
func isPlainData(held any, depth int) bool {
	notPlain := func(inner any) bool { return depth == maxPlainDepth || !isPlainData(inner, depth+1) }
	switch v := held.(type) {
	case []string:
		return true
	case []any:
		return !slices.ContainsFunc(v, notPlain)
	case map[string]any:
		for _, inner := range v {
			if notPlain(inner) {
				return false
			}
		}
		return true
	}
	return isPlainScalar(held)
}

// plainlyKept reports true only for a part that came back with nothing to note and nothing lost.
func plainlyKept(n *node, sent, got reflect.Value) bool {
	return n.scope == byCodec && (n.is&anAny != 0 || n.typ == documentType) && samePlainData(sent.Interface(), got.Interface(), 0)
}

func samePlainData(sent, got any, depth int) bool {
	same := func(a, b any) bool { return depth < maxPlainDepth && samePlainData(a, b, depth+1) }
	switch a := sent.(type) {
	case []string:
		b, ok := got.([]string)
		return ok && (a == nil) == (b == nil) && slices.Equal(a, b)
	case []any:
		b, ok := got.([]any)
		return ok && (a == nil) == (b == nil) && slices.EqualFunc(a, b, same)
	case map[string]any:
		b, ok := got.(map[string]any)
		if !ok || (a == nil) != (b == nil) || len(a) != len(b) {
			return false
		}
		for key, ours := range a {
			if theirs, found := b[key]; !found || !same(ours, theirs) {
				return false
			}
		}
		return true
	}
	return isPlainScalar(sent) && sent == got
}
