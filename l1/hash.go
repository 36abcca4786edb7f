package l1

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"
	"reflect"
	"unsafe"

	"github.com/tiercache/tiercache/internal/chance"
)

// hasher hashes keys under secret seeds. 64-bit integers and short strings, the usual keys, are mixed in
// line, because maphash reaches the runtime's code through two calls that cost more than the hashing.
type hasher[K comparable] struct {
	integers, strings bool
	a, b              uint64
	seed              maphash.Seed
}

func newHasher[K comparable]() hasher[K] {
	zero := reflect.Zero(reflect.TypeFor[K]())
	return hasher[K]{
		integers: zero.CanInt() || zero.CanUint(), strings: isString[K](),
		a: chance.Draw.Uint64(), b: chance.Draw.Uint64(), seed: maphash.MakeSeed(),
	}
}

func (h *hasher[K]) hash(key K) uint64 {
	switch {
	case h.isWord(key):
		return h.mix(asWord(&key), 0, 0)
	case h.isShortString(key):
		short := shorten(*asString(&key))
		return h.mix(short.head, short.tail, short.length)
	}
	return maphash.Comparable(h.seed, key)
}

// The sizes are constants to the compiler, which drops the cases that cannot apply to K.

func (h *hasher[K]) isWord(key K) bool { return unsafe.Sizeof(key) == 8 && h.integers }

func (h *hasher[K]) isShortString(key K) bool {
	return unsafe.Sizeof(key) == unsafe.Sizeof("") && h.strings && uint(len(*asString(&key))-8) <= 8
}

func asWord[K comparable](key *K) uint64 { return *(*uint64)(unsafe.Pointer(key)) }

// shortString is a string of 8 to 16 bytes, as its first eight and its last eight.
type shortString struct {
	head, tail uint64
	length     int
}

// shorten does not check the length.
func shorten(text string) shortString {
	start := unsafe.Pointer(unsafe.StringData(text))
	head, tail := (*[8]byte)(start), (*[8]byte)(unsafe.Add(start, len(text)-8))
	return shortString{binary.LittleEndian.Uint64(head[:]), binary.LittleEndian.Uint64(tail[:]), len(text)}
}

func (h *hasher[K]) mix(x, y uint64, length int) uint64 {
	return fold(fold(x^h.a, y^h.b)^uint64(length), golden)
}

func fold(x, y uint64) uint64 {
	hi, lo := bits.Mul64(x, y)
	return hi ^ lo
}
