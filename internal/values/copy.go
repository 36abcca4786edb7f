package values

import (
	"fmt"
	"reflect"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/values/plan"
)

// Copier picks the cheapest way to give a caller its own V, the handler's type. It is nil if assignment
// will do. It is typed, since every hit calls it.
func Copier[V any](h *Handler) (func(V) V, error) {
	shares := plan.For(h.typ).Shares()
	if !shares && h.codec != nil {
		return nil, nil
	}
	if own := ownClone[V](); own != nil {
		return own, nil
	}
	if cloner, ok := h.base.(codec.Cloner); ok {
		return typed[V](cloner.Clone), nil
	}
	if err := h.checkCopyable(); err != nil || !shares {
		return nil, err
	}
	return plan.Copier[V](h.mayBeCyclic()), nil
}

// checkCopyable vets a type that no codec has.
func (h *Handler) checkCopyable() error {
	if h.codec != nil {
		return nil
	}
	for _, part := range reachable(h.typ) {
		if k := part.Kind(); k == reflect.Func || k == reflect.Chan || k == reflect.UnsafePointer {
			return fmt.Errorf("value type %s cannot be copied, as it holds a %s: set Shared and never modify a value, or give the type a Clone method", h.typ, part)
		}
	}
	return nil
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

// mayBeCyclic reports whether a value can have a cycle that the guard has not refused: with no codec, or
// in a field that is not stored, where an unmarshaler could put a back-reference.
func (h *Handler) mayBeCyclic() bool {
	if h.codec == nil {
		return unbounded(h.typ, everyField)
	}
	for _, part := range reachable(h.typ) {
		if part.Kind() != reflect.Struct || plan.Immutable(part) {
			continue
		}
		for f := range part.Fields() {
			if !stored(f, h.tagKey) && unbounded(f.Type, everyField) {
				return true
			}
		}
	}
	return false
}
