package plan

import (
	"reflect"
	"unsafe"
)

// sliceHeader is how Go lays out a slice.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

// anyHeader is how Go lays out an any. The data of a pointer or a map is that pointer or map itself.
type anyHeader struct{ typ, data unsafe.Pointer }

func (h anyHeader) value() reflect.Value { return reflect.ValueOf(*(*any)(unsafe.Pointer(&h))) }

func typeWord(t reflect.Type) unsafe.Pointer {
	sample := reflect.Zero(t).Interface()
	return (*anyHeader)(unsafe.Pointer(&sample)).typ
}

// pointee is reflect.NewAt(t, at).Elem(), without its search for the type *t.
func pointee(pointerType, at unsafe.Pointer) reflect.Value {
	return anyHeader{pointerType, at}.value().Elem()
}

// value can be read and set, even if it is an unexported field.
func (p *Plan) value(at unsafe.Pointer) reflect.Value { return pointee(p.pointerType, at) }

// word returns the pointer that a pointer or a map is, or that a slice begins with. It is nil if they are.
func word(at unsafe.Pointer) unsafe.Pointer { return *(*unsafe.Pointer)(at) }

// index returns the address of one of several values in a row.
func (p *Plan) index(first unsafe.Pointer, i int) unsafe.Pointer {
	return unsafe.Add(first, uintptr(i)*p.size)
}

// newArray returns n zero values in a row. It is never nil.
func (p *Plan) newArray(n int) unsafe.Pointer {
	switch {
	case p.pointerFree || n == 0: // the allocator aligns a block by its size
		return unsafe.Pointer(unsafe.SliceData(make([]byte, uintptr(n)*p.size)))
	case n == 1:
		return reflect.New(p.typ).UnsafePointer()
	}
	var s sliceHeader
	pointee(p.sliceType, unsafe.Pointer(&s)).Grow(n) // MakeSlice would allocate the header too
	return s.data
}

// duplicate returns a new array, assigned from n values in a row.
func (p *Plan) duplicate(first unsafe.Pointer, n int) unsafe.Pointer {
	if p.pointerFree {
		old := unsafe.Slice((*byte)(first), uintptr(n)*p.size)
		fresh := make([]byte, len(old))
		copy(fresh, old)
		return unsafe.Pointer(unsafe.SliceData(fresh))
	}
	fresh := p.newArray(n)
	p.assign(fresh, first, n)
	return fresh
}

// assign sets n values in a row, and tells the collector of their pointers.
func (p *Plan) assign(to, from unsafe.Pointer, n int) {
	dst, src := sliceHeader{to, n, n}, sliceHeader{from, n, n}
	reflect.Copy(pointee(p.sliceType, unsafe.Pointer(&dst)), pointee(p.sliceType, unsafe.Pointer(&src)))
}

// mapValue is given a map, and not its address.
func (p *Plan) mapValue(m unsafe.Pointer) reflect.Value { return anyHeader{p.mapType, m}.value() }

// withMethods is laid out as every interface that has methods is.
type withMethods interface{ method() }

// held returns the content of an interface.
func (p *Plan) held(at unsafe.Pointer) any {
	if p.typ.NumMethod() == 0 {
		return *(*any)(at)
	}
	return *(*withMethods)(at)
}

// unbox returns the plan of what an any holds, and the address of a shallow copy of that.
func unbox(held any) (*Plan, unsafe.Pointer) {
	p := For(reflect.TypeOf(held))
	at := p.newArray(1)
	p.value(at).Set(reflect.ValueOf(held))
	return p, at
}

func pointerFree(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return pointerFree(t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			if !pointerFree(f.Type) {
				return false
			}
		}
		return true
	default:
		return t.Kind() <= reflect.Complex128
	}
}
