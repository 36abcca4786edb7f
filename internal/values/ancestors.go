package values

import (
	"iter"
	"maps"
	"reflect"
	"slices"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/internal/values/layout"
)

// A shape is a hash, so the only way to recognise that of an earlier build is to spell out what its type may have been.
// These bound that search, and the memory that its results take.
const (
	maxGuesses      = 20_000
	maxGuessedBytes = 16 << 20
)

// guess returns the shapes that spell gives for the likeliest choices among n members, until a bound is reached.
func guess(c codec.Codec, version, n int, spell func(chosen []int) []byte) (shapes []uint64) {
	spent, prefix := 0, shapePrefix(c, version)
	for chosen := range choices(n) {
		text := spell(chosen)
		shapes = append(shapes, fingerprint(prefix, text))
		if spent += len(text); spent > maxGuessedBytes || len(shapes) == maxGuesses {
			break
		}
	}
	return shapes
}

// choices yields subsets of n members: none, all, each run of up to 8 neighbours, and then every two, every three and so on.
func choices(n int) iter.Seq[[]int] {
	const maxRun = 8
	return func(yield func([]int) bool) {
		all := make([]int, n)
		for i := range all {
			all[i] = i
		}
		more := yield(nil) && yield(all)
		for size := 1; size <= min(n, maxRun); size++ {
			for i := n - size; i >= 0 && more; i-- {
				more = yield(all[i : i+size])
			}
		}
		var extend func(chosen []int, below, size int)
		extend = func(chosen []int, below, size int) {
			if len(chosen) == size {
				more = yield(chosen)
				return
			}
			for i := below - 1; i >= size-len(chosen)-1 && more; i-- {
				extend(append(chosen, i), i, size)
			}
		}
		for size := 2; size < n && more; size++ {
			extend(nil, n, size)
		}
	}
}

// ancestorsOf returns, sorted, the shapes of a type with fields left out.
func ancestorsOf(root *node, c codec.Codec, version int) []uint64 {
	shapes, base := []uint64{shapeOf(root.typ, c, version)}, innermost(c)
	if source, ok := base.(layout.Source); ok {
		_, members := source.DescribeWithout(root.typ, nil)
		shapes = guess(c, version, members, func(chosen []int) []byte {
			text, _ := source.DescribeWithout(root.typ, chosen)
			return []byte(text)
		})
	} else if key := tagKey(base); key != "" {
		s, fields := newSpeller(key), addableFields(root)
		shapes = guess(c, version, len(fields), s.retagging(root.typ, nil, fields, "-"))
		if hidden := fieldsHiddenFromJSON(root.typ, key); len(hidden) > 0 { // tagged in the same deploy
			untagged := map[fieldID]string{}
			for _, f := range hidden {
				untagged[f] = ""
			}
			shapes = append(shapes, guess(c, version, len(fields), s.retagging(root.typ, untagged, fields, "-"))...)
		}
	}
	slices.Sort(shapes)
	return slices.Clone(slices.Compact(shapes))
}

// untaggedShapes returns the shapes that t had before some of its `json:"-"` fields were given a msgpack tag.
func untaggedShapes(t reflect.Type, c codec.Codec, version int) []uint64 {
	key := tagKey(innermost(c))
	hidden := fieldsHiddenFromJSON(t, key)
	if len(hidden) == 0 {
		return nil
	}
	return guess(c, version, len(hidden), newSpeller(key).retagging(t, nil, hidden, ""))
}

// retagging returns a function that spells t with the given tags, and with one more tag on the chosen fields.
func (s *speller) retagging(t reflect.Type, given map[fieldID]string, fields []fieldID, tag string) func([]int) []byte {
	tags := map[fieldID]string{}
	return func(chosen []int) []byte {
		clear(tags)
		maps.Copy(tags, given)
		for _, i := range chosen {
			tags[fields[i]] = tag
		}
		return s.spell(t, tags)
	}
}

// addableFields returns the fields without which the rest would be stored as they are now.
func addableFields(root *node) []fieldID {
	var fields []fieldID
	frozen := map[reflect.Type]bool{} // a change in these is a change of meaning, as in a schema
	freeze := func(t reflect.Type) {
		for _, part := range reachable(t) {
			frozen[part] = true
		}
	}
	seen := map[*node]bool{root: true}
	for queue := []*node{root}; len(queue) > 0; queue = queue[1:] {
		n := queue[0]
		if n.own || n.form.positional || n.form.contested {
			freeze(n.typ)
			continue
		}
		if n.key != nil {
			freeze(n.key.typ)
		}
		inside := []*node{n.elem}
		for _, f := range n.fields {
			inside = append(inside, f.node)
			if id := (fieldID{n.typ, f.Index[0]}); !slices.Contains(fields, id) {
				fields = append(fields, id)
			}
		}
		for _, next := range inside {
			if next != nil && !seen[next] {
				seen[next] = true
				queue = append(queue, next)
			}
		}
	}
	return slices.DeleteFunc(fields, func(f fieldID) bool { return frozen[f.owner] })
}

// fieldsHiddenFromJSON returns the `json:"-"` fields whose msgpack tag still lets the type decode what it stored without one.
func fieldsHiddenFromJSON(root reflect.Type, tagKey string) (fields []fieldID) {
	if tagKey != msgpackTags {
		return nil
	}
	for _, t := range reachable(root) {
		if t.Kind() != reflect.Struct || encodesItself(t, tagKey) {
			continue
		}
		for f := range t.Fields() {
			if f.Tag.Get(jsonTags) != "-" || f.Tag.Get(tagKey) == "" || !f.IsExported() && !f.Anonymous {
				continue
			}
			name, options := parseTag(f, tagKey)
			sameData := (name == "" || name == f.Name) && !slices.ContainsFunc(options, func(o string) bool { return o != "omitempty" })
			if sameData || name == "-" && !formOf(t, tagKey).positional {
				fields = append(fields, fieldID{t, f.Index[0]})
			}
		}
	}
	return fields
}
