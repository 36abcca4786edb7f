package change

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"
)

// Unattended is a Pacer for callers that come and go. A timer settles what is owed, or else the closing of a
// cache's Client. It is safe for concurrent use.
//
// Its callers let go of a change although a clear is owed, which would end with a process that is killed. So each
// clear leaves the mark of a failed write in Redis, under which whatever is loaded expires within 5 s.
type Unattended struct {
	mu       sync.Mutex
	pacer    Pacer
	disarm   func()            // nil while no timer is set
	markedAt map[int]time.Time // by step
}

// markLife is for how long a mark is relied on.
const markLife = 2 * ClearEvery

var errLeavesMark = errors.New("the write fails, so that its marks stay")

// Apply is Pacer.Apply.
func (u *Unattended) Apply(ctx context.Context, b *Batch) error {
	if b.doubted == nil {
		return b.Apply(ctx)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.mark(ctx, b, !time.Now().Before(u.pacer.monitor.nextClear()))
	err := u.pacer.Apply(ctx, b)
	if from, owes := u.pacer.Owes(); owes {
		u.arm(time.Until(from))
	}
	return err
}

// mark covers what a Pacer may put off: b's doubts, and the keys of the steps after the first. To mark a cache is to
// clear it, so that is done along with a clear, or if its last mark is running out.
func (u *Unattended) mark(ctx context.Context, b *Batch, clearing bool) {
	if u.markedAt == nil {
		u.markedAt = map[int]time.Time{}
	}
	after := false
	for step, doubted := range b.doubted {
		cache, now := b.steps[step], time.Now()
		switch {
		case doubted && (clearing || now.Sub(u.markedAt[step]) >= markLife):
			all := cache.newPending()
			all.addAll()
			if leaveMark(ctx, cache, all) {
				u.markedAt[step] = now
			}
		case !doubted && after && !clearing && b.pending[step] != nil:
			leaveMark(ctx, cache, b.pending[step])
		}
		after = after || doubted
	}
}

// leaveMark skips a cache whose values end with this process or cannot be loaded again, and one that is no tier.Cache.
// A mark that Redis has yet to take is deferred, as any invalidation.
func leaveMark(ctx context.Context, cache target, p pending) (marked bool) {
	traits := cache.traits()
	if traits.Home == nil || traits.Home.Redis == nil || traits.NoLoader {
		return false
	}
	return errors.Is(traits.Home.Update(ctx, func(ctx context.Context) error { return cmp.Or(p.apply(ctx), errLeavesMark) }), errLeavesMark)
}

func (u *Unattended) arm(wait time.Duration) {
	if u.disarm != nil {
		return
	}
	timer := time.AfterFunc(wait, func() { u.settle(context.Background()) })
	forget := u.pacer.monitor.rules.beforeClose(func(ctx context.Context) {
		if ctx.Err() == nil { // else the Client has closed already, and this call holds the lock
			u.settle(ctx)
		}
	})
	u.disarm = func() {
		timer.Stop()
		forget()
	}
}

func (u *Unattended) settle(ctx context.Context) {
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.disarm != nil {
		u.disarm()
		u.disarm = nil
	}
	if u.pacer.owed == nil {
		return
	}
	u.mark(ctx, u.pacer.owed, true)
	if err := u.pacer.owed.Apply(ctx); err != nil && !IsClosed(err) {
		u.arm(ClearEvery)
		return
	}
	u.pacer.owed = nil
	u.pacer.monitor.cleared()
}
