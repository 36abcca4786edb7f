package fleet

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

const (
	askAgainEvery = 50 * time.Millisecond
	// confirmLimit is ample for every member to answer or lapse; past it, this instance is not hearing them.
	confirmLimit = 3 * l2.RosterLease
)

var errNoAcks = errors.New("other instances did not acknowledge the write")

// roster is this instance's place among those that may serve strong entries, and the writes for
// which it awaits the others. A place is a shared lock on every key, with a lease: a writer waits
// until each member has acknowledged or lapsed.
type roster struct {
	_     [64]byte
	until atomic.Int64 // the clock.Time at which the place ends; every strong hit reads it
	_     [64]byte

	caches atomic.Int32
	due    Signal              // raised by each echo, so that a deaf instance lapses
	turn   *semaphore.Weighted // keeps a renewal from overtaking a resignation

	mu       sync.Mutex
	last     uint64
	requests map[uint64]*request
}

type request struct {
	acked  map[uint64]bool
	signal Signal
}

func (r *roster) init() {
	r.due, r.turn, r.requests = NewSignal(), semaphore.NewWeighted(1), map[uint64]*request{}
}

// Enrolled reports whether writers wait for this instance at the time now, which must come from the
// real clock.
func (n *Node) Enrolled(now clock.Time) bool { return int64(now) < n.roster.until.Load() }

func (n *Node) keepEnrolled(ctx context.Context) {
	for {
		select {
		case <-n.roster.due:
			n.enrol(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (n *Node) enrol(ctx context.Context) {
	r := &n.roster
	if r.turn.Acquire(ctx, 1) != nil {
		return
	}
	defer r.turn.Release(1)
	if r.caches.Load() == 0 || n.Ledger.Mode() != Healthy {
		return
	}
	sent := clock.Now()
	kept, err := n.Store.Enrol(ctx)
	if err != nil {
		return
	}
	// Redis's word is not enough: a delayed renewal can restore a place that had lapsed.
	if !kept || !n.Enrolled(clock.Now()) {
		r.until.Store(0)
		if n.Sync(ctx) != nil { // for the Clears that did not wait for this instance
			return
		}
		n.Ledger.beginTerm()
	}
	r.until.Store(int64(sent.Add(l2.RosterLease)))
}

func (n *Node) resign(ctx context.Context) {
	r := &n.roster
	if r.turn.Acquire(ctx, 1) != nil {
		return
	}
	defer r.turn.Release(1)
	if r.caches.Load() == 0 {
		r.until.Store(0)
		_ = n.Store.Resign(ctx) // the place lapses anyway
	}
}

func (c *Cache) confirm(ctx context.Context, texts ...string) error {
	return c.node.confirm(ctx, c.message(invalidation.Keys, texts...), true)
}

// confirm repeats a write's message until every member of the roster has applied it or lapsed.
func (n *Node) confirm(ctx context.Context, m *invalidation.Message, rosterRequired bool) error {
	if n.Alone() {
		return nil
	}
	id, req := n.roster.open()
	defer n.roster.forget(id)
	m.Request = id
	message := m.Encode()
	for giveUp := clock.Now().Add(confirmLimit); clock.Now() < giveUp; {
		members, err := n.Store.Summon(ctx, message, rosterRequired)
		if err != nil {
			return err
		}
		for again := clock.Now().Add(askAgainEvery); clock.Now() < again; {
			if members.Young == 0 && n.roster.answered(req, members.Others) {
				return nil
			}
			if !req.signal.Wait(ctx, again.Sub(clock.Now())) {
				return ctx.Err()
			}
		}
		rosterRequired = true // if it vanishes now, its members have not
	}
	return errNoAcks
}

func (n *Node) acknowledge(m *invalidation.Message) {
	if m.Request != 0 && m.Origin != n.id && n.roster.caches.Load() > 0 {
		ack := invalidation.Message{Kind: invalidation.Ack, Origin: n.id, Request: m.Request}
		n.Store.Tell(m.Origin, ack.Encode())
	}
}

func (r *roster) open() (uint64, *request) {
	req := &request{acked: map[uint64]bool{}, signal: NewSignal()}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last++
	r.requests[r.last] = req
	return r.last, req
}

func (r *roster) forget(id uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.requests, id)
}

func (r *roster) heardAck(id, member uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if req := r.requests[id]; req != nil {
		req.acked[member] = true
		req.signal.Raise()
	}
}

func (r *roster) answered(req *request, members []uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(req.acked) >= len(members) && !slices.ContainsFunc(members, func(id uint64) bool { return !req.acked[id] })
}
