package fleet

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/fleet/backlog"
	"github.com/tiercache/tiercache/internal/fleet/filter"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/fleet/journal"
	"github.com/tiercache/tiercache/internal/fleet/roster"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

// startWait is the least that Start waits for a first echo, if none comes.
const startWait = 500 * time.Millisecond

// Remote is the destination of a node that has Redis.
type Remote struct {
	Store *l2.Store

	node       *Node
	timeout    time.Duration
	bus        *invalidation.Bus
	link       link
	membership *roster.Membership
	acks       roster.Acks
	backlog    backlog.Backlog
	journal    journal.Journal
	cluster    cluster
	stragglers stragglers

	membershipDue  tasks.Signal // raised by each echo, so that a deaf instance lapses
	chores         tasks.Signal
	registerDue    atomic.Bool // Redis may have lost the caches' descriptions
	controlDoubted atomic.Bool // it may have lost records of the control record
	stop           context.CancelFunc
	loops          sync.WaitGroup
}

func connect(n *Node, cfg Config) (err error) {
	r := &Remote{node: n, timeout: cfg.Timeout, membershipDue: tasks.NewSignal(), chores: tasks.NewSignal()}
	r.Store, err = l2.New(l2.Config{
		Redis: cfg.Redis, Prefix: cfg.Prefix, Timeout: cfg.Timeout, Self: n.id, Failed: r.suspect, Published: r.remember,
	})
	if err != nil {
		return err
	}
	n.Remote, n.destination, r.cluster.remote, r.backlog.Reach = r, r, r, reach{r}
	n.Ledger.Clock = &r.Store.Clock
	r.Store.Suspend(true)
	r.membership = roster.NewMembership(r.Store, r.rejoinRoster)
	r.link.init(r.checkEchoes)
	r.bus = invalidation.Listen(subscriber{cfg.Redis, &r.cluster}, listener{r}, r.Store.Channel(), r.Store.Inbox(n.id))

	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.Background())
	for _, loop := range []func(context.Context){r.keepBeating, r.keepMembership, r.keepHouse} {
		r.loops.Go(func() { loop(ctx) })
	}
	if err = r.awaitWelcome(ctx); err != nil {
		closing, cancel := context.WithTimeout(ctx, startWait)
		defer cancel()
		_ = r.close(closing) // nothing was deferred yet
	}
	return err
}

// awaitWelcome fails only if Redis answers, and will not have this instance as it is set up.
func (r *Remote) awaitWelcome(ctx context.Context) error {
	r.link.decided.Wait(ctx, min(max(startWait, 3*r.timeout), 4*startWait))
	if refusal := r.link.refusal.Load(); refusal != nil && r.node.Ledger.Mode() != health.Healthy {
		return *refusal
	}
	return r.Store.CheckNeeds(ctx, r.Store.Needs())
}

func (r *Remote) close(ctx context.Context) error {
	err := r.flush(ctx)
	r.stop()
	r.loops.Wait()
	r.link.echoAlarm.Stop()
	r.bus.Close(ctx)
	r.Store.Close(ctx)
	return err
}

// Patience is how long to keep asking a Redis that fails some commands and answers its heartbeats.
func (r *Remote) Patience() time.Duration { return 3*time.Second + 2*r.timeout }

func (r *Remote) equip(c *Cache) {
	c.Filter.Bitmaps = filter.Shared{Store: r.Store, Judge: c.Judge}
	if c.Strong {
		c.Membership, c.Judge.Member = r.membership, r.membership.Held
	}
}

func (r *Remote) introduce(ctx context.Context, c *Cache) error {
	if err := r.Store.CheckNeeds(ctx, r.Store.NeedsOf(c.Name, c.Filtered)); err != nil {
		return err
	}
	if err := r.register(ctx, c); errors.Is(err, errReordered) { // keepHouse mends any other failure
		return err
	}
	if c.Strong {
		r.membership.AddCache()
		r.renewMembership(ctx)
	}
	return nil
}

func (r *Remote) dismiss(ctx context.Context, c *Cache) {
	if c.Strong {
		r.membership.RemoveCache(ctx)
	}
}

func (r *Remote) keepMembership(ctx context.Context) {
	for ctx.Err() == nil && tasks.Await(ctx, r.membershipDue) == nil {
		r.renewMembership(ctx)
	}
}

func (r *Remote) renewMembership(ctx context.Context) {
	if r.node.Ledger.Mode() == health.Healthy {
		r.membership.Renew(ctx)
	}
}

// rejoinRoster makes up for the writes and Clears that did not wait for this instance.
func (r *Remote) rejoinRoster(ctx context.Context) error {
	err := r.Sync(ctx)
	if err == nil {
		r.node.Ledger.JoinRoster()
	}
	return err
}
