// Package bloom is the arithmetic of the Bloom guard. l2/lua/probe.lua must place bits the same way,
// which is why this is not a library's filter.
package bloom

import (
	"math"

	"github.com/zeebo/xxh3"
)

// MaxBits keeps a bitmap within half of the largest Redis string.
const MaxBits = 1 << 31

// Shape is a filter's size and its number of hashes.
type Shape struct{ Bits, Hashes uint64 }

// ShapeFor returns the smallest shape that keeps false positives at the rate for that many keys.
func ShapeFor(capacity int, falsePositive float64) Shape {
	hashes := min(max(math.Round(-math.Log2(falsePositive)), 1), 30)
	bits := -hashes * float64(capacity) / math.Log1p(-math.Pow(falsePositive, 1/hashes))
	// An odd size keeps the stride between a key's bits from sharing the factor 2 with it.
	return Shape{Bits: uint64(min(max(bits, 1024), 2*MaxBits)) | 1, Hashes: uint64(hashes)}
}

// Bytes is the size of the bitmap.
func (s Shape) Bytes() uint64 { return (s.Bits + 7) / 8 }

// Hash is a key's two hashes, short enough for Lua's numbers to stay exact.
type Hash struct{ A, B uint64 }

// HashOf hashes a key's text.
func HashOf(text string) Hash {
	h := xxh3.HashString128(text)
	return Hash{h.Hi >> 20, h.Lo >> 20}
}

// Filter is a bitmap in memory, in Redis's bit order.
type Filter struct {
	Shape Shape
	Bits  []byte
	Keys  int64 // added, not counting those that seemed present
}

// New returns an empty filter.
func New(shape Shape) *Filter { return &Filter{Shape: shape, Bits: make([]byte, shape.Bytes())} }

func (f *Filter) place(h Hash, n uint64) (index uint64, mask byte) {
	bit := (h.A + n*h.B + n*n*n) % f.Shape.Bits
	return bit / 8, 0x80 >> (bit % 8)
}

// Add adds a key.
func (f *Filter) Add(text string) {
	h, fresh := HashOf(text), false
	for n := range f.Shape.Hashes {
		i, mask := f.place(h, n)
		fresh = fresh || f.Bits[i]&mask == 0
		f.Bits[i] |= mask
	}
	if fresh {
		f.Keys++
	}
}

// Has reports whether the key may have been added.
func (f *Filter) Has(text string) bool {
	h := HashOf(text)
	for n := range f.Shape.Hashes {
		if i, mask := f.place(h, n); f.Bits[i]&mask == 0 {
			return false
		}
	}
	return true
}
