package fetch

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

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
type ownLoader[V any] struct {
	load    func(context.Context) (V, error)
	present context.Context // ends when the caller leaves
	calls   chan func()     // to be made on the caller's goroutine

	awaitRefresh atomic.Pointer[func(context.Context) copies.Answer[V]] // if the read has started one
}

// ReadOrLoad is ReadOne with load in place of the loader.
func (f *Fetcher[K, V]) ReadOrLoad(ctx context.Context, key K, load func(context.Context) (V, error)) copies.Answer[V] {
	in := scope.Of(ctx)
	if it, now := f.Table.Copy(key), clock.Now(); in == nil && it != nil && now < f.Table.DueAt(it, 0) {
		if answer, hit := f.Table.Serve(key); hit {
			return answer
		}
	}
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	own, answered := &ownLoader[V]{load: load, present: ctx, calls: make(chan func())}, make(chan copies.Answer[V], 1)
	go func(key K) {
		answered <- f.readAndRefresh(caller[V]{ctx: ctx, own: own, in: in}, key)
	}(f.Table.Keys.Own(key))
	for {
		select {
		case call := <-own.calls:
			call()
		case answer := <-answered:
			return answer
		}
	}
}

// readAndRefresh keeps the caller until a refresh that needs its function has ended.
func (f *Fetcher[K, V]) readAndRefresh(c caller[V], key K) copies.Answer[V] {
	found := f.readOne(c, key)
	await := c.own.awaitRefresh.Load()
	if await == nil || found.Err != nil {
		return found
	}
	refreshed := (*await)(c.ctx)
	switch {
	case c.in != nil: // the loader that it is inside has taken note of what was found
		return found
	case refreshed.Err == nil:
		refreshed.Hit = found.Hit
		return refreshed
	case clock.Now() >= found.Item.ExpiresAt:
		return f.readOne(c, key)
	}
	return found
}

// refreshByCaller is a refresh that a caller waits for, so it does not wait for another instance's.
// A write waits for no refresh at all.
func (f *Fetcher[K, V]) refreshByCaller(c caller[V], keys []K) {
	if len(keys) == 0 || (c.in != nil && c.in.Impatient) || !f.Tasks.Enter() {
		return
	}
	defer f.Tasks.Leave()
	j := f.newJob(caller[V]{ctx: c.ctx, own: c.own, in: c.in}, &refreshing)
	j.patience = f.WaitFresh
	if led, _ := f.launch(j, keys); len(led) > 0 { // the key has been read, so it is not bad
		c.own.awaitRefresh.Store(new(led[0].Wait))
	}
}

// loadByCaller also encodes the value on the caller's goroutine, since that may change it on returning.
func (f *Fetcher[K, V]) loadByCaller(ctx context.Context, own *ownLoader[V], a *attempt[K, V]) ([]Loaded[K, V], error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(own.present, cancel)()

	var results []Loaded[K, V]
	returned := make(chan error, 1)
	call := func() {
		err := errCallerLeft // by runtime.Goexit
		defer func() { returned <- err }()
		defer tasks.Recover("the loader", &err)
		value, failure := own.load(ctx)
		if results, err = f.resultOf(a, value, failure); err != nil && own.present.Err() != nil {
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
