package plan

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// timeExtension is -1, the number that MessagePack gives to timestamps.
const timeExtension = 0xff

func append8(b []byte, code byte, n uint8) []byte { return append(b, code, n) }

func append16(b []byte, code byte, n uint16) []byte { return append(b, code, byte(n>>8), byte(n)) }

func append32(b []byte, code byte, n uint32) []byte {
	return binary.BigEndian.AppendUint32(append(b, code), n)
}

func append64(b []byte, code byte, n uint64) []byte {
	return binary.BigEndian.AppendUint64(append(b, code), n)
}

func appendBool(b []byte, v bool) []byte {
	if v {
		return append(b, msgpcode.True)
	}
	return append(b, msgpcode.False)
}

// appendUint takes the fewest bytes. msgpack does so for an int and a uint, and gives sized integers their size.
func appendUint(b []byte, n uint64) []byte {
	switch {
	case n <= math.MaxInt8:
		return append(b, byte(n))
	case n <= math.MaxUint8:
		return append8(b, msgpcode.Uint8, uint8(n))
	case n <= math.MaxUint16:
		return append16(b, msgpcode.Uint16, uint16(n))
	case n <= math.MaxUint32:
		return append32(b, msgpcode.Uint32, uint32(n))
	}
	return append64(b, msgpcode.Uint64, n)
}

func appendInt(b []byte, n int64) []byte {
	switch {
	case n >= 0:
		return appendUint(b, uint64(n))
	case n >= -32:
		return append(b, byte(n))
	case n >= math.MinInt8:
		return append8(b, msgpcode.Int8, uint8(n))
	case n >= math.MinInt16:
		return append16(b, msgpcode.Int16, uint16(n))
	case n >= math.MinInt32:
		return append32(b, msgpcode.Int32, uint32(n))
	}
	return append64(b, msgpcode.Int64, uint64(n))
}

// appendLongLen takes the code for a length of 16 bits. The one for 32 bits always follows it.
func appendLongLen(b []byte, code16 byte, n int) []byte {
	if n <= math.MaxUint16 {
		return append16(b, code16, uint16(n))
	}
	return append32(b, code16+1, uint32(n))
}

func appendString(b []byte, s string) []byte {
	switch n := len(s); {
	case n < 32:
		b = append(b, msgpcode.FixedStrLow|byte(n))
	case n <= math.MaxUint8:
		b = append8(b, msgpcode.Str8, uint8(n))
	default:
		b = appendLongLen(b, msgpcode.Str16, n)
	}
	return append(b, s...)
}

func appendBytes(b, data []byte) []byte {
	if len(data) <= math.MaxUint8 {
		return append(append8(b, msgpcode.Bin8, uint8(len(data))), data...)
	}
	return append(appendLongLen(b, msgpcode.Bin16, len(data)), data...)
}

func appendArrayLen(b []byte, n int) []byte {
	if n < 16 {
		return append(b, msgpcode.FixedArrayLow|byte(n))
	}
	return appendLongLen(b, msgpcode.Array16, n)
}

func appendMapLen(b []byte, n int) []byte {
	if n < 16 {
		return append(b, msgpcode.FixedMapLow|byte(n))
	}
	return appendLongLen(b, msgpcode.Map16, n)
}

// appendTime takes the shortest of a timestamp's three forms.
func appendTime(b []byte, t time.Time) []byte {
	seconds, nanos := uint64(t.Unix()), uint64(t.Nanosecond())
	switch {
	case seconds>>32 == 0 && nanos == 0:
		return append32(append(b, msgpcode.FixExt4), timeExtension, uint32(seconds))
	case seconds>>34 == 0:
		return append64(append(b, msgpcode.FixExt8), timeExtension, nanos<<34|seconds)
	}
	return binary.BigEndian.AppendUint64(append32(append(b, msgpcode.Ext8, 12), timeExtension, uint32(nanos)), seconds)
}
