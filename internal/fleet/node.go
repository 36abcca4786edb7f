// Package fleet is one instance's dealings with all the others: every write, and whether Redis and the
// bus can be trusted. It knows keys only as text, so the operator's command uses it just as package
// tier does. Begin with write.go.
package fleet

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/internal/chance"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/internal/traits"
	"github.com/tiercache/tiercache/invalidation"
)

// Errors that package tier exports and documents.
var (
	ErrDeferred    = traits.ErrDeferred
	ErrUnavailable = errors.New("tier: Redis is unavailable")
)

// refusal is a write that was neither made nor deferred.
type refusal struct {
	reason  string
	matches []error
}

func (r refusal) Error() string   { return "tier: " + r.reason }
func (r refusal) Unwrap() []error { return r.matches }

// Config sets up a Node.
type Config struct {
	Redis   redis.UniversalClient // nil: the node is alone
	Prefix  string
	Timeout time.Duration
	Logger  *slog.Logger
}

// Node is this instance.
type Node struct {
	Remote *Remote // nil if the node is alone
	Ledger *validity.Ledger
	Log    *slog.Logger

	id          uint64
	destination destination

	mu     sync.RWMutex
	caches map[string]*Cache

	deferredLog rate.Sometimes

	sweeping sync.Mutex
	unswept  int // tag deletions
}

// destination is where writes go: a Remote, or nowhere.
type destination interface {
	// equip gives a new cache the parts that depend on the destination.
	equip(*Cache)
	// introduce makes a cache known to the others, and dismiss undoes that.
	introduce(context.Context, *Cache) error
	dismiss(context.Context, *Cache)
	// lock takes the keys against the other instances, and returns what stops renewing them.
	lock(context.Context, *Lock) (stopRenewing func(), err error)
	// send makes a change known. What it cannot send now, it sends later.
	send(context.Context, change) receipt
	// keepsOrder reports whether the keys of one change are invalidated in their order.
	keepsOrder() bool
	// readyToPut and put are the halves of a NoLoader cache's Set.
	readyToPut(ctx context.Context, c *Cache, text string) error
	put(ctx context.Context, c *Cache, text string, value *Value) error
	// confirm returns once no instance can serve what the notices invalidate.
	confirm(ctx context.Context, notices []*invalidation.Message, rosterRequired bool) error
	close(context.Context) error
}

// Start connects. It waits briefly for Redis, so that the first reads use it, but does not need it.
func Start(cfg Config) (*Node, error) {
	n := &Node{id: chance.Draw.Uint64(), Log: cfg.Logger, destination: alone{}, caches: map[string]*Cache{}}
	n.deferredLog.Interval = time.Minute
	n.Ledger = validity.New(func() {
		for _, c := range n.allCaches() {
			c.hook.ManyChanged()
			c.waiters.wakeAll()
		}
	})
	if cfg.Redis == nil {
		n.Ledger.SetMode(health.Healthy)
		return n, nil
	}
	return n, connect(n, cfg)
}

// Close delivers what it can of the outbox, and returns ErrDeferred if some is left.
func (n *Node) Close(ctx context.Context) error { return n.destination.close(ctx) }

func (n *Node) cache(name string) *Cache {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.caches[name]
}

func (n *Node) allCaches() []*Cache {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return slices.Collect(maps.Values(n.caches))
}
