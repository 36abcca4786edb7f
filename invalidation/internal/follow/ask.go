package follow

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/retry"
)

const (
	askEvery = 100 * time.Millisecond
	// A subscription is made anew after so many requests without an answer, and given up after inboxLife without use.
	asksPerInbox = 10
	inboxLife    = time.Minute
)

var (
	errAbandoned = errors.New("nobody waits for the answer")
	errReplica   = errors.New("the server is read-only or replicates from another, so it cannot tell which commits it has yet to get: for Sync, follow the primary")
)

// asker is the callers' side of Sync. It has one request under way at a time, and callers share the next.
type asker struct {
	*Config
	name   string
	local  *tray        // this instance's own follower's
	active *atomic.Bool // that one has a term

	called, heard tasks.Signal
	answer        atomic.Pointer[request] // the latest
	stopped       chan struct{}

	mu   sync.Mutex
	next *round

	inbox *inbox // run's alone
}

// round is one request. A caller may join it only until it is first sent: a mark from before the call proves nothing.
type round struct {
	callers int
	waiting atomic.Int64
	done    chan struct{}
	err     error
}

// inbox is a subscription to the answers.
type inbox struct {
	open   atomic.Bool
	cancel context.CancelFunc
	closed chan struct{}
	err    error // why it is closed
}

func newAsker(cfg *Config, local *tray, active *atomic.Bool) *asker {
	a := &asker{
		Config: cfg, name: rand.Text(), local: local, active: active,
		called: tasks.NewSignal(), heard: tasks.NewSignal(), stopped: make(chan struct{}),
	}
	a.answer.Store(&request{})
	return a
}

// Sync implements change.Syncer.
func (a *asker) Sync(ctx context.Context) error {
	if err := a.Rules.Away(); err != nil {
		return err
	}
	r := a.join()
	defer r.waiting.Add(-1)
	select {
	case <-r.done:
		return r.err
	case <-a.stopped:
		return change.ErrStopped
	case <-ctx.Done():
		return fmt.Errorf("waiting for the follower of %s: %w", a.Origin, ctx.Err())
	}
}

func (a *asker) join() *round {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.next == nil {
		a.next = &round{done: make(chan struct{})}
		a.called.Raise()
	}
	a.next.callers++
	a.next.waiting.Add(1)
	return a.next
}

func (a *asker) takeRound() (r *round) {
	a.mu.Lock()
	defer a.mu.Unlock()
	r, a.next = a.next, nil
	return r
}

func (a *asker) run(ctx context.Context) {
	defer close(a.stopped)
	defer a.closeInbox()
	for number := uint64(1); tasks.Await(ctx, a.called) == nil; number++ {
		r, began := a.takeRound(), time.Now()
		if r.err = a.ask(ctx, r, number); r.err == nil {
			r.err = a.Rules.ApplyLogs(ctx)
		}
		if r.err == nil && a.answer.Load().replica {
			r.err = fmt.Errorf("%s: %w", a.Origin, errReplica)
		}
		if ctx.Err() != nil {
			return
		}
		if close(r.done); r.callers > 1 {
			retry.Sleep(ctx, sharedPause-time.Since(began))
		}
	}
}

// ask repeats a request until it is answered, which takes it through a lost message and a takeover.
func (a *asker) ask(ctx context.Context, r *round, number uint64) error {
	for asked := 1; a.answer.Load().number < number; asked++ {
		switch err := a.Rules.Away(); {
		case err != nil:
			return err
		case ctx.Err() != nil || r.waiting.Load() == 0:
			return errAbandoned
		}
		if a.local.put(requests{a.name: {number: number}}); !a.active.Load() && !a.Alone && a.Redis != nil {
			if asked%asksPerInbox == 0 {
				a.closeInbox()
			}
			if err := a.publish(ctx, number); err != nil {
				return err
			}
		}
		a.heard.Wait(ctx, askEvery)
	}
	return nil
}

// publish sends the request, unless the inbox has yet to open. That wakes ask.
func (a *asker) publish(ctx context.Context, number uint64) error {
	if box := a.inbox; box != nil && box.isClosed() {
		if a.closeInbox(); !box.open.Load() {
			return fmt.Errorf("subscribing to the follower's answers: %w", box.err)
		}
	}
	if a.inbox == nil {
		a.openInbox(ctx)
	}
	if !a.inbox.open.Load() {
		return nil
	}
	return a.Redis.Publish(ctx, a.channel(), encodeRequest(a.name, request{number: number})).Err()
}

func (a *asker) answered(r request) {
	for known := a.answer.Load(); known.number < r.number; known = a.answer.Load() {
		if a.answer.CompareAndSwap(known, &r) {
			a.heard.Raise()
		}
	}
}

func (a *asker) openInbox(ctx context.Context) {
	box := &inbox{closed: make(chan struct{})}
	ctx, box.cancel = context.WithCancel(ctx)
	a.inbox = box
	go func() {
		defer close(box.closed)
		box.err = listen(ctx, a.Redis, a.Config.inbox(a.name), inboxLife, func(text string) {
			if _, r, ok := decodeRequest(text); ok {
				a.answered(r)
			} else if !box.open.Swap(true) {
				a.heard.Raise()
			}
		})
	}()
}

func (a *asker) closeInbox() {
	if a.inbox != nil {
		a.inbox.cancel()
		<-a.inbox.closed
		a.inbox = nil
	}
}

func (b *inbox) isClosed() bool {
	select {
	case <-b.closed:
		return true
	default:
		return false
	}
}
