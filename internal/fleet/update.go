package fleet

import (
	"cmp"
	"context"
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

// Lock invalidates keys and holds off their loads and other writers. For strong keys it returns only
// when no instance can serve the old value. It calls lost if Redis turns out not to have a lock.
// Its errors are ctx's and ErrUnavailable.
func (n *Node) Lock(ctx context.Context, keys []Key, lost func(error)) (_ *Lock, err error) {
	l := &Lock{node: n, lost: lost}
	slices.SortFunc(keys, func(a, b Key) int {
		return cmp.Or(cmp.Compare(a.Cache.Name, b.Cache.Name), cmp.Compare(a.Text, b.Text))
	})
	for _, key := range slices.Compact(keys) {
		release, err := key.Cache.localLocks.enter(ctx, key.Text, wholeLock)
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
	if err != nil {
		l.abandon()
		return nil, cmp.Or(ctx.Err(), fmt.Errorf("%w: %w", ErrUnavailable, err))
	}
	return l, nil
}

// Delete invalidates the keys of a Lock that has ended. Its only error is ErrDeferred.
func (l *Lock) Delete(ctx context.Context) error {
	var keys []keyChange
	for _, key := range l.keys {
		if !key.cache.NoLoader { // whatever it has by now was Set since
			keys = append(keys, key.cache.keyChange(key.Text))
		}
	}
	return l.node.apply(ctx, l.node.destination, change{keys: keys})
}

// Unlock invalidates the keys again and frees them. Unless the write is known to have committed, what
// is loaded within LateCommit expires then. Its only error is ErrDeferred.
func (l *Lock) Unlock(ctx context.Context, committed bool) error {
	defer l.releaseLocalLocks()
	l.stopRenewing()
	for i, key := range l.keys {
		key.cache.Sent.Add(1)
		l.keys[i].Invalidation = key.cache.keyChange(key.Text).Invalidation // the fleet's settings may have changed
		l.keys[i].Lock = key.Lock
		if !committed {
			l.keys[i].Lag += LateCommit
		}
	}
	return l.node.apply(ctx, l.node.destination, change{keys: l.keys, unlocks: true})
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
