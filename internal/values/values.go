// Package values encodes, decodes, copies, compares and fingerprints the values of one cache.
//
// What comes out equals what went in, or storing it is an error. The codec's bytes, the payload, cannot say
// everything, so [Handler.RoundTrip] takes these steps:
//
//   - The guard refuses what would harm the codec, such as a cycle (guard.go, untyped.go).
//   - The model, made once for a type, tells where the codec can lose something (model.go). If nowhere, that is all.
//   - A tour of those places (tour.go) notes what the payload dropped: zones, nil or empty, the type in an any.
//   - The notes are stored as the annex (annex.go), with which each reader mends what it decodes (mend.go).
//   - The audit compares the mended value with the original, and names a field that still differs (audit.go).
//
// A shape (shape.go) says that two builds store the same. A schema (schema.go) says that one can read the other's values.
package values

import (
	"reflect"
	"slices"
	"sync"

	"github.com/tiercache/tiercache/codec"
)

// MaxSize is the size of the largest value, both encoded and before compression.
const MaxSize = codec.MaxSize

// Encoded is a value as it is stored.
type Encoded struct {
	// Payload is the codec's bytes.
	Payload []byte
	// Annex is what the codec's bytes cannot say, or nil.
	Annex []byte
}

// Handler handles values of type V. It is safe for concurrent use.
type Handler[V any] struct {
	// Shape fingerprints V's structure, the codec's name and the version.
	// It is the same in every process, whatever the types and packages are called.
	Shape uint64
	// Schema tells which other builds' values this one can read.
	Schema Schema
	// Codec is the codec's name.
	Codec string
	// Copy returns a private copy of a value that Decode returned.
	// It is nil if values are shared, or if assigning one already copies it.
	Copy func(V) V

	coder
	comparer codec.Comparer  // or nil
	untagged func() []uint64 // the other shapes that hold the same data
}

// For returns the handler of V under c, or under msgpack if c is nil.
// It refuses a type that the codec would damage.
func For[V any](c codec.Codec, version int, shared bool) (*Handler[V], error) {
	if c == nil {
		c = codec.Msgpack()
	}
	t := reflect.TypeFor[V]()
	coder, err := coderFor(t, c)
	if err != nil {
		return nil, err
	}
	h := &Handler[V]{
		Shape: shapeOf(t, c, version), Schema: schemaOf(coder.root, c, version), Codec: c.Name(),
		coder: coder, untagged: sync.OnceValue(func() []uint64 { return untaggedShapes(t, c, version) }),
	}
	h.comparer, _ = coder.base.(codec.Comparer)
	if !shared {
		h.Copy = copierFor[V](coder.base)
	}
	return h, nil
}

// Unencoded returns a handler for values that never leave the process. It has no codec, so only
// Copy, Equal, Differences and RoundTrip may be used. Unless values are shared, it refuses a type that it cannot copy.
func Unencoded[V any](shared bool) (*Handler[V], error) {
	if shared {
		return new(Handler[V]), nil
	}
	copier, err := unencodedCopierFor[V]()
	if err != nil {
		return nil, err
	}
	return &Handler[V]{Copy: copier}, nil
}

// Opens reports whether entries of a shape hold the same data as this handler's own.
// Those written before a field tagged `json:"-"` was given its msgpack tag do.
func (h *Handler[V]) Opens(shape uint64) bool {
	return shape == h.Shape || h.untagged != nil && slices.Contains(h.untagged(), shape)
}

// Encode returns the payload of v. It refuses a value that is cyclic, nests
// deeper than MaxDepth or is over MaxSize, and turns a panic into an error.
func (h *Handler[V]) Encode(v V) ([]byte, error) { return h.encode(&v) }

// RoundTrip returns v's bytes, and what they decode to. With no codec, that is v itself.
// If that would not equal v, it returns an error that names the field.
func (h *Handler[V]) RoundTrip(v V) (_ Encoded, zero V, _ error) {
	if h.codec == nil {
		return Encoded{}, v, nil
	}
	decoded := new(V)
	e, err := h.roundTrip(new(v), decoded)
	if err != nil {
		return Encoded{}, zero, err
	}
	return e, *decoded, nil
}

// Decode returns a new value, or the zero value and an error, also after a panic.
// The caller must have verified a checksum of both parts: codecs trust the lengths in a payload.
func (h *Handler[V]) Decode(e Encoded) (zero V, _ error) {
	v := new(V)
	if err := h.decode(e, v); err != nil {
		return zero, err
	}
	return *v, nil
}
