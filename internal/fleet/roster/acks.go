package roster

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

const (
	askAgainEvery = 50 * time.Millisecond
	// awaitLimit is ample for every member to answer or lapse; past it, this instance is not hearing them.
	awaitLimit = 3 * l2.RosterLease
)

// ErrNoAcks means that members neither answered nor lapsed.
var ErrNoAcks = errors.New("other instances did not acknowledge the write")

// RequestAcks reads the roster and publishes messages to it, as l2.Store.RequestAcks does.
type RequestAcks func(ctx context.Context, messages [][]byte, required bool) (l2.Roster, error)

// Acks are the writes for which this instance awaits the members. The zero Acks awaits none.
type Acks struct {
	mu      sync.Mutex
	last    uint64
	waiting map[uint64]*request
}

// request is one message of a write.
type request struct {
	id     uint64
	acked  map[uint64]bool // by member
	signal tasks.Signal
}

// Await repeats a write's messages until every member has applied them or lapsed. Unless required, a
// roster that is missing at first counts as empty.
func (a *Acks) Await(ctx context.Context, ask RequestAcks, notices []*invalidation.Message, required bool) error {
	signal := tasks.NewSignal()
	requests, messages := make([]*request, len(notices)), make([][]byte, len(notices))
	for i, notice := range notices {
		requests[i] = a.open(signal)
		defer a.forget(requests[i])
		notice.Request = requests[i].id
		messages[i] = notice.Encode()
	}
	for giveUp := clock.Now().Add(awaitLimit); clock.Now() < giveUp; required = true {
		members, err := ask(ctx, messages, required)
		if err != nil {
			return err
		}
		for again := clock.Now().Add(askAgainEvery); clock.Now() < again; {
			if members.Young == 0 && a.answered(requests, members.Others) {
				return nil
			}
			if !signal.Wait(ctx, again.Sub(clock.Now())) {
				return ctx.Err()
			}
		}
	}
	return ErrNoAcks
}

// Heard notes a member's acknowledgement.
func (a *Acks) Heard(id, member uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if r := a.waiting[id]; r != nil {
		r.acked[member] = true
		r.signal.Raise()
	}
}

func (a *Acks) open(signal tasks.Signal) *request {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.last++; a.waiting == nil {
		a.waiting = map[uint64]*request{}
	}
	a.waiting[a.last] = &request{a.last, map[uint64]bool{}, signal}
	return a.waiting[a.last]
}

func (a *Acks) forget(r *request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.waiting, r.id)
}

func (a *Acks) answered(requests []*request, members []uint64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return !slices.ContainsFunc(requests, func(r *request) bool {
		return len(r.acked) < len(members) || slices.ContainsFunc(members, func(id uint64) bool { return !r.acked[id] })
	})
}
