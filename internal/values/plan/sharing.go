package plan

import "reflect"

// Shares reports whether assigning a value shares something that can change.
func (p *Plan) Shares() bool { return p.shares }

func shares(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer:
		return !knownByAddress(t.Elem())
	case reflect.Slice, reflect.Map, reflect.Interface:
		return true
	case reflect.Array:
		return t.Len() > 0 && shares(t.Elem())
	case reflect.Struct:
		if Immutable(t) || t.ConvertibleTo(timeType) || t == reflect.TypeFor[reflect.Value]() {
			return false
		}
		for f := range t.Fields() {
			if shares(f.Type) {
				return true
			}
		}
		return synchronizes(t)
	default:
		return false
	}
}

// Immutable reports whether t hides pointers to memory that never changes.
// Such a value is copied by assignment; a deep copy of a netip.Addr is even wrong.
func Immutable(t reflect.Type) bool {
	if t.Kind() != reflect.Struct {
		return false
	}
	switch t.PkgPath() {
	case "time":
		return t.Name() == "Time"
	case "net/netip", "unique":
		return true
	case "google.golang.org/protobuf/internal/impl":
		return t.Name() == "MessageState"
	}
	return false
}

// knownByAddress reports whether a copy of a t would not be taken for the original, as one of the local zone is not.
func knownByAddress(t reflect.Type) bool {
	switch t.PkgPath() {
	case "time":
		return t.Name() == "Location"
	case "reflect":
		return t.Name() == "rtype"
	case "crypto/elliptic":
		return true
	}
	return false
}

// synchronizes reports whether t is a lock or the like, whose state belongs to those who use the original.
// A sync.Once is not: what it has done is copied too.
func synchronizes(t reflect.Type) bool { return t.PkgPath() == "sync" && t.Name() != "Once" }

// unshared spares the commonest contents of an any the search for their plan.
func unshared(held any) bool {
	return held == nil || isScalar(reflect.TypeOf(held).Kind())
}
