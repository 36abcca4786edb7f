// Package validity says which entries still count after the events that spoil many at once: a Clear,
// a tag's deletion, a new epoch, a gap in the bus. No event visits an entry. An entry carries a note of
// when it was last known good, and is judged when it is used.
package validity

import (
	"math"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/l2"
)

// Seq numbers the events that this instance knows of.
type Seq = uint64

// Ledger mirrors the control record in Redis, and holds the local events that Redis knows nothing of.
// Entries in Redis are judged by their l2.Stamp, and copies in L1 by their Seq.
type Ledger struct {
	// A copy whose Seq has reached its barrier is Valid. Every hit reads one, so each has a cache line.
	_          [64]byte
	barrier    atomic.Uint64
	_          [64]byte
	tagBarrier atomic.Uint64
	_          [64]byte
	seq        atomic.Uint64
	mode       atomic.Int32

	everBypassed atomic.Bool
	markedUntil  atomic.Int64 // a clock.Time: the end of the last mark, lifted or not

	Clock   *l2.Clock // Redis's
	changed func()

	mu            sync.RWMutex
	doubtedAt     Seq
	joined        Seq // the start of this instance's unbroken membership in the roster
	epochBegan    Seq
	latest        l2.Stamp
	synced        int64 // every record up to this counter is known
	caches        map[string]voiding
	tags          map[string]voiding
	tagOrder      []deletedTag // oldest first, for pruning
	allTags       voiding
	lastTag       voiding
	anyLoadedOnly bool
	doubts        doubts
	bypasses      map[string]bypass // they outlast epochs
	marks         marks
}

// voiding is the last time that a target was voided.
type voiding struct {
	counter int64 // in the control record; 0 if it happened only here
	seq     Seq
	at      clock.Time
}

func (v voiding) join(o voiding) voiding {
	return voiding{max(v.counter, o.counter), max(v.seq, o.seq), max(v.at, o.at)}
}

type deletedTag struct {
	name string
	seq  Seq
}

// New returns a Ledger that calls changed after each batch of events, under none of its locks.
func New(changed func()) *Ledger {
	return &Ledger{
		changed: changed, Clock: new(l2.Clock), bypasses: map[string]bypass{}, caches: map[string]voiding{}, tags: map[string]voiding{},
		marks: marks{ends: map[uint64]map[l2.TargetMark]clock.Time{}},
	}
}

// Seq is the number of the last event.
func (l *Ledger) Seq() Seq { return l.seq.Load() }

// Mode is the current mode.
func (l *Ledger) Mode() health.Mode { return health.Mode(l.mode.Load()) }

// Progress is the newest stamp heard of, and the counter up to which every record is known.
func (l *Ledger) Progress() (latest l2.Stamp, synced int64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.latest, l.synced
}

// write returns the function that ends a batch of events. Until then, whoever runs into a raised
// barrier waits.
func (l *Ledger) write() (done func()) {
	l.mu.Lock()
	before := l.Seq()
	return func() {
		if l.mu.Unlock(); l.Seq() != before {
			l.changed()
		}
	}
}

// advance numbers a new event. The barriers rise first, so whoever has seen its Seq meets them.
func (l *Ledger) advance(tagsOnly bool) Seq {
	seq := l.Seq() + 1
	barrier := seq
	if l.Mode() == health.Deaf {
		barrier = math.MaxUint64
	}
	l.tagBarrier.Store(barrier)
	if !tagsOnly {
		l.barrier.Store(barrier)
	}
	l.seq.Store(seq)
	return seq
}

// SetMode makes every copy Doubtful, if the mode is new.
func (l *Ledger) SetMode(mode health.Mode) {
	if l.Mode() != mode {
		defer l.write()()
		l.mode.Store(int32(mode))
		l.doubt()
	}
}

// Doubt makes every copy Doubtful.
func (l *Ledger) Doubt() {
	defer l.write()()
	l.doubt()
}

func (l *Ledger) doubt() {
	l.doubtedAt = l.advance(false)
	l.doubts.add(l.doubtedAt, clock.Now())
}

// JoinRoster voids the strong copies, for which no writer has been waiting.
func (l *Ledger) JoinRoster() {
	defer l.write()()
	l.joined = l.advance(false)
}

// VoidHere voids targets in L1 alone.
func (l *Ledger) VoidHere(targets []l2.Target) {
	defer l.write()()
	for _, target := range targets {
		l.void(target, 0, clock.Now())
	}
}

// Record voids targets that Redis has recorded at the stamp, after the counter before. It returns
// false if entries in Redis cannot yet be judged by them, because their epoch is news.
func (l *Ledger) Record(targets []l2.Target, stamp l2.Stamp, before int64) bool {
	defer l.write()()
	for _, target := range targets {
		if _, lifts, _ := target.Mark(); lifts { // a heartbeat that has passed it did not bring it
			l.noteMark(target, 0)
		}
	}
	counter := int64(0)
	if stamp.Epoch == l.latest.Epoch {
		if counter = stamp.Counter; counter <= l.synced {
			return true
		}
		l.latest.Counter = max(l.latest.Counter, counter)
		if before <= l.synced { // else the next heartbeat fetches what lies between
			l.synced = counter
		}
	}
	for i, target := range targets {
		// Redis gives each its own counter, and the last the stamp's. A mirror with higher ones would look like a loss.
		l.void(target, max(counter-int64(len(targets)-1-i), 0), clock.Now())
	}
	return stamp.Epoch <= l.latest.Epoch
}

// Merge takes in what a heartbeat fetched.
func (l *Ledger) Merge(control l2.Control) {
	defer l.write()()
	if control.Stamp.Epoch != l.latest.Epoch {
		l.epochBegan, l.latest, l.synced = l.advance(false), control.Stamp, 0
		l.caches, l.tags, l.tagOrder, l.allTags = map[string]voiding{}, map[string]voiding{}, nil, voiding{}
		l.lastTag = voiding{}
	}
	for _, r := range control.Records {
		_, tag := r.Target.Tag()
		_, _, mark := r.Target.Mark()
		if (!tag || r.Counter > l.allTags.counter) && (!mark || r.Counter > l.synced) { // an older mark may have been lifted
			l.void(r.Target, r.Counter, min(clock.Now(), l.Clock.Local(l2.Time(r.Counter))))
		}
	}
	l.latest.Counter = max(l.latest.Counter, control.Stamp.Counter)
	l.synced = max(l.synced, control.Stamp.Counter)
}

// void writes one record down, unless it is known.
func (l *Ledger) void(target l2.Target, counter int64, at clock.Time) {
	if l.noteMark(target, at) || l.noteBypass(l2.Voided{Target: target, Counter: counter}) {
		return
	}
	raise := func(old voiding, tagsOnly bool) voiding {
		if counter != 0 && counter <= old.counter {
			return old
		}
		return old.join(voiding{counter, l.advance(tagsOnly), at})
	}
	if name, ok := target.Cache(); ok {
		l.caches[name] = raise(l.caches[name], false)
	} else if tag, ok := target.Tag(); !ok {
		l.allTags = raise(l.allTags, true)
	} else if v := raise(l.tags[tag], true); v != l.tags[tag] {
		l.tags[tag], l.tagOrder = v, append(l.tagOrder, deletedTag{tag, v.seq})
		l.lastTag, l.anyLoadedOnly = l.lastTag.join(v), l.anyLoadedOnly || strings.HasPrefix(tag, LoadedOnly)
		l.pruneTags()
	}
}

// pruneTags forgets the oldest deletion by applying it to every tag.
func (l *Ledger) pruneTags() {
	if len(l.tagOrder) <= l2.MaxTagRecords {
		return
	}
	oldest := l.tagOrder[0]
	if v := l.tags[oldest.name]; v.seq == oldest.seq {
		l.allTags = l.allTags.join(v)
		delete(l.tags, oldest.name)
	}
	l.tagOrder = l.tagOrder[1:]
}
