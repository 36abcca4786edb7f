package plan

import (
	"maps"
	"reflect"
	"unsafe"
)

// typedMap handles one of the commonest types of map as compiled code does, which is several times faster than reflection.
type typedMap interface {
	encode(e *encoder, p *Plan, at unsafe.Pointer)
	decode(d *decoder, p *Plan, at unsafe.Pointer, n int)
	// copy is given the map itself, and not its address, which would then escape to the heap.
	copy(m unsafe.Pointer, g *graph) unsafe.Pointer
}

// typedMaps go by the types of key and element.
var typedMaps = func() map[[2]reflect.Type]typedMap {
	all := map[[2]reflect.Type]typedMap{{reflect.TypeFor[string](), reflect.TypeFor[any]()}: documentMap{}}
	addScalarMaps[string](all)
	addScalarMaps[int](all)
	addScalarMaps[int32](all)
	addScalarMaps[int64](all)
	return all
}()

func addScalarMaps[K comparable](all map[[2]reflect.Type]typedMap) {
	add := func(elem any, m typedMap) { all[[2]reflect.Type{reflect.TypeFor[K](), reflect.TypeOf(elem)}] = m }
	add("", scalarMap[K, string]{})
	add(false, scalarMap[K, bool]{})
	add(0, scalarMap[K, int]{})
	add(int32(0), scalarMap[K, int32]{})
	add(int64(0), scalarMap[K, int64]{})
	add(0.0, scalarMap[K, float64]{})
}

type scalarMap[K comparable, E any] struct{}

func (scalarMap[K, E]) encode(e *encoder, p *Plan, at unsafe.Pointer) {
	m := *(*map[K]E)(at)
	e.buf = appendMapLen(e.buf, len(m))
	for key, elem := range m {
		if !e.fits(0) {
			return
		}
		e.scalar(p.key.kind, unsafe.Pointer(&key))
		e.scalar(p.elem.kind, unsafe.Pointer(&elem))
	}
}

func (scalarMap[K, E]) decode(d *decoder, p *Plan, at unsafe.Pointer, n int) {
	m := make(map[K]E, n)
	for ; n > 0 && d.err == nil; n-- {
		var key K
		var elem E
		d.scalar(p.key.kind, unsafe.Pointer(&key))
		d.scalar(p.elem.kind, unsafe.Pointer(&elem))
		m[key] = elem
	}
	*(*map[K]E)(at) = m
}

func (scalarMap[K, E]) copy(m unsafe.Pointer, g *graph) unsafe.Pointer {
	cloned := maps.Clone(*(*map[K]E)(unsafe.Pointer(&m))) // hashes no key
	g.noteMap(m, word(unsafe.Pointer(&cloned)))
	return word(unsafe.Pointer(&cloned))
}

// documentMap is map[string]any.
type documentMap struct{}

func (documentMap) encode(e *encoder, _ *Plan, at unsafe.Pointer) {
	m := *(*map[string]any)(at)
	e.buf = appendMapLen(e.buf, len(m))
	for key, held := range m {
		if !e.fits(0) {
			return
		}
		e.string(key)
		e.untyped(held)
	}
}

func (documentMap) decode(d *decoder, _ *Plan, at unsafe.Pointer, n int) {
	m := make(map[string]any, n)
	for ; n > 0 && d.err == nil; n-- {
		key := string(d.text(d.code()))
		m[key] = d.untyped()
	}
	*(*map[string]any)(at) = m
}

func (documentMap) copy(m unsafe.Pointer, g *graph) unsafe.Pointer {
	old := *(*map[string]any)(unsafe.Pointer(&m))
	cloned := maps.Clone(old)
	g.noteMap(m, word(unsafe.Pointer(&cloned)))
	for key, held := range old {
		if !unshared(held) {
			cloned[key] = copyHeld(held, g)
		}
	}
	return word(unsafe.Pointer(&cloned))
}
