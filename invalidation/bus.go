// Package invalidation is the pub/sub bus between tiercache instances. Programs that only cache need
// package tier alone. The packages below this one feed writes made by other programs into a cache.
package invalidation

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const retryPause = 100 * time.Millisecond

// errMoved is a second confirmation. go-redis subscribes anew, with no error, when a server asks it to move.
var errMoved = errors.New("the subscription has moved to another server")

// Listener is told what happens on the bus, one call at a time. Its methods must not block.
type Listener interface {
	// Subscribed says that messages published from now on should arrive.
	Subscribed()
	// Received delivers a message.
	Received(*Message)
	// Lost says that messages may have been lost.
	Lost(error)
}

// Bus keeps one subscription alive. It owns the receive loop because go-redis's own hides
// reconnections and drops messages when it falls behind.
type Bus struct {
	client   redis.UniversalClient
	channels []string
	listener Listener
	stop     context.CancelFunc
	sessions sync.WaitGroup

	mu   sync.Mutex // held while the listener runs, so that a dropped session is never heard again
	drop context.CancelCauseFunc
}

// Listen subscribes to the channels, and again whenever the subscription fails.
func Listen(client redis.UniversalClient, listener Listener, channels ...string) *Bus {
	ctx, stop := context.WithCancel(context.Background())
	b := &Bus{client: client, channels: channels, listener: listener, stop: stop, drop: func(error) {}}
	b.sessions.Go(func() { b.supervise(ctx) })
	return b
}

// Resubscribe gives up the subscription, which may be silent without having failed.
func (b *Bus) Resubscribe(cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.drop(cause)
}

// Close ends the subscription and waits, until ctx ends, for a connection attempt under way.
func (b *Bus) Close(ctx context.Context) {
	b.stop()
	done := make(chan struct{})
	go func() {
		b.sessions.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// supervise does not wait for a session to end, since it may be stuck in a handshake.
func (b *Bus) supervise(ctx context.Context) {
	for ctx.Err() == nil {
		pause := time.After(retryPause)
		session, drop := context.WithCancelCause(ctx)
		b.mu.Lock()
		b.drop = drop
		b.mu.Unlock()
		b.sessions.Go(func() { drop(b.receive(session)) })
		<-session.Done()
		b.deliver(ctx, func() { b.listener.Lost(context.Cause(session)) })
		select {
		case <-pause:
		case <-ctx.Done():
		}
	}
}

func (b *Bus) receive(ctx context.Context) error {
	subscription := b.client.Subscribe(ctx)
	b.sessions.Go(func() {
		<-ctx.Done()
		_ = subscription.Close() // the only way to interrupt Receive
	})
	if err := subscription.Subscribe(ctx, b.channels...); err != nil {
		return err
	}
	for subscribed := false; ; {
		event, err := subscription.Receive(ctx)
		if err != nil {
			return err
		}
		switch event := event.(type) {
		case *redis.Subscription:
			if subscribed {
				b.deliver(ctx, func() { b.listener.Lost(errMoved) })
			}
			if subscribed = event.Count == len(b.channels); subscribed {
				b.deliver(ctx, b.listener.Subscribed)
			}
		case *redis.Message:
			if m, err := Decode(event.Payload); err != nil {
				b.deliver(ctx, func() { b.listener.Lost(err) })
			} else {
				b.deliver(ctx, func() { b.listener.Received(&m) })
			}
		}
	}
}

func (b *Bus) deliver(ctx context.Context, event func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if ctx.Err() == nil {
		event()
	}
}
