package fetch

import (
	"context"
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/tasks"
)

// errQueueing ends claims that are to be made again once there is a permit.
var errQueueing = errors.New("no permit yet")

// loadPermit is leave to call the loader once. The zero loadPermit has yet to be waited for.
type loadPermit struct {
	release  func()
	deadline clock.Time
}

func (p loadPermit) giveBack() {
	if p.release != nil {
		p.release()
	}
}

// permitBeforeClaim waits for a permit if nobody should be kept waiting meanwhile.
func (f *Fetcher[K, V]) permitBeforeClaim(j *job[K, V]) (permit loadPermit, err error) {
	if !j.background && j.queued == 0 {
		return permit, nil
	}
	ctx, left := j.waiting, min(f.LoadTimeout-j.queued, max(j.patience, queuePatience))
	if permit.deadline = clock.Now().Add(left); !j.patient {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, left)
		defer cancel()
	}
	if permit.release, err = f.Limiter.TakeSlot(ctx, j.priority, j.in.Loan()); err == nil && j.background {
		err = f.Limiter.TakeToken(ctx, j.priority)
		permit.deadline = clock.Now().Add(f.LoadTimeout) // nobody was waiting on its time in the queue
	}
	return f.checkPermit(j, permit, err)
}

// permitAfterClaim waits for what is still needed, but returns errQueueing if MaxLoads takes long.
func (f *Fetcher[K, V]) permitAfterClaim(j *job[K, V], permit loadPermit) (_ loadPermit, err error) {
	if permit.release == nil {
		permit = loadPermit{f.Limiter.TrySlot(j.priority), clock.Now().Add(f.LoadTimeout)}
	}
	if permit.release == nil {
		ctx, cancel := context.WithTimeout(j.waiting, f.queuePatience())
		defer cancel()
		if permit.release, err = f.Limiter.TakeSlot(ctx, j.priority, j.in.Loan()); err != nil {
			return permit, errQueueing
		}
	}
	if !j.background && f.Limiter.Paced() {
		ctx, cancel := context.WithTimeout(j.waiting, permit.deadline.Sub(clock.Now()))
		defer cancel()
		err = f.Limiter.TakeToken(ctx, j.priority)
	}
	return f.checkPermit(j, permit, err)
}

func (f *Fetcher[K, V]) queuePatience() time.Duration { return min(queuePatience, f.LoadTimeout/2) }

// queueing returns the same job, but waiting for its permit before its claims.
func (f *Fetcher[K, V]) queueing(j *job[K, V]) *job[K, V] {
	again := *j
	again.queued = f.queuePatience()
	return &again
}

func (f *Fetcher[K, V]) checkPermit(j *job[K, V], permit loadPermit, err error) (loadPermit, error) {
	switch {
	case j.contextErr != nil:
		err = j.contextErr
	case j.waiting.Err() != nil:
		err = tasks.ErrClosed
	case err != nil:
		f.Counts.Shed.Add(1)
	default:
		return permit, nil
	}
	permit.giveBack()
	return loadPermit{}, err
}
