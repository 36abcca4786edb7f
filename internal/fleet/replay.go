package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/l2"
)

const (
	replayEvery   = 50 * time.Millisecond
	registerEvery = 10 * time.Second // since Redis may evict the descriptions
	// flushLimit is as long as recovery takes: go-redis repeats an old dial error for up to a second.
	flushLimit = 3 * time.Second
)

// keepHouse replays the backlog and keeps the caches registered.
func (n *Node) keepHouse(ctx context.Context) {
	b, registered := &n.backlog, clock.Now()
	for pause := registerEvery; b.work.Wait(ctx, pause); {
		if n.Ledger.Mode() == Down {
			pause = registerEvery // recovery raises the signal
			continue
		}
		if err := n.replay(ctx); err != nil {
			sleep(ctx, replayEvery)
		}
		if b.registerDue.Swap(false) || clock.Now().Sub(registered) >= registerEvery {
			registered = clock.Now()
			for _, c := range n.allCaches() {
				c.register(ctx)
			}
		}
		if pause = registerEvery; b.size.Load() > 0 {
			pause = replayEvery
		}
	}
}

// replay sends everything that is due.
func (n *Node) replay(ctx context.Context) error {
	for {
		next, ok := n.backlog.due()
		if !ok {
			return nil
		}
		var err error
		if next.cache != nil {
			err = next.cache.invalidate(ctx, next.texts, next.locks)
		} else {
			_, err = n.recordVoid(ctx, next.scopes)
		}
		if err != nil {
			return err
		}
		n.backlog.paid(next)
		if next.cache != nil { // after a failover, L1 may have been filled with what was lost
			cmp.Or(n.cache(next.cache.Name), next.cache).forget(next.texts...)
		}
	}
}

// flush keeps at the backlog until it is empty, ctx ends, or it has failed for flushLimit.
func (n *Node) flush(ctx context.Context) error {
	var cause error
	for giveUp := clock.Now().Add(flushLimit); n.backlog.size.Load() > 0; {
		err := n.Sync(ctx)
		if err == nil {
			err = n.replay(ctx)
		}
		if err == nil { // what is left waits for the deadline of an unconfirmed Set
			giveUp = clock.Now().Add(flushLimit)
		} else if ctx.Err() == nil {
			cause = err
		}
		if left := n.backlog.size.Load(); left > 0 && (clock.Now() > giveUp || !sleep(ctx, replayEvery)) {
			return fmt.Errorf("%w: %d never reached Redis: %w", ErrDeferred, left, cmp.Or(cause, ctx.Err(), err))
		}
	}
	return nil
}

const (
	recentWindow = 10 * time.Second
	maxRecent    = maxOwed / 2
)

// recent is the last writes made here. A cluster has no history to tell whether a failover lost
// them, so they are sent again after each.
type recent struct {
	mu     sync.Mutex
	writes []pastWrite
}

type pastWrite struct {
	at    clock.Time
	cache *Cache // nil: text is a scope
	text  string
}

func (c *Cache) remember(texts ...string) {
	if c.node.Store.Clustered() {
		for _, text := range texts {
			c.node.recent.add(c, text)
		}
	}
}

func (n *Node) rememberScopes(scopes []l2.Scope) {
	if n.Store.Clustered() {
		for _, scope := range scopes {
			n.recent.add(nil, string(scope))
		}
	}
}

func (r *recent) add(c *Cache, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.writes = append(r.writes, pastWrite{clock.Now(), c, text}); len(r.writes) > maxRecent {
		r.writes = r.writes[1:]
	}
}

func (n *Node) resendRecent() {
	n.recent.mu.Lock()
	writes := n.recent.writes
	n.recent.writes = nil
	n.recent.mu.Unlock()

	now := clock.Now()
	for _, w := range slices.Backward(writes) {
		switch {
		case now.Sub(w.at) > recentWindow:
			return
		case w.cache != nil:
			n.backlog.addKeys(w.cache, []string{w.text}, debt{})
		default:
			n.backlog.addScopes([]l2.Scope{l2.Scope(w.text)})
		}
	}
}
