package fleet

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/l2"
)

const (
	beatEvery  = 500 * time.Millisecond
	probeEvery = 100 * time.Millisecond // after a second failure, and while Redis keeps losing data
)

// pulse repeats a check of a server: regularly, and at once for whoever waits for its result.
type pulse struct {
	kick tasks.Signal
	next atomic.Pointer[round]
}

// round is one check.
type round struct {
	done chan struct{}
	err  error
}

func newRound() *round { return &round{done: make(chan struct{})} }

func (r *round) end(err error) {
	r.err = err
	close(r.done)
}

func (r *round) await(ctx context.Context) error {
	if err := tasks.Await(ctx, r.done); err != nil {
		return err
	}
	return r.err
}

func newPulse() *pulse {
	p := &pulse{kick: tasks.NewSignal()}
	p.next.Store(newRound())
	return p
}

// await returns the result of a check that begins after the call.
func (p *pulse) await(ctx context.Context) error {
	next := p.next.Load()
	p.kick.Raise()
	return next.await(ctx)
}

func (p *pulse) run(ctx context.Context, check func(context.Context) error) {
	for failures := 0; ctx.Err() == nil; {
		this := p.next.Swap(newRound())
		if this.end(check(ctx)); this.err == nil {
			failures = 0
			p.kick.Wait(ctx, beatEvery)
		} else if failures++; failures > 1 {
			tasks.Sleep(ctx, probeEvery)
		}
	}
	p.end()
}

// end fails whoever waits for a check, now or later.
func (p *pulse) end() { p.next.Load().end(l2.ErrDown) }
