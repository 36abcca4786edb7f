// Package codec turns cached values into the bytes that Redis holds.
//
// [Msgpack] is the default. [JSON] is slower and readable, [Compress] wraps
// any codec for large values, and package codec/proto stores protobuf messages.
//
// Under Msgpack and JSON, a cache gives back a value that equals the one it was given, or refuses it
// with an error that names the field. What the codec's bytes cannot say is stored beside them: the
// zones of times, nil or empty, and the type in an any. Under a codec of your own, a cache restores
// the zones, and otherwise returns what that codec's round trip gives, on the first load too.
//
// # Types with marshalers
//
// To tell whether such a value came back, it is compared by its Equal or Cmp method, or else field by field,
// unexported fields included. A url.URL, big.Float, json.RawMessage or pgtype.Numeric is compared by what it says.
// A type with half of a marshaler pair is refused. So is a struct whose only marshalers come from an embedded
// field, such as a time.Time: name the field, or give the struct its own.
//
// # Inside an any
//
// A bool, string or number of a built-in type, a time.Duration, json.Number or json.RawMessage comes back with
// its type, as does a slice, array, map or pointer of those or of any. A time.Time, a []byte and a type registered
// with msgpack.RegisterExt come back under Msgpack, and are refused under JSON. A struct or another named type,
// such as a UUID or an enum, is refused: give it a field of its own type, or convert it.
//
// # Types that encode more slowly
//
// Msgpack writes the bytes of github.com/vmihailenco/msgpack/v5, by a plan that it makes once for each type. It
// leaves a value to that library's reflection, with the same result, if any part of its type has:
//
//   - an EncodeMsgpack or DecodeMsgpack method; MarshalMsgpack, MarshalBinary and MarshalText slow only their own part;
//   - functions given to msgpack.Register, or an extension without marshalers, both of which must be registered
//     before the first value is stored or read;
//   - a field tagged intern or inline, or omitempty on a struct that has marshalers and no IsZero.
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
