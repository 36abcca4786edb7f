package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/fleet/outbox"
)

// LateCommit is how long after a failed write its commit may still land. Its driver may have stopped
// waiting, or lost the connection, with COMMIT on its way.
const LateCommit = 5 * time.Second

// Lock is a writer's hold on keys. Keys that are not strong are held in an outage too, but then only
// against this instance's callers.
type Lock struct {
	node         *Node
	lost         func(error)
	stopRenewing func()
	localLocks   []func() // each releases one

	mu   sync.Mutex  // held to change a key's Lock, which the renewals read
	keys []keyChange // in the order in which every instance takes them
}

// lock invalidates keys and holds off their loads and other writers. For strong keys it returns only
// when no instance can serve the old value. It calls lost if Redis turns out not to have a lock.
// Its errors are ctx's, a heldTooLong and ErrUnavailable.
func (n *Node) lock(ctx context.Context, keys []Key, lost func(error)) (_ *Lock, err error) {
	l := &Lock{node: n, lost: lost}
	slices.SortFunc(keys, func(a, b Key) int {
		return cmp.Or(cmp.Compare(a.Cache.Name, b.Cache.Name), cmp.Compare(a.Text, b.Text))
	})
	for _, key := range slices.Compact(keys) {
		release, err := key.lockHere(ctx)
		if err != nil {
			l.releaseLocalLocks()
			return nil, err
		}
		l.keys, l.localLocks = append(l.keys, key.Cache.keyChange(key.Text)), append(l.localLocks, release)
	}

	l.stopRenewing, err = n.destination.lock(ctx, l)
	locking := change{keys: l.keys}
	n.applyHere(locking, receipt{})
	// The roster is read after locking: whoever joins it later finds the lock.
	if notices := locking.toConfirm(receipt{}); err == nil && len(notices) > 0 {
		err = n.destination.confirm(ctx, notices, true)
	}
	if err == nil {
		return l, nil
	}
	if l.abandon(); !errors.As(err, new(heldTooLong)) {
		err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return nil, cmp.Or(ctx.Err(), err)
}

// heldTooLong ends a wait for a lock. The database cannot see that its holder may be waiting for this writer.
type heldTooLong struct{ Key }

func (e heldTooLong) Error() string {
	return fmt.Sprintf("tier: another Update has had %v locked for over %v (LoadTimeout + 3 s). It may be waiting for a row or a key that this "+
		"writer has: call Update before the transaction begins, or give it no keys and Delete inside it", e.Key, e.Cache.LockPatience)
}

func (heldTooLong) Unwrap() error { return context.DeadlineExceeded }

// unlock invalidates the keys again and frees them. After a failed write, what is loaded within LateCommit
// expires then. Its only error is ErrDeferred, for strong keys.
func (l *Lock) unlock(ctx context.Context, failed bool) error {
	defer l.releaseLocalLocks()
	l.stopRenewing()
	for i, key := range l.keys {
		key.cache.Sent.Add(1)
		l.keys[i].Invalidation = key.cache.keyChange(key.Text).Invalidation // the fleet's settings may have changed
		l.keys[i].Lock = key.Lock
		if failed {
			l.keys[i].Lag += LateCommit
		}
	}
	return l.node.settle(ctx, l.node.destination, change{keys: l.keys, unlocks: true})
}

// abandon frees the keys of a write that never ran, without waiting for Redis.
func (l *Lock) abandon() {
	defer l.releaseLocalLocks()
	l.stopRenewing()
	for _, key := range l.keys {
		if key.Lock.Token != "" {
			_ = l.node.Remote.postponeKeys([]outbox.Invalidation{key.Invalidation}, true) // what is owed is never refused
		}
	}
}

func (l *Lock) releaseLocalLocks() {
	for _, release := range l.localLocks {
		release()
	}
}
