package values

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	clone "github.com/huandu/go-clone"

	"github.com/tiercache/tiercache/codec"
)

// Copier picks the cheapest way to give a caller its own V, the handler's type. It is nil if assignment
// will do. It is typed, since every hit calls it.
func Copier[V any](h *Handler) (func(V) V, error) {
	if plain(h.typ) && h.codec != nil {
		return nil, nil
	}
	if own := ownClone[V](); own != nil {
		return own, nil
	}
	switch whole, plan, err := h.copying(); {
	case whole != nil:
		return typed[V](whole), nil
	case plan != nil:
		return planned[V](plan), nil
	default:
		return nil, err
	}
}

// copying returns a function that copies a value whole, or else a plan, or neither if none is needed.
func (h *Handler) copying() (whole func(any) any, plan detach, err error) {
	if cloner, ok := h.base.(codec.Cloner); ok {
		return cloner.Clone, nil, nil
	}
	mayBeCyclic := mayDecodeCyclic(h.typ, h.tagKey)
	if h.codec == nil { // so nothing has vetted the type or its values
		if err := checkCopyable(h.typ); err != nil {
			return nil, nil, err
		}
		mayBeCyclic = unbounded(h.typ, everyField)
	}
	library := libraryFor(h.typ)
	if mayBeCyclic {
		return library.CloneSlowly, nil, nil
	}
	return nil, planFor(h.typ, library), nil
}

func checkCopyable(t reflect.Type) error {
	for _, part := range reachable(t) {
		if k := part.Kind(); k == reflect.Func || k == reflect.Chan || k == reflect.UnsafePointer {
			return fmt.Errorf("value type %s cannot be copied, as it holds a %s: set Shared and never modify a value, or give the type a Clone method", t, part)
		}
	}
	return nil
}

// plain reports whether assigning a value of t shares nothing that can change.
func plain(t reflect.Type) bool {
	return !slices.ContainsFunc(reachable(t), func(t reflect.Type) bool {
		k := t.Kind()
		return k == reflect.Pointer || k == reflect.Slice || k == reflect.Map || k == reflect.Interface
	})
}

type selfCloner[V any] interface{ Clone() V }

// ownClone returns a call of V's Clone method, or nil if there is none. A nil V is not asked.
func ownClone[V any]() func(V) V {
	t := reflect.TypeFor[V]()
	if t.Implements(reflect.TypeFor[selfCloner[V]]()) {
		isPointer := t.Kind() == reflect.Pointer
		return func(v V) V {
			c, ok := any(v).(selfCloner[V])
			if !ok || (isPointer && reflect.ValueOf(c).IsNil()) {
				return v
			}
			return c.Clone()
		}
	}
	if _, ok := any(new(V)).(selfCloner[V]); ok {
		return func(v V) V {
			c, _ := any(&v).(selfCloner[V])
			return c.Clone()
		}
	}
	return nil
}

func typed[V any](untyped func(any) any) func(V) V {
	return func(v V) V {
		copied := untyped(v)
		if copied == nil {
			return v
		}
		return copied.(V) //nolint:forcetypeassert // a Cloner that breaks its contract must not yield zeros
	}
}

// locationPointer is never followed: the local zone is known by its address.
var locationPointer = reflect.TypeFor[*time.Location]()

// libraryFor returns a deep copier that leaves the immutable types in t whole.
func libraryFor(t reflect.Type) clone.Cloner {
	allocator := clone.FromHeap()
	allocator.MarkAsOpaquePointer(locationPointer)
	for _, part := range reachable(t) {
		if immutable(part) || isTime(part) {
			allocator.MarkAsScalar(part)
		}
	}
	return clone.MakeCloner(allocator)
}

// mayDecodeCyclic reports whether t has a field that is not stored, where an unmarshaler could put a back-reference.
func mayDecodeCyclic(t reflect.Type, tagKey string) bool {
	for _, part := range reachable(t) {
		if part.Kind() != reflect.Struct || immutable(part) {
			continue
		}
		for f := range part.Fields() {
			if !stored(f, tagKey) && unbounded(f.Type, everyField) {
				return true
			}
		}
	}
	return false
}
