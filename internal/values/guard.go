package values

import (
	"errors"
	"fmt"
	"reflect"
	"sync"

	"github.com/tiercache/tiercache/codec"
)

// MaxDepth is how many pointers, slices and maps a value may have one inside another.
const MaxDepth = 1000

var (
	errCyclic  = errors.New(`value is cyclic: refer back by id, or leave the back-reference out with a "-" tag`)
	errInAny   = errors.New("an any holds")
	errTooDeep = fmt.Errorf("value nests deeper than the limit of %d pointers, slices and maps: flatten it", MaxDepth)
)

// guard refuses the values that would overflow a codec's stack or never finish encoding.
type guard struct {
	codec   codec.Codec
	tagKey  string
	checker codec.Checker // or nil
	types   sync.Map      // reflect.Type to *typeFacts
}

type typeFacts struct {
	unbounded     bool
	encodesItself bool
	fields        []int        // of a struct: those that are stored
	damage        func() error // the codec's verdict on the type, for a value found in an any
	garbling      func() error // what becomes of that value once its type is forgotten
}

// guardFor returns nil if t itself limits how deep its values are.
func guardFor(t reflect.Type, base codec.Codec) *guard {
	g := &guard{codec: base, tagKey: tagKey(base)}
	g.checker, _ = base.(codec.Checker)
	if !g.facts(t).unbounded {
		return nil
	}
	return g
}

func (g *guard) facts(t reflect.Type) *typeFacts {
	known, _ := g.types.Load(t)
	if facts, ok := known.(*typeFacts); ok {
		return facts
	}
	facts := &typeFacts{
		unbounded:     unbounded(t, func(f reflect.StructField) bool { return stored(f, g.tagKey) }),
		damage:        sync.OnceValue(func() error { return g.checker.Check(t) }),
		garbling:      sync.OnceValue(func() error { return checkUntyped(t, g.codec) }),
		encodesItself: encodesItself(t, g.tagKey),
	}
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if stored(f, g.tagKey) {
				facts.fields = append(facts.fields, f.Index[0])
			}
		}
	}
	g.types.Store(t, facts)
	return facts
}

func (g *guard) check(v reflect.Value) (err error) {
	defer recoverInto(&err) // a user's Checker is called
	// Twice MaxSize, as an element and the pointer in it may share one encoded byte.
	w := walk{guard: g, seen: map[reference]extent{}, budget: 2 * MaxSize}
	return w.visit(v)
}

// walk is one pass over a value.
type walk struct {
	*guard
	seen    map[reference]extent // each part is walked once, however many paths lead to it
	budget  int                  // of bytes and elements; a part is charged for each path, as it is encoded for each
	depth   int
	deepest int // reached inside the current reference
	// inMarshaler is set inside a value that encodes itself, and so can restore the types in its anys.
	inMarshaler bool
}

// extent is what lies behind a reference. It is zero while the walk is still inside.
type extent struct{ cost, height int }

type reference struct {
	typ         reflect.Type
	address     uintptr
	length      int
	inMarshaler bool
}

func (w *walk) visit(v reflect.Value) error {
	// Only a type from some package can have methods, and looking up the others would slow every walk.
	if t := v.Type(); !w.inMarshaler && t.PkgPath() != "" && w.facts(t).encodesItself {
		w.inMarshaler = true
		defer func() { w.inMarshaler = false }()
	}
	switch v.Kind() {
	case reflect.String:
		return w.spend(v.Len())
	case reflect.Interface:
		return w.visitInterface(v)
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return w.visitReference(v)
	case reflect.Array:
		if err := w.spend(v.Len()); err != nil || !w.facts(v.Type()).unbounded {
			return err
		}
		return w.visitElements(v)
	case reflect.Struct:
		for _, i := range w.facts(v.Type()).fields {
			if err := w.visit(v.Field(i)); err != nil {
				return err
			}
		}
	default:
	}
	return nil
}

func (w *walk) visitInterface(v reflect.Value) error {
	switch {
	case v.IsNil():
		return nil
	case v.Type().NumMethod() == 0:
		return w.visitHeld(v.Elem())
	}
	return w.visit(v.Elem())
}

// visitHeld also checks the type inside an any, which For could not know.
func (w *walk) visitHeld(content reflect.Value) error {
	if w.checker != nil {
		held := w.facts(content.Type())
		err := held.damage()
		if err == nil && !w.inMarshaler {
			err = held.garbling()
		}
		if err != nil {
			return fmt.Errorf("%w a %s: %w", errInAny, content.Type(), err)
		}
	}
	return w.visit(content)
}

func (w *walk) visitReference(v reflect.Value) error {
	if v.IsNil() {
		return nil
	}
	ref := reference{typ: v.Type(), address: v.Pointer(), length: 1, inMarshaler: w.inMarshaler}
	if v.Kind() != reflect.Pointer {
		ref.length = v.Len()
	}
	if err := w.spend(ref.length); err != nil || !w.facts(ref.typ).unbounded {
		return err
	}
	known, again := w.seen[ref]
	switch {
	case again && known.height == 0:
		return errCyclic
	case w.depth+max(known.height, 1) > MaxDepth:
		return errTooDeep
	case again:
		w.deepest = max(w.deepest, w.depth+known.height)
		return w.spend(known.cost)
	}
	budget, deepest := w.budget, w.deepest
	w.seen[ref] = extent{}
	w.depth++
	w.deepest = w.depth
	err := w.visitElements(v)
	w.depth--
	w.seen[ref] = extent{cost: budget - w.budget, height: w.deepest - w.depth}
	w.deepest = max(w.deepest, deepest)
	return err
}

func (w *walk) visitElements(v reflect.Value) error {
	switch v.Kind() {
	case reflect.Pointer:
		return w.visit(v.Elem())
	case reflect.Map:
		if document, ok := documentIn(v); ok && w.tagKey != "" { // a user's Checker may refuse even a scalar
			return w.visitDocument(document)
		}
		for it := v.MapRange(); it.Next(); {
			if err := w.visit(it.Key()); err != nil {
				return err
			}
			if err := w.visit(it.Value()); err != nil {
				return err
			}
		}
	default:
		for i := range v.Len() {
			if err := w.visit(v.Index(i)); err != nil {
				return err
			}
		}
	}
	return nil
}

// visitDocument looks up no facts about scalars.
func (w *walk) visitDocument(document map[string]any) error {
	for key, held := range document {
		text, _ := held.(string)
		err := w.spend(len(key) + len(text))
		if err == nil && !isPlainScalar(held) {
			err = w.visitHeld(reflect.ValueOf(held))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *walk) spend(n int) error {
	if w.budget -= n; w.budget < 0 {
		return codec.ErrTooLarge
	}
	return nil
}
