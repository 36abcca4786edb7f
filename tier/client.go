package tier

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/derive"
	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/internal/scope"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/internal/traits"
)

// Options set up a Client.
type Options struct {
	// Redis is a standalone, Sentinel or Cluster client; its default settings will do. Passwords and
	// TLS come from it. A Ring, a client that reads from replicas, and a plain client on a server in
	// cluster mode are refused.
	Redis redis.UniversalClient

	// LocalOnly runs without Redis, for unit tests and single processes. Default: false.
	LocalOnly bool

	// Prefix begins every Redis key and channel, and keeps applications apart. It matches
	// [A-Za-z0-9_.-]+. Default: "tier".
	Prefix string

	// RedisTimeout is how long Redis may leave a command unanswered, from when it is sent, and a second more
	// for each 8 MB under way. Time in this process's queue, login or scheduler does not count. Raise it for a
	// distant Redis or a link slower than 8 MB/s, not for a busy machine. Default: 100 ms.
	RedisTimeout time.Duration

	// Logger is told of changes of state, never of requests. Default: slog.Default().
	Logger *slog.Logger

	// LoadContext returns a context whose values a loader may see, such as a trace. Its deadline is
	// ignored. Default: loaders see none of a caller's values, because a transaction carried there
	// would cache uncommitted rows for everybody.
	LoadContext func(caller context.Context) context.Context

	// OutageGrace is for how long after losing Redis a copy younger than RefreshAfter is served with no
	// load, as stale once past L1TTL. Reloads are then spread over as long again, and a copy is served
	// until its reload succeeds. After a longer outage, a copy that was loaded during it and that Redis lacks is
	// served for up to this time more, within its L1TTL. Strong caches never use it. Negative turns it off. Default: 5 s.
	OutageGrace time.Duration
}

var validName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,128}$`)

func (o *Options) check() error {
	switch {
	case o.Redis == nil && !o.LocalOnly:
		return errors.New("Options.Redis is nil: pass a Redis client, or set LocalOnly")
	case o.Redis != nil && o.LocalOnly:
		return errors.New("Options.Redis and LocalOnly are both set: choose one")
	case o.Prefix != "" && !validName.MatchString(o.Prefix):
		return fmt.Errorf("Options.Prefix %q must be at most 128 letters, digits, '_', '.' or '-'", o.Prefix)
	}
	return cmp.Or(checkDuration("Options.RedisTimeout", o.RedisTimeout, time.Hour), checkDuration("Options.OutageGrace", max(o.OutageGrace, 0), century/2))
}

// Client is a process's connection to the other instances. It is safe for concurrent use.
type Client struct {
	node        *fleet.Node
	home        *traits.Home
	loadContext func(context.Context) context.Context
	outageGrace time.Duration
	clock       *clock.Coarse
	derived     derive.Graph
	tasks       *tasks.Group
	writes      *tasks.Group   // the running Updates
	workers     *tasks.Workers // for its caches

	mu     sync.Mutex
	caches map[string]*core // nil once closed
}

// Open returns a Client; a process needs one. It waits until Redis is in use or is found to be down, which takes
// half a second or, if Redis hangs, up to the Redis client's DialTimeout. It fails only if Redis answers,
// and refuses the login or a command that is needed. It also waits for a slow login, and for a long record of tags.
//
// Hooks on the Redis client see every command, also those added later. On Cluster, commands go to each node's
// own client, so add hooks with OnNewNode.
func Open(opts Options) (*Client, error) {
	if err := opts.check(); err != nil {
		return nil, fmt.Errorf("tier: %w", err)
	}
	prefix := cmp.Or(opts.Prefix, "tier")
	node, err := fleet.Start(fleet.Config{
		Redis:   opts.Redis,
		Prefix:  prefix,
		Timeout: cmp.Or(opts.RedisTimeout, 100*time.Millisecond),
		Logger:  cmp.Or(opts.Logger, slog.Default()).With("prefix", prefix),
	})
	if err != nil {
		return nil, fmt.Errorf("tier: Options.Redis: %w", err)
	}
	c := &Client{node: node, loadContext: opts.LoadContext, outageGrace: cmp.Or(opts.OutageGrace, 5*time.Second), clock: clock.NewCoarse(),
		tasks: tasks.NewGroup(), writes: tasks.NewGroup(), caches: map[string]*core{}}
	if node.Remote != nil { // a LocalOnly Client has no goroutine between calls
		c.workers = new(tasks.Workers)
	}
	c.home = newHome(opts.Redis, prefix, c)
	return c, nil
}

// add returns false if the Client is closed.
func (c *Client) add(cache *core) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.caches != nil {
		c.caches[cache.name] = cache
	}
	return c.caches != nil
}

func (c *Client) remove(cache *core) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.caches, cache.name)
}

// DeleteTags invalidates every entry that carries any of the tags, in every cache and on every
// instance, at a cost that does not depend on their number. It returns ErrDeferred if Redis is away.
// Inside an Update's write it touches the tags.
//
// The last 100,000 deletions are remembered, and a tagged entry that was loaded before them is loaded again,
// whatever its tags; so use Delete for single keys. NoLoader values stay, since Redis keeps each deletion for
// their L2TTL. Tags are known only when a load ends, so a later Get may wait for one and then load again.
//
// For Strong caches, call it on a Client that has one. Others also wait for the instances, but not just after
// Redis has lost the roster.
func (c *Client) DeleteTags(ctx context.Context, tags ...string) error {
	tags = fleet.OwnTags(tags)
	touch := func(w *scope.Write) error { return w.DeleteTags(ctx, c.node, tags) }
	return c.tasks.Do(func() error {
		return touchOr(ctx, touch, func() error { return c.node.DeleteTags(ctx, tags...) }, c.writes)
	})
}

// Close refuses new Updates, lets the running ones finish with all their calls, and then closes every cache,
// letting loads finish; all until ctx ends. It then tries to deliver the deferred invalidations until ctx's
// deadline, or for 3 s if it has none, and returns ErrDeferred if it cannot. The Redis client stays open.
func (c *Client) Close(ctx context.Context) error {
	unfinished := c.writes.Drain(ctx)
	return c.tasks.Close(ctx, func(drain func() error) error {
		defer c.workers.Close()
		c.home.Close(ctx)
		c.mu.Lock()
		caches := slices.Collect(maps.Values(c.caches))
		c.caches = nil
		c.mu.Unlock()

		errs := make([]error, len(caches))
		var closing sync.WaitGroup
		for i, cache := range caches {
			closing.Go(func() { errs[i] = cache.close(ctx) })
		}
		closing.Wait()
		errs = append(errs, drain(), unfinished)
		return errors.Join(cmp.Or(errs...), c.node.Close(ctx))
	})
}
