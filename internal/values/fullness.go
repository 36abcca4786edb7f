package values

import "reflect"

// Fullness is whether a pointer, slice or map is nil, empty or filled. A codec confuses
// the first two under omitempty, and behind a pointer, and many marshalers do.

func fullnessOf(v reflect.Value) note {
	switch {
	case v.IsZero():
		return note{kind: wasNil}
	case v.Kind() == reflect.Pointer && v.Elem().IsZero(), v.Kind() != reflect.Pointer && v.Len() == 0:
		return note{kind: wasEmpty}
	}
	return note{kind: wasFilled}
}

func setFullness(v reflect.Value, n note) (changed bool) {
	switch {
	case n.kind == wasNil && !v.IsZero():
		v.SetZero()
	case n.kind != wasEmpty || !v.IsZero():
		return false
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 0, 0))
	case v.Kind() == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
	}
	return true
}
