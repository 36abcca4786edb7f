package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/invalidation/internal/change"
)

type tableShape struct {
	Table change.Table `json:"table"`
	Shape shape        `json:"shape"`
}

// inspect reads the settings and the catalog, and brings the publication up to date with that.
func (s server) inspect(ctx context.Context) (is settings, c catalog, err error) {
	if is, err = s.checkSettings(ctx); err != nil {
		return is, c, err
	}
	if c, err = s.readCatalog(ctx); err != nil {
		return is, c, err
	}
	if c, err = s.protect(ctx, c); err != nil {
		return is, c, err
	}
	problem := c.problem
	c, err = s.publish(ctx, c)
	c.problem = cmp.Or(problem, c.problem)
	return is, c, err
}

// watchCatalog looks for DDL three times in a lease, and every second at least: logical replication does not carry it.
func (r *reader) watchCatalog(ctx context.Context) error {
	if time.Now().Before(r.inspectAt) {
		return nil
	}
	return r.readDDL(ctx)
}

// readDDL clears the caches of the tables that DDL has changed. A rule that cannot be served does not stop the others.
func (r *reader) readDDL(ctx context.Context) error {
	settings, c, err := r.inspect(ctx)
	if err != nil {
		return err
	}
	if c.publication.OID != r.at.Origin.Publication {
		return fmt.Errorf("%w: the publication has been dropped", errPositionLost)
	}
	r.catalog, r.inspectAt, r.queue.Trouble = c, time.Now().Add(min(r.Lease/3, time.Second)), c.problem
	r.tables = map[uint32][]change.Table{}
	for _, f := range c.families {
		for _, t := range f.members {
			r.tables[t.OID] = append(r.tables[t.OID], f.table)
		}
	}
	if err := r.clearAltered(ctx); err != nil {
		return err
	}
	r.doubtUnheard()
	if err := r.checkKind(ctx, settings); err != nil {
		return err
	}
	return r.checkRetention(ctx, settings)
}

func (r *reader) clearAltered(ctx context.Context) error {
	c := &r.catalog
	var shapes []tableShape
	for _, f := range c.families {
		shapes = append(shapes, tableShape{f.table, c.shapeOf(f)})
	}
	if slices.Equal(shapes, r.at.Tables) && r.at.Publishing == c.publication.AlteredBy {
		return nil
	}
	why, before := change.Altered, r.at.Tables
	if before == nil { // the slot is new
		why = change.Gap
	} else if r.at.Publishing != 0 && r.at.Publishing != c.publication.AlteredBy { // it may have left out changes for a while
		before = nil
	}
	if changed := c.changedSince(before); changed != nil {
		err := r.clear(ctx, func(batch *change.Batch) {
			for _, table := range changed {
				batch.DoubtTable(table, why)
			}
		})
		if err != nil {
			return err
		}
	}
	r.at.Tables, r.at.Publishing = shapes, c.publication.AlteredBy
	r.queue.Reached(r.at)
	return nil
}

// doubtUnheard clears, at the pace, the caches of the tables that can change unseen.
func (r *reader) doubtUnheard() {
	if r.catalog.unheard != nil {
		r.queue.Add(transaction{}).DoubtRules(r.catalog.unheard, change.Unheard)
	}
}

// changedSince lists the tables that are new, gone, or of another shape.
func (c *catalog) changedSince(before []tableShape) (changed []change.Table) {
	gone := map[change.Table]shape{}
	for _, t := range before {
		gone[t.Table] = t.Shape
	}
	for _, f := range c.families {
		if was, known := gone[f.table]; !known || c.shapeUpTo(f, was.LastColumn).outdates(was) {
			changed = append(changed, f.table)
		}
		delete(gone, f.table)
	}
	for table := range gone {
		changed = append(changed, table)
	}
	return changed
}

// clear has doubt applied now, and again when the transactions that are writing have ended: what those wrote
// before the slot or the publication took the table in is not sent. If there are none, the two are one.
func (r *reader) clear(ctx context.Context, doubt func(*change.Batch)) error {
	now, err := r.progress(ctx)
	if err != nil {
		return err
	}
	doubt(r.queue.Add(transaction{}))
	doubt(r.queue.Add(now.writers()))
	return nil
}
