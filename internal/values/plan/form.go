package plan

import (
	"encoding"
	"reflect"
	"slices"
	"time"

	"github.com/vmihailenco/msgpack/v5"
)

// form is the way in which msgpack stores a type.
type form uint8

const (
	asScalar form = iota // a bool, a number or a string
	asBytes
	asByteArray
	asTime
	asPointer
	asSlice
	asArray
	asMap
	asStruct
	asAny
	// byMarshalers is a type that turns itself into bytes and back. msgpack is given that part of the value.
	byMarshalers
	// unplanned is a rare type, such as a struct that interns strings. msgpack is given the whole value.
	unplanned
	// byOwnCode is a type whose code is handed msgpack's encoder or decoder. That code may write anything, and
	// change how the rest is written, so msgpack is given the whole value.
	byOwnCode
)

// storage is what msgpack does with a type.
type storage struct {
	form      form
	hasIsZero bool
	structForm
}

var timeType = reflect.TypeFor[time.Time]()

func storageOf(p *Plan) storage {
	e := storage{form: formOf(p.typ), hasIsZero: p.typ.Implements(reflect.TypeFor[zeroer]())}
	if e.form == asStruct && !e.addFields(p) {
		e.form = unplanned
	}
	return e
}

// formOf follows _getEncoder and _getDecoder in msgpack's source.
func formOf(t reflect.Type) form {
	writes := has[msgpack.Marshaler](t) || has[encoding.BinaryMarshaler](t) || has[encoding.TextMarshaler](t)
	reads := has[msgpack.Unmarshaler](t) || has[encoding.BinaryUnmarshaler](t) || has[encoding.TextUnmarshaler](t)
	switch {
	case t == timeType && timeIsStandard():
		return asTime
	case t == timeType, has[msgpack.CustomEncoder](t), has[msgpack.CustomDecoder](t):
		return byOwnCode
	case t.Kind() == reflect.Interface && t.NumMethod() > 0:
		return unplanned
	case t == reflect.PointerTo(timeType): // its marshalers give way to the extension for times
	case writes && reads, (writes || reads) && isScalar(t.Kind()):
		return byMarshalers
	case writes || reads:
		return unplanned
	}
	if registered(t) {
		return byOwnCode
	}
	return formOfKind(t)
}

func formOfKind(t reflect.Type) form {
	switch kind := t.Kind(); {
	case isScalar(kind):
		return asScalar
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return asBytes
	case kind == reflect.Array && t.Elem().Kind() == reflect.Uint8:
		return asByteArray
	case kind == reflect.Pointer:
		return asPointer
	case kind == reflect.Slice:
		return asSlice
	case kind == reflect.Array:
		return asArray
	case kind == reflect.Map:
		return asMap
	case kind == reflect.Struct:
		return asStruct
	case kind == reflect.Interface:
		return asAny
	}
	return unplanned
}

func has[Methods any](t reflect.Type) bool {
	methods := reflect.TypeFor[Methods]()
	return t.Implements(methods) || reflect.PointerTo(t).Implements(methods)
}

func isScalar(k reflect.Kind) bool {
	return k >= reflect.Bool && k <= reflect.Float64 && k != reflect.Uintptr || k == reflect.String
}

// coverage says who encodes the values of a type. It is that of the part that is covered least.
type coverage uint8

const (
	byPlan coverage = iota
	byLibrary
	byLibraryUnchecked // the bytes need not even be MessagePack
)

// coverageOf also has each stored part learn its storage, so it comes before any use of that.
func coverageOf(p *Plan, seen map[*Plan]bool) (c coverage) {
	if seen[p] {
		return byPlan
	}
	seen[p] = true
	p.learnStorage()
	switch p.form {
	case byOwnCode:
		return byLibraryUnchecked
	case unplanned:
		c = byLibrary
	default:
	}
	for _, part := range p.storedParts() {
		c = max(c, coverageOf(part, seen))
	}
	return c
}

func (p *Plan) storedParts() (parts []*Plan) {
	switch p.form {
	case asBytes, asByteArray, asTime, byMarshalers:
		return nil
	case asAny:
		for _, t := range commonInAny {
			parts = append(parts, For(t))
		}
		return parts
	default:
	}
	for i, f := range p.fields {
		if _, stored := tagOf(p.typ.Field(i)); stored {
			parts = append(parts, f.Plan)
		}
	}
	return slices.DeleteFunc(append(parts, p.key, p.elem), func(part *Plan) bool { return part == nil })
}
