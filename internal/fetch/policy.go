package fetch

import (
	"cmp"
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/admit"
	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/l2"
)

// policy is what a value is wanted for.
type policy struct {
	kind     copies.Kind
	priority admit.Priority
	// background work has something to serve meanwhile. It must end with a fresh value, takes its
	// permit before its claims so that no caller waits behind its queue, and stops waiting at Close.
	background bool
	patient    bool      // it waits for a permit as long as its caller likes, and leaves busy keys alone
	needsRedis bool      // it fails without
	looksOnly  bool      // what is not stored is not found
	onFailure  l2.Action // what a failed load does with its lease
}

var (
	reading    = policy{kind: copies.Read, priority: admit.Urgent, onFailure: l2.Release}
	looking    = policy{kind: copies.Look, looksOnly: true}
	refreshing = policy{kind: copies.Refresh, priority: admit.Background, background: true, onFailure: l2.Rest}
	verifying  = policy{kind: copies.Detached, priority: admit.Idle, background: true, patient: true}
	warmingL1  = policy{kind: copies.Refresh, priority: admit.Idle, background: true, patient: true}
	warmingL2  = policy{kind: copies.Detached, priority: admit.Idle, background: true, patient: true, needsRedis: true, onFailure: l2.Release}
)

// caller is who asks.
type caller[V any] struct {
	ctx context.Context // of no use to a job after detach
	own *ownLoader[V]   // nil unless it has brought one

	in        *scope.Scope // the load or write that it is inside, if any
	strict    bool         // it takes no copy that Redis has not confirmed
	private   bool         // it joins no flight
	impatient bool         // it waits for no other load, and no writer
}

// job is what attempts that travel together have in common.
type job[K comparable, V any] struct {
	*policy
	backend backend[K, V]
	caller[V]
	lead     time.Duration // in the background, a value this close to stale will not do
	patience time.Duration // how long it waits for another's load or lock
	queued   time.Duration // how long it has waited for a permit with its claims, and so now waits without

	waiting    context.Context // ends its waits, but not a load that has begun
	values     context.Context // that the loader may see
	contextErr error           // from LoadContext; it fails the load
}

func (f *Fetcher[K, V]) newJob(c caller[V], p *policy) *job[K, V] {
	if f.Fleet.NoLoader && c.own == nil {
		p = &looking
	}
	j := &job[K, V]{policy: p, backend: f.backend, caller: c, patience: f.LoadTimeout + takeoverTime, waiting: f.Tasks.Life}
	if p.background {
		j.waiting = f.Tasks.Open
	}
	return j
}

func (f *Fetcher[K, V]) newAttempt(j *job[K, V], key K) (*attempt[K, V], error) {
	a := new(attempt[K, V])
	key, text, err := f.Own(key)
	switch a.Key, a.Text, a.Kind = key, text, j.kind; {
	case j.in.Locks(fleet.Key{Cache: f.Fleet, Text: text}):
		a.Kind, a.locked = copies.Detached, true
	case j.strict, j.private, j.impatient:
		a.Kind = copies.Private
	}
	return a, err
}

// detach readies a job to go on without its caller. A panic in LoadContext must not escape, since other
// callers may be waiting for the job's flights.
func (f *Fetcher[K, V]) detach(j *job[K, V]) {
	if j.values != nil {
		return
	}
	defer tasks.Recover("LoadContext", &j.contextErr)
	if j.values = context.Background(); f.LoadContext != nil {
		j.values = context.WithoutCancel(cmp.Or(f.LoadContext(j.ctx), j.values))
	}
}

// by returns the same job with another backend.
func (j job[K, V]) by(b backend[K, V]) *job[K, V] {
	j.backend = b
	return &j
}

// accepts reports whether an item will do.
func (f *Fetcher[K, V]) accepts(j *job[K, V], it *copies.Item[V], now clock.Time) bool {
	return now < it.ExpiresAt && (!j.background || now < f.Table.DueAt(it, j.lead))
}
