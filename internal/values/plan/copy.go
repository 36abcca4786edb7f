package plan

import (
	"reflect"
	"sync"
	"unsafe"
)

// Copier returns a function that makes a deep copy, unexported fields included. Funcs and channels stay shared.
// Without cyclic, values must have no cycle, and a part that is reached twice is copied twice.
func Copier[V any](cyclic bool) func(V) V {
	p := For(reflect.TypeFor[V]())
	return func(v V) V {
		p.detachRoot(unsafe.Pointer(&v), cyclic)
		return v
	}
}

func (p *Plan) detachRoot(at unsafe.Pointer, cyclic bool) {
	switch {
	case !p.shares:
	case cyclic:
		p.detachGraph(at)
	default:
		p.detach(at, nil)
	}
}

// detach replaces all that a value shares with the one that it was assigned from. The type must share something.
// The graph is nil for a value that has no cycles.
//
// Nothing here lets at escape, so a copy that is returned by value stays on the stack.
func (p *Plan) detach(at unsafe.Pointer, g *graph) {
	switch p.kind {
	case reflect.Struct:
		p.detachFields(at, g)
	case reflect.Array:
		p.elem.detachEach(at, p.length, g)
	case reflect.Interface:
		p.detachInterface(at, g)
	case reflect.Pointer:
		if word(at) != nil {
			*(*unsafe.Pointer)(at) = p.elem.copyArray(word(at), 1, g)
		}
	case reflect.Slice:
		if s := (*sliceHeader)(at); s.data != nil {
			s.data, s.cap = p.elem.copyArray(s.data, s.len, g), s.len
		}
	default:
		if word(at) != nil {
			*(*unsafe.Pointer)(at) = p.copyMap(word(at), g)
		}
	}
}

func (p *Plan) detachFields(at unsafe.Pointer, g *graph) {
	if p.isSyncMap {
		detachSyncMap(at)
		return
	}
	for i := range p.sharing {
		if f := &p.sharing[i]; f.transient {
			f.value(unsafe.Add(at, f.offset)).SetZero()
		} else {
			f.detach(unsafe.Add(at, f.offset), g)
		}
	}
}

func (p *Plan) detachEach(first unsafe.Pointer, n int, g *graph) {
	for i := 0; p.shares && i < n; i++ {
		p.detach(p.index(first, i), g)
	}
}

// copyArray copies n values in a row.
func (p *Plan) copyArray(first unsafe.Pointer, n int, g *graph) unsafe.Pointer {
	if g != nil {
		if placed := g.spans[span{p, first, n}]; placed != nil { // all are, unless they take no memory
			return placed
		}
	}
	fresh := p.duplicate(first, n)
	p.detachEach(fresh, n, g)
	return fresh
}

// copyMap is given a map, and not its address.
func (p *Plan) copyMap(m unsafe.Pointer, g *graph) unsafe.Pointer {
	if g != nil && g.maps[m] != nil {
		return g.maps[m]
	}
	if p.typedMap != nil {
		return p.typedMap.copy(m, g)
	}
	old := p.mapValue(m)
	fresh := reflect.MakeMapWithSize(p.typ, old.Len())
	g.noteMap(m, fresh.UnsafePointer())
	key, elem := p.key.newArray(1), p.elem.newArray(1)
	for it := old.MapRange(); it.Next(); {
		p.key.value(key).SetIterKey(it)
		p.elem.value(elem).SetIterValue(it)
		p.key.detachEach(key, 1, g)
		p.elem.detachEach(elem, 1, g)
		fresh.SetMapIndex(p.key.value(key), p.elem.value(elem))
	}
	return fresh.UnsafePointer()
}

func (p *Plan) detachInterface(at unsafe.Pointer, g *graph) {
	held := p.held(at)
	switch {
	case unshared(held):
	case p.typ.NumMethod() == 0:
		*(*any)(at) = copyHeld(held, g)
	default:
		fresh := p.newArray(1)
		p.value(fresh).Set(reflect.ValueOf(copyHeld(held, g)))
		*(*withMethods)(at) = *(*withMethods)(fresh)
	}
}

// copyHeld takes what an interface holds, unless that is nil.
func copyHeld(held any, g *graph) any {
	if !For(reflect.TypeOf(held)).shares {
		return held
	}
	p, at := unbox(held)
	p.detach(at, g)
	return p.value(at).Interface()
}

var syncMapType = reflect.TypeFor[sync.Map]()

// detachSyncMap goes through the map's methods, since it keeps its entries behind pointers that have no type.
func detachSyncMap(at unsafe.Pointer) {
	p, old, fresh := For(syncMapType), new(sync.Map), new(sync.Map)
	p.assign(unsafe.Pointer(old), at, 1)
	copyAny := Copier[any](true)
	for key, held := range old.Range {
		fresh.Store(copyAny(key), copyAny(held))
	}
	p.assign(at, unsafe.Pointer(fresh), 1)
}
