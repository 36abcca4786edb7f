// Package values encodes, decodes, copies, compares and fingerprints the values of one cache.
package values

import (
	"errors"
	"fmt"
	"reflect"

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

	codec    codec.Codec
	guard    *guard         // nil if V cannot nest without end
	comparer codec.Comparer // or nil
	tagKey   string
}

// For returns the handler of V under c, or under msgpack if c is nil.
// It refuses a type that the codec would damage.
func For[V any](c codec.Codec, version int, shared bool) (*Handler[V], error) {
	if c == nil {
		c = codec.Msgpack()
	}
	t, base := reflect.TypeFor[V](), innermost(c)
	if base.Name() == "" {
		return nil, errors.New("the codec has no name: return one from its Name method")
	}
	if checker, ok := base.(codec.Checker); ok {
		if err := checker.Check(t); err != nil {
			return nil, fmt.Errorf("value type %s: %w", t, err)
		}
	}
	h := &Handler[V]{Shape: shapeOf(t, c, version), Codec: c.Name(), codec: c, guard: guardFor(t, base), tagKey: tagKey(base)}
	h.Schema = Schema{shape: h.Shape}
	h.comparer, _ = base.(codec.Comparer)
	if !shared {
		h.Copy = copierFor[V](base)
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

// RoundTrip returns v's bytes, and what they decode to. With no codec, that is v itself.
func (h *Handler[V]) RoundTrip(v V) (e Encoded, decoded V, err error) {
	if h.codec == nil {
		return Encoded{}, v, nil
	}
	if e.Payload, err = h.Encode(v); err == nil {
		decoded, err = h.Decode(e)
	}
	return e, decoded, err
}

// Size returns the length of a payload before compression.
func (h *Handler[V]) Size(payload []byte) int {
	if c, ok := h.codec.(interface{ UncompressedSize(data []byte) int }); ok {
		return c.UncompressedSize(payload)
	}
	return len(payload)
}

// Opens reports whether entries of a shape hold the same data as this handler's own.
func (h *Handler[V]) Opens(shape uint64) bool { return shape == h.Shape }

// Encode returns the bytes of v. It refuses a value that is cyclic, nests
// deeper than MaxDepth or is over MaxSize, and turns a panic into an error.
func (h *Handler[V]) Encode(v V) (data []byte, err error) {
	defer func() {
		if err = failure[V]("encode", err, recover()); err != nil {
			data = nil
		}
	}()
	if h.guard != nil {
		if err := h.guard.check(reflect.ValueOf(&v).Elem()); err != nil {
			return nil, err
		}
	}
	data, err = h.codec.Marshal(&v)
	if err == nil && len(data) > MaxSize {
		return nil, codec.ErrTooLarge
	}
	return data, err
}

// Decode returns a new value, or the zero value and an error, also after a panic.
// The caller must have verified data's checksum: codecs trust the lengths in it.
func (h *Handler[V]) Decode(e Encoded) (_ V, err error) {
	defer func() { err = failure[V]("decode", err, recover()) }()
	var v, zero V
	if len(e.Payload) > MaxSize {
		return zero, codec.ErrTooLarge
	}
	if err := h.codec.Unmarshal(e.Payload, &v); err != nil {
		return zero, err
	}
	return v, nil
}

// failure describes a step that ended in an error or a panic, and is nil otherwise.
func failure[V any](step string, err error, panicked any) error {
	switch {
	case panicked != nil:
		return fmt.Errorf("%s %s: panic: %v", step, reflect.TypeFor[V](), panicked)
	case err != nil:
		return fmt.Errorf("%s %s: %w", step, reflect.TypeFor[V](), err)
	}
	return nil
}

// innermost looks through compression to the codec that deals with types.
func innermost(c codec.Codec) codec.Codec {
	for {
		wrapper, ok := c.(interface{ Unwrap() codec.Codec })
		if !ok {
			return c
		}
		c = wrapper.Unwrap()
	}
}
