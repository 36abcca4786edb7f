package l2

import (
	"cmp"
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/tasks"
)

// A lone caller does its own I/O, which saves two switches of goroutine. Its deadline is the socket's and cannot
// be moved, so whatever may need more patience goes to a runner.

// promptly is how late a caller may learn that its context was cancelled.
const promptly = 100 * time.Millisecond

// takeIdle takes a runner's place. go-redis ends a read at a deadline but not on cancellation, so a caller that
// can be cancelled qualifies only if the timeout is short, or if it has chosen that behaviour for its own commands.
func (p *pipe) takeIdle(ctx context.Context) bool {
	plain, ok := p.cfg.Redis.(*redis.Client)
	if !ok || p.underWay.Load() >= LargeSize || p.suspected.Load() || overdue(ctx) || logsInByCallback(plain.Options()) ||
		(ctx.Done() != nil && p.cfg.Timeout > promptly && !plain.Options().ContextTimeoutEnabled) {
		return false
	}
	others := 0
	if ctx.Done() == nil {
		others = 1 // such as its last fill. That may take a new connection, whose login no deadline must cut short.
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running > others || p.queue.ordinary() > 0 || p.queue.saturated() || p.down() {
		return false
	}
	p.running++
	return true
}

// logsInByCallback is true of a client whose login may ignore a deadline.
func logsInByCallback(o *redis.Options) bool {
	return o.CredentialsProvider != nil || o.CredentialsProviderContext != nil || o.StreamingCredentialsProvider != nil
}

func overdue(ctx context.Context) bool {
	deadline, limited := ctx.Deadline()
	return ctx.Err() != nil || (limited && time.Until(deadline) <= 0)
}

// callHere is sendHere for one call.
func (p *pipe) callHere(caller context.Context, c *call) (over bool) {
	c.trip = &trip{calls: []*call{c}}
	return p.sendHere(caller, c.trip)
}

// sendHere follows takeIdle. Nobody shares the trip, so the caller's deadline may end it. It returns false if the
// time has run out through no fault of Redis's: what the trip carried is then to be queued.
func (p *pipe) sendHere(caller context.Context, t *trip) (over bool) {
	defer p.release()
	t.pipe, t.began = p, clock.Now()
	deadline, hurried := time.Now().Add(p.cfg.Timeout), false
	if own, ok := caller.Deadline(); ok && own.Before(deadline) {
		deadline, hurried = own, true
	}
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	switch err := p.exchange(ctx, t); {
	case err == nil || time.Now().Before(deadline):
		t.err = p.note(err)
	case hurried:
		tasks.Sleep(caller, promptly) // its timer is due, if it has one
		t.err = cmp.Or(caller.Err(), context.DeadlineExceeded)
	case p.lagSince(t.began.Add(p.cfg.Timeout)) > usualLag:
		p.Strain.Starved.Add(1)
		return false
	case p.deadline(t, int(p.underWay.Load())) > clock.Now().Add(usualLag):
		return false
	default:
		t.err = p.note(timeoutError(p.cfg.Timeout))
	}
	return true
}
