package values

import (
	"fmt"
	"reflect"

	"github.com/tiercache/tiercache/codec"
)

// untyped finds what an any cannot hold under msgpack or JSON: a type that neither the payload nor
// the annex can name, so that a reader would get a map for a struct, or a string for a UUID.
type untyped struct {
	codec codec.Codec
	json  bool
}

// checkUntyped accepts everything under a codec whose habits are unknown.
func checkUntyped(t reflect.Type, c codec.Codec) error {
	if tagKey(c) == "" {
		return nil
	}
	return untyped{codec: c, json: c == codec.JSON()}.check(t)
}

func (u untyped) check(t reflect.Type) error {
	switch {
	// Earlier releases read no annex, and would take these two for strings.
	case u.json && t == timeType:
		return u.refuse(t, "would come back as text", "convert it to a string")
	case u.json && t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && leafNames[t] == "":
		return u.refuse(t, "would come back as base64 text", "convert it to a string")
	case leafNames[t] != "":
		return nil
	case encodesItself(t, u.codec.Name()):
		if u.comesBack(t) {
			return nil
		}
		return u.refuse(t, "would come back as its encoding, without its type", "convert it to a string")
	case t.Kind() == reflect.Map && !isScalar(t.Key()):
		return u.refuse(t, "has keys that would not be found again", "use strings or numbers as keys")
	case t.Kind() == reflect.Struct:
		return u.refuse(t, "would come back as a map", "convert it to a map[string]any")
	case t.Name() != "":
		return u.refuse(t, "would come back without its name", "convert it to a plain "+t.Kind().String())
	}
	for part := range parts(t, everyField) {
		if err := u.check(part); err != nil {
			return err
		}
	}
	return nil
}

// comesBack tries it, since only msgpack knows the extensions that are registered with it.
func (u untyped) comesBack(t reflect.Type) (same bool) {
	defer func() { _ = recover() }() // a marshaler need not expect its zero value
	var sent, got any = reflect.New(t).Interface(), nil
	data, err := u.codec.Marshal(&sent)
	if err != nil || u.codec.Unmarshal(data, &got) != nil {
		return false
	}
	return reflect.TypeOf(got) == t || reflect.TypeOf(got) == reflect.PointerTo(t)
}

func (u untyped) refuse(t reflect.Type, cause, remedy string) error {
	return fmt.Errorf("under the %s codec, %s %s: keep it in a field of its own type, or %s", u.codec.Name(), t, cause, remedy)
}

func isScalar(t reflect.Type) bool { return t.Kind() != reflect.Struct && t.Kind() != reflect.Array }
