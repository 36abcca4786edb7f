// Package valuetest gives specs a values.Handler that takes and returns values, as package tier uses one.
package valuetest

import (
	"reflect"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/values"
)

// Handler is a values.Handler of V.
type Handler[V any] struct {
	*values.Handler
	Copy func(V) V // nil if values are shared, or need none
}

// For is values.For.
func For[V any](c codec.Codec, version int, shared bool) (*Handler[V], error) {
	h, err := values.For(reflect.TypeFor[V](), c, version)
	if err != nil {
		return nil, err
	}
	return typed[V](h, shared)
}

// Unencoded is values.Unencoded.
func Unencoded[V any](shared bool) (*Handler[V], error) {
	return typed[V](values.Unencoded(reflect.TypeFor[V]()), shared)
}

func typed[V any](untyped *values.Handler, shared bool) (h *Handler[V], err error) {
	h = &Handler[V]{Handler: untyped}
	if !shared {
		if h.Copy, err = values.Copier[V](untyped); err != nil {
			return nil, err
		}
	}
	return h, nil
}

// RoundTrip returns v's bytes, and what they decode to.
func (h *Handler[V]) RoundTrip(v V) (_ values.Encoded, zero V, _ error) {
	var decoded V
	e, err := h.Handler.RoundTrip(&v, &decoded)
	if err != nil {
		return values.Encoded{}, zero, err
	}
	return e, decoded, nil
}

// Decode returns the value, or the zero one and an error.
func (h *Handler[V]) Decode(e values.Encoded) (zero V, _ error) {
	var decoded V
	if err := h.Handler.Decode(e, &decoded); err != nil {
		return zero, err
	}
	return decoded, nil
}

// Equal is values.Handler.Equal.
func (h *Handler[V]) Equal(a, b V) bool { return h.Handler.Equal(&a, &b) }

// Differences is values.Handler.Differences.
func (h *Handler[V]) Differences(a, b V) []string { return h.Handler.Differences(&a, &b) }
