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
// Routes (route.go) and plain data (plaindata.go) are short cuts through those steps, for the commonest values.
// Package plan is the default codec's encoder and decoder, and makes the copies.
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

// Handler handles the values of one type. It is given pointers to them, and so is compiled once for all
// types. It is safe for concurrent use.
type Handler struct {
	// Shape fingerprints the type's structure, the codec's name and the version.
	// It is the same in every process, whatever the types and packages are called.
	Shape uint64
	// Schema tells which other builds' values this one can read.
	Schema Schema
	// Codec is the codec's name.
	Codec string

	coder
	comparer codec.Comparer  // or nil
	untagged func() []uint64 // the other shapes that hold the same data
}

// For returns the handler of t under c, or under msgpack if c is nil.
// It refuses a type that the codec would damage.
func For(t reflect.Type, c codec.Codec, version int) (*Handler, error) {
	if c == nil {
		c = codec.Msgpack()
	}
	coder, err := coderFor(t, c)
	if err != nil {
		return nil, err
	}
	h := &Handler{
		Shape: shapeOf(t, c, version), Schema: schemaOf(coder.root, c, version), Codec: c.Name(),
		coder: coder, untagged: sync.OnceValue(func() []uint64 { return untaggedShapes(t, c, version) }),
	}
	h.comparer, _ = coder.base.(codec.Comparer)
	return h, nil
}

// Unencoded returns a handler for values that never leave the process. It has no codec, and cannot Decode.
func Unencoded(t reflect.Type) *Handler { return &Handler{coder: coder{typ: t}} }

// Opens reports whether entries of a shape hold the same data as this handler's own.
// Those written before a field tagged `json:"-"` was given its msgpack tag do.
func (h *Handler) Opens(shape uint64) bool {
	return shape == h.Shape || h.untagged != nil && slices.Contains(h.untagged(), shape)
}

// RoundTrip returns a value's bytes, and fills a zero value with what they decode to. With no codec, that is
// the value itself. If it would not equal the value, the error names the field. So it does for a value
// that is cyclic, nests too deep or is too large.
func (h *Handler) RoundTrip(value, into any) (Encoded, error) {
	if h.codec == nil {
		pointee(into).Set(pointee(value))
		return Encoded{}, nil
	}
	return h.roundTrip(value, into)
}

// Decode fills a zero value, which is of no use after an error or a panic that it has turned into one.
// The caller must have verified a checksum of both parts: a user's codec or decoder may trust the lengths in a payload.
func (h *Handler) Decode(e Encoded, into any) error { return h.decode(e, into) }
