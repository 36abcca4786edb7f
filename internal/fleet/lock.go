package fleet

import (
	"context"
	"errors"
	"fmt"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l2"
)

// Lock is a writer's hold on a key. A cache that is not strong also has one without Redis; it then
// excludes nobody.
type Lock struct {
	cache       *Cache
	text        string
	token       l2.Token
	lease       l2.Lease
	stopRenewal func()
}

// Lock invalidates a key and holds off its loads and other writers. For a strong cache it returns
// only when no instance can serve the old value.
func (c *Cache) Lock(ctx context.Context, text string) (*Lock, error) {
	l := &Lock{cache: c, text: text, token: l2.NewToken(), stopRenewal: func() {}}
	err := l.take(ctx)
	c.forget(text)
	if err == nil && c.Strong {
		// The roster is read after locking: whoever joins later finds the lock.
		err = c.confirm(ctx, text)
	}
	if err == nil || (!c.Strong && ctx.Err() == nil) {
		return l, nil
	}

	l.stopRenewal()
	if !errors.Is(err, errNeverSent) {
		c.node.backlog.addKeys(c, []string{text}, debt{lock: l.token})
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// errNeverSent marks a failure that cannot have left the lock taken.
var errNeverSent = errors.New("the lock was not taken")

func (l *Lock) take(ctx context.Context) error {
	c := l.cache
	// A writer that cannot hear acknowledgements would hold every reader of the key up for nothing.
	for giveUp := clock.Now().Add(echoLimit); c.Strong && c.node.Ledger.Mode() == Deaf; {
		if clock.Now() > giveUp || !sleep(ctx, deafPollEvery) {
			return fmt.Errorf("%w: %w", errNeverSent, errNoEcho)
		}
	}
	if err := c.announce(ctx, l.text); err != nil {
		return fmt.Errorf("%w: %w", errNeverSent, err)
	}
	if c.node.Alone() {
		return nil
	}
	watch := c.Watch(l.text)
	defer watch.Stop()
	for since := c.node.Store.Clock.Remote(clock.Now()); ; {
		lease, busy, err := c.node.Store.Lock(ctx, c.write(l.text, l.token), since)
		switch {
		case errors.Is(err, l2.ErrDown):
			return fmt.Errorf("%w: %w", errNeverSent, err)
		case err != nil:
			return err
		case busy == 0:
			l.lease, l.stopRenewal = lease, c.node.Store.Keep(lease)
			return nil
		case !watch.Wait(ctx, busy):
			return errNeverSent
		}
	}
}

// Unlock invalidates the key again and frees it. Its only error is ErrDeferred.
func (l *Lock) Unlock(ctx context.Context) error {
	c := l.cache
	c.Sent.Add(1)
	l.stopRenewal()
	// Again, since a rebuild that began during the write may have scanned past the new row.
	err := c.announce(ctx, l.text)
	held := true
	if err == nil && !c.node.Alone() {
		c.remember(l.text)
		held, err = c.node.Store.Unlock(ctx, c.write(l.text, l.token), l.lease)
	}
	if err != nil {
		c.node.backlog.addKeys(c, []string{l.text}, debt{lock: l.token})
	}
	c.forget(l.text)
	if err == nil && !held && c.Strong { // someone may have loaded while the write ran
		err = c.confirm(ctx, l.text)
	}
	return deferred(err)
}
