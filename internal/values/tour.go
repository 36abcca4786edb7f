package values

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// place names all the parts of a value that have one path, such as Items[].Bought: it is the 32-bit
// FNV-1a hash of the path's steps. Fields go by their stored names, so other fields may come and go.
type place uint32

const origin place = 2166136261

func (p place) then(step string) place {
	const prime = 16777619
	for i := range len(step) {
		p = (p ^ place(step[i])) * prime
	}
	return p * prime // a zero byte ends the step
}

// tour goes to each part of a value that has a trait. It reaches the parts of one place in the same
// order in every process: elements by index, and a map's entries by key.
type tour struct {
	*model
	seek     trait
	anyOrder bool // spares sorting the keys
	// visit is given an addressable part, and reports whether it changed it.
	visit func(place, reflect.Value) bool
	depth int
}

// through takes an addressable value, and reports whether a visit changed it.
func (t *tour) through(n *node, v reflect.Value, at place) (changed bool) {
	if n.holds&t.seek == 0 {
		return false
	}
	if v.Kind() == reflect.Interface {
		return t.throughInterface(n, v, at)
	}
	if n.is&t.seek != 0 {
		changed = t.visit(at.then(kindStep(v.Kind())).then(n.inlinedAs), v)
	}
	if n.elem != nil && v.Kind() != reflect.Array {
		if t.depth > MaxDepth { // only an unmarshaler can have made it, as the guard refuses it
			panic(errTooDeep)
		}
		t.depth++
		defer func() { t.depth-- }()
	}
	switch v.Kind() {
	case reflect.Pointer:
		return !v.IsNil() && t.through(n.elem, v.Elem(), at) || changed
	case reflect.Slice, reflect.Array:
		if at = at.then("[]"); n.elem.holds&t.seek != 0 {
			for i := range v.Len() {
				changed = t.through(n.elem, v.Index(i), at) || changed
			}
		}
	case reflect.Map:
		return t.throughMap(n, v, at) || changed
	case reflect.Struct:
		return t.throughFields(n, v, at) || changed
	default:
	}
	return changed
}

// kindStep ends a path. It tells a pointer from the slice or time that it points to.
func kindStep(k reflect.Kind) string {
	switch k {
	case reflect.Pointer:
		return "*"
	case reflect.Struct:
		return "@"
	default:
		return "?"
	}
}

func (t *tour) throughFields(n *node, v reflect.Value, at place) (changed bool) {
	for i := range n.fields {
		f := &n.fields[i]
		if f.remote || f.holds&t.seek == 0 {
			continue
		}
		inside := at
		if !f.inlined {
			inside = at.then(f.name)
		}
		changed = t.through(f.node, f.in(v), inside) || changed
	}
	return changed
}

func (t *tour) throughInterface(n *node, v reflect.Value, at place) bool {
	if v.IsNil() || isBasic(v.Elem().Kind()) {
		return false
	}
	held := t.of(v.Elem().Type(), n.scope)
	if held.holds&t.seek == 0 {
		return false
	}
	content := addressable(v.Elem())
	changed := t.through(held, content, at)
	if changed {
		v.Set(content)
	}
	return changed
}

func (t *tour) throughMap(n *node, v reflect.Value, at place) (changed bool) {
	inKeys := n.key.holds&t.seek&^nilTraits != 0
	if v.Len() == 0 || !inKeys && n.elem.holds&t.seek == 0 {
		return false
	}
	entries := entriesOf(v)
	if !t.anyOrder {
		sortByKey(entries, t.tagKey)
	}
	atKey, atValue := at.then("[key]"), at.then("[]")
	for _, e := range entries {
		changed = inKeys && t.through(n.key, e.key, atKey) || changed
		changed = t.through(n.elem, e.value, atValue) || changed
	}
	if changed {
		v.Clear()
		for _, e := range entries {
			v.SetMapIndex(e.key, e.value)
		}
	}
	return changed
}

// entry is an addressable copy of a map's key and value.
type entry struct {
	key, value reflect.Value
	text       string // of the key, once sorted
}

func entriesOf(m reflect.Value) []entry {
	n := m.Len()
	keys, elems := reflect.MakeSlice(reflect.SliceOf(m.Type().Key()), n, n), reflect.MakeSlice(reflect.SliceOf(m.Type().Elem()), n, n)
	entries := make([]entry, 0, n)
	for it := m.MapRange(); it.Next(); {
		e := entry{key: keys.Index(len(entries)), value: elems.Index(len(entries))}
		e.key.SetIterKey(it)
		e.value.SetIterValue(it)
		entries = append(entries, e)
	}
	return entries
}

// sortByKey gives an order that a round trip keeps, even where it changes a key's width or zone.
func sortByKey(entries []entry, tagKey string) {
	for i := range entries {
		if key := entries[i].key; isBasic(key.Kind()) {
			entries[i].text = basicText(key)
		} else {
			text := keyText{tagKey: tagKey}
			text.write(key, 0)
			entries[i].text = text.parts.String() + text.offsets.String()
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.text, b.text) })
}

func basicText(v reflect.Value) string {
	switch {
	case v.Kind() == reflect.String:
		return v.String()
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10)
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10)
	case v.CanFloat():
		return strconv.FormatFloat(v.Float(), 'g', -1, 64)
	}
	return strconv.FormatBool(v.Bool())
}

// keyText spells a composite key. The offsets of its times come last, so that they only break ties.
type keyText struct {
	tagKey         string
	parts, offsets strings.Builder
}

func (k *keyText) write(v reflect.Value, pointers int) {
	const maxPointers = 2 // enough for a netip.Addr, and the end of a cycle
	switch kind := v.Kind(); {
	case isBasic(kind):
		k.parts.WriteString(strconv.Quote(basicText(v)))
	case isTime(v.Type()):
		t := timeAt(v)
		_, offset := t.Zone()
		fmt.Fprintf(&k.parts, "%d.%d;", t.Unix(), t.Nanosecond())
		fmt.Fprintf(&k.offsets, "%d;", offset)
	case kind == reflect.Array:
		for i := range v.Len() {
			k.write(v.Index(i), pointers)
		}
	case kind == reflect.Struct:
		for f, part := range v.Fields() {
			if f.Name != "_" && !leftOut(f, k.tagKey) {
				k.write(exposed(part), pointers)
			}
		}
	case (kind == reflect.Pointer || kind == reflect.Interface) && !v.IsNil() && pointers < maxPointers:
		k.write(addressable(v.Elem()), pointers+1)
	default:
		k.parts.WriteString(";")
	}
}
