package l2

import (
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
)

// Time is microseconds since 1970 on Redis's clock. Records keep it to the millisecond.
type Time int64

// Clock converts between Redis's clock and this process's. It knows the offset only within a round
// trip, so each conversion errs on the early side: nothing lives longer for having been converted.
type Clock struct{ bounds atomic.Pointer[offset] }

// offset bounds Redis's time minus ours, in microseconds.
type offset struct{ low, high int64 }

// drift is how far two clocks may part between samples.
const drift = 100

// observe takes a sample: Redis read its clock between sent and received.
func (c *Clock) observe(redis Time, sent, received clock.Time) {
	next := offset{int64(redis) - int64(received)/1000, int64(redis) - int64(sent)/1000}
	if old := c.bounds.Load(); old != nil {
		narrowed := offset{max(next.low, old.low-drift), min(next.high, old.high+drift)}
		if narrowed.low <= narrowed.high { // else the clock was set, or this is another server
			next = narrowed
		}
	}
	c.bounds.Store(&next)
}

func (c *Clock) offset() offset {
	if o := c.bounds.Load(); o != nil {
		return *o
	}
	return offset{}
}

// Remote converts to Redis's clock. Never becomes zero.
func (c *Clock) Remote(t clock.Time) Time {
	if t == clock.Never {
		return 0
	}
	return Time(int64(t)/1000 + c.offset().low)
}

// latest is Remote, but errs on the late side.
func (c *Clock) latest(t clock.Time) Time { return Time(int64(t)/1000 + c.offset().high) }

// Local converts from Redis's clock. Zero becomes Never.
func (c *Clock) Local(t Time) clock.Time {
	us := int64(t) - c.offset().high
	if t == 0 || us >= int64(clock.Never)/1000 {
		return clock.Never
	}
	return clock.Time(us * 1000)
}

// Error is how much a conversion may be off.
func (c *Clock) Error() time.Duration {
	o := c.offset()
	return micros(o.high - o.low)
}
