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

// MostLocks is how many keys one write may lock.
const MostLocks = 1000

// Running is a write that has not returned: an outermost Update, with those inside it. It holds what they
// have locked (lock.go) and touched (touch.go), and invalidates all of that when they end.
type Running struct {
	id      uint64
	locking *semaphore.Weighted // held by the Update that is taking locks

	mu       sync.Mutex
	updates  int  // that have not returned
	returned bool // the outermost has
	failed   bool // one has, and its commit may still land
	locks    []*Lock
	locked   map[Key]l2.Token // empty for one that is locked only on this instance
	owners   []*tasks.Group   // whose Close waits for it

	steps        []step
	keys         map[Key]l2.KeyMark // zero while Redis has no mark on it
	targets      map[nodeTarget]bool
	kept         keptMarks
	stopRenewing func(context.Context) // nil before the first touch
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

// Hold has an owner's Close wait for the write. One that is closing refuses, unless the write is under way.
func (w *Running) Hold(owner *tasks.Group, underWay bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if slices.Contains(w.owners, owner) {
		return true
	}
	held := w.updates > 0 && (owner.Enter() || (underWay && owner.EnterLate()))
	if held {
		w.owners = append(w.owners, owner)
	}
	return held
}

// Fail notes that an Update's write has not returned nil.
func (w *Running) Fail() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failed = true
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
	if keys = slices.DeleteFunc(keys, w.hasLocked); len(keys) == 0 {
		return nil
	}
	if len(w.locked)+len(keys) > MostLocks {
		return fmt.Errorf("tier: the Updates of one write have named more than %d keys, which stay locked until it returns: Delete them in place of that", MostLocks)
	}
	lock, err := n.lock(ctx, keys, lost)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.locks = append(w.locks, lock); w.locked == nil {
		w.locked = make(map[Key]l2.Token, len(keys))
	}
	for _, key := range lock.keys {
		w.locked[Key{key.cache, key.Text}] = key.Lock.Token
	}
	return nil
}

func (w *Running) hasLocked(key Key) bool {
	_, locked := w.locked[key]
	return locked
}

// End is called once for each Update. Its only error is ErrDeferred, for what is strong.
//
// An Update that another goroutine runs with the write's context may outlast the outermost. The locks and marks
// then stay for that one.
func (w *Running) End(ctx context.Context, outermost bool) (err error) {
	w.mu.Lock()
	if w.updates, w.returned = w.updates-1, w.returned || outermost; !w.returned {
		w.mu.Unlock()
		return nil
	}
	last, steps, stopRenewing := w.updates == 0, slices.Clone(w.steps), w.stopRenewing
	w.mu.Unlock()
	if last && stopRenewing != nil {
		stopRenewing(ctx)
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
	w.mu.Lock()
	defer w.mu.Unlock()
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
	case !n.promisesStrong(ch) && ctx.Err() != nil: // only its caller has left
		return nil
	case !n.promisesStrong(ch):
		n.deferredLog.Do(func() {
			n.Log.Warn("tier: a write has ended whose invalidation Redis has yet to take; it is sent until Redis does", "error", err)
		})
		return nil
	case !errors.Is(err, ErrDeferred): // there was no room to defer all of it
		return fmt.Errorf("%w: %s", ErrDeferred, err.Error())
	}
	return err
}
