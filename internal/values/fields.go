package values

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"github.com/tiercache/tiercache/internal/values/layout"
)

// structForm is how a codec stores a struct that has no marshaler.
type structForm struct {
	fields     []storedField
	names      []string // that are stored, those of inlined structs too
	aliases    []string // that the decoder takes as well
	positional bool
	// contested is set if two fields want one name. The codec then nests one of them, or drops it.
	contested bool
}

type storedField struct {
	reflect.StructField
	name      string // in the payload
	form      string // as in a layout
	omittable bool   // left out when the codec thinks it empty
	inlined   bool   // its fields are stored as those of the struct around it
}

// formOf follows the rules of msgpack or of encoding/json. Under another codec, exported fields go by their names.
func formOf(t reflect.Type, tagKey string, outer ...reflect.Type) structForm {
	var form structForm
	omitAll := false
	if f, ok := t.FieldByName("_msgpack"); ok && len(f.Index) == 1 && tagKey == msgpackTags {
		_, options := parseTag(f, tagKey)
		form.positional = slices.Contains(options, "as_array") || slices.Contains(options, "asArray")
		omitAll = slices.Contains(options, "omitempty")
	}
	for f := range t.Fields() {
		if !stored(f, tagKey) {
			continue
		}
		name, options := parseTag(f, tagKey)
		field := storedField{
			StructField: f, name: cmp.Or(name, f.Name),
			omittable: omitAll || slices.Contains(options, "omitempty") || slices.Contains(options, "omitzero"),
		}
		if option := map[string]string{jsonTags: "string", msgpackTags: layout.Interned}[tagKey]; option != "" && slices.Contains(options, option) {
			field.form = option
		}
		if inner := embeddedStruct(f, tagKey); inner != nil && !slices.Contains(outer, inner) {
			field.inlined = form.inline(field, formOf(inner, tagKey, append(outer, t)...), tagKey)
		}
		if !field.inlined {
			form.contested = form.contested || form.takes(field.name) || f.Anonymous && slices.Contains(options, "inline")
			form.names = append(form.names, field.name)
		}
		for _, option := range options {
			if alias, ok := strings.CutPrefix(option, "alias:"); ok {
				form.contested = form.contested || form.takes(alias)
				form.aliases = append(form.aliases, alias)
			}
		}
		form.fields = append(form.fields, field)
	}
	return form
}

func (s *structForm) takes(name string) bool {
	return slices.Contains(s.names, name) || slices.Contains(s.aliases, name)
}

// inline adds the names of an embedded struct, unless one is taken.
func (s *structForm) inline(f storedField, inner structForm, tagKey string) bool {
	if slices.ContainsFunc(inner.names, s.takes) {
		s.contested = true
		return false
	}
	s.contested = s.contested || inner.contested
	if tagKey == msgpackTags {
		s.contested = s.contested || s.takes(f.name) || slices.Contains(inner.names, f.name)
		s.aliases = append(s.aliases, f.name)
	}
	s.names, s.aliases = append(s.names, inner.names...), append(s.aliases, inner.aliases...)
	return true
}

// embeddedStruct returns the struct that the codec would like to inline in f's place, or nil.
func embeddedStruct(f reflect.StructField, tagKey string) reflect.Type {
	t := f.Type
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if !f.Anonymous || t.Kind() != reflect.Struct {
		return nil
	}
	name, options := parseTag(f, tagKey)
	if tagKey == jsonTags && name == "" ||
		tagKey == msgpackTags && !slices.Contains(options, "noinline") && !encodesItself(t, tagKey) && !decodesItself(t, tagKey) {
		return t
	}
	return nil
}

// parseTag returns the name that f's tag gives it, if the codec accepts it, and the options.
func parseTag(f reflect.StructField, tagKey string) (name string, options []string) {
	words := strings.Split(f.Tag.Get(tagKey), ",")
	if tagKey == jsonTags {
		if strings.ContainsFunc(words[0], notInJSONName) {
			return "", words[1:]
		}
		return words[0], words[1:]
	}
	for i, word := range words {
		words[i] = strings.TrimSpace(word)
	}
	if strings.Contains(words[0], ":") && !strings.HasPrefix(words[0], "'") {
		return "", words
	}
	return strings.Trim(words[0], "'"), words[1:]
}

func notInJSONName(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r)
}
