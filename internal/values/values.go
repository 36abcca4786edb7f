// Package values encodes, decodes, copies, compares and fingerprints the values of one cache.
package values

import (
	"errors"
	"fmt"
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

	codec       codec.Codec
	base        codec.Codec    // the codec without compression
	guard       *guard         // nil if V cannot nest without end
	comparer    codec.Comparer // or nil
	tagKey      string
	model       *model
	root        *node           // V in the model
	untagged    func() []uint64 // the other shapes that hold the same data
	frames      sizer           // or nil
	hidesFrames bool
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
	h := &Handler[V]{
		Shape: shapeOf(t, c, version), Codec: c.Name(),
		codec: c, base: base, guard: guardFor(t, base), tagKey: tagKey(base), model: &model{tagKey: tagKey(base)},
		untagged: sync.OnceValue(func() []uint64 { return untaggedShapes(t, c, version) }),
		frames:   framesOf(c), hidesFrames: hidesFrames(c),
	}
	h.root = &node{setting: setting{typ: t}}
	if _, ownSchema := base.(codec.Describer); !ownSchema { // otherwise the Go type says nothing of what is stored
		h.root = h.model.of(t, byCodec)
	}
	h.Schema = schemaOf(h.root, c, version)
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

// Opens reports whether entries of a shape hold the same data as this handler's own.
// Those written before a field tagged `json:"-"` was given its msgpack tag do.
func (h *Handler[V]) Opens(shape uint64) bool {
	return shape == h.Shape || h.untagged != nil && slices.Contains(h.untagged(), shape)
}

// Encode returns the payload of v. It refuses a value that is cyclic, nests
// deeper than MaxDepth or is over MaxSize, and turns a panic into an error.
func (h *Handler[V]) Encode(v V) (data []byte, err error) {
	if h.guard != nil {
		err = h.guard.check(reflect.ValueOf(&v).Elem())
	}
	if err == nil {
		data, err = marshal(h.codec, &v)
	}
	if err != nil {
		return nil, failure[V]("encode", h.blame(reflect.ValueOf(&v).Elem(), err))
	}
	return data, nil
}

func marshal[V any](c codec.Codec, v *V) (data []byte, err error) {
	defer recoverInto(&err)
	data, err = c.Marshal(v)
	if err == nil && len(data) > MaxSize {
		return nil, codec.ErrTooLarge
	}
	return data, err
}

// Decode returns a new value, or the zero value and an error, also after a panic.
// The caller must have verified a checksum of both parts: codecs trust the lengths in a payload.
func (h *Handler[V]) Decode(e Encoded) (V, error) {
	v, err := h.unmarshal(e.Payload)
	if err == nil && len(e.Annex) > 0 {
		err = h.applyAnnex(v, e.Annex)
	}
	if err != nil {
		var zero V
		return zero, failure[V]("decode", err)
	}
	return *v, nil
}

func (h *Handler[V]) unmarshal(payload []byte) (_ *V, err error) {
	defer recoverInto(&err)
	if len(payload) > MaxSize {
		return nil, codec.ErrTooLarge
	}
	v := new(V)
	return v, h.codec.Unmarshal(payload, v)
}

func (h *Handler[V]) applyAnnex(v *V, annex []byte) (err error) {
	defer recoverInto(&err)
	columns, err := decodeAnnex(annex)
	if err != nil {
		return err
	}
	return h.model.mend(h.root, reflect.ValueOf(v).Elem(), columns)
}

// recoverInto, when deferred, turns a panic into an error.
func recoverInto(err *error) {
	if panicked := recover(); panicked != nil {
		*err = fmt.Errorf("panic: %v", panicked)
	}
}

func failure[V any](step string, err error) error {
	return fmt.Errorf("%s %s: %w", step, reflect.TypeFor[V](), err)
}

type unwrapper interface{ Unwrap() codec.Codec }

// innermost looks through compression to the codec that deals with types.
func innermost(c codec.Codec) codec.Codec {
	for {
		wrapper, ok := c.(unwrapper)
		if !ok {
			return c
		}
		c = wrapper.Unwrap()
	}
}
