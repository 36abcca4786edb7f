package values

import (
	"bytes"
	"database/sql/driver"
	"encoding/json"
	"math/big"
	"net/url"
	"reflect"
	"strings"
	"time"

	"github.com/tiercache/tiercache/codec"
)

// sameMeaning returns the way to compare a type that has several representations of one value, or nil.
func sameMeaning(t reflect.Type) equality {
	if t == reflect.TypeFor[json.RawMessage]() {
		return comparing(sameJSON)
	}
	if isPgNumeric(t) {
		return sameColumn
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
	m, ok := reflect.PointerTo(t).MethodByName("Cmp") // numbers, such as apd.Decimal, follow math/big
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

// sameJSON allows for spaces, escapes and the order of an object's members. Nothing at all is written as null.
func sameJSON(sent, got *json.RawMessage) bool {
	parse := func(raw *json.RawMessage) (v any, ok bool) {
		ok = len(*raw) == 0 || codec.JSON().Unmarshal(*raw, &v) == nil
		return v, ok
	}
	if bytes.Equal(*sent, *got) {
		return true
	}
	a, okA := parse(sent)
	b, okB := parse(got)
	return okA && okB && reflect.DeepEqual(a, b)
}

// isPgNumeric recognises pgx's decimal, which has no Equal method, without linking pgx.
func isPgNumeric(t reflect.Type) bool {
	return t.Name() == "Numeric" && strings.HasPrefix(t.PkgPath(), "github.com/jackc/") && has[driver.Valuer](t)
}

// sameColumn compares what a database would be given. A Numeric gives its digits: 100 and 1e2 are one number.
func sameColumn(sent, got reflect.Value) bool {
	column := func(v reflect.Value) (driver.Value, error) {
		valuer, _ := reflect.TypeAssert[driver.Valuer](v.Addr())
		return valuer.Value()
	}
	a, errA := column(sent)
	b, errB := column(got)
	return errA == nil && errB == nil && reflect.DeepEqual(a, b)
}
