package sim

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tiercache/tiercache/tier"
)

// moment is a time in a run. Much happens in one instant of virtual time, so step gives the order.
type moment struct {
	step int64
	at   time.Duration
}

var never = moment{math.MaxInt64, 1000 * time.Hour}

func (m moment) before(o moment) bool { return m.step < o.step }

// span is when something began and ended.
type span struct{ began, ended moment }

func (s span) overlaps(o span) bool { return s.began.before(o.ended) && o.began.before(s.ended) }

func (s span) touches(from, to time.Duration) bool { return s.began.at <= to && from <= s.ended.at }

// read is one row of one call that reads.
type read struct {
	span
	by       *instance
	call     string
	row      int
	result   tier.Result[value]
	err      error
	deadline time.Duration // of its context
	kind     readKind
	loader   string // the instance that made a nested read
	atLeast  int    // the version that the database showed, if the read may not use a cache
}

// readKind says which promises hold for a read.
type readKind int

const (
	direct  readKind = iota
	derived          // through a value built on the row, whose loader may wait for other rows
	inWrite          // with an Update's context
	nested           // by a loader whose value went to Redis; the read begins with that load
	watched          // what a Watch had last yielded when the read ended
)

// write is a change to one row, and the call that told the cache.
type write struct {
	span
	by      *instance
	call    string
	row     int
	version int // 0: it never committed
	commit  moment
	err     error

	// For an Update.
	touched bool // the call was made inside one that locks nothing
	runs    int
	body    span
	bodyErr error
}

// load is one row of one loader call.
type load struct {
	span
	by     *instance
	row    int
	exists bool
	err    error
	extra  bool // it was made for a write, and may be beside any other
}

// history is everything that happened. Once the run is over it needs no lock.
type history struct {
	start time.Time

	mu            sync.Mutex
	step          int64
	reads         []read
	writes        []write
	loads         []load
	sessionReads  []read
	sessionWrites []write
	faults        []*fault
	mismatches    []mismatch
	blindReads    []blindRead
	events        []event
	counts        map[string]int
}

// event is a line of a timeline.
type event struct {
	moment
	row    int // or everyRow
	format string
	args   []any
}

const everyRow = -1

func newHistory() *history { return &history{start: time.Now(), counts: map[string]int{}} }

func (h *history) now() moment {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.step++
	return moment{h.step, time.Since(h.start)}
}

func (h *history) note(row int, format string, args ...any) {
	now := h.now()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, event{now, row, format, args})
}

func record[T any](h *history, list *[]T, kind string, what T) {
	h.mu.Lock()
	defer h.mu.Unlock()
	*list = append(*list, what)
	h.counts[kind]++
}

func (h *history) count(kind string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.counts[kind]++
}

// timeline tells what happened to a row between two times, after the faults that came shortly before.
// If that is long, the middle is left out.
func (h *history) timeline(row int, from, to time.Duration) string {
	const most = 60
	var lines []string
	for _, e := range slices.SortedFunc(slices.Values(h.events), func(a, b event) int { return cmp.Compare(a.step, b.step) }) {
		prelude := strings.HasPrefix(e.format, "FAULT") && from-settleTime <= e.at
		if (e.row == row || e.row == everyRow) && (from <= e.at || prelude) && e.at <= to {
			lines = append(lines, fmt.Sprintf("%9.4fs  %s", e.at.Seconds(), fmt.Sprintf(e.format, e.args...)))
		}
	}
	if len(lines) > most {
		lines = slices.Concat(lines[:most/2], []string{"       ..."}, lines[len(lines)-most/2:])
	}
	return strings.Join(lines, "\n")
}
