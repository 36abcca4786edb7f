package plan

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

var (
	errFieldTwice = errors.New("a struct has one field twice")
	errKey        = errors.New("a map has a key that cannot be hashed")
)

// Unmarshal decodes data into *v, which is zero, as msgpack does. Unlike msgpack, it does not trust a length, and it
// refuses two things that no encoder writes: a field that comes twice, and an extension's header before a map.
func Unmarshal(data []byte, v any) error {
	d, _ := decoders.Get().(*decoder)
	d.reader, d.credit = reader{data: data}, baseCredit+creditPerByte*int64(len(data))
	if p, at := plannedPointer(v); p != nil {
		d.decode(p, at)
	} else {
		d.wholeByLibrary(v)
	}
	if d.err != nil {
		return d.err
	}
	if left := len(d.rest()); left > 0 {
		return fmt.Errorf("%d bytes follow the value", left)
	}
	d.data = nil
	decoders.Put(d)
	return nil
}

var decoders = sync.Pool{New: func() any { return &decoder{msgpack: msgpack.NewDecoder(nil)} }}

// A decoder allocates this many bytes on the word of the lengths in its input. For more, it first proves them all.
const baseCredit, creditPerByte = 16 << 10, 8

type decoder struct {
	reader
	credit  int64 // negative once the lengths are proved
	msgpack *msgpack.Decoder
	source  bytes.Reader // msgpack's
}

// afford returns n if there may be room made for so many values of a size, and otherwise 0.
func (d *decoder) afford(n int, size uintptr) int {
	if d.credit >= 0 {
		d.credit -= int64(n) * int64(size)
		if d.credit < 0 && !d.verify(0, 0) {
			return 0
		}
	}
	return n
}

// decode fills a zero value.
func (d *decoder) decode(p *Plan, at unsafe.Pointer) {
	switch p.form {
	case asScalar:
		d.scalar(p.kind, at)
	case asTime:
		*timeAt(at) = d.time(d.code())
	case asStruct:
		d.structure(p, at)
	case asByteArray:
		if text := d.text(d.code()); d.fitsArray(p, len(text)) {
			copy(unsafe.Slice((*byte)(at), p.length), text)
		}
	case asArray:
		if n := d.arrayLen(d.code()); d.fitsArray(p, n) {
			d.elements(p.elem, at, n)
		}
	case asAny:
		*(*any)(at) = d.untyped()
	case byMarshalers:
		d.partByLibrary(func(dec *msgpack.Decoder) error { return dec.DecodeValue(p.value(at)) })
	default:
		d.reference(p, at)
	}
}

func (d *decoder) fitsArray(p *Plan, n int) bool {
	if n > p.length {
		d.fail(fmt.Errorf("found %d elements for a %s", n, p.typ))
	}
	return d.err == nil
}

// reference takes a pointer, a slice or a map.
func (d *decoder) reference(p *Plan, at unsafe.Pointer) {
	code := d.code()
	if code == msgpcode.Nil || !d.enter() {
		return
	}
	switch p.form {
	case asPointer:
		d.pos-- // the code is that of what it points to
		*(*unsafe.Pointer)(at) = p.elem.newArray(1)
		d.decode(p.elem, word(at))
	case asBytes:
		*(*[]byte)(at) = bytes.Clone(d.text(code))
	case asSlice:
		n := d.afford(d.arrayLen(code), p.elem.size)
		*(*sliceHeader)(at) = sliceHeader{p.elem.newArray(n), n, n}
		d.elements(p.elem, word(at), n)
	default:
		n := d.afford(d.mapLen(code), p.key.size+p.elem.size)
		if p.typedMap != nil {
			p.typedMap.decode(d, p, at, n)
		} else {
			d.entries(p, at, n)
		}
	}
	d.leave()
}

// scalar wraps a number that is too large, as msgpack does.
func (d *decoder) scalar(kind reflect.Kind, at unsafe.Pointer) {
	switch code := d.code(); kind {
	case reflect.Bool:
		*(*bool)(at) = d.bool(code)
	case reflect.Int, reflect.Uint:
		*(*int)(at) = int(d.integer(code))
	case reflect.Int8, reflect.Uint8:
		*(*int8)(at) = int8(d.integer(code))
	case reflect.Int16, reflect.Uint16:
		*(*int16)(at) = int16(d.integer(code))
	case reflect.Int32, reflect.Uint32:
		*(*int32)(at) = int32(d.integer(code))
	case reflect.Int64, reflect.Uint64:
		*(*int64)(at) = d.integer(code)
	case reflect.Float32:
		*(*float32)(at) = d.float32(code)
	case reflect.Float64:
		*(*float64)(at) = d.float64(code)
	default:
		*(*string)(at) = string(d.text(code))
	}
}

// structure takes either form of a struct, whichever the type would write.
func (d *decoder) structure(p *Plan, at unsafe.Pointer) {
	code := d.code()
	if isArray(code) {
		d.fieldsByPosition(p, at, d.arrayLen(code))
	} else {
		d.fieldsByName(p, at, d.mapLen(code))
	}
}

func (d *decoder) fieldsByPosition(p *Plan, at unsafe.Pointer, n int) {
	if n != 0 && n != len(p.stored) {
		d.fail(fmt.Errorf("found %d fields for a %s", n, p.typ))
	}
	for i := 0; i < n && d.err == nil; i++ {
		d.decode(p.stored[i].Plan, unsafe.Add(at, p.stored[i].offset))
	}
}

func (d *decoder) fieldsByName(p *Plan, at unsafe.Pointer, n int) {
	next, seen := 0, uint64(0)
	for ; n > 0 && d.err == nil; n-- {
		var f *storedField
		if next < len(p.stored) && d.takes(p.stored[next].label) { // fields nearly always come in their order
			f = &p.stored[next]
		} else if f = p.byName[string(d.text(d.code()))]; f == nil {
			d.skip()
			continue
		}
		if seen&f.bits != 0 {
			d.fail(errFieldTwice)
		}
		next, seen = f.next, seen|f.bits
		d.decode(f.Plan, unsafe.Add(at, f.offset))
	}
}

// takes reads the given bytes, if they come next.
func (d *decoder) takes(label string) bool {
	rest := d.rest()
	if len(rest) < len(label) || string(rest[:len(label)]) != label {
		return false
	}
	d.pos += len(label)
	return true
}

func (d *decoder) elements(elem *Plan, first unsafe.Pointer, n int) {
	for i := 0; i < n && d.err == nil; i++ {
		d.decode(elem, elem.index(first, i))
	}
}

func (d *decoder) entries(p *Plan, at unsafe.Pointer, n int) {
	m := reflect.MakeMapWithSize(p.typ, n)
	p.value(at).Set(m)
	keys, elems := p.key.newArray(n), p.elem.newArray(n) // a place for each, as an unmarshaler may keep its address
	for i := 0; i < n && d.err == nil; i++ {
		key, elem := p.key.index(keys, i), p.elem.index(elems, i)
		d.decode(p.key, key)
		d.decode(p.elem, elem)
		if p.key.shares && !p.key.value(key).Comparable() {
			d.fail(errKey)
			return
		}
		m.SetMapIndex(p.key.value(key), p.elem.value(elem))
	}
}
