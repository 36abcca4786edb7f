package postgres

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// leftover is a slot or a publication of another feed, which costs the database something although nobody reads it.
type leftover struct{ kind, name, harm, remedy string }

// reportLeftovers warns once of each that is there at two looks in a row. Those of former rules are gone sooner.
func (r *reader) reportLeftovers(ctx context.Context) error {
	const leasesBetweenLooks = 20
	if time.Now().Before(r.leftoversAt) {
		return nil
	}
	r.leftoversAt = time.Now().Add(leasesBetweenLooks * r.Lease)
	found, err := r.findLeftovers(ctx)
	looks := map[leftover]int{}
	for _, l := range found {
		if looks[l] = r.leftoverLooks[l] + 1; looks[l] == 2 {
			r.Logger.WarnContext(ctx, "tiercache: nobody follows another feed's "+l.kind+", which "+l.harm+": drop it if that feed is gone",
				l.kind, l.name, "remedy", l.remedy)
		}
	}
	r.leftoverLooks = looks
	return err
}

func (r *reader) findLeftovers(ctx context.Context) (found []leftover, err error) {
	idle, err := query[struct{ Name string }](ctx, r.server, `SELECT slot_name::text FROM pg_replication_slots
		WHERE NOT active AND database = current_database() AND starts_with(slot_name::text, $1) AND slot_name <> $2`, namePrefix, r.slot)
	if err != nil {
		return nil, err
	}
	for _, slot := range idle {
		found = append(found, leftover{"slot", slot.Name, "keeps the database's log", fmt.Sprintf("SELECT pg_drop_replication_slot('%s');", slot.Name)})
	}
	others, err := r.readHoldings(ctx)
	if err != nil {
		return nil, err
	}
	others.slots = slices.DeleteFunc(others.slots, func(slot string) bool { return slot == r.reading })
	for _, p := range others.publications {
		if p.Name != r.publication && p.NeedsIdentity && !others.isRead(p) && !others.mayBeInherited(p) {
			found = append(found, leftover{"publication", p.Name, "makes updates fail if one of its tables loses its replica identity",
				fmt.Sprintf("DROP PUBLICATION %s;", p.Name)})
		}
	}
	return found, nil
}
