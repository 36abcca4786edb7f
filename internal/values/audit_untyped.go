package values

import (
	"encoding/json"
	"math"
	"math/big"
	"reflect"
	"strconv"
)

// compareUntyped compares the contents of two interfaces. Plain data may have changed its types, but not what it says.
func (c *audit) compareUntyped(sent, got reflect.Value, s scope) *loss {
	if sent.Kind() == reflect.Interface && got.Kind() == reflect.Interface && !sent.IsNil() && !got.IsNil() {
		if a, b := sent.Elem(), got.Elem(); a.Type() == b.Type() && !isBasic(a.Kind()) {
			return c.compare(c.of(a.Type(), s), addressable(a), addressable(b), true)
		}
	}
	a, b := contentOf(sent), contentOf(got)
	switch {
	case a.IsValid() && isRaw(a.Type(), c.tagKey):
		return nil
	case !a.IsValid() || !b.IsValid():
		return lostUnless(a.IsValid() == b.IsValid(), sent.Type())
	case a.Kind() == reflect.String && b.Kind() == reflect.String:
		return c.compareStrings(a, b)
	case isBasic(a.Kind()):
		return lostUnless(isBasic(b.Kind()) && sameBasic(a, b), a.Type())
	case a.Type() == b.Type():
		return c.compare(c.of(a.Type(), s), addressable(a), addressable(b), true)
	case a.Kind() == reflect.Map && b.Kind() == reflect.Map && a.Len() == b.Len():
		return c.compareEntries(a, b,
			func(x, y reflect.Value) *loss { return c.compareUntypedKeys(x, y, s) },
			func(x, y reflect.Value) *loss { return c.compareUntyped(x, y, s) })
	case isList(a) && isList(b) && a.Len() == b.Len():
		for i := range a.Len() {
			if l := c.compareUntyped(a.Index(i), b.Index(i), s); l != nil {
				return l.under("[]")
			}
		}
		return nil
	}
	return &loss{typ: a.Type()}
}

// compareUntypedKeys allows for JSON, whose keys are all strings.
func (c *audit) compareUntypedKeys(sent, got reflect.Value, s scope) *loss {
	if isBasic(sent.Kind()) && got.Kind() == reflect.String && basicText(sent) == got.String() {
		return nil
	}
	return c.compareUntyped(sent, got, s)
}

// contentOf looks through interfaces and pointers. It returns the zero Value for a nil of any kind.
func contentOf(v reflect.Value) reflect.Value {
	for range MaxDepth {
		if v.Kind() != reflect.Interface && v.Kind() != reflect.Pointer {
			break
		}
		v = v.Elem()
	}
	if v.IsValid() && nilable(v.Type()) && v.IsNil() {
		return reflect.Value{}
	}
	return v
}

func isList(v reflect.Value) bool { return v.Kind() == reflect.Slice || v.Kind() == reflect.Array }

// sameBasic compares numbers by value, whatever their types.
func sameBasic(a, b reflect.Value) bool {
	isText := func(v reflect.Value) bool {
		return v.Kind() == reflect.String && v.Type() != reflect.TypeFor[json.Number]()
	}
	switch {
	case isText(a) || isText(b):
		return false
	case a.CanFloat():
		f, err := strconv.ParseFloat(basicText(b), a.Type().Bits())
		return err == nil && (f == a.Float() || math.IsNaN(f) && math.IsNaN(a.Float()))
	case b.CanFloat() && (a.CanInt() || a.CanUint()):
		return !math.IsNaN(b.Float()) && big.NewFloat(b.Float()).Text('f', 0) == basicText(a) && b.Float() == math.Trunc(b.Float())
	}
	return basicText(a) == basicText(b)
}
