package tasks

import (
	"context"
	"sync"
	"time"
)

// unattended is how long a callback runs before another goroutine watches it, and so how late it may be
// given up on.
const unattended = 10 * time.Millisecond

// Attend runs a user's callback on this goroutine, and then calls then once: with what the callback returned, or
// its panic or Goexit as an error. If ctx or g's Life ends first, then is called at that
// time, on another goroutine. The caller must be a task.
func Attend[T any](ctx context.Context, g *Group, what string, callback func() (T, error), then func(T, error)) {
	a := &attendant[T]{ctx: ctx, group: g, then: then}
	g.count.Add(1) // for then, wherever it runs
	watcher := g.watchers.After(a.watch)
	contain(what, func() (err error) {
		a.value, err = callback()
		return err
	}, func(err error) {
		if a.err = err; watcher.Stop() {
			a.end(a.value, a.err)
		} else {
			close(a.returned())
		}
	})
}

type attendant[T any] struct {
	ctx   context.Context
	group *Group
	then  func(T, error)
	value T
	err   error

	watched sync.Once
	done    chan struct{}
}

func (a *attendant[T]) returned() chan struct{} {
	a.watched.Do(func() { a.done = make(chan struct{}) })
	return a.done
}

func (a *attendant[T]) watch() {
	var none T
	select {
	case <-a.returned():
		a.end(a.value, a.err)
	case <-a.ctx.Done():
		a.end(none, a.ctx.Err())
	case <-a.group.Life.Done():
		a.end(none, ErrClosed)
	}
}

func (a *attendant[T]) end(value T, err error) {
	defer a.group.Leave()
	a.then(value, err)
}
