package change

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Row gives the value of a column, whose name is in lower case.
type Row func(column string) (Value, error)

// Batch gathers invalidations, so that each cache gets one call. It is not safe for concurrent use.
type Batch struct {
	*Rules
	pending map[target]pending
}

// NewBatch returns an empty batch.
func (s *Rules) NewBatch() *Batch { return &Batch{Rules: s, pending: map[target]pending{}} }

func (b *Batch) of(t target) pending {
	p := b.pending[t]
	if p == nil {
		p = t.newPending()
		b.pending[t] = p
	}
	return p
}

// Row adds the keys of one image of a row. A rule that cannot read it does not stop the others.
func (b *Batch) Row(t Table, row Row) (err error) {
	for _, r := range b.byTable[strings.ToLower(t.Name)] {
		if r.covers(t) {
			err = cmp.Or(err, b.add(r, row))
		}
	}
	return err
}

// RowOrClear is Row, but clears the cache of a rule that cannot read the row.
func (b *Batch) RowOrClear(t Table, row Row) (err error) {
	for _, r := range b.byTable[strings.ToLower(t.Name)] {
		if !r.covers(t) {
			continue
		}
		if failure := b.add(r, row); failure != nil {
			b.of(r.target).addAll()
			err = cmp.Or(err, failure)
		}
	}
	return err
}

func (b *Batch) add(r Rule, row Row) error {
	values := make([]Value, len(r.columns))
	for i, column := range r.columns {
		v, err := row(column)
		if err != nil {
			return fmt.Errorf("table %s, column %s: %w", r.table, column, err)
		}
		if v.Null {
			return nil // no key leads to this row
		}
		values[i] = v
	}
	if err := b.of(r.target).addColumns(values); err != nil {
		return fmt.Errorf("table %s, column %s, for cache %q: %w", r.table, strings.Join(r.columns, " and "), r.target.name(), err)
	}
	return nil
}

// ClearTable clears the caches of t.
func (b *Batch) ClearTable(t Table) {
	for _, r := range b.byTable[strings.ToLower(t.Name)] {
		if r.covers(t) {
			b.of(r.target).addAll()
		}
	}
}

// ClearTables clears the caches of every table.
func (b *Batch) ClearTables() {
	for _, r := range b.all {
		b.of(r.target).addAll()
	}
}

// ClearAll clears every cache, with or without a table.
func (b *Batch) ClearAll() {
	for _, t := range b.targets {
		b.of(t).addAll()
	}
}

// Named is the part of a batch for the caches of one name.
type Named []pending

// Cache finds the caches called name or, if there is none, those called so in another letter case.
func (b *Batch) Cache(name string) (Named, error) {
	var exact, loose Named
	var known []string
	for _, t := range b.targets {
		known = append(known, t.name())
		if t.name() == name {
			exact = append(exact, b.of(t))
		} else if strings.EqualFold(t.name(), strings.TrimSpace(name)) {
			loose = append(loose, b.of(t))
		}
	}
	switch {
	case exact != nil:
		return exact, nil
	case loose != nil:
		return loose, nil
	}
	slices.Sort(known)
	return nil, fmt.Errorf("no rule names the cache %.80q: add one, or use one of %q", name, slices.Compact(known))
}

// Text adds a key given as its text.
func (n Named) Text(text Value) (err error) {
	for _, p := range n {
		err = cmp.Or(err, p.addText(text))
	}
	return err
}

// Parts adds a key given part by part.
func (n Named) Parts(values []Value) (err error) {
	for _, p := range n {
		err = cmp.Or(err, p.addColumns(values))
	}
	return err
}

// Clear adds every key.
func (n Named) Clear() {
	for _, p := range n {
		p.addAll()
	}
}

// Len counts the keys waiting.
func (b *Batch) Len() (n int) {
	for _, p := range b.pending {
		n += p.size()
	}
	return n
}

// Apply invalidates. What fails stays in the batch, for another Apply.
func (b *Batch) Apply(ctx context.Context) error {
	var errs []error
	for t, p := range b.pending {
		if err := p.apply(ctx); err != nil {
			errs = append(errs, err)
		} else {
			delete(b.pending, t)
		}
	}
	return errors.Join(errs...)
}
