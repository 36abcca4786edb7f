package plan

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"
	"unsafe"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// maxDepth keeps a cycle, or damaged bytes, from overflowing the stack. A cache's own limit is well below it.
const maxDepth = 10_000

var (
	// ErrTooLong reports a value that is over the limit given to Marshal.
	ErrTooLong = errors.New("value is too long")

	errTooDeep   = fmt.Errorf("value nests deeper than %d levels", maxDepth)
	errUnplanned = errors.New("an any holds a type that is left to msgpack")
)

// Marshal returns the bytes that msgpack writes for v. It stops at limit, so a huge value is refused before it is copied.
func Marshal(v any, limit int) ([]byte, error) {
	e, _ := encoders.Get().(*encoder)
	e.limit = limit
	p, at := plannedPointer(v)
	if p != nil {
		e.encode(p, at)
	}
	if p == nil || errors.Is(e.err, errUnplanned) {
		e.buf, e.err = e.buf[:0], nil
		e.fail(e.library().Encode(v))
	}
	if !e.fits(0) {
		return nil, e.err // an encoder that failed holds half a value, so it is not put back
	}
	data := bytes.Clone(e.buf)
	e.buf = e.buf[:0]
	encoders.Put(e)
	return data, nil
}

// plannedPointer returns the plan and the address of *v, or nil if msgpack is to have the whole of it.
func plannedPointer(v any) (*Plan, unsafe.Pointer) {
	pointer := reflect.ValueOf(v)
	if pointer.Kind() != reflect.Pointer || pointer.IsNil() {
		return nil, nil
	}
	p := For(pointer.Type())
	if p.coverage() != byPlan || p.form != asPointer {
		return nil, nil
	}
	return p.elem, pointer.UnsafePointer()
}

var encoders = sync.Pool{New: func() any { return &encoder{msgpack: msgpack.NewEncoder(nil)} }}

// encoder keeps its first error, and each loop stops at that.
type encoder struct {
	buf     []byte
	limit   int
	depth   int
	err     error
	msgpack *msgpack.Encoder
}

func (e *encoder) fail(err error) {
	if e.err == nil {
		e.err = err
	}
}

// fits reports whether all is well, and will be after n bytes more.
func (e *encoder) fits(n int) bool {
	if n > e.limit-len(e.buf) {
		e.fail(ErrTooLong)
	}
	return e.err == nil
}

func (e *encoder) encode(p *Plan, at unsafe.Pointer) {
	switch p.form {
	case asScalar:
		e.scalar(p.kind, at)
	case asTime:
		e.buf = appendTime(e.buf, *timeAt(at))
	case asStruct:
		e.structure(p, at)
	case asByteArray:
		e.bytes(unsafe.Slice((*byte)(at), p.length))
	case asArray:
		e.elements(p.elem, at, p.length)
	case asAny:
		e.untyped(*(*any)(at))
	case byMarshalers:
		e.fail(e.library().EncodeValue(p.value(at)))
	default:
		e.reference(p, at)
	}
}

// reference takes a pointer, a slice or a map.
func (e *encoder) reference(p *Plan, at unsafe.Pointer) {
	e.depth++
	switch {
	case word(at) == nil:
		e.buf = append(e.buf, msgpcode.Nil)
	case e.depth > maxDepth:
		e.fail(errTooDeep)
	case p.form == asPointer:
		e.encode(p.elem, word(at))
	case p.form == asBytes:
		e.bytes(*(*[]byte)(at))
	case p.form == asSlice:
		e.elements(p.elem, word(at), (*sliceHeader)(at).len)
	case p.typedMap != nil:
		p.typedMap.encode(e, p, at)
	default:
		e.entries(p, at)
	}
	e.depth--
}

func (e *encoder) scalar(kind reflect.Kind, at unsafe.Pointer) {
	switch kind {
	case reflect.Bool:
		e.buf = appendBool(e.buf, *(*bool)(at))
	case reflect.Int:
		e.buf = appendInt(e.buf, int64(*(*int)(at)))
	case reflect.Int8:
		e.buf = append8(e.buf, msgpcode.Int8, *(*uint8)(at))
	case reflect.Int16:
		e.buf = append16(e.buf, msgpcode.Int16, *(*uint16)(at))
	case reflect.Int32:
		e.buf = append32(e.buf, msgpcode.Int32, *(*uint32)(at))
	case reflect.Int64:
		e.buf = append64(e.buf, msgpcode.Int64, *(*uint64)(at))
	case reflect.Uint:
		e.buf = appendUint(e.buf, uint64(*(*uint)(at)))
	case reflect.Uint8:
		e.buf = append8(e.buf, msgpcode.Uint8, *(*uint8)(at))
	case reflect.Uint16:
		e.buf = append16(e.buf, msgpcode.Uint16, *(*uint16)(at))
	case reflect.Uint32:
		e.buf = append32(e.buf, msgpcode.Uint32, *(*uint32)(at))
	case reflect.Uint64:
		e.buf = append64(e.buf, msgpcode.Uint64, *(*uint64)(at))
	case reflect.Float32:
		e.buf = append32(e.buf, msgpcode.Float, *(*uint32)(at))
	case reflect.Float64:
		e.buf = append64(e.buf, msgpcode.Double, *(*uint64)(at))
	default:
		e.string(*(*string)(at))
	}
}

func (e *encoder) string(s string) {
	if e.fits(len(s)) {
		e.buf = appendString(e.buf, s)
	}
}

func (e *encoder) bytes(data []byte) {
	if e.fits(len(data)) {
		e.buf = appendBytes(e.buf, data)
	}
}

func (e *encoder) structure(p *Plan, at unsafe.Pointer) {
	if p.positional {
		e.buf = appendArrayLen(e.buf, len(p.stored))
	} else {
		e.buf = appendMapLen(e.buf, e.countFields(p, at))
	}
	for i := 0; i < len(p.stored) && e.fits(0); i++ {
		f := &p.stored[i]
		if !p.positional {
			if f.omitEmpty && e.isEmpty(f.Plan, unsafe.Add(at, f.offset)) {
				continue
			}
			e.buf = append(e.buf, f.label...)
		}
		e.encode(f.Plan, unsafe.Add(at, f.offset))
	}
}

func (e *encoder) elements(elem *Plan, first unsafe.Pointer, n int) {
	e.buf = appendArrayLen(e.buf, n)
	for i := 0; i < n && e.fits(0); i++ {
		e.encode(elem, elem.index(first, i))
	}
}

func (e *encoder) entries(p *Plan, at unsafe.Pointer) {
	m := p.value(at)
	e.buf = appendMapLen(e.buf, m.Len())
	key, elem := p.key.newArray(1), p.elem.newArray(1)
	for it := m.MapRange(); it.Next() && e.fits(0); {
		p.key.value(key).SetIterKey(it)
		p.elem.value(elem).SetIterValue(it)
		e.encode(p.key, key)
		e.encode(p.elem, elem)
	}
}

func timeAt(at unsafe.Pointer) *time.Time { return (*time.Time)(at) }
