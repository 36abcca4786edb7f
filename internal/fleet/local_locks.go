package fleet

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// localLocks queue this instance's writers of each key, so that one at a time asks Redis. Without Redis
// that is the lock, and loads queue there too.
type localLocks struct {
	mu    sync.Mutex
	byKey map[string]*localLock

	standIns atomic.Int32 // how many are held in place of a lock in Redis
}

type localLock struct {
	queue *semaphore.Weighted // first come, first served
	users int
}

// wholeLock is what a writer takes of a local lock. A load takes 1, so loads do not wait for each other.
const wholeLock = 1 << 30

func (all *localLocks) inUse(text string) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byKey[text] != nil
}

// standIn notes, until end, that a writer has a local lock and no lock in Redis.
func (all *localLocks) standIn() (end func()) {
	all.standIns.Add(1)
	return func() { all.standIns.Add(-1) }
}

// mayStandIn reports whether the key may be locked without Redis knowing.
func (all *localLocks) mayStandIn(text string) bool {
	return all.standIns.Load() > 0 && all.inUse(text)
}

func (all *localLocks) enter(ctx context.Context, text string, share int64) (release func(), err error) {
	g := all.count(text, 1)
	if err := g.queue.Acquire(ctx, share); err != nil {
		all.count(text, -1)
		return nil, err
	}
	return func() {
		g.queue.Release(share)
		all.count(text, -1)
	}, nil
}

// count keeps a local lock for as long as it has users.
func (all *localLocks) count(text string, users int) *localLock {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byKey == nil {
		all.byKey = map[string]*localLock{}
	}
	g := all.byKey[text]
	if g == nil {
		g = &localLock{queue: semaphore.NewWeighted(wholeLock)}
		all.byKey[text] = g
	}
	if g.users += users; g.users == 0 {
		delete(all.byKey, text)
	}
	return g
}

// Locked reports whether an Update of this instance has the key, or is waiting for it.
func (c *Cache) Locked(text string) bool { return c.localLocks.inUse(text) }

// AwaitWriters takes a place among this instance's writers of a key. Later ones wait until release.
func (c *Cache) AwaitWriters(ctx context.Context, text string) (release func(), err error) {
	return c.localLocks.enter(ctx, text, 1)
}
