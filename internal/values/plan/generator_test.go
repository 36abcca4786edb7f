package plan_test

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"net"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
)

// generator makes random types, and values of them.
type generator struct {
	*rand.Rand
	fields int
	// maxEntries bounds each map. With 1, a value has only one encoding.
	maxEntries int
}

func newGenerator(seed, stream uint64) *generator {
	return &generator{Rand: rand.New(rand.NewPCG(seed, stream)), maxEntries: 1}
}

type (
	level  int16
	octet  uint8
	labels map[string]string
	// Base is embedded in generated structs. It is nested if a field before it is called ID.
	Base struct {
		ID   int
		Tags []string `msgpack:",omitempty"`
	}
	row struct {
		_msgpack struct{} `msgpack:",as_array"` //nolint:unused // msgpack reads the tag
		A        int8
		B        string `msgpack:",omitempty"`
	}
	sparse struct {
		Always   int
		_msgpack struct{} `msgpack:",omitempty"` //nolint:unused // msgpack reads the tag
		Base
		C float32
	}
	tree struct {
		Kids []tree
		Next *tree `msgpack:"n,omitempty"`
	}
	// odd is empty when it is even.
	odd int
)

func (n odd) IsZero() bool { return n%2 == 0 }

var (
	scalars = typesOf(false, 0, int8(0), int16(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint32(0), uint64(0),
		float32(0), 0.0, "", level(0), odd(0), time.Second)
	keys   = slices.Concat(scalars, typesOf("", "", "", 0, int64(0), uuid.UUID{}, [2]int8{}, row{}, time.Time{}))
	leaves = slices.Concat(scalars, typesOf([]byte{}, []octet{}, [3]byte{}, [0]int{}, struct{}{}, time.Time{}, new(time.Time), labels{},
		map[string]any{}, []any{}, []string{}, row{}, sparse{}, tree{}, uuid.UUID{}, netip.Addr{}, net.IP{}, new(big.Int), new(badge)))
	inAny = slices.Concat(scalars, typesOf([]byte{}, time.Time{}, []any{}, []int{}, map[string]any{}, map[int]any{}, sparse{}, new(badge)))
	// lengths are on both sides of each change of header.
	lengths = []int{0, 1, 2, 3, 15, 16, 31, 32, 255, 256}
)

func typesOf(samples ...any) (types []reflect.Type) {
	for _, sample := range samples {
		types = append(types, reflect.TypeOf(sample))
	}
	return types
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) structType(depth int) reflect.Type {
	var fields []reflect.StructField
	if g.IntN(5) == 0 {
		fields = append(fields, reflect.StructField{Name: pick(g, "ID", "Other"), Type: pick(g, scalars...)},
			reflect.StructField{Name: "Base", Type: reflect.TypeFor[Base](), Anonymous: true, Tag: pick[reflect.StructTag](g, "", "", `msgpack:",noinline"`)})
	}
	for range pick(g, 1, 2, 3, 4, 5, 1+16/depth/depth/depth) {
		g.fields++
		tag := pick(g, "", "", "", ",omitempty", ",omitempty", "-", "f#", "'a,#', omitempty", ",alias:old#", strings.Repeat("long", 8)+"#")
		fields = append(fields, reflect.StructField{
			Name: fmt.Sprint("F", g.fields), Type: g.anyType(depth - 1),
			Tag: reflect.StructTag(fmt.Sprintf("msgpack:%q", strings.ReplaceAll(tag, "#", fmt.Sprint(g.fields)))),
		})
	}
	return reflect.StructOf(fields)
}

func (g *generator) anyType(depth int) reflect.Type {
	switch choice := g.IntN(12); {
	case choice == 0:
		return reflect.TypeFor[any]()
	case depth == 0 || choice > 6:
		return pick(g, leaves...)
	case choice == 1:
		return g.structType(depth)
	case choice == 2:
		return reflect.PointerTo(g.anyType(depth - 1))
	case choice == 3:
		return reflect.ArrayOf(2, g.anyType(depth-1))
	case choice == 4:
		return reflect.SliceOf(g.anyType(depth - 1))
	}
	return reflect.MapOf(pick(g, keys...), g.anyType(depth-1))
}

// value returns a pointer to a new value.
func (g *generator) value(t reflect.Type) reflect.Value {
	v := reflect.New(t)
	g.fill(v.Elem(), 0)
	return v
}

// fill leaves a fifth of the parts zero.
func (g *generator) fill(v reflect.Value, depth int) {
	if depth > 0 && g.IntN(5) == 0 || depth > 6 || !v.CanSet() {
		return
	}
	if leaf := g.leaf(v); leaf != nil {
		v.Set(reflect.ValueOf(leaf).Convert(v.Type()))
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		g.fill(v.Elem(), depth+1)
	case reflect.Interface:
		content := reflect.New(pick(g, inAny...)).Elem()
		g.fill(content, depth+1)
		v.Set(content)
	case reflect.Slice:
		n := g.IntN(3)
		if slices.Contains(scalars, v.Type().Elem()) && v.Type().Elem().Kind() != reflect.String {
			n = pick(g, lengths...)
		}
		v.Set(reflect.MakeSlice(v.Type(), n, n+1))
		fallthrough
	case reflect.Array:
		for i := range v.Len() {
			g.fill(v.Index(i), depth+1)
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range min(pick(g, 0, 1, 2, 3, 3, 20>>depth), g.maxEntries) {
			key, elem := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			g.fill(key, depth+1)
			g.fill(elem, depth+1)
			v.SetMapIndex(key, elem)
		}
	default:
		for _, part := range v.Fields() {
			g.fill(part, depth+1)
		}
	}
}

// leaf returns nil for a value that is filled part by part.
func (g *generator) leaf(v reflect.Value) any {
	switch v.Interface().(type) {
	case time.Time:
		return time.Unix(pick(g, 0, -1, 1<<32-1, 1<<32, 1<<34-1, 1<<34, g.Int64N(4e9)), pick(g, 0, 1, g.Int64N(1e9)))
	case netip.Addr:
		return netip.MustParseAddr(pick(g, "192.0.2.1", "fe80::1%eth0"))
	case net.IP:
		return net.ParseIP("2001:db8::1")
	case *big.Int:
		return new(big.Int).Lsh(big.NewInt(1+g.Int64N(1000)), g.UintN(70))
	}
	switch {
	case v.Kind() == reflect.Bool:
		return true
	case v.Kind() == reflect.String:
		return strings.Repeat(pick(g, "a", "b", "\xff"), pick(g, lengths...))
	case v.CanFloat():
		return pick(g, 0.1, -3, 1e30, math.Inf(1), math.Copysign(0, -1))
	case v.CanInt() || v.CanUint():
		return pick[int64](g, 1, -1)<<pick(g, 0, 5, 7, 8, 15, 16, 31, 32, 63, g.IntN(64)) + pick[int64](g, -1, 0, 1)
	}
	return nil
}

// damaged returns data with a byte changed, dropped or added, or cut short.
func (g *generator) damaged(data []byte) []byte {
	data, at := slices.Clone(data), g.IntN(len(data))
	code := pick(g, data[at]+1, data[at]-1, byte(g.Int()), 0xc0+byte(g.IntN(32)))
	switch g.IntN(6) {
	case 0:
		return slices.Delete(data, at, at+1)
	case 1:
		return slices.Insert(data, at, code)
	case 2:
		return data[:at]
	}
	data[at] = code
	return data
}

// dump spells a value, so that two that are spelled alike cannot be told apart. Unlike DeepEqual, it knows NaN and -0.
func dump(v reflect.Value) string {
	var parts []string
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[time.Time](), v.Type() == reflect.TypeFor[netip.Addr]():
		return fmt.Sprint(v) // with its zone
	case kind == reflect.Pointer || kind == reflect.Interface:
		if v.IsNil() {
			return "nil"
		}
		if kind == reflect.Pointer {
			return "&" + dump(v.Elem())
		}
		return v.Elem().Type().String() + "(" + dump(v.Elem()) + ")"
	case kind != reflect.Array && kind != reflect.Slice && kind != reflect.Map && kind != reflect.Struct:
		return fmt.Sprintf("%#v", v)
	case kind == reflect.Struct:
		for i := range v.NumField() {
			parts = append(parts, dump(v.Field(i)))
		}
	case kind != reflect.Array && v.IsNil():
		return "nil"
	case kind == reflect.Map:
		for key, elem := range v.Seq2() {
			parts = append(parts, dump(key)+": "+dump(elem))
		}
		slices.Sort(parts)
	default:
		for i := range v.Len() {
			parts = append(parts, dump(v.Index(i)))
		}
	}
	return "{" + strings.Join(parts, ", ") + "}"
}
