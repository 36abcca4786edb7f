package l2

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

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
	members   atomic.Int64 // as last counted
	mapped    atomic.Bool  // the cluster has a slot map, so finding a master does no I/O
	suspended atomic.Bool
	large     largeTransfers

	single  *pipe    // if there is one master
	masters sync.Map // else, by address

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
	if s := p.server.Load(); s == nil || s.original != node { // go-redis replaces the client of a node that had left
		p.server.Store(t.serverOf(node))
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
	if len(calls) == 1 && calls[0].size < LargeSize && t.single.takeIdle(ctx) {
		calls[0].trip = &trip{calls: calls}
		t.single.sendHere(ctx, calls[0].trip)
	} else {
		t.enqueue(calls)
	}
	return await(ctx, calls)
}

// enqueue hands each pipe its calls at once, so that they share a round trip.
func (t *transport) enqueue(calls []*call) {
	byPipe := make(map[*pipe][]*call, 1)
	for _, c := range calls {
		if p := t.pipeTo(c.key); c.size < LargeSize {
			byPipe[p] = append(byPipe[p], c)
		} else {
			p.sendLarge(c)
		}
	}
	for p, calls := range byPipe {
		p.add(calls)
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

// Timeout is how long a round trip may take that carries a value of this size.
func (t *transport) Timeout(size int) time.Duration {
	if size < LargeSize {
		return t.cfg.Timeout
	}
	return t.cfg.Timeout + time.Duration(size)*timePerByte
}
