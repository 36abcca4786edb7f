package change

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/invalidation/internal/column"
)

// Image is a row before or after a change. It gives the value of a column, named in lower case.
type Image func(name string) (column.Value, error)

// ErrUnknown is an Image's answer for a column that no log could have. It is a doubt, but no fault.
var ErrUnknown = errors.New("the log cannot know the column")

// Batch gathers invalidations, so that they share calls. It is not safe for concurrent use.
type Batch struct {
	*Rules
	monitor *Monitor
	logger  *slog.Logger

	pending []pending      // for each step of the rules; nil until it is needed
	doubted []bool         // for each step: it is to be cleared, at a Pacer's pace; nil if none is
	values  []column.Value // of the row being added, for one rule
	rows    int
	oldest  time.Time
}

// NewBatch returns an empty batch. The logger, if not nil, hears once of each rule that cannot
// read a key. It also hears of doubts about a NoLoader cache, as that cache's own does otherwise.
func (m *Monitor) NewBatch(logger *slog.Logger) *Batch {
	return &Batch{Rules: m.rules, monitor: m, logger: logger, pending: make([]pending, len(m.rules.steps))}
}

func (b *Batch) at(step int) pending {
	if b.pending[step] == nil {
		b.pending[step] = b.steps[step].newPending()
	}
	return b.pending[step]
}

// Row adds the keys in the images of one changed row. A rule that cannot read its key is in doubt, and
// the error is about the first such rule.
func (b *Batch) Row(t Table, images ...Image) error { return b.row(t, false, nil, images) }

// Update is Row for an updated one, which a rule with Ignore may skip.
func (b *Batch) Update(t Table, changed Changed, images ...Image) error {
	return b.row(t, false, changed, images)
}

// SnapshotRow is Row for one that was only read, and so may not have changed.
func (b *Batch) SnapshotRow(t Table, images ...Image) error { return b.row(t, true, nil, images) }

func (b *Batch) row(t Table, snapshot bool, changed Changed, images []Image) (err error) {
	counted := false
	for r := range b.covering(t) {
		if !counted {
			b.rows, counted = b.rows+1, true
		}
		if snapshot && r.target.traits().NoLoader { // key by key, it would clear the cache
			b.doubt(r.step, Snapshots, "table", r.table.String())
			continue
		}
		if b.skips(r, changed) {
			continue
		}
		if r.columns == nil {
			b.at(r.step).addAll()
			continue
		}
		b.values = b.values[:0]
		for _, image := range images {
			if reason := b.add(r, image); errors.Is(reason, ErrUnknown) {
				b.doubt(r.step, Unnamed, "table", r.table.String())
			} else if reason != nil {
				err = cmp.Or(err, b.giveUp(r, reason))
			}
		}
	}
	return err
}

func (b *Batch) add(r *Rule, image Image) error {
	before := len(b.values)
	for _, name := range r.columns {
		v, err := image(name)
		if err != nil {
			b.values = b.values[:before]
			return fmt.Errorf("column %s: %w", name, err)
		}
		b.values = append(b.values, v)
		if v.Null {
			b.values = b.values[:before]
			return nil // no key leads to this row
		}
	}
	values := b.values[before:]
	if slices.Equal(values, b.values[:before]) { // the usual update, which keeps its key
		return nil
	}
	if err := b.at(r.step).addColumns(values); err != nil {
		return fmt.Errorf("column %s: %w", strings.Join(r.columns, " and "), err)
	}
	return nil
}

// Truncate clears the caches of t, whose every row is known to be gone. It alone, and a plain message,
// clear a NoLoader cache.
func (b *Batch) Truncate(t Table) {
	for r := range b.covering(t) {
		if r.table.Database != "" && t.Database == "" && t.Schema == "" { // it may be another database's
			b.doubt(r.step, Unnamed, "table", r.table.String())
		} else {
			b.at(r.step).addAll()
		}
	}
}

// MadeAt notes when a change in the batch was made, for the lag. The zero time is unknown.
func (b *Batch) MadeAt(t time.Time) {
	if !t.IsZero() && (b.oldest.IsZero() || t.Before(b.oldest)) {
		b.oldest = t
	}
}

// Oldest returns the earliest time given to MadeAt.
func (b *Batch) Oldest() time.Time { return b.oldest }

// Absorb adds the invalidations of other, which keeps them. Its rows and its age move to b, so that
// they count once.
func (b *Batch) Absorb(other *Batch) {
	for step, p := range other.pending {
		if p != nil {
			b.at(step).absorb(p)
		}
	}
	for step, doubted := range other.doubted {
		if doubted {
			b.doubtStep(step)
		}
	}
	b.rows += other.rows
	b.MadeAt(other.oldest)
	other.rows, other.oldest = 0, time.Time{}
}

// Len counts the keys and the clears waiting.
func (b *Batch) Len() (n int) {
	for _, p := range b.pending {
		if p != nil {
			n += max(p.size(), 1)
		}
	}
	if b.doubted != nil {
		n++
	}
	return n
}

// Apply invalidates, in the order of the rules and at no pace. A step that fails stays in the batch for another
// Apply. So do those after it, although they are tried: their values may be built on its.
func (b *Batch) Apply(ctx context.Context) error {
	b.clearDoubted()
	b.joinNeighbours()
	var errs []error
	for step, p := range b.pending {
		if p == nil {
			continue
		}
		if err := p.apply(ctx); err != nil {
			errs = append(errs, err)
		} else if p.clears() {
			b.monitor.clears.Add(1)
		}
		if errs == nil {
			b.pending[step] = nil
		}
	}
	if errs != nil {
		b.monitor.Waiting(b.oldest)
		return errors.Join(errs...)
	}
	b.monitor.applied(b.rows, b.oldest)
	b.rows, b.oldest = 0, time.Time{}
	return nil
}

// joinNeighbours drops empty steps, and makes one call of those that have only their cache between them.
func (b *Batch) joinNeighbours() {
	previous := -1
	for step, p := range b.pending {
		if p == nil || p.size() == 0 && !p.clears() {
			b.pending[step] = nil
			continue
		}
		if previous >= 0 && b.steps[previous] == b.steps[step] {
			p.absorb(b.pending[previous])
			b.pending[previous] = nil
		}
		previous = step
	}
}
