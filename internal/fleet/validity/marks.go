package validity

import (
	"maps"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l2"
)

const longestLoad = time.Minute

// marks are those of the writes that have touched a Clear or a tag: by target, when each ends.
type marks struct {
	ends    map[uint64]map[l2.TargetMark]clock.Time
	sweepAt int // how many targets there may be before those whose marks are spent go
}

// noteMark reports whether a record sets a mark or lifts one.
func (l *Ledger) noteMark(record l2.Target, at clock.Time) bool {
	mark, lifts, ok := record.Mark()
	switch all := &l.marks; {
	case !ok:
	case lifts:
		if delete(all.ends[mark.On], mark); len(all.ends[mark.On]) == 0 {
			delete(all.ends, mark.On)
		}
	default:
		all.set(mark, at.Add(mark.Term))
		l.markedUntil.Store(max(l.markedUntil.Load(), int64(at.Add(mark.Term))))
	}
	return ok
}

func (m *marks) set(mark l2.TargetMark, end clock.Time) {
	if len(m.ends) >= m.sweepAt {
		maps.DeleteFunc(m.ends, func(on uint64, _ map[l2.TargetMark]clock.Time) bool { return m.dropSpent(on) == 0 })
		m.sweepAt = 2*len(m.ends) + 16
	}
	if m.dropSpent(mark.On) == 0 {
		m.ends[mark.On] = map[l2.TargetMark]clock.Time{}
	}
	m.ends[mark.On][mark] = max(m.ends[mark.On][mark], end)
}

func (m *marks) dropSpent(on uint64) (left int) {
	// A load that began under a mark asks about it when it ends, so a mark outlasts its end.
	spent := clock.Now().Add(-longestLoad)
	maps.DeleteFunc(m.ends[on], func(_ l2.TargetMark, end clock.Time) bool { return end < spent })
	return len(m.ends[on])
}

func (m *marks) latest(on uint64) (end clock.Time) {
	for _, at := range m.ends[on] {
		end = max(end, at)
	}
	return end
}

// MarkEnd is the end of the marks on the cache's Clear and on the tags, for a load that began at some time.
func (j *Judge) MarkEnd(began clock.Time, tags []string) clock.Time {
	last := clock.Time(j.markedUntil.Load())
	if began >= last || j.NoLoader {
		return 0
	}
	j.mu.RLock()
	defer j.mu.RUnlock()
	end := j.marks.latest(l2.CacheTarget(j.Cache).Hash())
	for _, tag := range tags {
		if tag == AnyTag {
			return last
		}
		end = max(end, j.marks.latest(l2.TagTarget(tag).Hash()), j.marks.latest(l2.AllTags.Hash()))
	}
	return end
}
