package fleet

import (
	"time"

	"github.com/tiercache/tiercache/internal/clock"
)

// Strain is what has gone wrong while Redis answered. See l2.Strain.
type Strain struct{ Starved, Refused, NoRoom uint64 }

func (r *Remote) strain() Strain {
	counts := &r.Store.Strain
	return Strain{counts.Starved.Load(), counts.Refused.Load(), counts.NoRoom.Load()}
}

// strainLog reports each kind at most once a minute.
type strainLog [3]struct {
	count uint64
	next  clock.Time
}

func (l *strainLog) report(r *Remote) {
	s, now := r.strain(), clock.Now()
	for i, kind := range [len(l)]struct {
		count         uint64
		message, unit string
	}{
		{s.Starved, "tier: this process is starved of CPU or was paused, so Redis's replies are read late", "round_trips"},
		{s.Refused, "tier: this instance's queue for Redis is full, so calls are refused", "calls"},
		{s.NoRoom, "tier: Redis is full, so new values are not stored there", "values"},
	} {
		if last := &l[i]; kind.count > last.count && now >= last.next {
			r.node.Log.Warn(kind.message, kind.unit, kind.count-last.count)
			last.count, last.next = kind.count, now.Add(time.Minute)
		}
	}
}
