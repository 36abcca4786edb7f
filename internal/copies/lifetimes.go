package copies

import (
	"math"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/tiercache/tiercache/internal/chance"
	"github.com/tiercache/tiercache/internal/clock"
)

const (
	// RetryEvery is how often a failing refresh is tried, and so how long a stale value is held in L1.
	RetryEvery = time.Second
	// Forever is a lifetime without end.
	Forever time.Duration = math.MaxInt64

	// The coarse clock runs late when the process is short of CPU, so near the end of an item's life
	// hits read the real one.
	staleMargin  = 5 * clock.Tick
	expiryMargin = time.Second
)

// Lifetimes are the settings of tier.Config that say how long an item lasts.
type Lifetimes struct {
	L1TTL, L2TTL, RefreshAfter, RefreshAhead, NotFoundTTL time.Duration
	Jitter                                                float64
	RecheckAfter                                          time.Duration // L1TTL, or Forever if there is nobody to ask
}

// shorten applies the jitter, for a draw between 0 and 1.
func (l *Lifetimes) shorten(d time.Duration, draw float64) time.Duration {
	if d == Forever {
		return d
	}
	return d - time.Duration(float64(d)*max(l.Jitter, 0)*draw)
}

func (l *Lifetimes) of(it *Item) (stale, expires time.Duration) {
	if it.NotFound {
		return l.NotFoundTTL, l.NotFoundTTL
	}
	return l.RefreshAfter, l.L2TTL
}

// Begin sets the times of an answer that was loaded or Set just now.
func (l *Lifetimes) Begin(it *Item) {
	now, draw := clock.Now(), chance.Draw.Float64()
	stale, expires := l.of(it)
	it.LoadedAt, it.StaleAt, it.ExpiresAt = now, now.Add(l.shorten(stale, draw)), now.Add(l.shorten(expires, draw))
}

// LimitSet has the loader check a value from Set once its copies run out, since racing Sets land in either
// order. A replica cannot do that before lag has passed.
func (l *Lifetimes) LimitSet(it *Item, lag time.Duration) {
	l.Outdate(it, it.LoadedAt.Add(max(l.shorten(l.L1TTL, chance.Draw.Float64()), lag)), false)
}

// Outdate makes an item stale at some time. If no stale one may be served, it expires then.
func (l *Lifetimes) Outdate(it *Item, at clock.Time, strong bool) {
	it.StaleAt = min(it.StaleAt, at)
	if neverStale := strong || it.NotFound || l.RefreshAfter == l.L2TTL; neverStale && at < it.ExpiresAt {
		it.ExpiresAt, it.HardEnd = at, false
	}
}

// Limit holds an item from Redis to this instance's lifetimes, which a deploy may have lowered.
func (l *Lifetimes) Limit(it *Item, text string) {
	const rounding = time.Millisecond // of the times in a record
	stale, expires := l.of(it)
	if it.ExpiresAt > it.LoadedAt.Add(expires).Add(rounding) {
		it.ExpiresAt, it.HardEnd = it.LoadedAt.Add(l.shorten(expires, Draw(text))), false
	}
	if it.StaleAt > it.LoadedAt.Add(stale).Add(rounding) {
		it.StaleAt = it.LoadedAt.Add(l.shorten(stale, Draw(text)))
	}
	it.StaleAt = min(it.StaleAt, it.ExpiresAt)
}

// Draw is a number between 0 and 1 that differs by key, and on which all instances agree.
func Draw(text string) float64 { return float64(xxh3.HashString(text)>>11) / (1 << 53) }

// Keep sets how long L1 serves an item by itself.
func (l *Lifetimes) Keep(it *Item, now clock.Time) {
	if now >= it.StaleAt {
		it.KeepUntil = min(now.Add(min(l.L1TTL, RetryEvery)), it.ExpiresAt)
	} else {
		it.KeepUntil = min(now.Add(l.shorten(l.RecheckAfter, chance.Draw.Float64())), it.StaleAt)
	}
}

// DueAt is when an item should be reloaded: RefreshAhead, or lead if that is more, before it is stale.
func (l *Lifetimes) DueAt(it *Item, lead time.Duration) clock.Time {
	if it.NotFound || (it.HardEnd && it.StaleAt == it.ExpiresAt) { // reloading would not move the end
		return it.StaleAt
	}
	life := it.StaleAt.Sub(it.LoadedAt)
	// Jitter may have left less life than RefreshAhead; no value is due from birth.
	return it.StaleAt.Add(-max(min(l.RefreshAhead, life-life/10), min(lead, life/2), 0))
}

// DueAhead reports whether a read is to start the item's early refresh, once it has won ClaimRenewal.
func (l *Lifetimes) DueAhead(it *Item, now clock.Time) bool {
	return l.RefreshAhead > 0 && !it.Stale(now) && now >= l.DueAt(it, 0) && !it.renewing.Load()
}

// quickUntil is how long an item's hits may take the short way.
func (l *Lifetimes) quickUntil(it *Item) clock.Time {
	if it.NotFound || it.HardEnd || it.Unconfirmed {
		return 0
	}
	return min(min(it.KeepUntil, l.DueAt(it, 0)).Add(-staleMargin), it.ExpiresAt.Add(-expiryMargin))
}
