package tasks

import (
	"fmt"
	"runtime/debug"
)

// Guard runs a user's callback as a task, and turns its panic or Goexit into an error. The caller
// must be a task.
func (g *Group) Guard(what string, callback func() error) <-chan error {
	result := make(chan error, 1)
	g.Go(func() { contain(what, callback, func(err error) { result <- err }) })
	return result
}

// contain runs a callback, and then ended, however the callback ends.
func contain(what string, callback func() error, ended func(error)) {
	var err error
	returned := false
	defer func() {
		if !returned && err == nil {
			err = fmt.Errorf("tier: %s called runtime.Goexit", what)
		}
		ended(err)
	}()
	defer Recover(what, &err)
	err, returned = callback(), true
}

// Recover is to be deferred. It turns a callback's panic into an error.
func Recover(what string, err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("tier: %s panicked: %v\n%s", what, p, debug.Stack())
	}
}
