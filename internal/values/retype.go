package values

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tiercache/tiercache/codec"
)

// A payload does not say what type an any held: a []int is decoded as a []any of small integers.
// The annex spells that type, which works for the types that every program can build from their spelling.

// leafTypes are the named types that an annex can spell. The spellings are stored in Redis.
var leafTypes = map[string]reflect.Type{
	"any": reflect.TypeFor[any](), "bool": reflect.TypeFor[bool](), "string": reflect.TypeFor[string](),
	"int": reflect.TypeFor[int](), "uint": reflect.TypeFor[uint](),
	"int8": reflect.TypeFor[int8](), "uint8": reflect.TypeFor[uint8](),
	"int16": reflect.TypeFor[int16](), "uint16": reflect.TypeFor[uint16](),
	"int32": reflect.TypeFor[int32](), "uint32": reflect.TypeFor[uint32](),
	"int64": reflect.TypeFor[int64](), "uint64": reflect.TypeFor[uint64](),
	"float32": reflect.TypeFor[float32](), "float64": reflect.TypeFor[float64](),
	"time.Time": timeType, "time.Duration": reflect.TypeFor[time.Duration](),
	"json.Number": reflect.TypeFor[json.Number](), "json.RawMessage": reflect.TypeFor[json.RawMessage](),
}

var leafNames = func() map[reflect.Type]string {
	names := map[reflect.Type]string{}
	for name, t := range leafTypes {
		names[t] = name
	}
	return names
}()

// These bound what a damaged spelling can make a reader build.
const (
	maxSpelling  = 128
	maxArraySize = 64 << 10
)

// spellType returns t as Go writes it, or "" if parseType could not build it.
func spellType(t reflect.Type) string {
	spelling := ""
	for leafNames[t] == "" {
		switch kind := t.Kind(); {
		case t.Name() != "":
			return ""
		case kind == reflect.Pointer:
			spelling += "*"
		case kind == reflect.Slice:
			spelling += "[]"
		case kind == reflect.Array && t.Size() <= maxArraySize && t.Len() <= maxArraySize:
			spelling += fmt.Sprintf("[%d]", t.Len())
		case kind == reflect.Map && leafNames[t.Key()] != "":
			spelling += "map[" + leafNames[t.Key()] + "]"
		default:
			return ""
		}
		t = t.Elem()
	}
	if spelling += leafNames[t]; len(spelling) > maxSpelling {
		return ""
	}
	return spelling
}

// parseType returns nil for what spellType cannot have written.
func parseType(spelling string) reflect.Type {
	if t, ok := leafTypes[spelling]; ok || len(spelling) > maxSpelling {
		return t
	}
	head, rest, found := strings.Cut(spelling, "]")
	if strings.HasPrefix(spelling, "*") {
		head, rest, found = "*", spelling[1:], true
	}
	if !found {
		return nil
	}
	elem := parseType(rest)
	switch {
	case elem == nil:
		return nil
	case head == "*":
		return reflect.PointerTo(elem)
	case head == "[":
		return reflect.SliceOf(elem)
	}
	if name, ok := strings.CutPrefix(head, "map["); ok && leafTypes[name] != nil && leafTypes[name].Comparable() {
		return reflect.MapOf(leafTypes[name], elem)
	}
	digits, ok := strings.CutPrefix(head, "[")
	if n, err := strconv.Atoi(digits); ok && err == nil && n >= 0 && n <= maxArraySize/max(1, int(elem.Size())) {
		return reflect.ArrayOf(n, elem)
	}
	return nil
}

// heldBy notes the type in an any. The note is blank for nil, and for a type that has no spelling.
func heldBy(v reflect.Value) note {
	if v.IsNil() {
		return note{kind: held}
	}
	content := v.Elem()
	switch t := content.Type(); {
	case isPlainScalar(v.Interface()):
		return note{kind: held, name: t.Kind().String()}
	case nilable(t) && content.IsNil():
		return note{kind: heldNil, name: spellingOf(t)}
	default:
		return note{kind: held, name: spellingOf(t)}
	}
}

var spellings sync.Map // reflect.Type to string

func spellingOf(t reflect.Type) string {
	known, ok := spellings.Load(t)
	if !ok {
		known, _ = spellings.LoadOrStore(t, spellType(t))
	}
	spelling, _ := known.(string)
	return spelling
}

// retype gives the content of an any the noted type, by having the codec decode it once more, into that type.
func retype(c codec.Codec, v reflect.Value, n note) (changed bool, err error) {
	if n.name == "" || heldBy(v) == n {
		return false, nil
	}
	t, content := parseType(n.name), v.Elem()
	switch {
	case t == nil:
		return false, errAnnex
	case n.kind == heldNil:
		v.Set(reflect.Zero(t))
		return true, nil
	case isInteger(content.Kind()) && isInteger(t.Kind()): // by far the commonest case
		v.Set(content.Convert(t))
		return true, nil
	}
	typed := reflect.New(t)
	data, err := c.Marshal(v.Addr().Interface())
	if err == nil {
		err = c.Unmarshal(data, typed.Interface())
	}
	if err != nil && content.IsValid() { // otherwise omitempty left out a zero or empty value
		return false, errMisfit
	}
	if nilable(t) {
		setFullness(typed.Elem(), note{kind: wasEmpty})
	}
	v.Set(typed.Elem())
	return true, nil
}

func isInteger(k reflect.Kind) bool { return k >= reflect.Int && k <= reflect.Uint64 }
