package change

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/invalidation/internal/column"
)

// Named is the part of a batch for the caches of one name.
type Named struct {
	batch *Batch
	steps []int
}

// Cache finds the caches called name or, if there is none, those called so in another letter case.
func (b *Batch) Cache(name string) (Named, error) {
	var exact, loose []int
	var known []string
	for step, t := range b.steps {
		known = append(known, t.name())
		if t.name() == name {
			exact = append(exact, step)
		} else if strings.EqualFold(t.name(), strings.TrimSpace(name)) {
			loose = append(loose, step)
		}
	}
	switch {
	case exact != nil:
		return Named{b, exact}, nil
	case loose != nil:
		return Named{b, loose}, nil
	}
	slices.Sort(known)
	return Named{}, fmt.Errorf("no rule names the cache %.80q: add one, or use one of %q", name, slices.Compact(known))
}

// Text adds a key given as its text.
func (n Named) Text(text column.Value) error {
	return n.addKey(func(p pending) error { return p.addText(text) })
}

// Parts adds a key given part by part.
func (n Named) Parts(values []column.Value) error {
	return n.addKey(func(p pending) error { return p.addColumns(values) })
}

func (n Named) addKey(add func(pending) error) (err error) {
	for _, step := range n.steps {
		err = cmp.Or(err, add(n.batch.at(step)))
	}
	if err == nil {
		n.batch.rows++
	}
	return err
}

// Clear adds every key.
func (n Named) Clear() {
	for _, step := range n.steps {
		n.batch.at(step).addAll()
	}
}

// Doubt is Batch.DoubtAll for these caches.
func (n Named) Doubt(why Doubt) {
	for _, step := range n.steps {
		n.batch.doubt(step, why)
	}
}
