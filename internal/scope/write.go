package scope

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/fleet"
)

// Write is what the Updates of one running write share.
type Write struct {
	*fleet.Running
	Stop context.CancelCauseFunc // ends their contexts, as when a lock is lost
	stop context.Context
	turn chan struct{}
}

// JoinOrBegin adds an Update to the write that it is inside, or else begins one.
func JoinOrBegin(ctx context.Context) (w *Write, outermost bool) {
	if w = WriteOf(ctx); w != nil && w.Join() {
		return w, false
	}
	w = &Write{Running: fleet.Begin(), turn: make(chan struct{}, 1)}
	w.stop, w.Stop = context.WithCancelCause(context.Background())
	return w, true
}

// Stopped ends when Stop is called.
func (w *Write) Stopped() context.Context { return w.stop }

// WriteOf returns the write that a call is inside, or nil.
func WriteOf(ctx context.Context) *Write {
	if s := Of(ctx); s != nil {
		return s.Write
	}
	return nil
}

// AfterFailure returns the Scope of ctx, over or not, if its write has failed. A value made there may have been rolled back.
func AfterFailure(ctx context.Context) *Scope {
	if s, _ := ctx.Value(contextKey{}).(*Scope); s != nil && s.Write != nil && s.Write.Failed() {
		return s
	}
	return nil
}

// Update begins the Scope of one Update of a write. Its context also ends with stop, until End.
func Update(caller, stop context.Context, w *Write) (*Scope, context.Context) {
	s, outer := &Scope{Rules: Rules{NoWait: true, Write: w}, turn: w.turn}, Of(caller)
	if outer != nil && outer.Write == w {
		s.turn = outer.turn
	}
	s.begin(outer)
	return s, s.Inside(writeContext{caller, stop, s})
}

// LoadInWrite begins the Scope of a loader call that is for a write alone. Those take turns, since they may
// share a transaction, and the loads inside one take turns within its own.
func LoadInWrite(ctx context.Context, outer *Scope, cache *fleet.Cache, texts []string, patience time.Duration) (s *Scope, end func(), err error) {
	if s, err = Check(outer, Rules{Write: outer.Write}, cache, texts); err != nil {
		return nil, nil, err
	}
	s.turn = make(chan struct{}, 1)
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case outer.turn <- struct{}{}:
		return s, func() {
			s.End()
			<-outer.turn
		}, nil
	case <-waiting.Done():
		s.End()
		return nil, nil, cmp.Or(ctx.Err(), fmt.Errorf("tier: the load of %s waited %v for the other loads of its write, which run one at a time "+
			"(a loader must read with the context that it was given): %w", &s.load, patience, context.DeadlineExceeded))
	}
}

// writeContext is the caller's context, which also ends if the write must stop. Unlike a child it needs
// no cancelling to be freed, so work that outlives the write can go on using it. The price is that a
// Done channel taken during the write does not close for a caller's context that ends after it.
type writeContext struct {
	context.Context
	stop  context.Context
	write *Scope
}

func (c writeContext) Done() <-chan struct{} {
	if c.write.over.Load() && c.stop.Err() == nil {
		return c.Context.Done()
	}
	return c.stop.Done()
}

func (c writeContext) Err() error { return cmp.Or(c.Context.Err(), c.stop.Err()) }
