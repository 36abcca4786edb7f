package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/tiercache/tiercache/internal/chance"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/l2"
)

// Running is a write that has not returned: an outermost Update, with those inside it. It holds what they
// have locked (update.go) and touched (touch.go), and invalidates all of that when they end.
type Running struct {
	id      uint64
	locking *semaphore.Weighted // held by the Update that is taking locks

	mu       sync.Mutex
	updates  int  // that have not returned
	returned bool // the outermost has
	failed   bool // one has, and its commit may still land
	locks    []*Lock
	locked   map[Key]bool
	owners   []*tasks.Group // whose Close waits for it

	steps        []step
	keys         map[Key]l2.KeyMark // zero while Redis has no mark on it
	targets      map[nodeTarget]bool
	kept         keptMarks
	stopRenewing func() // nil before the first touch
}

// Begin returns a write with one Update.
func Begin() *Running {
	return &Running{id: chance.Draw.Uint64() | 1, locking: semaphore.NewWeighted(1), updates: 1}
}

// Join adds an Update, unless the write has ended.
func (w *Running) Join() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.updates > 0 {
		w.updates++
	}
	return w.updates > 0
}

// Hold has an owner's Close wait for the write, unless that is past waiting.
func (w *Running) Hold(owner *tasks.Group) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.updates > 0 && !slices.Contains(w.owners, owner) && (owner.Enter() || owner.EnterLate()) {
		w.owners = append(w.owners, owner)
	}
}

// Failed reports whether any of its Updates has.
func (w *Running) Failed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failed
}

// Lock takes those of the keys that the write does not have yet, until it ends.
func (w *Running) Lock(ctx context.Context, n *Node, keys []Key, lost func(error)) error {
	if len(keys) == 0 {
		return nil
	}
	if err := w.locking.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.locking.Release(1)
	// Only the holder of locking changes locked.
	if keys = slices.DeleteFunc(keys, func(key Key) bool { return w.locked[key] }); len(keys) == 0 {
		return nil
	}
	lock, err := n.lock(ctx, keys, lost)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.locks = append(w.locks, lock); w.locked == nil {
		w.locked = make(map[Key]bool, len(keys))
	}
	for _, key := range lock.keys {
		w.locked[Key{key.cache, key.Text}] = true
	}
	return nil
}

// Ending is how one Update has ended.
type Ending struct {
	Outermost bool
	Failed    bool // its write ran, and did not return nil
}

// End is called once for each Update. Its only error is ErrDeferred, for what is strong.
//
// An Update that another goroutine runs with the write's context may outlast the outermost. The locks and marks
// then stay for that one.
func (w *Running) End(ctx context.Context, e Ending) (err error) {
	w.mu.Lock()
	w.updates, w.returned, w.failed = w.updates-1, w.returned || e.Outermost, w.failed || e.Failed
	last, returned, steps, stopRenewing := w.updates == 0, w.returned, slices.Clone(w.steps), w.stopRenewing
	w.mu.Unlock()
	if !returned {
		return nil
	}
	if last && stopRenewing != nil {
		stopRenewing()
	}
	if last {
		defer w.letGo()
	}
	// What was touched goes first, or a freed key could be loaded from a source that still has its old value.
	for _, s := range steps {
		for ch := range w.changesOf(s, last) {
			err = cmp.Or(err, s.node.settle(ctx, s.to, ch))
		}
	}
	if !last {
		return err
	}
	w.endMarks(ctx)
	for _, lock := range w.locks {
		err = cmp.Or(err, lock.unlock(ctx, w.failed))
	}
	return err
}

func (w *Running) letGo() {
	for _, owner := range w.owners {
		owner.Leave()
	}
	for key := range w.keys {
		key.Cache.countStrongMark(key.Text, -1)
	}
}

// settle applies a change that follows a write. One that Redis has yet to take is no error, unless it is strong.
func (n *Node) settle(ctx context.Context, to destination, ch change) error {
	err := n.apply(ctx, to, ch)
	switch {
	case err == nil:
	case !ch.promisesStrong():
		n.deferredLog.Do(func() {
			n.Log.Warn("tier: a write has ended whose invalidation Redis has yet to take; it is sent until Redis does", "error", err)
		})
		return nil
	case !errors.Is(err, ErrDeferred): // there was no room to defer all of it
		return fmt.Errorf("%w: %s", ErrDeferred, err.Error())
	}
	return err
}
