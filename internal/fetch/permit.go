package fetch

import (
	"context"
	"errors"
	"time"

	"github.com/tiercache/tiercache/internal/admit"
	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/tasks"
)

// errQueueing ends leases that are to be asked for again once there is a permit.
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

// permitBeforeLease waits for a permit if nobody should be kept waiting meanwhile, and it has none.
func (f *Fetcher) permitBeforeLease(req *request, permit loadPermit) (_ loadPermit, err error) {
	if permit.release != nil || (!req.background() && req.queued == 0) {
		return permit, nil
	}
	ctx, left := req.waiting, min(f.LoadTimeout-req.queued, max(req.patience, queuePatience))
	permit.deadline = clock.Now().Add(left)
	if req.priority != admit.Idle && !req.paced {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, left)
		defer cancel()
	}
	permit.release, err = f.Limiter.TakeSlot(ctx, req.priority, req.in.Loan())
	if err == nil && req.background() {
		err = f.Limiter.TakeToken(ctx, req.priority)
		permit.deadline = clock.Now().Add(f.LoadTimeout) // nobody was waiting on its time in the queue
	}
	return f.checkPermit(req, permit, err)
}

// permitAfterLease waits for what is still needed, but returns errQueueing if MaxLoads takes long.
func (f *Fetcher) permitAfterLease(req *request, permit loadPermit) (_ loadPermit, err error) {
	if permit.release == nil {
		permit = loadPermit{f.Limiter.TrySlot(req.priority), clock.Now().Add(f.LoadTimeout)}
	}
	if permit.release == nil {
		ctx, cancel := context.WithTimeout(req.waiting, f.queuePatience())
		defer cancel()
		if permit.release, err = f.Limiter.TakeSlot(ctx, req.priority, req.in.Loan()); err != nil {
			return permit, errQueueing
		}
	}
	if !req.background() && f.Limiter.Paced() {
		ctx, cancel := context.WithTimeout(req.waiting, permit.deadline.Sub(clock.Now()))
		defer cancel()
		err = f.Limiter.TakeToken(ctx, req.priority)
	}
	return f.checkPermit(req, permit, err)
}

func (f *Fetcher) queuePatience() time.Duration { return min(queuePatience, f.LoadTimeout/2) }

// queueing returns the same request, but waiting for its permit before its leases.
func (f *Fetcher) queueing(req *request) *request {
	again := *req
	again.queued = f.queuePatience()
	return &again
}

func (f *Fetcher) checkPermit(req *request, permit loadPermit, err error) (loadPermit, error) {
	switch {
	case req.contextErr != nil:
		err = req.contextErr
	case req.waiting.Err() != nil:
		err = tasks.ErrClosed
	case err != nil:
		f.Counts.Shed.Add(1)
	default:
		return permit, nil
	}
	permit.giveBack()
	return loadPermit{}, err
}
