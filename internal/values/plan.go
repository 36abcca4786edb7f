package values

import (
	"maps"
	"reflect"
	"sync"

	clone "github.com/huandu/go-clone"
)

// detach is given dst, which was assigned from src, and replaces all that they share.
type detach func(dst, src reflect.Value)

// planner works out once which parts of a type need copying, so that an L1 hit
// pays for those alone. The library, which rediscovers them in every value,
// takes the rest: interfaces, recursive types and unexported fields.
type planner struct {
	library detach
	plans   map[reflect.Type]detach
}

// planFor is for values that have no cycle. It returns nil for a plain type.
func planFor(t reflect.Type, library clone.Cloner) detach {
	p := planner{plans: map[reflect.Type]detach{}, library: func(dst, src reflect.Value) {
		dst.Set(reflect.ValueOf(library.Clone(src.Interface())))
	}}
	return p.plan(t)
}

func planned[V any](plan detach) func(V) V {
	// Reflection needs both values on the heap.
	type pair struct{ dst, src V }
	scratch := sync.Pool{New: func() any { return new(pair) }}
	return func(v V) V {
		s, _ := scratch.Get().(*pair)
		s.dst, s.src = v, v
		plan(reflect.ValueOf(&s.dst).Elem(), reflect.ValueOf(&s.src).Elem())
		v, *s = s.dst, pair{}
		scratch.Put(s)
		return v
	}
}

// plan returns nil for a plain type.
func (p planner) plan(t reflect.Type) detach {
	if plain(t) || t == locationPointer {
		return nil
	}
	if known, ok := p.plans[t]; ok {
		return known
	}
	p.plans[t] = p.library // what t finds when it meets itself
	switch t.Kind() {
	case reflect.Pointer:
		p.plans[t] = p.pointer(t)
	case reflect.Slice:
		p.plans[t] = p.slice(t)
	case reflect.Array:
		p.plans[t] = each(p.plan(t.Elem()))
	case reflect.Map:
		p.plans[t] = p.mapping(t)
	case reflect.Struct:
		p.plans[t] = p.structure(t)
	default:
		p.plans[t] = p.dynamic
	}
	return p.plans[t]
}

func (p planner) dynamic(dst, src reflect.Value) {
	if !src.IsNil() && !clone.IsScalar(src.Elem().Kind()) {
		p.library(dst, src)
	}
}

func (p planner) pointer(t reflect.Type) detach {
	elem, inner := t.Elem(), p.plan(t.Elem())
	return func(dst, src reflect.Value) {
		if src.IsNil() {
			return
		}
		dst.Set(reflect.New(elem))
		dst.Elem().Set(src.Elem())
		if inner != nil {
			inner(dst.Elem(), src.Elem())
		}
	}
}

func (p planner) slice(t reflect.Type) detach {
	elements, empty := each(p.plan(t.Elem())), reflect.MakeSlice(t, 0, 0)
	return func(dst, src reflect.Value) {
		if src.IsNil() {
			return
		}
		dst.Set(empty)
		dst.Grow(src.Len())
		dst.SetLen(src.Len())
		reflect.Copy(dst, src)
		if elements != nil {
			elements(dst, src)
		}
	}
}

func each(inner detach) detach {
	if inner == nil {
		return nil
	}
	return func(dst, src reflect.Value) {
		for i := range src.Len() {
			inner(dst.Index(i), src.Index(i))
		}
	}
}

func (p planner) structure(t reflect.Type) detach {
	type step struct {
		field int
		plan  detach
	}
	var steps []step
	for f := range t.Fields() {
		if plan := p.plan(f.Type); plan != nil {
			if !f.IsExported() {
				return p.library
			}
			steps = append(steps, step{f.Index[0], plan})
		}
	}
	return func(dst, src reflect.Value) {
		for _, s := range steps {
			s.plan(dst.Field(s.field), src.Field(s.field))
		}
	}
}

func (p planner) mapping(t reflect.Type) detach {
	if common, ok := commonMaps[t]; ok {
		return common
	}
	if !plain(t.Key()) {
		return p.library
	}
	inner := p.plan(t.Elem())
	return func(dst, src reflect.Value) {
		if src.IsNil() {
			return
		}
		dst.Set(reflect.MakeMapWithSize(t, src.Len()))
		key, old := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		elem := old
		if inner != nil {
			elem = reflect.New(t.Elem()).Elem()
		}
		for it := src.MapRange(); it.Next(); {
			key.SetIterKey(it)
			old.SetIterValue(it)
			if inner != nil {
				elem.Set(old)
				inner(elem, old)
			}
			dst.SetMapIndex(key, elem)
		}
	}
}

// commonMaps are copied by the runtime, which needs their types at compile time and hashes no key.
var commonMaps = func() map[reflect.Type]detach {
	m := map[reflect.Type]detach{}
	addMaps[string](m)
	addMaps[int](m)
	addMaps[int32](m)
	addMaps[int64](m)
	return m
}()

func addMaps[K comparable](m map[reflect.Type]detach) {
	addMap[K, string](m)
	addMap[K, bool](m)
	addMap[K, int](m)
	addMap[K, int32](m)
	addMap[K, int64](m)
	addMap[K, float64](m)
}

func addMap[K comparable, E any](m map[reflect.Type]detach) {
	m[reflect.TypeFor[map[K]E]()] = func(dst, src reflect.Value) {
		old, _ := reflect.TypeAssert[map[K]E](src)
		dst.Set(reflect.ValueOf(maps.Clone(old)))
	}
}
