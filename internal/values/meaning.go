package values

import (
	"bytes"
	"encoding/json"
	"math/big"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// sameMeaning returns the way to compare a type that has several representations of one value, or nil.
func sameMeaning(t reflect.Type) equality {
	if t == reflect.TypeFor[json.RawMessage]() {
		return comparing(sameJSON)
	}
	if t.Kind() == reflect.Struct {
		for known, same := range standardMeanings {
			if t.ConvertibleTo(known) {
				return same
			}
		}
	}
	if own := equalMethod(t); own != nil {
		return own
	}
	m, ok := reflect.PointerTo(t).MethodByName("Cmp")
	if !ok {
		return nil
	}
	return askingMethod(t, m, reflect.Int, func(order reflect.Value) bool { return order.Int() == 0 })
}

// standardMeanings also serve the types that are defined as one of these, and so lack its methods.
var standardMeanings = map[reflect.Type]equality{
	reflect.TypeFor[big.Int]():       comparing(func(a, b *big.Int) bool { return a.Cmp(b) == 0 }),
	reflect.TypeFor[big.Rat]():       comparing(func(a, b *big.Rat) bool { return a.Cmp(b) == 0 }),
	reflect.TypeFor[big.Float]():     comparing(sameFloat),
	reflect.TypeFor[url.URL]():       comparing(func(a, b *url.URL) bool { return a.String() == b.String() }),
	reflect.TypeFor[time.Location](): comparing(func(a, b *time.Location) bool { return a.String() == b.String() }),
}

// comparing takes values that are laid out as a T.
func comparing[T any](same func(sent, got *T) bool) equality {
	return func(a, b reflect.Value) bool {
		return same((*T)(a.Addr().UnsafePointer()), (*T)(b.Addr().UnsafePointer()))
	}
}

// sameFloat allows for the precision, which the text does not hold: the digits must be kept.
func sameFloat(sent, got *big.Float) bool {
	return sent.Text('g', -1) == got.Text('g', -1) || new(big.Float).SetPrec(sent.Prec()).Set(got).Cmp(sent) == 0 && sent.Prec() > 0
}

// sameJSON allows for the spaces that encoding/json drops and the characters that it escapes.
func sameJSON(sent, got *json.RawMessage) bool {
	if bytes.Equal(*sent, *got) {
		return true
	}
	a, errA := json.Marshal(sent)
	b, errB := json.Marshal(got)
	return errA == nil && errB == nil && bytes.Equal(a, b)
}

// isCache reports whether a field of a struct with marshalers is, by all signs, computed from the others.
// Without a sign it counts as data: a false alarm has a remedy, and a silent loss has none.
// It looks at the sent value last, as another goroutine may be filling that under its lock.
func isCache(owner *node, f *field, sent, got reflect.Value) bool {
	if f.IsExported() || len(owner.fields) == 1 {
		return false
	}
	if name := strings.ToLower(f.Name); strings.Contains(name, "cache") || strings.Contains(name, "memoi") {
		return true
	}
	kind := f.Type.Kind()
	reference := kind == reflect.Pointer || kind == reflect.Map
	if got.IsZero() { // filled on first use
		locked := hasField[sync.Mutex](owner.typ) || hasField[sync.RWMutex](owner.typ)
		dataIsExported := slices.ContainsFunc(owner.fields, func(other field) bool { return other.IsExported() })
		return hasField[sync.Once](owner.typ) && (dataIsExported || kind != reflect.Bool) ||
			locked && (dataIsExported || reference) ||
			f.Type == reflect.TypeFor[atomic.Value]()
	}
	// An index or a compiled form that the unmarshaler built.
	composite := kind == reflect.Map || kind == reflect.Pointer && f.Type.Elem().Kind() == reflect.Struct
	return composite && fullnessOf(got).kind == wasFilled && sent.IsZero()
}

func hasField[T any](owner reflect.Type) bool {
	for i := range owner.NumField() {
		if t := owner.Field(i).Type; t == reflect.TypeFor[T]() || t == reflect.TypeFor[*T]() {
			return true
		}
	}
	return false
}
