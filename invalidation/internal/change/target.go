package change

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/internal/keys"
)

// target is a cache with its key type hidden.
type target interface {
	name() string
	parts() []string
	same(other target) bool
	newPending() pending
}

// pending is what one batch owes one cache.
type pending interface {
	addColumns(values []Value) error
	addText(text Value) error
	addAll()
	size() int
	apply(ctx context.Context) error
}

type typed[K comparable] struct {
	cache  Cache[K]
	form   *keys.Form[K]
	leaves []string // such as "ID int64"
}

func (t *typed[K]) name() string    { return t.cache.Name() }
func (t *typed[K]) parts() []string { return t.leaves }

func (t *typed[K]) same(other target) bool {
	o, ok := other.(*typed[K])
	return ok && reflect.ValueOf(t.cache).Comparable() && t.cache == o.cache
}

func (t *typed[K]) newPending() pending { return &keySet[K]{typed: t, keys: map[K]struct{}{}} }

// key reads values as they stand or, failing that, by their second readings.
func (t *typed[K]) key(values []Value) (K, error) {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = v.Text
	}
	key, err := t.form.FromColumns(texts)
	if err == nil || len(values) != len(t.leaves) {
		return key, err
	}
	for i, v := range values {
		if v.Otherwise != "" && !strings.HasSuffix(t.leaves[i], "string") { // any text is a string
			texts[i] = v.Otherwise
		}
	}
	if second, secondErr := t.form.FromColumns(texts); secondErr == nil {
		return second, nil
	}
	return key, err
}

type keySet[K comparable] struct {
	*typed[K]
	keys map[K]struct{}
	all  bool
}

func (s *keySet[K]) addColumns(values []Value) error {
	key, err := s.key(values)
	if err != nil {
		return err
	}
	// A key with no text cannot be in the cache, and Delete would refuse it for ever.
	if _, err := s.form.Text(key); err == nil && !s.all {
		s.keys[key] = struct{}{}
	}
	return nil
}

func (s *keySet[K]) addText(text Value) error {
	if len(s.leaves) == 1 {
		return s.addColumns([]Value{text})
	}
	key, err := s.form.Parse(text.Text)
	if err == nil && !s.all {
		s.keys[key] = struct{}{}
	}
	return err
}

func (s *keySet[K]) addAll() {
	s.all = true
	clear(s.keys)
}

func (s *keySet[K]) size() int { return len(s.keys) }

func (s *keySet[K]) apply(ctx context.Context) (err error) {
	switch {
	case s.all:
		err = s.cache.Clear(ctx)
	case len(s.keys) > 0:
		err = s.cache.Delete(ctx, slices.Collect(maps.Keys(s.keys))...)
	}
	if err != nil {
		return fmt.Errorf("invalidating cache %q: %w", s.name(), err)
	}
	return nil
}
