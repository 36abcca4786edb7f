package fleet

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/fleet/filter"
	"github.com/tiercache/tiercache/internal/fleet/roster"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/invalidation"
)

// Spec is what a writer must know about a cache. It is stored in Redis as JSON.
type Spec struct {
	Name       string        `json:"name"`
	Keys       string        `json:"keys"` // as keys.Form describes them
	Codec      string        `json:"codec"`
	Strong     bool          `json:"strong"`
	ReplicaLag time.Duration `json:"replica_lag_ns"`
	Filtered   bool          `json:"filtered"`
	Tagged     bool          `json:"tagged"`
	NoLoader   bool          `json:"no_loader,omitempty"`

	// Other instances do not act on these.
	L1TTL        time.Duration `json:"l1_ttl_ns,omitempty"`
	L2TTL        time.Duration `json:"l2_ttl_ns,omitempty"`
	RefreshAfter time.Duration `json:"refresh_after_ns,omitempty"`
	Normalized   bool          `json:"normalized,omitempty"`
	Version      int           `json:"version,omitempty"`
	VerifyRate   float64       `json:"verify_rate,omitempty"`
}

// Hook is how every invalidation, local or heard, reaches a cache's L1. Its methods must not block.
type Hook interface {
	// KeyChanged removes a key's copy and ends its fetches.
	KeyChanged(text string)
	// KeyDoubted has a key's copy checked against Redis before it is served again.
	KeyDoubted(text string)
	// ManyChanged says that the ledger has news, by which any copy may have become invalid.
	ManyChanged()
	// Sweep judges every copy by the ledger now. It alone may take long.
	Sweep()
}

// Cache is one cache's view of the Node.
type Cache struct {
	Spec
	Schema       Schema        // only with NoLoader
	LockPatience time.Duration // how long a writer waits for one holder of a key's lock
	Judge        *validity.Judge
	Filter       filter.Filter
	Membership   *roster.Membership // nil unless it is Strong and has Redis
	Sent, Heard  atomic.Uint64      // invalidations

	agreed       atomic.Pointer[agreement]
	node         *Node
	destination  destination
	hook         Hook
	localLocks   localLocks
	strongMarks  strongMarks
	waiters      waiters
	lagDeadlines atomic.Pointer[lagDeadlines] // nil until there is one

	orderUnchecked atomic.Bool // its key has fields whose order has not been compared with the fleet's
	refusal        atomic.Pointer[error]
	serving        atomic.Bool // Attach has succeeded
}

// Key is one key of one cache.
type Key struct {
	Cache *Cache
	Text  string
}

func (k Key) String() string { return fmt.Sprintf("%s %q", k.Cache.Name, k.Text) }

// NewCache returns a Cache that can write. It hears nothing until it is attached.
func (n *Node) NewCache(spec Spec) *Cache { return n.newCache(spec, n.destination) }

// NewDerivedCache returns a Cache whose writes stay on this instance.
func (n *Node) NewDerivedCache(name string) *Cache {
	c := n.newCache(Spec{Name: name}, alone{})
	c.Judge.Derived = true
	return c
}

func (n *Node) newCache(spec Spec, to destination) *Cache {
	c := &Cache{Spec: spec, node: n, destination: to}
	c.Judge = &validity.Judge{Ledger: n.Ledger, Cache: spec.Name, Tagged: spec.Tagged, NoLoader: spec.NoLoader, ReplicaLag: spec.ReplicaLag}
	c.Filter.Log = n.Log.With("cache", spec.Name)
	c.agreed.Store(&agreement{Settings: c.settings()})
	c.destination.equip(c)
	return c
}

// Attach has the hook told of the cache's changes, and makes the cache known in Redis if it can; the
// node's loops do so later otherwise.
func (c *Cache) Attach(ctx context.Context, hook Hook) error {
	n := c.node
	c.orderUnchecked.Store(c.destination == n.Remote && keys.HasOrder(c.Keys))
	n.mu.Lock()
	taken := n.caches[c.Name] != nil
	if !taken {
		c.hook, n.caches[c.Name] = hook, c
	}
	n.mu.Unlock()
	if taken {
		return fmt.Errorf("this Client already has a cache named %q: share that one, or choose another Name", c.Name)
	}
	err := c.destination.introduce(ctx, c)
	if c.serving.Store(err == nil); err != nil {
		n.forget(c)
	}
	return err
}

func (n *Node) forget(c *Cache) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.caches, c.Name)
}

// Detach is the inverse of Attach. The cache must have stopped serving.
func (c *Cache) Detach(ctx context.Context) {
	c.node.forget(c)
	c.destination.dismiss(ctx, c)
}

// invalidateHere applies a key's invalidation to this instance. For lag, a load may still read the old row.
func (c *Cache) invalidateHere(text string, lag time.Duration) {
	c.noteLag(text, lag)
	if c.hook != nil {
		c.hook.KeyChanged(text)
	}
}

func (c *Cache) message(kind invalidation.Kind, texts ...string) *invalidation.Message {
	return &invalidation.Message{Kind: kind, Origin: c.node.id, Cache: c.Name, Items: texts}
}
