package values

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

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
