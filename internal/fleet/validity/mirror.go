package validity

import (
	"cmp"
	"slices"

	"github.com/tiercache/tiercache/l2"
)

// Records returns the mirror of the control record. Of the tags it has the newest maxTags, and a record
// for all tags in place of the rest.
func (l *Ledger) Records(maxTags int) (records []l2.Voided) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for tag, v := range l.tags {
		records = append(records, l2.Voided{Target: l2.TagTarget(tag), Counter: v.counter})
	}
	floor := l.allTags.counter
	if len(records) > maxTags {
		slices.SortFunc(records, func(a, b l2.Voided) int { return cmp.Compare(b.Counter, a.Counter) })
		records, floor = records[:maxTags], max(floor, records[maxTags].Counter)
	}
	records = append(records, l2.Voided{Target: l2.AllTags, Counter: floor})
	for name, v := range l.caches {
		records = append(records, l2.Voided{Target: l2.CacheTarget(name), Counter: v.counter})
	}
	for _, b := range l.bypasses {
		records = append(records, b.Voided)
	}
	return slices.DeleteFunc(records, func(r l2.Voided) bool { return r.Counter == 0 || r.Target == l2.RestoredTarget })
}

// Lacking returns the targets that a mirror has voided later than the control record has.
func Lacking(control, mirror []l2.Voided) (targets []l2.Target) {
	has := make(map[l2.Target]int64, len(control))
	for _, r := range control {
		has[r.Target] = r.Counter
	}
	for _, r := range mirror {
		if r.Target == l2.AllTags && slices.ContainsFunc(control, func(c l2.Voided) bool { return c.Counter == r.Counter }) {
			continue // the mirror has pruned a tag that the control record still has
		}
		if _, tag := r.Target.Tag(); has[r.Target] < r.Counter && (!tag || has[l2.AllTags] < r.Counter) {
			targets = append(targets, r.Target)
		}
	}
	return targets
}
