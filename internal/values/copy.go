package values

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	clone "github.com/huandu/go-clone"

	"github.com/tiercache/tiercache/codec"
)

// copierFor picks the cheapest way to give a caller its own V. It is nil if assignment will do.
func copierFor[V any](base codec.Codec) func(V) V {
	t := reflect.TypeFor[V]()
	if plain(t) {
		return nil
	}
	if own := ownClone[V](); own != nil {
		return own
	}
	if cloner, ok := base.(codec.Cloner); ok {
		return typed[V](cloner.Clone)
	}
	library := libraryFor(t)
	if mayDecodeCyclic(t, tagKey(base)) {
		return typed[V](library.CloneSlowly)
	}
	return plannedCopy[V](library)
}

// unencodedCopierFor is copierFor for values that no codec has vetted, and that may be cyclic.
func unencodedCopierFor[V any]() (func(V) V, error) {
	if own := ownClone[V](); own != nil {
		return own, nil
	}
	t := reflect.TypeFor[V]()
	for _, part := range reachable(t) {
		if k := part.Kind(); k == reflect.Func || k == reflect.Chan || k == reflect.UnsafePointer {
			return nil, fmt.Errorf("value type %s cannot be copied, as it holds a %s: set Shared and never modify a value, or give the type a Clone method", t, part)
		}
	}
	switch {
	case plain(t):
		return nil, nil
	case unbounded(t, everyField):
		return typed[V](libraryFor(t).CloneSlowly), nil
	}
	return plannedCopy[V](libraryFor(t)), nil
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
