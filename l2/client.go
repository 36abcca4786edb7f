package l2

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// How the user's go-redis client is used.

// clientFor returns a copy of the server's client that shares its pool, honours a context's deadline, and frees the
// connection of an abandoned trip soon. Each trip has its own, since a copy keeps the hooks of its moment.
func (p *pipe) clientFor(t *trip) redis.UniversalClient {
	node := p.server.Load()
	if node == nil {
		return p.cfg.Redis
	}
	mostBytes := t.items()*LargeSize + t.allowance + int(p.underWay.Load())
	own := node.WithTimeout(p.Timeout(mostBytes) + time.Second + mostExcuses*time.Duration(p.lag.Load()))
	own.Options().ContextTimeoutEnabled = true
	if p.cluster != nil { // whose nodes leave retries to the client that is being passed over
		own.Options().MaxRetries = max(own.Options().MaxRetries, 1)
	}
	return own
}

// LoginTime is ample for making a connection, to judge by the first.
func (t *transport) LoginTime() time.Duration { return 2 * time.Duration(t.firstLogin.Load()) }

// connect follows a trip that got no connection in time. It leaves one in the pool, however long the login takes.
func (p *pipe) connect() {
	if p.connecting.Swap(true) {
		return
	}
	p.spawn(func() {
		defer p.connecting.Store(false)
		ctx, cancel := context.WithTimeout(p.life, p.dialTimeout)
		defer cancel()
		batch := p.clientFor(new(trip)).Pipeline() // pipelines may have a pool of their own
		batch.Time(ctx)
		_, _ = batch.Exec(ctx) // the next check tells
	})
}
