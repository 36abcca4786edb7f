package l2

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/clock"
)

// How the user's go-redis client is used.

// clientFor returns a copy of the server's client that shares its pool, honours a context's deadline, and frees the
// connection of an abandoned trip soon. Each trip has its own, since a copy keeps the hooks of its moment.
func (p *pipe) clientFor(t *trip) redis.UniversalClient {
	node := p.server.Load()
	if node == nil || (t.direct() && p.punctual) {
		return p.cfg.Redis
	}
	mostBytes := t.items()*LargeSize + t.allowance + int(p.underWay.Load())
	own := node.WithTimeout(p.Timeout(mostBytes) + time.Second + mostExcuses*time.Duration(p.lag.Load()))
	own.Options().ContextTimeoutEnabled = true
	own.Options().OnConnect = p.timingLogin(own.Options().OnConnect)
	if p.cluster != nil { // whose nodes leave retries to the client that is being passed over
		own.Options().MaxRetries = max(own.Options().MaxRetries, 1)
	}
	return own
}

// isPunctual is true of a client that ends a command at its context's deadline, and not before the timeout. A
// trip that its caller makes then needs no copy.
func isPunctual(o *redis.Options, timeout time.Duration) bool {
	return o.ContextTimeoutEnabled && min(o.ReadTimeout, o.WriteTimeout) >= timeout
}

// LoginTime is ample for making a connection, to judge by the last.
func (t *transport) LoginTime() time.Duration { return 2 * time.Duration(t.login.Load()) }

// timingLogin returns an OnConnect that runs the user's, and notes how long the connection has taken. One that
// is made in trouble may have waited for Redis, and counts only for want of another.
func (p *pipe) timingLogin(own func(context.Context, *redis.Conn) error) func(context.Context, *redis.Conn) error {
	began, troubled := clock.Now(), p.suspected.Load()
	return func(ctx context.Context, conn *redis.Conn) (err error) {
		if own != nil {
			err = own(ctx, conn)
		}
		if took := clock.Now().Sub(began); took < p.dialTimeout && (!troubled || p.login.Load() == 0) {
			p.login.Store(int64(max(took, 1)))
		}
		return err
	}
}

// connect follows a trip that got no connection in time. It leaves one in the pool, however long the login takes.
func (p *pipe) connect() {
	if p.connecting.Swap(true) {
		return
	}
	p.spawn(func() {
		defer p.connecting.Store(false)
		ctx, cancel := context.WithTimeout(p.life, p.dialTimeout)
		defer cancel()
		batch := p.clientFor(newTrip()).Pipeline() // pipelines may have a pool of their own
		batch.Time(ctx)
		_, _ = batch.Exec(ctx) // the next check tells
	})
}
