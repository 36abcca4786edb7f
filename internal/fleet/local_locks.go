package fleet

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/tasks"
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
	turn  atomic.Int64 // a clock.Time: when the key last changed hands, here or in Redis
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
	return all.hold(text, g, share), nil
}

func (all *localLocks) hold(text string, g *localLock, share int64) (release func()) {
	g.turn.Store(int64(clock.Now()))
	return func() {
		g.queue.Release(share)
		all.count(text, -1)
	}
}

// noteTurn is for the holder of a local lock, who has seen the lock in Redis change hands.
func (all *localLocks) noteTurn(text string) { all.count(text, 0).turn.Store(int64(clock.Now())) }

// lockHere takes the key's local lock, and waits for no one holder longer than LockPatience.
func (k Key) lockHere(ctx context.Context) (release func(), err error) {
	all := &k.Cache.localLocks
	g := all.count(k.Text, 1)
	if g.queue.TryAcquire(wholeLock) {
		return all.hold(k.Text, g, wholeLock), nil
	}
	defer all.count(k.Text, -1)
	waiting, giveUp := context.WithCancel(ctx)
	defer giveUp()
	go func() {
		defer giveUp()
		for left := k.Cache.LockPatience; left > 0 && tasks.Sleep(waiting, left); {
			left = clock.Time(g.turn.Load()).Add(k.Cache.LockPatience).Sub(clock.Now())
		}
	}()
	if release, err = all.enter(waiting, k.Text, wholeLock); err != nil {
		err = cmp.Or(ctx.Err(), error(heldTooLong{k}))
	}
	return release, err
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
