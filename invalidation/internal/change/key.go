package change

import (
	"cmp"
	"strings"

	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/invalidation/internal/column"
)

// keyReader makes keys of columns.
type keyReader[K comparable] struct {
	form   *keys.Form[K]
	leaves []string // such as "ID int64"
}

// read passes on each key that the values stand for. There are several only where a string has two
// spellings.
func (r keyReader[K]) read(values []column.Value, found func(K)) error {
	texts := make([]string, 0, 4) // on the stack, for most keys
	for _, v := range values {
		texts = append(texts, v.Text)
	}
	if len(values) != len(r.leaves) {
		_, err := r.form.FromColumns(texts) // says how many it takes
		return err
	}
	return r.readFrom(0, values, texts, found)
}

// readFrom tries the readings of part i, each with those of the parts after it.
func (r keyReader[K]) readFrom(i int, values []column.Value, texts []string, found func(K)) error {
	if i == len(values) {
		key, err := r.form.FromColumns(texts)
		if err == nil {
			found(key)
		}
		return err
	}
	try := func(text string) error {
		texts[i] = text
		return r.readFrom(i+1, values, texts, found)
	}
	v, kind := values[i], r.leaves[i][strings.LastIndexByte(r.leaves[i], ' ')+1:]
	if kind == "string" {
		if v.NoText != nil {
			return v.NoText
		}
		if err := try(v.Text); err != nil || v.Also == "" {
			return err
		}
		return try(v.Also)
	}
	second := v.Otherwise
	if kind == "uuid" || strings.HasPrefix(kind, "bytes") {
		second = cmp.Or(v.Bytes, second)
	}
	err := try(v.Text)
	if err != nil && second != "" && try(second) == nil {
		return nil
	}
	return err
}
