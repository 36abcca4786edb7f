package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/internal/fleet/filter"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/fleet/outbox"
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
	masters    masters
	heart      heart
	members    members
	membership *roster.Membership
	acks       roster.Acks
	stragglers stragglers
	puts       watchedPuts

	outboxMu    sync.Mutex
	outbox      outbox.Outbox
	owed        atomic.Int64 // its length
	losses      atomic.Uint64
	replayed    atomic.Uint64
	deliveryErr atomic.Pointer[error]
	tagsLog     rate.Sometimes

	membershipDue tasks.Signal // raised by each echo, so that a deaf instance lapses
	chores        tasks.Signal
	registerDue   atomic.Bool // Redis may have lost the caches' descriptions
	stop          context.CancelFunc
	loops         sync.WaitGroup
}

func connect(n *Node, cfg Config) (err error) {
	r := &Remote{node: n, timeout: cfg.Timeout, membershipDue: tasks.NewSignal(), chores: tasks.NewSignal()}
	r.Store, err = l2.New(l2.Config{
		Redis: cfg.Redis, Prefix: cfg.Prefix, Timeout: cfg.Timeout, Self: n.id, Failed: r.masters.suspect, Logs: r.masters.at,
	})
	if err != nil {
		return err
	}
	n.Remote, n.destination, n.Ledger.Clock = r, r, &r.Store.Clock
	r.Store.Suspend(true)
	r.heart.Remote, r.heart.rounds, r.heart.restoreLog.Interval, r.tagsLog.Interval = r, newPulse(), time.Minute, time.Minute
	r.heart.beating = semaphore.NewWeighted(1)
	r.members.declared, r.members.staleSince = map[string]l2.Settings{}, map[string]l2.Time{}
	r.membership = roster.NewMembership(r.Store, r.rejoinRoster, r.strongCachesHeeded)
	r.link.init(r.checkEchoes)

	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.Background())
	r.masters.remote, r.masters.life, r.masters.stops = r, ctx, map[*master]context.CancelFunc{}
	r.masters.list.Store(new([]*master))
	r.masters.mu.Lock() // no check may begin before there is a bus
	r.bus = invalidation.Listen(subscriber{cfg.Redis, &r.masters}, listener{r}, r.Store.Channel(), r.Store.Inbox(n.id))
	r.masters.mu.Unlock()
	r.masters.follow()
	r.loops.Go(func() { r.keepMembership(ctx) })
	r.loops.Go(func() { r.keepHouse(ctx) })
	if err = r.awaitWelcome(ctx); err != nil {
		closing, cancel := context.WithTimeout(ctx, startWait)
		defer cancel()
		_ = r.close(closing) // nothing was deferred yet
	}
	return err
}

// awaitWelcome fails only if Redis answers, and will not have this instance as it is set up.
func (r *Remote) awaitWelcome(ctx context.Context) (err error) {
	r.link.decided.Wait(ctx, min(max(startWait, 3*r.timeout), 4*startWait))
	for r.starting() { // until Redis has answered or failed, every read would be a load
		r.heart.kick()
		r.link.decided.Wait(ctx, deafPollEvery)
	}
	if refusal := r.link.refusal.Load(); refusal != nil && r.node.Ledger.Mode() != health.Healthy {
		err = *refusal
	}
	if err != nil || r.Store.Reaches(r.Store.ControlKey()) {
		return cmp.Or(r.Store.CheckNeeds(ctx, r.Store.Needs()), err) // which names just the commands that are missing
	}
	return nil
}

// starting reports whether the first heartbeat is still to end, as while it logs in or reads many tags.
func (r *Remote) starting() bool {
	h, control := r.Health(), r.Store.ControlKey()
	if h.Redis || h.Err != nil || r.link.refusal.Load() != nil {
		return false
	}
	m := r.masters.holding(control)
	if m == nil {
		return false
	}
	s := m.state() // if that is up and not the key's, no master has the key's slot
	return s.Cause() == nil && (!s.Up() || s.Addr == r.Store.MasterOf(control))
}

func (r *Remote) close(ctx context.Context) error {
	err := r.flush(ctx)
	for _, m := range r.masters.all() {
		if s := m.state(); s.holds && s.Up() {
			m.checkIn(0, true)
			_ = m.pulse.await(ctx) // another instance's heartbeat will do it otherwise
		}
	}
	if err == nil && r.Health().Redis {
		_ = r.heart.beating.Acquire(ctx, 1) // a renewal that is on its way must not land after Leave
	}
	r.masters.stop(r.stop)
	r.loops.Wait()
	r.heart.rounds.end()
	if err == nil { // else the membership is to lapse, which tells the others that something was owed
		_ = r.Store.Leave(ctx) // a lapse with nothing owed costs nothing, unless nobody else has Redis
	}
	r.link.echoAlarm.Stop()
	r.bus.Close(ctx)
	r.Store.Close(ctx)
	return err
}

// Patience is how long to keep asking a Redis that fails some commands and answers its heartbeats.
func (r *Remote) Patience() time.Duration { return 3*time.Second + 2*r.timeout }

func (r *Remote) equip(c *Cache) {
	c.Filter.Bitmaps = filter.Shared{Store: r.Store, Judge: c.Judge, Standing: func() filter.Standing { return r.filterStanding(c) }}
	c.agreed.Store(r.members.of(c.settings()))
	if c.Strong {
		c.Membership, c.Judge.Member = r.membership, r.membership.Held
	}
}

func (r *Remote) introduce(ctx context.Context, c *Cache) error {
	answers := r.Store.Reaches(r.Store.ControlKey())
	if answers {
		if err := r.Store.CheckNeeds(ctx, r.Store.NeedsOf(c.Name, c.Filtered)); err != nil {
			return err
		}
	}
	if err := r.register(ctx, c); errors.Is(err, errReordered) { // keepHouse mends any other failure
		return err
	}
	if r.members.declare(c); answers {
		_ = r.Sync(ctx) // until a heartbeat succeeds, nothing relies on the cache's settings
	}
	if c.Strong {
		if r.membership.AddCache(); !c.agreed.Load().heeded {
			r.membership.Interrupt()
		}
		r.renewMembership(ctx)
	}
	return nil
}

func (r *Remote) dismiss(ctx context.Context, c *Cache) {
	if c.Strong {
		r.membership.RemoveCache(ctx)
	}
}

func (r *Remote) strongCachesHeeded() bool {
	return !slices.ContainsFunc(r.node.allCaches(), func(c *Cache) bool { return c.Strong && !c.agreed.Load().heeded })
}

func (r *Remote) filterStanding(c *Cache) filter.Standing {
	losses, fleet := r.Losses(), c.agreed.Load()
	lost := r.ifOwing(func(o *outbox.Outbox) bool { return o.FilterLost(c.Name) })
	return filter.Standing{Usable: fleet.heeded && r.members.current() && !lost, Since: fleet.since, Missed: fleet.staleSince, Losses: losses}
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
