package fetch

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/internal/tasks"
)

// GetOrLoad's function belongs to its caller, and may use a transaction that ends with the call. So the
// roles are swapped: the read goes on another goroutine, as any miss does, and the caller's goroutine
// waits to be asked for the load. Leases, timeouts and those who share the flight never depend on it.

var (
	// errCallerLeft has those who shared the flight try again, each with its own loader.
	errCallerLeft = errors.New("tier: the caller of GetOrLoad has left")
	errNeverAsked = fmt.Errorf("%w before its load began", errCallerLeft)
)

// ownLoader is the function of one GetOrLoad.
type ownLoader struct {
	load    func(context.Context) (any, error)
	caller  context.Context
	present context.Context // ends with that, a moment later, or when leave is called
	leave   func()
	calls   chan func() // to be made on the caller's goroutine

	awaitRefresh atomic.Pointer[func(context.Context) copies.Answer] // if the read has started one
}

// departure is why the caller has left, or nil. Its function may learn of that before any context does,
// as from a socket's deadline.
func (own *ownLoader) departure() error {
	if deadline, limited := own.caller.Deadline(); own.caller.Err() == nil && limited && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return own.caller.Err()
}

// ReadOrLoad is ReadOne with load in place of the loader.
func (f *Fetcher) ReadOrLoad(ctx context.Context, key copies.Key, load func(context.Context) (any, error)) copies.Answer {
	if c := (caller{ctx: ctx, in: cmp.Or(scope.AfterFailure(ctx), scope.Of(ctx))}); c.in != nil && c.in.Write != nil {
		c.own = &ownLoader{load: load}
		return f.readOne(c, key)
	}
	present, leave := context.WithCancel(ctx)
	defer leave()
	own, answered := &ownLoader{load: load, caller: ctx, present: present, leave: leave, calls: make(chan func())}, make(chan copies.Answer, 1)
	go func() {
		answered <- f.readAndRefresh(caller{ctx: present, own: own, in: scope.Of(ctx), takesEarlyAnswer: true}, key)
	}()
	for {
		select {
		case call := <-own.calls:
			call()
		case answer := <-answered:
			if errors.Is(answer.Err, context.Canceled) {
				answer.Err = cmp.Or(own.departure(), answer.Err)
			}
			return answer
		}
	}
}

// readAndRefresh keeps the caller until a refresh that needs its function has ended.
func (f *Fetcher) readAndRefresh(c caller, key copies.Key) copies.Answer {
	first := f.readOne(c, key)
	await := c.own.awaitRefresh.Load()
	if await == nil || first.Err != nil {
		return first
	}
	refreshed := (*await)(c.ctx)
	switch {
	case c.in != nil: // the loader that it is inside has taken note of what was found
		return first
	case refreshed.Err == nil:
		refreshed.Hit = first.Hit
		return refreshed
	case clock.Now() >= first.Item.ExpiresAt:
		return f.readOne(c, key)
	}
	return first
}

// refreshByCaller is a refresh that a caller waits for, so it does not wait for another instance's.
// A write waits for no refresh at all.
func (f *Fetcher) refreshByCaller(c caller, due []copies.Key) {
	if len(due) == 0 || (c.in != nil && c.in.NoWait) || !f.Tasks.Enter() {
		return
	}
	defer f.Tasks.Leave()
	req := f.newRequest(caller{ctx: c.ctx, own: c.own, in: c.in}, refreshing)
	req.patience = f.WaitFresh
	if led := f.launch(req, due); len(led) > 0 {
		c.own.awaitRefresh.Store(new(led[0].Wait))
	}
}

// loadByCaller also encodes the value on the caller's goroutine, since that may change it on returning.
func (f *Fetcher) loadByCaller(ctx context.Context, own *ownLoader, key copies.Key) ([]loaded, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(own.present, cancel)()

	var results []loaded
	returned := make(chan error, 1)
	call := func() {
		err := errCallerLeft // by runtime.Goexit
		defer func() { returned <- err }()
		defer tasks.Recover("the loader", &err)
		value, failure := own.load(ctx)
		results, err = f.resultOf(key, value, failure)
		if err == nil { // a codec may return bytes of the value
			results[0].encoded.Payload = bytes.Clone(results[0].encoded.Payload)
		}
		if err != nil && own.departure() != nil {
			own.leave()
			err = errCallerLeft
		}
	}
	select {
	case own.calls <- call:
		err := <-returned
		return results, err
	case <-own.present.Done():
		return nil, errNeverAsked
	}
}
