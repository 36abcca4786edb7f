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
	client    redis.UniversalClient
	cluster   *redis.ClusterClient
	history   *history    // nil on a cluster, where no script can reach two keys
	mapped    atomic.Bool // the cluster has a slot map, so finding a master does no I/O
	suspended atomic.Bool
	large     largeTransfers

	single  *pipe    // if there is one master
	masters sync.Map // else, by address

	closing sync.RWMutex
	closed  atomic.Bool
	runners sync.WaitGroup
}

// pipeTo returns the pipe to a key's master. A cluster's slot map must have been loaded.
func (t *transport) pipeTo(key string) *pipe { return t.pipeAt(t.MasterOf(key)) }

// MasterOf is the address of a key's master in a cluster, and otherwise "".
func (t *transport) MasterOf(key string) string {
	if t.cluster == nil || !t.mapped.Load() {
		return ""
	}
	node, err := t.cluster.MasterForKey(context.Background(), key)
	if err != nil {
		return ""
	}
	return node.Options().Addr
}

func (t *transport) pipeAt(master string) *pipe {
	if master == "" {
		return t.single
	}
	p, known := t.masters.Load(master)
	if !known {
		fresh := &pipe{transport: t, master: master}
		fresh.trust.Store(int32(Distrusted)) // it may have taken over from one that had more
		p, _ = t.masters.LoadOrStore(master, fresh)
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

// express runs a call in a round trip of its own, past the queue and the breaker.
func (t *transport) express(ctx context.Context, c *call) error {
	p := t.pipeTo(c.key)
	c.trip = t.newCheck(c)
	p.sendApart(c.trip, p.exchange)
	return await(ctx, []*call{c})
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

// Trust is how far a master is relied on.
type Trust int32

// The degrees of trust.
const (
	Trusted    Trust = iota
	Distrusted       // it takes writes, but what is read from it comes with ErrBehind
	Suspended        // calls fail at once with ErrDown
)

// SetTrust applies to the master at an address, as MasterOf gives it.
func (t *transport) SetTrust(master string, trust Trust) { t.pipeAt(master).trust.Store(int32(trust)) }

// Suspend opens or closes the circuit breaker for every master. While it is open, everything but Beat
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
