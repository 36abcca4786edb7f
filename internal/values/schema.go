package values

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/values/layout"
)

// Schema describes what one build stores, so that another can tell whether it may read that.
// The zero Schema reads nothing.
type Schema struct {
	manifest  manifest
	ancestors func() []uint64 // sorted
}

// manifest is stored in Redis as JSON, behind a header: "1 ", the JSON's CRC-32 in 8 hexadecimal digits, and a space.
type manifest struct {
	Codec   string        `json:"codec"`
	Version int           `json:"version"`
	Types   layout.Layout `json:"types"`
}

func manifestHeader(body []byte) []byte { return fmt.Appendf(nil, "1 %08x ", crc32.ChecksumIEEE(body)) }

func schemaOf(root *node, c codec.Codec, version int) Schema {
	s := Schema{
		manifest:  manifest{Codec: c.Name(), Version: version},
		ancestors: sync.OnceValue(func() []uint64 { return ancestorsOf(root, c, version) }),
	}
	base := innermost(c)
	if source, ok := base.(layout.Source); ok {
		s.manifest.Types = source.Layout(root.typ)
	} else if key := tagKey(base); key != "" {
		d := drafter{tagKey: key, indices: map[reflect.Type]int{}}
		d.add(root)
		s.manifest.Types = d.types
	} else { // nothing says how this codec takes a change
		s.manifest.Types = layout.Layout{{Kind: fmt.Sprintf("opaque %016x", shapeOf(root.typ, c, version))}}
	}
	return s
}

// Encode returns the stored form of s. It is text, and the same in every process.
func (s Schema) Encode() []byte {
	body, _ := json.Marshal(s.manifest) // it holds only strings and numbers
	return append(manifestHeader(body), body...)
}

// Reads reports whether values written under another build's encoded schema can be decoded under s:
// each struct may have gained fields or lost some, but not both, and no field has another type.
func (s Schema) Reads(stored []byte) bool {
	header, body := stored, []byte(nil)
	if size := len(manifestHeader(nil)); len(stored) > size {
		header, body = stored[:size], stored[size:]
	}
	var theirs manifest
	if !bytes.Equal(header, manifestHeader(body)) || json.Unmarshal(body, &theirs) != nil {
		return false
	}
	return theirs.Codec == s.manifest.Codec && theirs.Version == s.manifest.Version && s.manifest.Types.Reads(theirs.Types)
}

// GrewFrom reports whether s, with a few fields left out, has the given shape. It is for the entries of
// a build that registered no schema. The first call does all the work, which is bounded.
func (s Schema) GrewFrom(shape uint64) bool {
	if s.ancestors == nil {
		return false
	}
	_, found := slices.BinarySearch(s.ancestors(), shape)
	return found
}

// drafter draws the layout of a type under msgpack or JSON.
type drafter struct {
	tagKey  string
	types   layout.Layout
	indices map[reflect.Type]int
}

func (d *drafter) add(n *node) int {
	if i, ok := d.indices[n.typ]; ok {
		return i
	}
	i := len(d.types)
	d.indices[n.typ] = i
	d.types = append(d.types, layout.Type{})
	t := d.draw(n)
	d.types[i] = t
	return i
}

func (d *drafter) draw(n *node) layout.Type {
	t := layout.Type{Kind: n.typ.Kind().String()}
	switch {
	case n.typ == timeType:
		t.Kind = "time"
	case n.own:
		t.Kind = d.sealed(n.typ)
	case n.key != nil && !isScalar(n.key.typ): // keys that lost a field would merge
		t.Kind, t.Of = "map by "+d.sealed(n.key.typ), []int{d.add(n.elem)}
	case n.key != nil:
		t.Of = []int{d.add(n.key), d.add(n.elem)}
	case n.typ.Kind() == reflect.Array:
		t.Kind, t.Of = fmt.Sprintf("array %d", n.typ.Len()), []int{d.add(n.elem)}
	case n.elem != nil:
		t.Of = []int{d.add(n.elem)}
	case n.typ.Kind() == reflect.Struct:
		t.Fields, t.Fixed = d.fields(n, nil), n.form.positional || n.form.contested
		t.Aliases, t.AnyCase = n.form.aliases, d.tagKey == jsonTags
	case n.typ == reflect.TypeFor[json.Number]() && d.tagKey == jsonTags:
		t.Kind = "number"
	}
	return t
}

// sealed names a type in which any change may change the meaning of what is stored.
func (d *drafter) sealed(t reflect.Type) string {
	return fmt.Sprintf("sealed %016x", xxhash.Sum64(newSpeller(d.tagKey).spell(t, nil)))
}

// fields lists those of inlined structs as n's own, since the payload does.
func (d *drafter) fields(n *node, outer []reflect.Type) (fields []layout.Field) {
	for _, f := range n.fields {
		inner := f.node
		if inner.typ.Kind() == reflect.Pointer {
			inner = inner.elem
		}
		if f.inlined && !slices.Contains(outer, inner.typ) {
			fields = append(fields, d.fields(inner, append(outer, n.typ))...)
		} else {
			fields = append(fields, layout.Field{Name: f.name, Type: d.add(f.node), Form: f.storedField.form})
		}
	}
	return fields
}
