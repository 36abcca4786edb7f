// Package codec turns cached values into the bytes that Redis holds.
//
// [Msgpack] is the default. [JSON] is slower and readable, [Compress] wraps
// any codec for large values, and package codec/proto stores protobuf messages.
//
// Under Msgpack and JSON, a cache gives back a value that equals the one it was given, or refuses it
// with an error that names the field. What the codec's bytes cannot say is stored beside them: the
// zones of times, nil or empty, and the type in an any. Under a codec of your own, a cache restores
// the zones, and otherwise returns what that codec's round trip gives, on the first load too.
package codec

import (
	"errors"
	"reflect"
)

// MaxSize is the size of the largest value, 16 MiB, both before and after compression.
const MaxSize = 16 << 20

// ErrTooLarge reports a value over [MaxSize]. Match it with [errors.Is].
var ErrTooLarge = errors.New("value is over the limit of 16 MiB: cache less of it, or split it over several keys")

// Codec converts values to bytes and back. It must be safe for concurrent use.
// In a cache of values of type V, both methods are given a *V.
//
// A Codec may also be a [Checker], a [Cloner], a [Comparer] or a [Describer].
type Codec interface {
	// Name identifies the format. Entries written under another name are misses.
	Name() string
	// Marshal encodes *v into bytes that the caller may keep.
	Marshal(v any) ([]byte, error)
	// Unmarshal decodes data into *v, which is zero. It must not change or keep data.
	Unmarshal(data []byte, v any) error
}

// Checker is a [Codec] that knows which types it would damage.
// Without it, a cache accepts every type.
type Checker interface {
	// Check returns an error, naming the field and the remedy, if values of type t would not survive.
	Check(t reflect.Type) error
}

// Cloner is a [Codec] that copies the values it handles.
// Without it, a value that has no Clone method is copied by reflection.
type Cloner interface {
	// Clone takes a V and returns a V that shares nothing mutable with it.
	Clone(v any) any
}

// Comparer is a [Codec] that knows when two of the values it handles mean the same.
// Without it, a value that has no Equal method is compared by reflection.
type Comparer interface {
	// Equal takes two values of type V.
	Equal(a, b any) bool
}

// Describer is a [Codec] whose format follows a schema of its own.
// Without it, the fields of the Go type are the schema.
type Describer interface {
	// Describe returns the schema of t, the same in every process.
	// Entries written under another schema are misses.
	Describe(t reflect.Type) string
}
