package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tiercache/tiercache/invalidation/internal/follow"
)

// Retire drops the slot of former rules, and unpublishes the tables that only they had.
func (d *database) Retire(ctx context.Context, former follow.Former[position]) error {
	return d.withPublication(ctx, former.Position.Origin.Publication, func(s server) error {
		name := slotOf(former.Key)
		if err := s.seizeAndDrop(ctx, name, name+temporary); err != nil || s.givenPublication != "" {
			return err
		}
		err := s.unpublishAllBut(ctx, former.Kept.TableNames())
		if hasCode(err, insufficientPrivilege) { // its owner keeps it
			return nil
		}
		return err
	})
}

func (s server) unpublishAllBut(ctx context.Context, names []string) error {
	p, err := s.readPublication(ctx)
	if err != nil {
		return err
	}
	families, err := s.readFamilies(ctx, p, names)
	var needed, spare []string
	for _, f := range families {
		for _, t := range f.members {
			if spare = append(spare, t.Entries...); slices.Contains(names, strings.ToLower(f.table.Name)) {
				needed = append(needed, t.Entries...)
			}
		}
	}
	spare = slices.DeleteFunc(spare, func(entry string) bool { return slices.Contains(needed, entry) })
	if err != nil || len(spare) == 0 {
		return err
	}
	return s.alter(ctx, s.dropTables(spare))
}

// remove drops the rules' slots, and the publications of theirs that no other slot may read.
func (s server) remove(ctx context.Context) error {
	lasting := slotOf(s.Key()) // whatever the caches are: a tool that only removes needs no Redis for them
	err := s.dropSlots(ctx, lasting, lasting+temporary, s.unrecordedName())
	if hasCode(err, objectInUse) {
		return fmt.Errorf("%w: stop the feed's followers first", err)
	}
	if err != nil || s.givenPublication != "" {
		return err
	}
	left, err := s.readHoldings(ctx)
	var spare []string
	for _, p := range left.publications {
		own := p.isOf(s.fleetName) || s.Alone && p.isOf(localName) || p.isOf(s.unrecordedName()) && !left.mayBeInherited(p)
		if own && !left.isRead(p) {
			spare = append(spare, quote(p.Name))
		}
	}
	if err != nil || spare == nil {
		return err
	}
	sql := fmt.Sprintf("DROP PUBLICATION IF EXISTS %s;", strings.Join(spare, ", "))
	if err = s.exec(ctx, sql); hasCode(err, insufficientPrivilege) {
		return fmt.Errorf("the slot is gone, but %w: as that owner, run %s", err, sql)
	}
	return err
}
