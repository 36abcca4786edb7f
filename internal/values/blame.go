package values

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/tiercache/tiercache/codec"
)

// blame adds the field to an error that names none, such as JSON's about a NaN. It finds the field by
// trying the parts of an addressable value alone, which costs nothing until something has failed.
func (c *coder) blame(v reflect.Value, err error) error {
	if c.tagKey == "" || errors.Is(err, codec.ErrTooLarge) || errors.Is(err, errCyclic) || errors.Is(err, errTooDeep) {
		return err
	}
	fails := func(part reflect.Value) bool { return !survives(c.base, part) }
	if errors.Is(err, errInAny) {
		fails = func(part reflect.Value) bool { return errors.Is(c.guard.check(part), errInAny) }
	}
	if name := fieldName(culprit(c.root, v, fails, 0)); name != "" {
		return fmt.Errorf("%s: %w", name, err)
	}
	return err
}

func survives(c codec.Codec, part reflect.Value) bool {
	data, err := marshal(c, part.Addr().Interface())
	return err == nil && unmarshal(c, data, reflect.New(part.Type()).Interface()) == nil
}

// culprit returns the path to the innermost part of v that fails.
func culprit(n *node, v reflect.Value, fails func(reflect.Value) bool, depth int) (path string) {
	const maxSteps = 32 // each step encodes all that lies below it
	if n.own || depth == maxSteps {
		return ""
	}
	found := func(step string, inner *node, part reflect.Value) bool {
		if !fails(part) {
			return false
		}
		path = step + culprit(inner, part, fails, depth+1)
		return true
	}
	switch v.Kind() {
	case reflect.Pointer:
		_ = !v.IsNil() && found("", n.elem, v.Elem())
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			if found("[]", n.elem, v.Index(i)) {
				break
			}
		}
	case reflect.Map:
		for _, e := range entriesOf(v) {
			if found("[key]", n.key, e.key) || found("[]", n.elem, e.value) {
				break
			}
		}
	case reflect.Struct:
		for _, f := range n.fields {
			if found("."+f.Name, f.node, f.in(v)) {
				break
			}
		}
	default:
	}
	return path
}

// fieldName returns "" for a path that leads through no field.
func fieldName(path string) string {
	if !strings.Contains(path, ".") {
		return ""
	}
	return "field " + strings.TrimPrefix(path, ".")
}
