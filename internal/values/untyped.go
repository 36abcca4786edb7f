package values

import (
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/tiercache/tiercache/codec"
)

// untyped finds what msgpack or JSON would garble inside an any, where no type tells the decoder
// what the bytes meant. Plain data survives in a general form: a slice as a []any. A struct
// would come back as a map, and a type with an encoding of its own as that encoding.
type untyped struct {
	codec codec.Codec
	json  bool
	seen  map[reflect.Type]bool
}

// checkUntyped accepts everything under a codec whose habits are unknown.
func checkUntyped(t reflect.Type, c codec.Codec) error {
	if tagKey(c) == "" {
		return nil
	}
	return untyped{codec: c, json: c == codec.JSON(), seen: map[reflect.Type]bool{}}.check(t)
}

func (u untyped) check(t reflect.Type) error {
	if u.seen[t] {
		return nil
	}
	u.seen[t] = true
	switch {
	case isRaw(t, u.codec.Name()):
		return nil
	case encodesItself(t, u.codec.Name()):
		if u.comesBack(t) {
			return nil
		}
		return u.refuse(t, "would come back as its encoding, without its type", "convert it to a string")
	case u.json && t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return u.refuse(t, "would come back as base64 text", "convert it to a string")
	case t.Kind() == reflect.Map && !isScalar(t.Key()):
		return u.refuse(t, "has keys that would not be found again", "use strings or numbers as keys")
	case t.Kind() == reflect.Struct:
		return u.refuse(t, "would come back as a map", "convert it to a map[string]any")
	}
	for part := range parts(t, everyField) {
		if err := u.check(part); err != nil {
			return err
		}
	}
	return nil
}

// comesBack tries it, since only msgpack knows its extensions: time.Time, and those registered with it.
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

// isRaw reports whether t stands for the data that it holds, already encoded.
func isRaw(t reflect.Type, tagKey string) bool {
	return tagKey == jsonTags && t == reflect.TypeFor[json.RawMessage]() || tagKey == msgpackTags && t == reflect.TypeFor[msgpack.RawMessage]()
}
