package fleet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/outbox"
	"github.com/tiercache/tiercache/l2"
)

// Settings are the fleet's. Each instance tells the others what it has set on its caches, every writer honours
// the strictest, and an instance relies on its own only once every member has said that it does.

const agreementPoll = 25 * time.Millisecond

// agreement is what the fleet's settings mean for one cache.
type agreement struct {
	l2.Settings          // the strictest
	spellingsDiffer bool // some members have Normalize, and some do not
	staleSince      l2.Time

	heeded bool    // every writer honours this instance's settings...
	since  l2.Time // ...and has since about then
}

// members is this instance's part in that.
type members struct {
	until   atomic.Int64 // a clock.Time; past it, the others may rely on settings that this instance has not seen
	noticed atomic.Bool  // some have changed since the last renewal

	mu         sync.Mutex
	declared   map[string]l2.Settings
	changes    int // to declared
	version    int64
	listed     map[l2.Settings]l2.Time
	honoured   map[l2.Settings]l2.Time // those, and while Redis may lack members, also the ones before
	staleSince map[string]l2.Time
	waits      bool
}

type renewal struct {
	l2.Renewal
	sent    clock.Time
	changes int
}

func (m *members) current() bool { return int64(clock.Now()) < m.until.Load() }

func (c *Cache) settings() l2.Settings {
	return l2.Settings{Cache: c.Name, Normalized: c.Normalized, Strong: c.Strong, Filtered: c.Filtered, ReplicaLag: c.ReplicaLag.Truncate(time.Microsecond)}
}

func (m *members) declare(c *Cache) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.declared[c.Name], m.changes = c.settings(), m.changes+1
	m.until.Store(0)
}

// begin says what a renewal is to tell. A cache that has been closed stays declared while something may be owed on it.
func (m *members) begin(r *Remote) renewal {
	idle := r.owed.Load() == 0
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.declared, func(name string, _ l2.Settings) bool { return idle && r.node.cache(name) == nil })
	return renewal{sent: clock.Now(), changes: m.changes, Renewal: l2.Renewal{
		Caches:  slices.SortedFunc(maps.Values(m.declared), func(a, b l2.Settings) int { return strings.Compare(a.Cache, b.Cache) }),
		Applied: m.version, Idle: idle, SteadyFor: r.masters.steadyFor(), Waits: m.waits,
	}}
}

// steadyFor is for how long every master has answered every check. It is negative if one does not now.
func (ms *masters) steadyFor() time.Duration {
	now, steady := clock.Now(), time.Duration(clock.Never)
	for _, m := range ms.all() {
		s := m.state()
		steady = min(steady, s.SteadyFor(now))
	}
	return steady
}

// finish takes in a renewal's reply.
func (m *members) finish(r *Remote, sent renewal, reply l2.Members) {
	m.mu.Lock()
	news := m.takeIn(reply)
	outdated, unheeded := m.agree(r, sent.Caches, reply.Applied)
	m.noticed.Store(false)
	if m.changes == sent.changes {
		m.until.Store(int64(sent.sent.Add(l2.MemberTerm)))
	}
	waits := m.waits
	m.mu.Unlock()

	if unheeded {
		r.membership.Interrupt()
	}
	if outdated {
		r.node.Ledger.Doubt()
	}
	if sent.Waits && !waits {
		r.membershipDue.Raise()
	}
	switch {
	case news: // another may be waiting to hear that it has been applied
		r.heart.kick()
	case waits:
		r.heart.kickIn(agreementPoll)
	}
}

func (m *members) takeIn(reply l2.Members) (news bool) {
	if reply.Settings != nil {
		news, m.listed = true, reply.Settings
		maps.DeleteFunc(m.staleSince, func(cache string, _ l2.Time) bool { return m.declared[cache] == l2.Settings{} })
		for cache, since := range reply.StaleSince {
			m.staleSince[cache] = max(m.staleSince[cache], since)
		}
	}
	if m.version = reply.Version; !reply.Young {
		m.honoured = m.listed
	} else if news {
		both := map[l2.Settings]l2.Time{}
		maps.Copy(both, m.honoured)
		maps.Copy(both, m.listed)
		m.honoured = both
	}
	return news
}

// agree gives each cache its agreement. It reports whether copies may have become stale, and whether a strong
// cache has ceased to be heeded.
func (m *members) agree(r *Remote, declared []l2.Settings, applied int64) (outdated, unheeded bool) {
	m.waits = false
	for _, own := range declared {
		c := r.node.cache(own.Cache)
		if c == nil || c.settings() != own {
			continue
		}
		old, next := c.agreed.Load(), m.strictest(own)
		since, listed := m.listed[own]
		next.since = max(since, old.since)
		next.heeded = listed && (int64(since) <= applied || m.alone(own) || (old.heeded && since <= old.since))
		if next != *old {
			c.agreed.Store(&next)
		}
		if !next.heeded {
			m.waits = true
			c.Judge.ExpectUnmarkedWrites(beatEvery)
		}
		if next.staleSince > old.staleSince && old.heeded && !c.NoLoader {
			c.node.Log.Info("tier: invalidations may have been missed, so the cache's entries are refreshed once", "cache", c.Name)
		}
		outdated = outdated || (next.staleSince > old.staleSince && !c.NoLoader)
		unheeded = unheeded || (c.Strong && old.heeded && !next.heeded)
	}
	return outdated, unheeded
}

// alone reports whether no member has other settings for the cache.
func (m *members) alone(own l2.Settings) bool {
	for other := range m.listed {
		if other.Cache == own.Cache && other != own {
			return false
		}
	}
	return true
}

func (m *members) strictest(own l2.Settings) agreement {
	a := agreement{Settings: own, staleSince: m.staleSince[own.Cache]}
	for other := range m.honoured {
		if other.Cache == own.Cache {
			a.Strong, a.Filtered, a.ReplicaLag = a.Strong || other.Strong, a.Filtered || other.Filtered, max(a.ReplicaLag, other.ReplicaLag)
			a.spellingsDiffer = a.spellingsDiffer || other.Normalized != own.Normalized
		}
	}
	return a
}

// of is the agreement for a cache that may not be attached.
func (m *members) of(own l2.Settings) *agreement {
	m.mu.Lock()
	defer m.mu.Unlock()
	return new(m.strictest(own))
}

func (m *members) allHonoured() []l2.Settings {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.honoured))
}

var errNewSettings = errors.New("another instance has stricter settings, of which this one had not heard")

// catchUpOnSettings follows a write. If this instance's membership had lapsed, another may have begun to rely
// on a setting that the write did not honour, and the write is then deferred. While the members' master is away
// nobody can have, unless a notice has shown that it is away only from here.
func (r *Remote) catchUpOnSettings(ctx context.Context, keys []keyChange) (err error) {
	switch {
	case r.members.current():
		return nil
	case r.Store.Reaches(r.Store.ControlKey()):
		err = r.Sync(ctx)
	case r.members.noticed.Load():
		err = l2.ErrDown
	}
	var stricter error
	for _, key := range keys {
		if fleet := key.cache.agreed.Load(); err != nil || fleet.ReplicaLag > key.Lag || (fleet.Filtered && !key.Filtered) {
			key.Lock, stricter = l2.Lease{}, errNewSettings
			r.postpone(outbox.Route{}, key.Invalidation) // after the next heartbeat
		}
	}
	return cmp.Or(err, stricter)
}

// SpellingsDiffer reports whether some of the fleet's members have Normalize on the cache, and some do not.
func (c *Cache) SpellingsDiffer() bool { return c.agreed.Load().spellingsDiffer }

// StaleAt is when what was loaded at some time is stale for the fleet's sake, or Never. That is so after an
// instance has vanished that may have owed invalidations, and while writes go to other spellings.
func (c *Cache) StaleAt(loaded clock.Time) clock.Time {
	fleet, at := c.agreed.Load(), clock.Never
	if c.NoLoader { // nothing could refresh it
		return at
	}
	if fleet.spellingsDiffer {
		at = loaded.Add(c.L1TTL)
	}
	if fleet.staleSince != 0 {
		if since := c.Judge.Clock.Local(fleet.staleSince); loaded < since {
			at = min(at, since)
		}
	}
	return at
}
