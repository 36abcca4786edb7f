package keys

import (
	"encoding"
	"fmt"
	"reflect"
	"strconv"
	"strings"
)

// The kinds of leaf, besides the integers "int8" to "uint64". They are stored in Redis.
const (
	kindString = "string"
	kindBool   = "bool"
	kindBytes  = "bytes"
	kindUUID   = "uuid"
	kindText   = "text"
)

const uuidLen = 16

// leaf is one indivisible part of a key.
type leaf struct {
	name    string // the path of fields; empty if the key is not a struct
	kind    string
	typ     reflect.Type
	offset  uintptr
	borrows bool // it may point into the caller's memory
}

// leavesOf flattens t, which is found at the given field path and offset in the key.
func leavesOf(t reflect.Type, name string, offset uintptr) ([]leaf, error) {
	if kind := kindOf(t); kind != "" {
		return []leaf{{name: name, kind: kind, typ: t, offset: offset, borrows: holdsStrings(t)}}, nil
	}
	if t.Kind() != reflect.Struct || (marshals(t) && !unmarshals(t) && !embedsMarshaler(t)) {
		return nil, refusal(t, name)
	}
	var leaves []leaf
	for f := range t.Fields() {
		if f.Name == "_" { // == ignores it
			continue
		}
		inner, err := leavesOf(f.Type, strings.TrimPrefix(name+"."+f.Name, "."), offset+f.Offset)
		if err != nil {
			return nil, err
		}
		leaves = append(leaves, inner...)
	}
	return leaves, nil
}

// kindOf returns the kind of leaf that t is, or "".
func kindOf(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String:
		return kindString
	case t.Kind() == reflect.Bool:
		return kindBool
	case zero.CanInt():
		return "int" + strconv.Itoa(t.Bits())
	case zero.CanUint():
		return "uint" + strconv.Itoa(t.Bits())
	case isUUID(t):
		return kindUUID
	case marshals(t) && unmarshals(t) && !embedsMarshaler(t):
		return kindText
	case isBytes(t):
		return kindBytes
	}
	return ""
}

func refusal(t reflect.Type, name string) error {
	what := t.String()
	if name != "" {
		what = fmt.Sprintf("field %s (%s)", name, t)
	}
	switch {
	case t.Kind() == reflect.Pointer:
		return fmt.Errorf("%s is a pointer, which means nothing to another process: use the value it points to", what)
	case t.Kind() == reflect.Interface:
		return fmt.Errorf("%s is an interface, whose values could share a text: use a concrete type", what)
	case marshals(t):
		return fmt.Errorf("%s has MarshalText but cannot be read back: add UnmarshalText", what)
	case reflect.Zero(t).CanFloat():
		return fmt.Errorf("%s is a float, which does not compare reliably: use an integer or a string", what)
	}
	return fmt.Errorf("%s cannot be in a key: use strings, integers, byte arrays, text marshalers or a struct of those", what)
}

func marshals(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

func unmarshals(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// embedsMarshaler reports whether t's MarshalText may be that of one field, blind to the others.
func embedsMarshaler(t reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return false
	}
	for f := range t.Fields() {
		if f.Anonymous && (marshals(f.Type) || f.Type.Implements(reflect.TypeFor[encoding.TextMarshaler]())) {
			return true
		}
	}
	return false
}

func isBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Array && t.Elem().Kind() == reflect.Uint8
}

// isUUID recognises any package's UUID by its text, so that Normalize can handle it without the type.
func isUUID(t reflect.Type) bool {
	if !isBytes(t) || t.Len() != uuidLen || !marshals(t) {
		return false
	}
	const sample = "f81d4fae-7dec-41d0-a765-00a0c91e6bf6"
	v := reflect.New(t).Elem()
	if readHex(v, sample) != nil {
		return false
	}
	text, err := marshalText(v)
	return err == nil && text == sample
}
