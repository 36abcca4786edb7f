package values

import (
	"reflect"

	"github.com/tiercache/tiercache/codec"
)

// compressor is what codec.Compress returns.
type compressor interface {
	unwrapper
	Decompress(frame []byte) ([]byte, error)
	DecompressedSize(frame []byte) int
}

// Size returns the length of a payload before compression.
func (h *Handler) Size(payload []byte) int {
	wrapper, ok := h.codec.(unwrapper)
	if !ok {
		return len(payload)
	}
	_, nested := wrapper.Unwrap().(unwrapper)
	if c, ok := wrapper.(compressor); ok && !nested {
		return c.DecompressedSize(payload)
	}
	// No header tells what is under several layers, or under a user's, such as encryption.
	v := reflect.New(h.typ).Interface()
	if unmarshal(h.codec, payload, v) != nil {
		return len(payload)
	}
	bare, _ := marshal(h.base, v)
	return max(len(bare), len(payload))
}

// uncompressed returns what the innermost codec wrote, unless a user's layer hides it.
func uncompressed(c codec.Codec, payload []byte) (_ []byte, ok bool) {
	if layer, ok := c.(compressor); ok {
		inner, err := layer.Decompress(payload)
		if err != nil {
			return nil, false
		}
		return uncompressed(layer.Unwrap(), inner)
	}
	_, hidden := c.(unwrapper)
	return payload, !hidden
}
