package values

import (
	"bytes"
	"encoding/binary"
)

// Schema describes what one build stores, so that another can tell whether it may read that.
type Schema struct{ shape uint64 }

// Encode returns the stored form of s.
func (s Schema) Encode() []byte { return binary.BigEndian.AppendUint64(nil, s.shape) }

// Reads reports whether values written under another build's encoded schema can be decoded under s.
func (s Schema) Reads(stored []byte) bool { return bytes.Equal(stored, s.Encode()) }

// GrewFrom reports whether s, with a few fields left out, has the given shape.
func (s Schema) GrewFrom(shape uint64) bool { return shape == s.shape }
