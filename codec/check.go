package codec

import (
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// rules say how a reflecting codec treats a type.
type rules struct {
	name       string      // of the codec, and of its struct tag
	json       bool        // encoding/json's habits rather than msgpack's
	marshalers []marshaler // in the order in which the codec looks for them
	storing    []string    // the fields that are stored although JSON leaves them out
}

// marshaler is a pair of methods through which a type encodes itself.
type marshaler struct {
	write, read         reflect.Type
	writeName, readName string
}

func pair[W, R any](write, read string) marshaler {
	return marshaler{reflect.TypeFor[W](), reflect.TypeFor[R](), write, read}
}

var textMarshaler = pair[encoding.TextMarshaler, encoding.TextUnmarshaler]("MarshalText", "UnmarshalText")

func (r rules) check(t reflect.Type) error {
	c := checker{rules: r, seen: map[place]bool{}}
	return c.value(place{t, true}, "")
}

// place is a type, and whether the codec can call its pointer methods where it stands.
type place struct {
	typ         reflect.Type // not embedded: its promoted MethodByName would keep the linker from dropping any unused method
	addressable bool
}

// checker searches a type for the first part that would not survive a round trip.
type checker struct {
	rules
	seen map[place]bool
}

func (c checker) value(t place, path string) error {
	if c.seen[t] {
		return nil
	}
	c.seen[t] = true
	if own, err := c.selfEncoding(t, path); own || err != nil {
		return err
	}
	switch t.typ.Kind() {
	case reflect.Pointer:
		if t.typ.Elem().Kind() == reflect.Pointer {
			return c.refuse(t.typ, path, "is a pointer to a pointer", "use a single pointer")
		}
		return c.value(place{t.typ.Elem(), true}, path)
	case reflect.Slice, reflect.Array:
		return c.value(place{t.typ.Elem(), t.addressable || t.typ.Kind() == reflect.Slice}, path+"[]")
	case reflect.Map:
		if err := c.mapKey(t, path); err != nil {
			return err
		}
		return c.value(place{t.typ.Elem(), false}, path+"[]")
	case reflect.Struct:
		return c.structure(t, path)
	case reflect.Interface:
		if t.typ.NumMethod() > 0 {
			return c.refuse(t.typ, path, "is an interface, whose concrete type is not stored", "use a concrete type"+c.orSkip(path))
		}
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.Uintptr, reflect.UnsafePointer:
		return c.refuse(t.typ, path, "has no encoding", "use another type"+c.orSkip(path))
	default:
	}
	return nil
}

// selfEncoding reports whether t encodes itself, and refuses methods that do only part of the job.
func (c checker) selfEncoding(t place, path string) (bool, error) {
	write, read := c.methods(t.typ)
	if write < 0 {
		// A reader alone works if it gets what it expects: any JSON, or a string.
		if lenientJSON := c.json && read == 0; read >= 0 && !lenientJSON && t.typ.Kind() != reflect.String {
			m := c.marshalers[read]
			return false, c.refuse(t.typ, path, "has "+m.readName+" but no "+m.writeName, "add "+m.writeName)
		}
		return false, nil
	}
	m := c.marshalers[write]
	switch {
	case read > write || read < 0:
		return true, c.refuse(t.typ, path, "has "+m.writeName+" but no "+m.readName, "add "+m.readName)
	case read < write && !c.json:
		m = c.marshalers[read]
		return true, c.refuse(t.typ, path, "has "+m.readName+" but no "+m.writeName, "add "+m.writeName)
	case !t.addressable && !t.typ.Implements(m.write):
		return true, c.refuse(t.typ, path, "has "+m.writeName+" on its pointer, which a map hides", "keep pointers in the map")
	case t.typ.Kind() != reflect.Struct:
		return true, nil
	}
	fields := c.fields(t.typ)
	if len(fields) <= 1 || declares(t.typ, m.writeName) && declares(t.typ, c.marshalers[read].readName) {
		return true, nil
	}
	for _, f := range fields {
		if f.Anonymous && (f.Type.Implements(m.write) || reflect.PointerTo(f.Type).Implements(m.write)) {
			remedy := fmt.Sprintf("give the field a name, or give %s its own %s and %s", t.typ, m.writeName, m.readName)
			if !c.json && declares(t.typ, "MarshalJSON") {
				remedy += ", or use codec.JSON()"
			}
			return true, c.refuse(f.Type, path+"."+f.Name,
				"is embedded, so its "+m.writeName+" or "+m.readName+" can stand for the whole struct and lose the other fields", remedy)
		}
	}
	return true, nil
}

// methods returns the index of the marshaler that would write t and of the one that would read it, or -1.
func (c checker) methods(t reflect.Type) (write, read int) {
	p := reflect.PointerTo(t)
	return slices.IndexFunc(c.marshalers, func(m marshaler) bool { return p.Implements(m.write) }),
		slices.IndexFunc(c.marshalers, func(m marshaler) bool { return p.Implements(m.read) })
}

func (c checker) mapKey(t place, path string) error {
	key := t.typ.Key()
	ok := key.Kind() != reflect.Pointer && key.Kind() != reflect.Interface
	if zero := reflect.Zero(key); ok && c.json {
		ok = key.Kind() == reflect.String || zero.CanInt() || zero.CanUint() || key.Implements(textMarshaler.write)
	}
	if !ok {
		return c.refuse(t.typ, path, "has keys that would not be found again", "use strings, integers or text marshalers as keys")
	}
	return c.value(place{key, false}, path+"[key]")
}

func (c checker) structure(t place, path string) error {
	if isProtobuf(t.typ) {
		return c.refuse(t.typ, path, "is a protobuf message", "cache the message itself, with the codec in package codec/proto")
	}
	for _, f := range c.fields(t.typ) {
		at := path + "." + f.Name
		if !f.IsExported() && (!f.Anonymous || f.Type.Kind() != reflect.Struct) {
			return c.refuse(f.Type, at, "is unexported and would be lost", "export it"+c.orSkip(at))
		}
		if c.mayBeSecret(f) {
			return c.refuse(f.Type, at, "is tagged `json:\"-\"`, which msgpack ignores, so it would be stored in clear", fmt.Sprintf(
				"tag it `msgpack:\"-\"` to leave it out, or `msgpack:%[1]q` or `msgpack:\"\"` to store it on purpose; "+
					"if you cannot edit the type, use codec.MsgpackStoring(%[1]q)", f.Name))
		}
		if err := c.value(place{f.Type, t.addressable}, at); err != nil {
			return err
		}
		if !c.json && f.Type.Kind() == reflect.Pointer && c.inlined(f) != nil {
			return c.refuse(f.Type, at, "is an embedded pointer, and nil would not come back as nil", "tag it `msgpack:\",noinline\"`")
		}
	}
	_, err := c.names(t.typ, path, nil)
	return err
}

// mayBeSecret reports whether f is hidden from JSON, and nobody has said what msgpack should do with it.
func (c checker) mayBeSecret(f reflect.StructField) bool {
	_, decided := f.Tag.Lookup(c.name)
	return !decided && f.Tag.Get("json") == "-" && !slices.Contains(c.storing, f.Name)
}

// names returns the names under which t's fields are stored, those of embedded structs too, and refuses a clash.
func (c checker) names(t reflect.Type, path string, outer []reflect.Type) (map[string]bool, error) {
	names := map[string]bool{}
	for _, f := range c.fields(t) {
		at := path + "." + f.Name
		own := map[string]bool{c.storedName(f): true}
		if inner := c.inlined(f); inner != nil && !slices.Contains(outer, inner) {
			promoted, err := c.names(inner, at, append(outer, t))
			if err != nil {
				return nil, err
			}
			if c.json || clash(names, promoted) == "" { // otherwise msgpack nests the struct
				own = promoted
			}
		}
		if name := clash(names, own); name != "" {
			return nil, c.refuse(f.Type, at, fmt.Sprintf("uses the name %q, as another field does", name), "rename one, or tag it with another name")
		}
		for name := range own {
			names[name] = true
		}
	}
	return names, nil
}

func clash(a, b map[string]bool) string {
	for name := range b {
		if a[name] {
			return name
		}
	}
	return ""
}

// fields returns the fields of t that hold data which the user has not chosen to leave out.
func (c checker) fields(t reflect.Type) []reflect.StructField {
	return slices.DeleteFunc(slices.Collect(t.Fields()), func(f reflect.StructField) bool {
		tag := f.Tag.Get(c.name)
		return tag == "-" || (!c.json && strings.HasPrefix(tag, "-,")) || f.Name == "_" || (f.Type.Size() == 0 && !f.IsExported())
	})
}

func (c checker) storedName(f reflect.StructField) string {
	if name, _, _ := strings.Cut(f.Tag.Get(c.name), ","); name != "" {
		return name
	}
	return f.Name
}

// inlined returns the struct whose fields are stored in f's place, or nil.
func (c checker) inlined(f reflect.StructField) reflect.Type {
	t := f.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	name, options, _ := strings.Cut(f.Tag.Get(c.name), ",")
	nested := name != ""
	if !c.json {
		write, _ := c.methods(t)
		nested = write >= 0 || strings.Contains(options, "noinline")
	}
	if !f.Anonymous || nested || t.Kind() != reflect.Struct {
		return nil
	}
	return t
}

// isProtobuf recognises a generated message without linking protobuf.
func isProtobuf(t reflect.Type) bool {
	p := reflect.PointerTo(t)
	_, current := p.MethodByName("ProtoReflect")
	return current || p.Implements(reflect.TypeFor[interface{ ProtoMessage() }]())
}

func (c checker) orSkip(path string) string {
	if !strings.Contains(path, ".") {
		return ""
	}
	return fmt.Sprintf(", or leave the field out with the tag `%s:\"-\"`", c.name)
}

func (c checker) refuse(t reflect.Type, path, cause, remedy string) error {
	what := t.String()
	if strings.Contains(path, ".") {
		what = fmt.Sprintf("field %s (%s)", strings.TrimPrefix(path, "."), t)
	}
	return fmt.Errorf("under the %s codec, %s %s: %s", c.name, what, cause, remedy)
}
