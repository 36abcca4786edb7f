package l2

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/admit"
	"github.com/tiercache/tiercache/internal/clock"
)

const (
	maxTrips     = 4 // under way at once; what arrives meanwhile shares the next one
	keepingTrips = 2 // more, for what keeps promises
	maxTripItems = 256
	maxTripBytes = 1 << 20
	maxQueued    = 1024 // trips in a lane

	// When trips take that many times the quickest, a processor is their limit and not the link, so more of them
	// would only cost more. A trip then gathers callers until none is under way, or for so long.
	saturatedAt, gatherTime = 4, time.Millisecond

	// Reads are refused while they would wait this long, or that many times RedisTimeout, behind that many trips at least.
	longestWait, longestWaitInTimeouts, shortQueue = 250 * time.Millisecond, 2, 16
)

// ErrBacklog means that nothing was sent, because this instance asks more of Redis than it can carry.
var ErrBacklog = fmt.Errorf("%w: too many commands are waiting for their turn to go to Redis", admit.ErrOverloaded)

// lane keeps one kind of work from waiting behind another.
type lane uint8

const (
	reading lane = iota // and the leases and fills that follow reads
	writing
	keeping // renewals, unlocks and acknowledgements
	lanes
)

type keepingKey struct{}

// Keeping marks a context whose commands keep a promise alive. They wait behind no other work.
func Keeping(ctx context.Context) context.Context { return context.WithValue(ctx, keepingKey{}, true) }

// laneOf is the lane of a call that is made with a context.
func laneOf(ctx context.Context, usual lane) lane {
	if ctx.Value(keepingKey{}) != nil {
		return keeping
	}
	return usual
}

// queue is the trips that wait for a runner.
type queue struct {
	waiting    [lanes][]*trip
	lastOpened clock.Time
	lastTurn   lane          // reading or writing
	tripTime   time.Duration // a running average
	quickest   time.Duration // of the last thousand or so
}

func (q *queue) ordinary() int { return len(q.waiting[reading]) + len(q.waiting[writing]) }

// withRoom returns a trip that more can join, or nil. Reads and writes share one while nothing else waits.
func (q *queue) withRoom(l lane) *trip {
	if l != keeping && len(q.waiting[l]) == 0 && q.ordinary() == 1 {
		l = l.other()
	}
	if n := len(q.waiting[l]); n > 0 && q.waiting[l][n-1].hasRoom() {
		return q.waiting[l][n-1]
	}
	return nil
}

func (l lane) other() lane { return reading + writing - l }

// due reports whether a trip may begin beside so many others.
func (q *queue) due(underWay int) bool {
	if len(q.waiting[keeping]) > 0 {
		return underWay < maxTrips+keepingTrips
	}
	return q.ordinary() > 0 && underWay < maxTrips && (underWay == 0 || q.gathersUntil() <= clock.Now())
}

// gathersUntil is 0 unless one trip is queued, which is better off waiting for those under way.
func (q *queue) gathersUntil() clock.Time {
	if q.ordinary() != 1 || !q.saturated() || q.withRoom(reading) == nil {
		return 0
	}
	return q.lastOpened.Add(gatherTime)
}

func (q *queue) saturated() bool { return q.tripTime > saturatedAt*q.quickest }

func (q *queue) push(l lane, t *trip) {
	if q.waiting[l] = append(q.waiting[l], t); l != keeping {
		q.lastOpened = clock.Now()
	}
}

// pop takes the trip that is due. Reads and writes take turns.
func (q *queue) pop() *trip {
	l := keeping
	if len(q.waiting[keeping]) == 0 {
		if len(q.waiting[q.lastTurn.other()]) > 0 {
			q.lastTurn = q.lastTurn.other()
		}
		l = q.lastTurn
	}
	t := q.waiting[l][0]
	q.waiting[l] = slices.Delete(q.waiting[l], 0, 1)
	return t
}

func (q *queue) noteTrip(took time.Duration) {
	q.tripTime += (took - q.tripTime) / 8
	q.quickest = min(took, cmp.Or(q.quickest+q.quickest/1024, took))
}

// congested reports whether a new read would wait too long.
func (q *queue) congested(timeout time.Duration) bool {
	reads := len(q.waiting[reading])
	ahead := reads + min(reads, len(q.waiting[writing]))
	return reads >= shortQueue && q.tripTime*time.Duration(ahead)/maxTrips > max(longestWait, longestWaitInTimeouts*timeout)
}
