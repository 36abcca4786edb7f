package l2

import (
	"cmp"
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/tasks"
)

// promptly is how late a caller may learn that its context was cancelled.
const promptly = 100 * time.Millisecond

// server is the ways to reach one Redis server: copies of its client that share the pool and hooks. They honour
// a context's deadline, and free the connection of an abandoned round trip soon.
type server struct {
	original     redis.UniversalClient
	usual, large redis.UniversalClient
}

func (t *transport) serverOf(c *redis.Client) *server {
	own := func(timeout time.Duration) *redis.Client {
		own := c.WithTimeout(timeout + time.Second)
		own.Options().ContextTimeoutEnabled = true
		if t.cluster != nil { // whose nodes leave retries to the client that is being passed over
			own.Options().MaxRetries = max(own.Options().MaxRetries, 1)
		}
		return own
	}
	return &server{c, own(t.cfg.Timeout), own(t.Timeout(maxEntry))}
}

func (p *pipe) clientFor(t *trip) redis.UniversalClient {
	if t.large > 0 {
		return p.server.Load().large
	}
	return p.server.Load().usual
}

// takeIdle lets a lone caller do its own I/O, which saves two switches of goroutine. go-redis ends a
// read at a deadline but not on cancellation, so a caller that can be cancelled qualifies only if the
// timeout is short, or if it has chosen that behaviour for its own commands.
func (p *pipe) takeIdle(ctx context.Context) bool {
	plain, ok := p.cfg.Redis.(*redis.Client)
	if !ok || p.large.busy() || overdue(ctx) || plain.Options().CredentialsProvider != nil || // which no deadline ends
		(ctx.Done() != nil && p.cfg.Timeout > promptly && !plain.Options().ContextTimeoutEnabled) {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running > 0 || p.down() {
		return false
	}
	p.running++
	return true
}

func overdue(ctx context.Context) bool {
	deadline, limited := ctx.Deadline()
	return ctx.Err() != nil || (limited && time.Until(deadline) <= 0)
}

// sendHere follows takeIdle. Nobody shares the trip, so the caller's deadline may end it.
func (p *pipe) sendHere(caller context.Context, t *trip) {
	defer p.release()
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
	default:
		t.err = p.note(timeoutError(p.cfg.Timeout))
	}
}
