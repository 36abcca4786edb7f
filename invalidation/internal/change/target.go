package change

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/tiercache/tiercache/internal/traits"
	"github.com/tiercache/tiercache/invalidation/internal/column"
)

// target is a cache with its key type hidden.
type target interface {
	name() string
	parts() []string
	traits() traits.Traits
	same(other target) bool
	newPending() pending
}

// pending is what one batch owes one cache.
type pending interface {
	addColumns(values []column.Value) error
	addText(text column.Value) error
	addAll()
	absorb(sameCache pending)
	size() int
	clears() bool
	apply(ctx context.Context) error
}

type typed[K comparable] struct {
	cache Cache[K]
	kind  traits.Traits
	keyReader[K]
}

func (t *typed[K]) name() string          { return t.cache.Name() }
func (t *typed[K]) traits() traits.Traits { return t.kind }
func (t *typed[K]) parts() []string       { return t.leaves }

func (t *typed[K]) same(other target) bool {
	o, ok := other.(*typed[K])
	return ok && reflect.ValueOf(t.cache).Comparable() && t.cache == o.cache
}

func (t *typed[K]) newPending() pending { return &keySet[K]{typed: t, keys: map[K]struct{}{}} }

type keySet[K comparable] struct {
	*typed[K]
	keys map[K]struct{}
	all  bool
}

func (s *keySet[K]) add(key K) {
	// A key with no text cannot be in the cache, and Delete would refuse it for ever.
	if _, err := s.form.Text(key); err == nil && !s.all {
		s.keys[key] = struct{}{}
	}
}

func (s *keySet[K]) addColumns(values []column.Value) error { return s.read(values, s.add) }

func (s *keySet[K]) addText(text column.Value) error {
	if len(s.leaves) == 1 {
		return s.addColumns([]column.Value{text})
	}
	key, err := s.form.Parse(text.Text)
	if err == nil {
		s.add(key)
	}
	return err
}

func (s *keySet[K]) addAll() {
	s.all = true
	clear(s.keys)
}

func (s *keySet[K]) absorb(sameCache pending) {
	if other := sameCache.(*keySet[K]); other.all {
		s.addAll()
	} else if !s.all {
		maps.Copy(s.keys, other.keys)
	}
}

func (s *keySet[K]) size() int    { return len(s.keys) }
func (s *keySet[K]) clears() bool { return s.all }

func (s *keySet[K]) apply(ctx context.Context) (err error) {
	if s.all {
		err = s.cache.Clear(ctx)
	} else {
		err = s.cache.Delete(ctx, slices.Collect(maps.Keys(s.keys))...)
	}
	if err != nil {
		return fmt.Errorf("invalidating cache %q: %w", s.name(), err)
	}
	return nil
}
