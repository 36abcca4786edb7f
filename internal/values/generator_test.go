package values_test

import (
	"database/sql"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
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
	json   bool
	fields int
	// doomed are the paths of the parts that it made to be refused.
	doomed []string
}

// Mark is embedded in generated structs.
type Mark struct {
	At   time.Time
	Tags []string `json:",omitempty" msgpack:",omitempty"`
}

var (
	zones  = []*time.Location{time.UTC, time.Local, berlin, time.FixedZone("", 8*3600+15*60), time.FixedZone("LMT", -(4*3600 + 56*60 + 2))}
	leaves = typesOf(false, 0, int8(0), uint64(0), float32(0), 0.0, "", []byte{}, time.Time{}, time.Second, level(0),
		uuid.UUID{}, netip.Addr{}, new(big.Int), sql.NullTime{}, nullable{}, wrapped{})
	keys        = typesOf("", 0, level(0), uuid.UUID{})
	plainLeaves = append(typesOf(false, 0, int16(0), uint32(0), float32(0), 0.0, "", time.Second), reflect.TypeFor[any]())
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
	if g.IntN(6) == 0 {
		fields = append(fields, reflect.StructField{Name: "Mark", Type: reflect.TypeFor[Mark](), Anonymous: true})
	}
	for range 1 + g.IntN(4) {
		g.fields++
		tag := pick(g, "", "", ",omitempty", ",omitzero", fmt.Sprint("stored", g.fields))
		name, t := fmt.Sprint("F", g.fields), g.anyType(depth)
		if t == reflect.TypeFor[netip.Addr]() { // omitempty loses it, which has a spec of its own
			tag = ""
		}
		fields = append(fields, reflect.StructField{
			Name: name, Type: t, Tag: reflect.StructTag(fmt.Sprintf("json:%[1]q msgpack:%[1]q", tag)),
		})
	}
	return reflect.StructOf(fields)
}

func (g *generator) anyType(depth int) reflect.Type {
	switch choice := g.IntN(11); {
	case depth == 0 || choice > 5:
		return pick(g, leaves...)
	case choice == 0:
		return reflect.TypeFor[any]()
	case choice == 1:
		return g.structType(depth - 1)
	}
	return g.around(g.anyType(depth-1), keys)
}

// plainType is one that an any can hold.
func (g *generator) plainType(depth int) reflect.Type {
	if !g.json && g.IntN(8) == 0 {
		return pick(g, typesOf(time.Time{}, []byte{})...)
	}
	if depth == 0 || g.IntN(2) == 0 {
		return pick(g, plainLeaves...)
	}
	elem := g.plainType(depth - 1)
	if t := g.around(elem, typesOf("", 0)); t.Kind() != reflect.Pointer {
		return t
	}
	return elem
}

func (g *generator) around(elem reflect.Type, keys []reflect.Type) reflect.Type {
	switch choice := g.IntN(4); {
	case choice == 0 && elem.Kind() != reflect.Pointer:
		return reflect.PointerTo(elem)
	case choice == 1:
		return reflect.MapOf(pick(g, keys...), elem)
	case choice == 2:
		return reflect.ArrayOf(2, elem)
	}
	return reflect.SliceOf(elem)
}

// fill leaves a quarter of the parts zero.
func (g *generator) fill(v reflect.Value, path string) {
	if path != "" && g.IntN(4) == 0 || strings.Count(path, "[]") > 4 {
		return
	}
	if leaf := g.leaf(v.Type(), path); leaf != nil {
		v.Set(reflect.ValueOf(leaf).Convert(v.Type()))
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		g.fill(v.Elem(), path)
		if holdsNil(v.Elem()) { // that is refused, as it is stored as nil twice over
			v.Elem().SetZero()
		}
	case reflect.Interface:
		content := reflect.New(g.plainType(2)).Elem()
		g.fill(content, path)
		v.Set(content)
	case reflect.Slice:
		n := g.IntN(4)
		v.Set(reflect.MakeSlice(v.Type(), n, n))
		fallthrough
	case reflect.Array:
		for i := range v.Len() {
			g.fill(v.Index(i), path+"[]")
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range g.IntN(4) {
			key, elem := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			if g.fill(key, path+"[key]"); !v.MapIndex(key).IsValid() {
				g.fill(elem, path+"[]")
				v.SetMapIndex(key, elem)
			}
		}
	default:
		for f, part := range v.Fields() {
			g.fill(part, path+"."+f.Name)
		}
	}
}

func holdsNil(v reflect.Value) bool {
	return v.Kind() == reflect.Interface && (v.Elem().Kind() == reflect.Slice || v.Elem().Kind() == reflect.Map) && v.Elem().IsNil()
}

// leaf returns nil for a type that is filled part by part.
func (g *generator) leaf(t reflect.Type, path string) any {
	doom := func() bool {
		if g.IntN(12) > 0 {
			return false
		}
		g.doomed = append(g.doomed, strings.TrimPrefix(path, "."))
		return true
	}
	switch zero := reflect.Zero(t); zero.Interface().(type) {
	case time.Time:
		return time.Unix(g.Int64N(8e9)-4e9, g.Int64N(1e9)).In(pick(g, zones...))
	case nullable:
		if doom() {
			return nullable{"", true}
		}
		return nullable{"motto", true}
	case netip.Addr:
		return netip.MustParseAddr(pick(g, "192.0.2.1", "2001:db8::1", "fe80::1%eth0"))
	case *big.Int:
		return new(big.Int).Lsh(big.NewInt(g.Int64()-g.Int64()), g.UintN(70))
	case string:
		if g.json && doom() {
			return "caf\xe9"
		}
		return pick(g, "a", "b", "<é>", "\ufffd", `\ufffd`, "null")
	case float32, float64:
		if g.json && doom() {
			return math.Inf(1)
		}
		return pick(g, 0.1, -3, 1e30)
	case bool:
		return true
	default:
		if zero.CanInt() || zero.CanUint() {
			return g.Int64() >> g.IntN(64) * pick[int64](g, 1, -1)
		}
	}
	return nil
}

// dump spells all that a round trip must keep, in a way that owes nothing to the code under test.
func dump(v reflect.Value) string {
	switch leaf := v.Interface().(type) {
	case time.Time:
		return leaf.Format("2006-01-02T15:04:05.999999999Z07:00:00 MST ") + leaf.Location().String()
	case netip.Addr, *big.Int:
		return fmt.Sprint(leaf)
	}
	var parts []string
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		if v.IsNil() {
			return "nil"
		}
		return fmt.Sprintf("%s(%s)", v.Elem().Type(), dump(v.Elem()))
	case reflect.Slice, reflect.Array, reflect.Map:
		if v.Kind() != reflect.Array && v.IsNil() {
			return "nil"
		}
		for key, elem := range v.Seq2() {
			parts = append(parts, dump(key)+": "+dump(elem))
		}
		slices.Sort(parts)
	case reflect.Struct:
		for f, part := range v.Fields() {
			parts = append(parts, f.Name+": "+dump(part))
		}
	default:
		return fmt.Sprintf("%#v", v)
	}
	return "{" + strings.Join(parts, ", ") + "}"
}
