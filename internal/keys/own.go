package keys

import (
	"reflect"
	"slices"
	"strings"
	"unsafe"
)

// Own returns an equal key that shares no memory with the caller's. Web frameworks hand out strings that
// point into a buffer which the next request overwrites, so no other key may outlive its call.
func (f *Form[K]) Own(key K) K {
	switch {
	case !f.borrows:
		return key
	case f.direct == kindString:
		text := (*string)(unsafe.Pointer(&key)) //nolint:gosec // direct says what K's memory holds
		*text = strings.Clone(*text)
		return key
	}
	return f.reflectedOwn(key)
}

// reflectedOwn is apart from Own so that only this copy of key moves to the heap.
func (f *Form[K]) reflectedOwn(key K) K {
	for i, l := range f.leaves {
		if l.borrows {
			ownStrings(f.field(&key, i))
		}
	}
	return key
}

// ownStrings replaces each string in v, which is settable, by a copy.
func ownStrings(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(strings.Clone(v.String()))
	case reflect.Array:
		for i := range v.Len() {
			ownStrings(v.Index(i))
		}
	case reflect.Struct:
		for _, field := range v.Fields() {
			ownStrings(reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()) // it may be unexported
		}
	case reflect.Interface:
		if !v.IsNil() {
			held := reflect.New(v.Elem().Type()).Elem()
			held.Set(v.Elem())
			ownStrings(held)
			v.Set(held)
		}
	default:
	}
}

// holdsStrings does not look behind pointers: keys are equal only if those are the same.
func holdsStrings(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.String, reflect.Interface:
		return true
	case reflect.Array:
		return holdsStrings(t.Elem())
	case reflect.Struct:
		return slices.ContainsFunc(slices.Collect(t.Fields()), func(f reflect.StructField) bool { return holdsStrings(f.Type) })
	default:
		return false
	}
}
