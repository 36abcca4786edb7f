package values

import (
	"reflect"

	"github.com/tiercache/tiercache/codec"
)

// Dynamic is a Handler for a type that was made at run time. Its methods take pointers.
type Dynamic struct {
	coder
	Schema Schema
}

func ForType(t reflect.Type, c codec.Codec) (*Dynamic, error) {
	coder, err := coderFor(t, c)
	if err != nil {
		return nil, err
	}
	return &Dynamic{coder, schemaOf(coder.root, c, 0)}, nil
}

func (d *Dynamic) RoundTrip(sent, got any) (Encoded, error) { return d.roundTrip(sent, got) }

func (d *Dynamic) Decode(e Encoded, into any) error { return d.decode(e, into) }

// Inspects reports whether a round trip goes over a value once the codec is done.
func (h *Handler[V]) Inspects() bool { return h.root.holds&needsAPass != 0 }
