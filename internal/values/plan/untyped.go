package plan

import (
	"bytes"
	"math"
	"reflect"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// commonInAny are the types that are written to or read from an any without a look at their plans.
var commonInAny = []reflect.Type{
	reflect.TypeFor[string](), reflect.TypeFor[bool](), reflect.TypeFor[int](), reflect.TypeFor[int64](), reflect.TypeFor[float64](), timeType,
}

// untyped writes what an any holds.
func (e *encoder) untyped(held any) {
	switch v := held.(type) {
	case nil:
		e.buf = append(e.buf, msgpcode.Nil)
	case string:
		e.string(v)
	case bool:
		e.buf = appendBool(e.buf, v)
	case int:
		e.buf = appendInt(e.buf, int64(v))
	case int64:
		e.buf = append64(e.buf, msgpcode.Int64, uint64(v))
	case float64:
		e.buf = append64(e.buf, msgpcode.Double, math.Float64bits(v))
	default:
		if p, at := unbox(held); p.coverage() == byPlan {
			e.encode(p, at)
		} else {
			e.fail(errUnplanned)
		}
	}
}

// untyped reads a value into the type that its code suggests, as msgpack's DecodeInterface does.
func (d *decoder) untyped() any {
	start := d.pos
	switch code := d.code(); {
	case code == msgpcode.Nil:
		return nil
	case code == msgpcode.True, code == msgpcode.False:
		return code == msgpcode.True
	case msgpcode.IsString(code):
		return string(d.text(code))
	case msgpcode.IsBin(code):
		return bytes.Clone(d.text(code))
	case isArray(code):
		return d.untypedList(d.arrayLen(code))
	case isMap(code):
		if n := d.mapLen(code); n == 0 || len(d.rest()) > 0 && msgpcode.IsString(d.rest()[0]) {
			return d.untypedMap(n)
		}
	case msgpcode.IsExt(code):
		if id, _ := d.extension(code); id == timeExtension && d.err == nil {
			d.pos = start
			return d.time(d.code())
		}
	default:
		return d.untypedNumber(code)
	}
	return d.untypedByLibrary(start) // a map with other keys, or a program's own extension
}

func (d *decoder) untypedByLibrary(start int) (held any) {
	if d.err != nil {
		return nil
	}
	d.pos = start
	d.partByLibrary(func(dec *msgpack.Decoder) (err error) {
		held, err = dec.DecodeInterface()
		return err
	})
	return held
}

func (d *decoder) untypedNumber(code byte) any {
	switch code {
	case msgpcode.Float:
		return d.float32(code)
	case msgpcode.Double:
		return d.float64(code)
	case msgpcode.Uint8:
		return uint8(d.integer(code))
	case msgpcode.Uint16:
		return uint16(d.integer(code))
	case msgpcode.Uint32:
		return uint32(d.integer(code))
	case msgpcode.Uint64:
		return uint64(d.integer(code))
	case msgpcode.Int16:
		return int16(d.integer(code))
	case msgpcode.Int32:
		return int32(d.integer(code))
	case msgpcode.Int64:
		return d.integer(code)
	}
	return int8(d.integer(code))
}

const anySize, stringSize = unsafe.Sizeof(any(nil)), unsafe.Sizeof("")

func (d *decoder) untypedList(n int) []any {
	if !d.enter() {
		return nil
	}
	list := make([]any, d.afford(n, anySize))
	for i := 0; i < len(list) && d.err == nil; i++ {
		list[i] = d.untyped()
	}
	d.leave()
	return list
}

func (d *decoder) untypedMap(n int) map[string]any {
	if !d.enter() {
		return nil
	}
	m := make(map[string]any, d.afford(n, stringSize+anySize))
	for ; n > 0 && d.err == nil; n-- {
		code := d.code()
		if code == msgpcode.Nil {
			d.unexpected(code, "a string")
		}
		key := string(d.text(code))
		m[key] = d.untyped()
	}
	d.leave()
	return m
}
