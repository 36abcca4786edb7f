// Package plan encodes, decodes and copies values by a plan that is worked out once for each type.
//
// A plan says where each part of a value is in memory, so no call asks reflection again, and no code is
// compiled for each type. It writes the bytes that msgpack v5 writes, and reads them to the same result.
//
//   - form.go and structs.go have msgpack's rules for a type, and say what is left to msgpack itself (library.go).
//   - encode.go and decode.go follow a plan; write.go and read.go know the bytes.
//   - copy.go follows the same plan to copy a value, with graph.go if it may have cycles.
//   - memory.go has all that is assumed about Go's own layouts.
//
// Throughout, an unsafe.Pointer called at is the address of a value of the plan's type.
package plan

import (
	"reflect"
	"sync"
	"unsafe"
)

// Plan describes one type. It is safe for concurrent use.
type Plan struct {
	typ       reflect.Type
	kind      reflect.Kind
	size      uintptr
	length    int // of an array
	key, elem *Plan
	fields    []field  // all of a struct's, stored or not
	typedMap  typedMap // or nil

	pointerFree bool           // the collector need not look inside
	pointerType unsafe.Pointer // *T, for value
	sliceType   unsafe.Pointer // *[]T, for newArray
	mapType     unsafe.Pointer // T, for mapValue

	shares    bool    // assigning a value is not enough to copy it
	sharing   []field // the fields that make it so
	isSyncMap bool

	// A program may register a type with msgpack after it has made its caches, so these wait for the first value.
	storage
	learnStorage func()
	coverage     func() coverage
}

type field struct {
	*Plan
	offset uintptr
	// transient is the state of a lock or the like, which a copy starts without.
	transient bool
}

var (
	plans    sync.Map   // reflect.Type to *Plan
	building sync.Mutex // a type must have one plan only, as a graph tells types apart by their plans
)

// For returns the plan of t.
func For(t reflect.Type) *Plan {
	known, _ := plans.Load(t)
	if p, ok := known.(*Plan); ok {
		return p
	}
	building.Lock()
	defer building.Unlock()
	b := builder{}
	p := b.plan(t)
	for t, finished := range b {
		plans.Store(t, finished)
	}
	return p
}

// builder holds the plans that are unfinished, where a recursive type finds itself.
type builder map[reflect.Type]*Plan

func (b builder) plan(t reflect.Type) *Plan {
	known, _ := plans.Load(t)
	if p, ok := known.(*Plan); ok {
		return p
	}
	if p, ok := b[t]; ok {
		return p
	}
	p := &Plan{
		typ: t, kind: t.Kind(), size: t.Size(), shares: shares(t), pointerFree: pointerFree(t),
		pointerType: typeWord(reflect.PointerTo(t)), sliceType: typeWord(reflect.PointerTo(reflect.SliceOf(t))),
	}
	p.learnStorage = sync.OnceFunc(func() { p.storage = storageOf(p) })
	p.coverage = sync.OnceValue(func() coverage { return coverageOf(p, map[*Plan]bool{}) })
	b[t] = p
	switch p.kind {
	case reflect.Pointer, reflect.Slice:
		p.elem = b.plan(t.Elem())
	case reflect.Array:
		p.elem, p.length = b.plan(t.Elem()), t.Len()
	case reflect.Map:
		p.key, p.elem, p.mapType = b.plan(t.Key()), b.plan(t.Elem()), typeWord(t)
		p.typedMap = typedMaps[[2]reflect.Type{t.Key(), t.Elem()}]
	case reflect.Struct:
		p.isSyncMap = t == syncMapType
		for declared := range t.Fields() {
			f := field{b.plan(declared.Type), declared.Offset, synchronizes(t) && !declared.IsExported()}
			p.fields = append(p.fields, f)
			if f.shares || f.transient {
				p.sharing = append(p.sharing, f)
			}
		}
	default:
	}
	return p
}
