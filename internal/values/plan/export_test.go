package plan

import (
	"reflect"
)

var (
	DecodeAnyMap  = decodeAnyMap
	ErrFieldTwice = errFieldTwice
)

// Covers reports whether values of t are encoded by their plan, and not left to msgpack whole.
func Covers(t reflect.Type) bool { return For(reflect.PointerTo(t)).coverage() == byPlan }

// WellFormed reports whether data begins with a whole value, so that msgpack can be trusted with its lengths.
func WellFormed(data []byte) bool { return (&reader{data: data}).verify(0, 0) }

// Copy is Copier for a type that is made at run time. It takes and returns a pointer.
func Copy(v reflect.Value, cyclic bool) reflect.Value {
	copied := reflect.New(v.Type().Elem())
	copied.Elem().Set(v.Elem())
	For(v.Type().Elem()).detachRoot(copied.UnsafePointer(), cyclic)
	return copied
}
