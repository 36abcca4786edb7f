package fetch

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/l2"
)

// absentStreak is how many keys in a row must be absent for the next to have its lease asked for without a read.
const absentStreak = 8

// habits are what a cache has found in Redis, which tells how best to ask next.
type habits struct {
	absent  atomic.Int32
	size    atomic.Int64 // of the larger entries lately; 0 before the first
	large   atomic.Bool
	checked atomic.Uint64 // the validity.Seq at which the ledger last said that it has no large values
}

func (h *habits) saw(e l2.Entry) {
	switch streak := h.absent.Load(); {
	case e.Empty() && streak < absentStreak:
		h.absent.Add(1)
	case !e.Empty() && streak > 0:
		h.absent.Store(0)
	}
	if e.Large() {
		h.large.Store(true)
	}
	if !e.Empty() || h.size.Load() != 0 { // absent keys do not tell a new instance what the others weigh
		h.weigh(e.Size())
	}
}

func (h *habits) weigh(bytes int) {
	switch size, known := int64(min(bytes, l2.LargeSize)), h.size.Load(); {
	case size > known:
		h.size.Store(size)
	case size < known/2 && known >= 64:
		h.size.Store(known - known/64)
	}
}

// likelySize is what a round trip is to expect of each key.
func (h *habits) likelySize() int {
	const unknown = 4 << 10
	if h.mostlyAbsent() {
		return 0
	}
	return int(min(cmp.Or(h.size.Load(), unknown), l2.LargeSize-1))
}

// sawNothingInTime expects the worst, since the values may have grown.
func (h *habits) sawNothingInTime() {
	h.size.Store(l2.LargeSize)
	h.absent.Store(0)
}

func (h *habits) mostlyAbsent() bool { return h.absent.Load() >= absentStreak }

// extent is how to read the cache's keys, so that a large value holds up no other read.
func (h *habits) extent(judge *validity.Judge) l2.Extent {
	if seq := judge.Seq(); !h.large.Load() && h.checked.Load() != seq {
		if judge.HasLargeValues() {
			h.large.Store(true)
		}
		h.checked.Store(seq)
	}
	if h.large.Load() {
		return l2.Carefully
	}
	return l2.Whole
}

// warnOfSize comes before a value is sent to Redis.
func (b *redis) warnOfSize(ctx context.Context, r *l2.Record) {
	if r.Size() >= l2.LargeSize && !b.Table.Judge.HasLargeValues() {
		b.habits.large.Store(true)
		b.remote.DeclareLargeValues(ctx, b.Fleet)
	}
}
