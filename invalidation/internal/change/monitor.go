package change

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// lagLife is how long the lag of the last changes is reported, so that a scrape can see it.
	lagLife = 30 * time.Second
	// maxStall is how long a reader may make no step and still count as following. Each makes one
	// every second, even when idle, unless it hangs in a call that never fails.
	maxStall = 10 * time.Second
)

// Stats is feed.Stats.
type Stats struct {
	Kind, Origin             string
	Following                bool
	Lag                      time.Duration
	Rows, Clears, Unreadable uint64
}

// Monitor keeps the state and the counts of one origin of changes. It is safe for concurrent use.
type Monitor struct {
	rules        *Rules
	kind, origin string

	rows, clears, unreadable atomic.Uint64
	warnedOnce               sync.Map

	// Unattended is for an origin that has no reader of its own.
	Unattended Unattended

	mu           sync.Mutex
	following    bool
	stallsAt     time.Time // zero for a reader that only runs when it is called
	waitingSince time.Time // when the oldest change in hand was made; zero if there is none
	behindSince  time.Time // when the log had changes that have not arrived; zero if all have
	clearedAt    time.Time // by a Pacer
	lastLag      time.Duration
	lastApplied  time.Time
	warnedAt     map[warning]time.Time
}

type warning struct {
	cache target
	why   Doubt
}

type monitors struct {
	mu   sync.Mutex
	list []*Monitor
}

// Monitor returns the monitor of an origin. It outlives its reader, so that one that ended shows.
func (s *Rules) Monitor(kind, origin string) *Monitor {
	origin = strings.ToValidUTF8(origin, "\uFFFD") // it becomes a metric's label
	s.monitors.mu.Lock()
	defer s.monitors.mu.Unlock()
	for _, m := range s.monitors.list {
		if m.kind == kind && m.origin == origin {
			return m
		}
	}
	m := &Monitor{rules: s, kind: kind, origin: origin, warnedAt: map[warning]time.Time{}}
	m.Unattended.pacer.monitor = m
	s.monitors.list = append(s.monitors.list, m)
	return m
}

// Stats describes each origin, in the order of their first use.
func (s *Rules) Stats() (all []Stats) {
	s.monitors.mu.Lock()
	defer s.monitors.mu.Unlock()
	for _, m := range s.monitors.list {
		all = append(all, Stats{
			Kind: m.kind, Origin: m.origin, Following: m.isFollowing(), Lag: m.lag(),
			Rows: m.rows.Load(), Clears: m.clears.Load(), Unreadable: m.unreadable.Load(),
		})
	}
	return all
}

// SetFollowing notes whether changes are getting through.
func (m *Monitor) SetFollowing(following bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.following = following
}

// Stepped is SetFollowing for a reader that runs by itself, and must go on calling it.
func (m *Monitor) Stepped(following bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.following, m.stallsAt = following, time.Now().Add(maxStall)
}

func (m *Monitor) isFollowing() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.following && (m.stallsAt.IsZero() || time.Now().Before(m.stallsAt))
}

// Stopped notes that the reader has ended, and has nothing in hand.
func (m *Monitor) Stopped() {
	m.SetFollowing(false)
	m.Waiting(time.Time{})
	m.Behind(time.Time{})
}

// Unreadable counts a message or a logged row that could not be read in full.
func (m *Monitor) Unreadable() { m.unreadable.Add(1) }

// Waiting notes when the oldest change that is not yet invalidated was made. The zero time is none.
func (m *Monitor) Waiting(since time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.waitingSince = since
}

// Behind notes since when the log has had changes that have yet to arrive. The zero time is none.
func (m *Monitor) Behind(since time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.behindSince = since
}

func (m *Monitor) nextClear() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.clearedAt.Add(ClearEvery)
}

func (m *Monitor) cleared() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.clearedAt = time.Now()
}

func (m *Monitor) applied(rows int, oldest time.Time) {
	m.rows.Add(uint64(rows))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.waitingSince = time.Time{}
	if !oldest.IsZero() {
		m.lastLag, m.lastApplied = time.Since(oldest), time.Now()
	}
}

func (m *Monitor) lag() (lag time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.lastApplied) < lagLife {
		lag = max(lag, m.lastLag) // the database's clock may be ahead
	}
	for _, since := range []time.Time{m.waitingSince, m.behindSince} {
		if !since.IsZero() {
			lag = max(lag, time.Since(since))
		}
	}
	return lag
}

func (m *Monitor) first(r *Rule, warning string) bool {
	_, before := m.warnedOnce.LoadOrStore([2]any{r, warning}, true)
	return !before
}

func (m *Monitor) warningDue(cache target, why Doubt) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	w := warning{cache, why}
	due := time.Since(m.warnedAt[w]) >= warnEvery
	if due {
		m.warnedAt[w] = time.Now()
	}
	return due
}
