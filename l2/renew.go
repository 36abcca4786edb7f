package l2

import (
	"context"
	"slices"
	"sync"
	"time"
)

// renewEvery is how often a holder renews. A lease or lock lapses 2 s after its last renewal.
const renewEvery = 500 * time.Millisecond

// KeepAlive renews the leases until stop is called. One that is lost shows when it is released.
func (s *Store) KeepAlive(leases ...Lease) (stop func()) {
	r := &renewer{renew: func(ctx context.Context) {
		_, _ = s.Renew(ctx, leases...) // the next tick tries again
	}}
	r.first = s.firstRenewals.After(r.run)
	return r.stop
}

// Renew extends the leases or locks, and reports whether any is known to be lost.
func (s *Store) Renew(ctx context.Context, leases ...Lease) (lost bool, err error) {
	calls := make([]*call, len(leases))
	for i, l := range leases {
		calls[i] = renewScript.call([]string{l.Key}, string(l.Token), l.since, l.lag.Microseconds())
	}
	err = s.do(ctx, calls...)
	return slices.ContainsFunc(calls, func(c *call) bool { return c.failure == nil && c.reply().int(0) == 0 }), err
}

// Renewing calls renew every renewEvery, with a context that is Keeping, until stop is called.
func Renewing(renew func(context.Context)) (stop func()) {
	r := &renewer{renew: renew}
	r.first = time.AfterFunc(renewEvery, r.run)
	return r.stop
}

// renewer makes nothing more before the first renewal, since most holders are done by then.
type renewer struct {
	renew func(context.Context)
	first interface{ Stop() bool }

	begin  sync.Once
	ctx    context.Context
	cancel context.CancelFunc
	done   chan struct{}
}

func (r *renewer) prepare() {
	r.ctx, r.cancel = context.WithCancel(Keeping(context.Background()))
	r.done = make(chan struct{})
}

func (r *renewer) run() {
	r.begin.Do(r.prepare)
	defer close(r.done)
	ticker := time.NewTicker(renewEvery)
	defer ticker.Stop()
	for r.ctx.Err() == nil {
		r.renew(r.ctx)
		select {
		case <-ticker.C:
		case <-r.ctx.Done():
		}
	}
}

func (r *renewer) stop() {
	if !r.first.Stop() {
		r.begin.Do(r.prepare)
		r.cancel()
		<-r.done
	}
}
