package validity

import (
	"cmp"
	"slices"

	"github.com/tiercache/tiercache/l2"
)

// Records returns the mirror of the control record, from after a counter on. The oldest come first.
func (l *Ledger) Records(after int64) (records []l2.Voided) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	records = append(records, l2.Voided{Target: l2.AllTags, Counter: l.allTags.counter})
	for tag, v := range l.tags {
		records = append(records, l2.Voided{Target: l2.TagTarget(tag), Counter: v.counter})
	}
	for name, v := range l.caches {
		records = append(records, l2.Voided{Target: l2.CacheTarget(name), Counter: v.counter})
	}
	for _, b := range l.bypasses {
		records = append(records, b.Voided)
	}
	records = slices.DeleteFunc(records, func(r l2.Voided) bool { return r.Counter <= after || r.Target == l2.RestoredTarget })
	slices.SortFunc(records, func(a, b l2.Voided) int { return cmp.Compare(a.Counter, b.Counter) })
	return records
}

// Lacking returns the records that a mirror has and the control record does not.
func Lacking(control, mirror []l2.Voided) (lacking []l2.Voided) {
	has := make(map[l2.Target]int64, len(control))
	for _, r := range control {
		has[r.Target] = r.Counter
	}
	for _, r := range mirror {
		if r.Target == l2.AllTags && slices.ContainsFunc(control, func(c l2.Voided) bool { return c.Counter == r.Counter }) {
			continue // the mirror has pruned a tag that the control record still has
		}
		if _, tag := r.Target.Tag(); has[r.Target] < r.Counter && (!tag || has[l2.AllTags] < r.Counter) {
			lacking = append(lacking, r)
		}
	}
	return lacking
}
