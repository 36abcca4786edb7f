package plan

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// reader reads MessagePack's tokens, and is as lenient as msgpack: nil is a zero of any kind, an integer is a
// float, and bytes are a string. It keeps its first error, and gives zeros from then on.
type reader struct {
	data  []byte
	pos   int
	depth int
	err   error
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
	r.pos = len(r.data)
}

func (r *reader) unexpected(code byte, wanted string) {
	if r.err == nil {
		r.fail(fmt.Errorf("found the code %#02x in place of %s", code, wanted))
	}
}

func (r *reader) rest() []byte { return r.data[r.pos:] }

func (r *reader) code() byte {
	if r.pos >= len(r.data) {
		r.fail(io.ErrUnexpectedEOF)
		return msgpcode.Nil
	}
	r.pos++
	return r.data[r.pos-1]
}

// take returns a part of the input, which must not be kept.
func (r *reader) take(n int) []byte {
	if n > len(r.data)-r.pos {
		r.fail(io.ErrUnexpectedEOF)
		return nil
	}
	r.pos += n
	return r.data[r.pos-n : r.pos]
}

// number reads a big-endian number of 1, 2, 4 or 8 bytes.
func (r *reader) number(size int) uint64 {
	switch b := r.take(size); len(b) {
	case 1:
		return uint64(b[0])
	case 2:
		return uint64(binary.BigEndian.Uint16(b))
	case 4:
		return uint64(binary.BigEndian.Uint32(b))
	case 8:
		return binary.BigEndian.Uint64(b)
	}
	return 0
}

// length reads a count of things that take a byte each at least, so it cannot be more than what is left.
func (r *reader) length(size int) int {
	n := r.number(size)
	if n > uint64(len(r.rest())) {
		r.fail(io.ErrUnexpectedEOF)
		return 0
	}
	return int(n)
}

// The methods below are given a token's code, and read the rest of it. Codes for growing sizes are consecutive.

func (r *reader) bool(code byte) bool {
	if code != msgpcode.True && code != msgpcode.False && code != msgpcode.Nil {
		r.unexpected(code, "a bool")
	}
	return code == msgpcode.True
}

// integer returns the bits of a uint64 too.
func (r *reader) integer(code byte) int64 {
	switch {
	case msgpcode.IsFixedNum(code):
		return int64(int8(code))
	case code >= msgpcode.Uint8 && code <= msgpcode.Uint64:
		return int64(r.number(1 << (code - msgpcode.Uint8)))
	case code >= msgpcode.Int8 && code <= msgpcode.Int64:
		size := 1 << (code - msgpcode.Int8)
		unused := 64 - 8*size
		return int64(r.number(size)) << unused >> unused // extends the sign
	case code != msgpcode.Nil:
		r.unexpected(code, "a number")
	}
	return 0
}

func (r *reader) float32(code byte) float32 {
	if code == msgpcode.Float {
		return math.Float32frombits(uint32(r.number(4)))
	}
	return float32(r.integer(code))
}

func (r *reader) float64(code byte) float64 {
	switch code {
	case msgpcode.Double:
		return math.Float64frombits(r.number(8))
	case msgpcode.Float:
		return float64(r.float32(code))
	}
	return float64(r.integer(code))
}

// text reads a string or bytes, which must not be kept.
func (r *reader) text(code byte) []byte {
	switch {
	case msgpcode.IsFixedString(code):
		return r.take(int(code & msgpcode.FixedStrMask))
	case msgpcode.IsString(code):
		return r.take(r.length(1 << (code - msgpcode.Str8)))
	case msgpcode.IsBin(code):
		return r.take(r.length(1 << (code - msgpcode.Bin8)))
	case code != msgpcode.Nil:
		r.unexpected(code, "a string")
	}
	return nil
}

func isArray(code byte) bool {
	return msgpcode.IsFixedArray(code) || code == msgpcode.Array16 || code == msgpcode.Array32
}

func (r *reader) arrayLen(code byte) int {
	switch {
	case msgpcode.IsFixedArray(code):
		return int(code & msgpcode.FixedArrayMask)
	case isArray(code):
		return r.length(2 << (code - msgpcode.Array16))
	case code != msgpcode.Nil:
		r.unexpected(code, "an array")
	}
	return 0
}

func isMap(code byte) bool {
	return msgpcode.IsFixedMap(code) || code == msgpcode.Map16 || code == msgpcode.Map32
}

func (r *reader) mapLen(code byte) int {
	switch {
	case msgpcode.IsFixedMap(code):
		return int(code & msgpcode.FixedMapMask)
	case isMap(code):
		return r.length(2 << (code - msgpcode.Map16))
	case code != msgpcode.Nil:
		r.unexpected(code, "a map")
	}
	return 0
}

func (r *reader) extension(code byte) (id byte, body []byte) {
	n := 0
	switch {
	case msgpcode.IsFixedExt(code):
		n = 1 << (code - msgpcode.FixExt1)
	case msgpcode.IsExt(code):
		n = r.length(1 << (code - msgpcode.Ext8))
	default:
		r.unexpected(code, "an extension")
	}
	return r.code(), r.take(n)
}

// time is in the local zone, unless it is zero.
func (r *reader) time(code byte) (t time.Time) {
	switch id, b := r.extension(code); {
	case id == timeExtension && len(b) == 4:
		t = time.Unix(int64(binary.BigEndian.Uint32(b)), 0)
	case id == timeExtension && len(b) == 8:
		both := binary.BigEndian.Uint64(b)
		t = time.Unix(int64(both&(1<<34-1)), int64(both>>34))
	case id == timeExtension && len(b) == 12:
		t = time.Unix(int64(binary.BigEndian.Uint64(b[4:])), int64(binary.BigEndian.Uint32(b)))
	default:
		r.unexpected(code, "a time")
	}
	if t.IsZero() {
		return time.Time{}
	}
	return t
}

// enter goes one level deeper. If it reports true, the caller is to leave.
func (r *reader) enter() bool {
	if r.depth >= maxDepth {
		r.fail(errTooDeep)
		return false
	}
	r.depth++
	return true
}

func (r *reader) leave() { r.depth-- }

// skip reads a whole value, and so proves every length in it.
func (r *reader) skip() {
	inside := 0
	switch code := r.code(); {
	case isArray(code):
		inside = r.arrayLen(code)
	case isMap(code):
		inside = 2 * r.mapLen(code)
	case msgpcode.IsString(code), msgpcode.IsBin(code):
		r.text(code)
	case msgpcode.IsExt(code):
		r.extension(code)
	case code != msgpcode.True && code != msgpcode.False:
		r.float64(code)
	}
	if inside > 0 && r.enter() {
		for ; inside > 0 && r.err == nil; inside-- {
			r.skip()
		}
		r.leave()
	}
}

// verify fails unless a whole value begins at an offset. It reads nothing.
func (r *reader) verify(from, depth int) bool {
	ahead := reader{data: r.data, pos: from, depth: depth}
	if ahead.skip(); ahead.err != nil {
		r.fail(ahead.err)
	}
	return r.err == nil
}
