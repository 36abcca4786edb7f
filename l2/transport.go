package l2

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/semaphore"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/tasks"
)

// ErrDown means that nothing was sent, because Redis is known to be away.
var ErrDown = errors.New("the circuit breaker is open")

// transport gives each master a pipe of its own, so that one that hangs holds up no other's keys.
type transport struct {
	cfg       Config
	channel   string
	cluster   *redis.ClusterClient
	punctual  bool         // see isPunctual
	members   atomic.Int64 // as last counted
	mapped    atomic.Bool  // the cluster has a slot map, so finding a master does no I/O
	suspended atomic.Bool

	Strain         Strain
	congestedPipes atomic.Int32

	// These are for all masters, since they share this process and its link.
	dialTimeout    time.Duration
	login, lag     atomic.Int64         // time.Durations, as last measured
	underWay       atomic.Int64         // the size of the trips
	oldestBulk     atomic.Pointer[bulk] // of those that are moving
	largeTurns     *semaphore.Weighted
	largeElsewhere atomic.Bool

	single  *pipe    // if there is one master
	masters sync.Map // else, by address

	life    context.Context // ends when Close begins
	endLife context.CancelFunc
	closing sync.RWMutex
	closed  atomic.Bool
	runners sync.WaitGroup
}

// pipeTo returns the pipe to a key's master. Until a Cluster's slot map has been read, that is the client's own routing.
func (t *transport) pipeTo(key string) *pipe {
	node := t.nodeOf(key)
	if node == nil {
		return t.single
	}
	p := t.pipeAt(node.Options().Addr)
	if p.server.Load() != node { // go-redis replaces the client of a node that had left
		p.server.Store(node)
	}
	return p
}

func (t *transport) nodeOf(key string) *redis.Client {
	if !t.mapped.Load() {
		return nil
	}
	node, _ := t.cluster.MasterForKey(context.Background(), key) // nil if no master has the slot
	return node
}

// MasterOf is the address of a key's master in a cluster, and otherwise "".
func (t *transport) MasterOf(key string) string {
	if node := t.nodeOf(key); node != nil {
		return node.Options().Addr
	}
	return ""
}

func (t *transport) pipeAt(master string) *pipe {
	if master == "" {
		return t.single
	}
	p, known := t.masters.Load(master)
	if !known {
		p, _ = t.masters.LoadOrStore(master, &pipe{transport: t, master: master})
	}
	return p.(*pipe)
}

// do runs the calls, gives each its failure, and returns the first. They are sent even if ctx has ended.
func (t *transport) do(ctx context.Context, calls ...*call) error {
	lone := len(calls) == 1 && calls[0].size < LargeSize && !calls[0].once
	if !lone || !t.single.takeIdle(ctx) || !t.single.callHere(ctx, calls[0]) {
		t.enqueue(ctx, calls)
	}
	return await(ctx, calls)
}

// enqueue hands each pipe its calls at once, so that they share a round trip.
func (t *transport) enqueue(ctx context.Context, calls []*call) {
	if len(calls) == 0 {
		return
	}
	byPipe := make(map[*pipe][]*call, 1)
	for _, c := range calls {
		if p := t.pipeTo(c.key); c.size < LargeSize {
			byPipe[p] = append(byPipe[p], c)
		} else {
			p.sendLarge(c)
		}
	}
	for p, calls := range byPipe {
		p.add(ctx, calls)
	}
}

func await(ctx context.Context, calls []*call) (first error) {
	for _, c := range calls {
		if c.failure = c.trip.wait(ctx); c.failure == nil {
			c.failure = c.Err()
		}
		if first == nil {
			first = c.failure
		}
	}
	return first
}

// spawn starts a goroutine that close waits for, unless it is too late.
func (t *transport) spawn(f func()) bool {
	t.closing.RLock()
	defer t.closing.RUnlock()
	if !t.closed.Load() {
		t.runners.Go(f)
	}
	return !t.closed.Load()
}

func (t *transport) pipes(yield func(*pipe) bool) {
	if yield(t.single) {
		t.masters.Range(func(_, p any) bool { return yield(p.(*pipe)) })
	}
}

// LastAnswerAbout is when a key's master last answered a round trip.
func (t *transport) LastAnswerAbout(key string) clock.Time {
	return clock.Time(t.pipeTo(key).answered.Load())
}

// Close waits for the round trips under way until ctx ends. It leaves the Redis client open.
func (t *transport) Close(ctx context.Context) {
	t.closing.Lock()
	t.closed.Store(true)
	t.closing.Unlock()
	t.endLife()
	for p := range t.pipes {
		p.dismissParked()
	}
	done := make(chan struct{})
	go func() {
		t.runners.Wait()
		close(done)
	}()
	_ = tasks.Await(ctx, done)
}

// SetDown opens or closes the circuit breaker of the master at an address, as MasterOf gives it.
func (t *transport) SetDown(master string, down bool) { t.pipeAt(master).away.Store(down) }

// Suspend opens or closes the circuit breaker for every master. While it is open, everything but a Check
// fails at once with ErrDown.
func (t *transport) Suspend(down bool) { t.suspended.Store(down) }

// Reaches reports whether a call for the key would be sent.
func (t *transport) Reaches(key string) bool { return !t.suspended.Load() && !t.pipeTo(key).down() }

// Congested reports whether a read of some key would wait too long for its turn.
func (t *transport) Congested() bool { return t.congestedPipes.Load() > 0 }

// Admit refuses a read of a key that would.
func (t *transport) Admit(key string) error {
	if !t.pipeTo(key).congested.Load() {
		return nil
	}
	t.Strain.Refused.Add(1)
	return ErrBacklog
}
