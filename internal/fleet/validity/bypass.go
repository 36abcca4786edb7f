package validity

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l2"
)

// A bypass is a record of the control record, "c:NAME=ISSUED:END", with both times on Redis's clock. Of a
// cache's bypasses the one that sorts last counts. Earlier releases take it for the Clear of no cache.

// bypass is a cache's latest.
type bypass struct {
	l2.Voided
	issued, end l2.Time
}

// BypassTarget returns the record that has the cache bypassed for d from now.
func (j *Judge) BypassTarget(d time.Duration) l2.Target {
	j.mu.RLock()
	defer j.mu.RUnlock()
	now, end := j.Clock.Remote(clock.Now()), l2.Time(0)
	if d > 0 {
		end = now + l2.Time(d.Microseconds())
	}
	return l2.CacheTarget(fmt.Sprintf("%s=%016d:%016d", j.Cache, max(now, j.bypasses[j.Cache].issued+1), end))
}

// BypassLeft is for how long the cache is still bypassed, or 0.
func (j *Judge) BypassLeft() time.Duration {
	if !j.everBypassed.Load() {
		return 0
	}
	j.mu.RLock()
	defer j.mu.RUnlock()
	if end := j.bypasses[j.Cache].end; end != 0 {
		return max(j.Clock.Local(end).Sub(clock.Now()), 0)
	}
	return 0
}

// ParseBypass reads a record, if it is a bypass. The end is zero for one that ends a bypass.
func ParseBypass(target l2.Target) (cache string, end l2.Time, ok bool) {
	cache, b, ok := parseBypass(l2.Voided{Target: target})
	return cache, b.end, ok
}

func parseBypass(record l2.Voided) (cache string, b bypass, ok bool) {
	setting, isCache := record.Target.Cache()
	cache, times, isBypass := strings.Cut(setting, "=")
	if !isCache || !isBypass {
		return "", b, false
	}
	b.Voided = record
	_, err := fmt.Sscanf(times, "%d:%d", &b.issued, &b.end)
	return cache, b, err == nil
}

// WithClears adds a Clear for each bypass among the targets that is still in force. While Redis lacked it,
// instances that did not know of it have been caching.
func (l *Ledger) WithClears(targets []l2.Target) []l2.Target {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for name, b := range l.bypasses {
		if b.end > l.Clock.Remote(clock.Now()) && slices.Contains(targets, b.Target) {
			targets = append(targets, l2.CacheTarget(name))
		}
	}
	return targets
}

// noteBypass reports whether a record is a bypass.
func (l *Ledger) noteBypass(record l2.Voided) bool {
	name, b, ok := parseBypass(record)
	if old := l.bypasses[name]; ok && (b.Target > old.Target || (b.Target == old.Target && b.Counter > old.Counter)) {
		l.everBypassed.Store(true)
		l.bypasses[name] = b
	}
	return ok
}
