package outbox

import (
	"container/list"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

// Turn says when a lost entry is this instance's to make up for, unless it hears that another has.
type Turn int

// The turns.
const (
	Now          Turn = iota // it is this instance's own, or this instance has claimed the replay
	IfNobodyDoes             // it was heard, and the claimant may have heard it too
	IfNobodyCan              // only its mark is known
)

// TurnFor is the turn for an entry.
func TurnFor(remembered, ownOrClaimed bool) Turn {
	switch {
	case !remembered:
		return IfNobodyCan
	case ownOrClaimed:
		return Now
	}
	return IfNobodyDoes
}

// patience is how long each Turn waits after the last sign that a replay is under way.
var patience = [...]time.Duration{Now: 0, IfNobodyDoes: 500 * time.Millisecond, IfNobodyCan: 2500 * time.Millisecond}

const (
	afterFailure = 200 * time.Millisecond
	// Of two Sets that began within racing, the later in the log was stored. Past that, it is an old one's replay.
	racing = 10 * time.Millisecond
)

// Lost is an entry that a log has lost, and what makes up for it.
type Lost struct {
	Mark    invalidation.Mark
	Turn    Turn
	Keys    []Invalidation
	Filter  string
	Left    []string
	Control bool
	Spoilt  int64
}

// replays are the lost entries. Their memory is what the tails had.
type replays struct {
	queues  map[turnAt]*replayQueue
	byMark  map[invalidation.Mark]replayPlace
	filters map[string]int
	others  int // the entries that name no key
}

type turnAt struct {
	log  string
	turn Turn
}

type replayQueue struct {
	list.List // of *Lost, oldest first
	turnAt
	wait time.Duration
	due  clock.Time
}

type replayPlace struct {
	queue *replayQueue
	*list.Element
}

func lostAt(place *list.Element) *Lost { return place.Value.(*Lost) } //nolint:forcetypeassert // a queue has nothing else

// AddLost adds entries, which are older than those that the log is already known to have lost. Instances give
// different jitters, so that one goes first and the others hear of it.
func (o *Outbox) AddLost(log string, entries []Lost, now clock.Time, jitter time.Duration) {
	r := &o.lost
	if r.queues == nil {
		r.queues, r.byMark, r.filters = map[turnAt]*replayQueue{}, map[invalidation.Mark]replayPlace{}, map[string]int{}
	}
	for i := len(entries) - 1; i >= 0; i-- {
		e, at := &entries[i], turnAt{log, entries[i].Turn}
		if _, known := r.byMark[e.Mark]; known {
			continue
		}
		if r.queues[at] == nil {
			r.queues[at] = &replayQueue{turnAt: at}
		}
		queue := r.queues[at]
		if e.Turn != Now {
			queue.wait = patience[e.Turn] + jitter
		}
		queue.due, r.byMark[e.Mark] = now.Add(queue.wait), replayPlace{queue, queue.PushFront(e)}
		o.countLost(e, 1)
	}
}

func (o *Outbox) countLost(e *Lost, sign int) {
	for _, key := range e.Keys {
		n := name{key.Cache, key.Text}
		d := o.debt(n)
		if d.replays += sign; sign > 0 {
			if d.Spare.Since != 0 && key.Spare.Since.Sub(d.Spare.Since) < racing {
				key.Spare = l2.Spare{Since: max(key.Spare.Since, d.Spare.Since), Checksum: d.Spare.Checksum}
			}
			d.merge(key)
		}
		o.forgetIfPaid(n, d)
	}
	if len(e.Keys) == 0 {
		o.lost.others += sign
	}
	if o.lost.filters[e.Filter] += sign; o.lost.filters[e.Filter] == 0 {
		delete(o.lost.filters, e.Filter)
	}
}

// Mended takes out lost entries that another instance has replayed.
func (o *Outbox) Mended(marks []invalidation.Mark, now clock.Time) {
	if o.strike(marks) {
		for _, queue := range o.lost.queues {
			queue.due = now.Add(queue.wait)
		}
	}
}

// Found takes out the entries of which only the mark was known, now that the rest has come.
func (o *Outbox) Found(marks []invalidation.Mark) {
	for i, mark := range marks {
		if place, known := o.lost.byMark[mark]; known && place.queue.turn == IfNobodyCan {
			o.strike(marks[i : i+1])
		}
	}
}

func (o *Outbox) strike(marks []invalidation.Mark) (struck bool) {
	for _, mark := range marks {
		place, known := o.lost.byMark[mark]
		if !known {
			continue
		}
		if place.queue.Remove(place.Element); place.queue.Len() == 0 {
			delete(o.lost.queues, place.queue.turnAt)
		}
		delete(o.lost.byMark, mark)
		o.countLost(lostAt(place.Element), -1)
		struck = true
	}
	return struck
}

// FilterLost reports whether a cache's bitmaps may lack keys.
func (o *Outbox) FilterLost(cache string) bool { return o.lost.filters[cache] > 0 }

// dueReplays takes from the most pressing queue that is due.
func (o *Outbox) dueReplays(n int, now clock.Time, reach Reach) (due Batch) {
	var first *replayQueue
	for _, queue := range o.lost.queues {
		reachable := reach.Route(Route{Log: queue.log}) && (queue.turn != IfNobodyCan || reach.Route(Route{}))
		if now >= queue.due && reachable && (first == nil || queue.turn < first.turn) {
			first = queue
		}
	}
	if first == nil {
		return due
	}
	due.Log, due.replays = first.log, first
	listed := map[name]bool{}
	for place := first.Front(); place != nil && len(due.Keys)+len(due.Mends) < n; place = place.Next() {
		e := lostAt(place)
		for _, key := range e.Keys {
			if at := (name{key.Cache, key.Text}); !listed[at] {
				due.Keys, listed[at] = append(due.Keys, o.owed[at].Invalidation), true
			}
		}
		if at := (name{cache: e.Filter}); e.Filter != "" && !listed[at] {
			due.Filters, listed[at] = append(due.Filters, e.Filter), true
		}
		due.Left, due.Mends = append(due.Left, e.Left...), append(due.Mends, e.Mark)
		due.Control, due.Spoilt = due.Control || e.Control, max(due.Spoilt, e.Spoilt)
	}
	return due
}
