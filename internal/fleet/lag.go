package fleet

import (
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/tiercache/tiercache/internal/clock"
)

// lagDeadlines stands in for the replica lag deadlines in Redis when a load is made without it. Keys
// share slots, which keeps it bounded and can only make an entry expire early.
type lagDeadlines [4096]atomic.Int64

func (d *lagDeadlines) slot(text string) *atomic.Int64 {
	return &d[xxh3.HashString(text)%uint64(len(d))]
}

// LagDeadline is the time up to which the database may predate the key's last write heard of here.
func (c *Cache) LagDeadline(text string) clock.Time {
	if c.hasStrongMark(text) {
		return clock.Now().Add(LateCommit + runningLead)
	}
	if d := c.lagDeadlines.Load(); d != nil {
		return clock.Time(d.slot(text).Load())
	}
	return 0
}

func (c *Cache) noteLag(text string, lag time.Duration) {
	if lag == 0 {
		return
	}
	if c.lagDeadlines.Load() == nil {
		c.lagDeadlines.CompareAndSwap(nil, new(lagDeadlines))
	}
	slot, until := c.lagDeadlines.Load().slot(text), int64(clock.Now().Add(lag))
	for old := slot.Load(); old < until && !slot.CompareAndSwap(old, until); {
		old = slot.Load()
	}
}
