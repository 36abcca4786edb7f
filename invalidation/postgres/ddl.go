package postgres

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/invalidation/internal/change"
)

// slotsEvery is how often the active follower looks for slots that nobody reads.
const slotsEvery = time.Minute

type tableShape struct {
	Table change.Table `json:"table"`
	Shape shape        `json:"shape"`
}

// inspect reads the catalog, and publishes what is new in it.
func (s server) inspect(ctx context.Context) (catalog, error) {
	if _, err := s.checkSettings(ctx); err != nil {
		return catalog{}, err
	}
	c, err := s.readCatalog(ctx)
	if err != nil {
		return c, err
	}
	return s.publish(ctx, c)
}

// watchCatalog clears the caches of the tables that DDL has changed. Logical replication does not carry
// DDL, so it asks, three times in a lease. A rule that cannot be served does not stop the others.
func (r *reader) watchCatalog(ctx context.Context) error {
	if time.Now().Before(r.inspectAt) {
		return nil
	}
	c, err := r.inspect(ctx)
	if err != nil {
		return err
	}
	r.inspectAt, r.queue.Trouble = time.Now().Add(r.Lease/3), c.problem
	if c.publication.OID != r.at.Origin.Publication {
		return fmt.Errorf("%w: the publication has been dropped", errPositionLost)
	}

	var shapes []tableShape
	r.families, r.tables = c.families, map[uint32][]change.Table{}
	for _, f := range c.families {
		shapes = append(shapes, tableShape{f.table, c.shapeOf(f)})
		for _, t := range f.members {
			r.tables[t.OID] = append(r.tables[t.OID], f.table)
		}
	}
	if !slices.Equal(shapes, r.at.Tables) {
		if err := r.clear(ctx, c.changedSince(r.at.Tables)); err != nil {
			return err
		}
		r.at.Tables = shapes
		r.queue.Reached(r.at)
	}
	if time.Now().Before(r.slotsAt) {
		return nil
	}
	r.slotsAt = time.Now().Add(slotsEvery)
	return r.reportIdleSlots(ctx)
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

// clear clears the caches of tables now, and again when the transactions that are writing have ended:
// what those wrote before the slot or the publication took the table in is not sent. If there are none,
// the two clears are one.
func (r *reader) clear(ctx context.Context, tables []change.Table) error {
	if tables == nil {
		return nil
	}
	writing, err := r.writers(ctx)
	if err != nil {
		return err
	}
	why := change.Unlogged
	if r.at.Tables == nil { // the slot is new
		why = change.Gap
	}
	for _, after := range []transaction{{}, writing} {
		batch := r.queue.Add(after)
		for _, table := range tables {
			batch.DoubtTable(table, why)
		}
	}
	return nil
}
