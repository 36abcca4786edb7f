package values

import (
	"cmp"
	"reflect"
	"slices"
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

// inside returns the place of a struct's field.
func (p place) inside(f *field) place {
	if f.inlined {
		return p
	}
	return p.then(f.name)
}

// of ends a path at a part that is no interface.
func (p place) of(n *node) place { return p.then(kindStep(n.typ.Kind())).then(n.inlinedAs) }

// tour goes to each part of a value that has a trait. It reaches the parts of one place in the same
// order in every process: elements by index, and a map's entries by key.
type tour struct {
	*model
	seek     trait
	anyOrder bool // spares sorting the keys
	visitor  visitor
	depth    int
}

type visitor interface {
	// visit is given an addressable part, and reports whether it changed it.
	visit(place, reflect.Value) bool
}

// sighting is a part of a value, and its place.
type sighting struct {
	at   place
	part reflect.Value
}

// surveyor is a tour that only looks.
type surveyor struct {
	tour
	seen []sighting
	few  [8]sighting
}

func (s *surveyor) visit(at place, part reflect.Value) bool {
	s.seen = append(s.seen, sighting{at, part})
	return false
}

// survey is the parts of a value that have a trait: by place, and within that in the order of a tour.
type survey []sighting

// survey may use the room that it is given.
func (m *model) survey(root *node, v reflect.Value, seek trait, room survey) survey {
	if root.holds&seek == 0 {
		return nil
	}
	if seek == aTime && root.routes != nil {
		for _, r := range root.routes {
			if part, found := r.follow(v); found {
				room = append(room, sighting{r.at, part})
			}
		}
		return room
	}
	s := &surveyor{tour: tour{model: m, seek: seek}}
	s.visitor, s.seen = s, s.few[:0]
	s.through(root, v, origin)
	slices.SortStableFunc(s.seen, func(a, b sighting) int { return cmp.Compare(a.at, b.at) })
	return s.seen
}

// cut returns the parts of a place, and those after them.
func (s survey) cut(at place) (parts, rest survey) {
	rest = s
	for len(rest) > 0 && rest[0].at < at {
		rest = rest[1:]
	}
	n := 0
	for n < len(rest) && rest[n].at == at {
		n++
	}
	return rest[:n], rest[n:]
}

// through takes a value that can be set, or a map or slice whose elements can, and reports whether a visit changed it.
func (t *tour) through(n *node, v reflect.Value, at place) (changed bool) {
	if n.holds&t.seek == 0 {
		return false
	}
	if v.Kind() == reflect.Interface {
		return t.throughInterface(n, v, at)
	}
	if n.is&t.seek != 0 {
		changed = t.visitor.visit(at.of(n), v)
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
		if !f.remote && f.holds&t.seek != 0 {
			changed = t.through(f.node, f.in(v), at.inside(f)) || changed
		}
	}
	return changed
}

func (t *tour) throughInterface(n *node, v reflect.Value, at place) (changed bool) {
	if t.seek == anAny {
		changed = t.visitor.visit(at.then("!"), v)
	}
	if v.IsNil() || isBasic(v.Elem().Kind()) || t.seek == aTime && isPlainData(v.Interface(), 0) {
		return changed
	}
	inner := t.of(v.Elem().Type(), n.scope)
	if inner.holds&t.seek == 0 {
		return changed
	}
	if kind := inner.typ.Kind(); t.seek == anAny && (kind == reflect.Map || kind == reflect.Slice) {
		return t.through(inner, v.Elem(), at) || changed // their elements are changed in place
	}
	content := addressable(v.Elem())
	if !t.through(inner, content, at) {
		return changed
	}
	v.Set(content)
	return true
}

func (t *tour) throughMap(n *node, v reflect.Value, at place) (changed bool) {
	inKeys := n.key.holds&t.seek&^nilTraits != 0
	if v.Len() == 0 || !inKeys && n.elem.holds&t.seek == 0 {
		return false
	}
	if document, ok := documentIn(v); ok {
		return t.throughDocument(n, document, at)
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

// throughDocument is throughMap for the map that most often holds an any, at a fraction of the cost.
func (t *tour) throughDocument(n *node, document map[string]any, at place) (changed bool) {
	if t.seek == aTime && isPlainData(document, 0) {
		return false
	}
	keys := make([]string, 0, 16)
	for key := range document {
		keys = append(keys, key)
	}
	if !t.anyOrder {
		slices.Sort(keys)
	}
	at = at.then("[]")
	contents := make([]any, len(keys)) // a survey keeps their addresses
	for i, key := range keys {
		contents[i] = document[key]
		if t.through(n.elem, reflect.ValueOf(&contents[i]).Elem(), at) {
			document[key], changed = contents[i], true
		}
	}
	return changed
}
