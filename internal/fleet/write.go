package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/outbox"
	"github.com/tiercache/tiercache/internal/tasks"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
)

// Batch is the most keys or tags that one step handles.
const Batch = 500

// change is a write: keys, or else targets.
type change struct {
	keys    []keyChange
	value   *Value // to be stored under the one key
	unlocks bool   // the keys are those of a Lock, which ends
	targets []l2.Target
	voids   []*Cache // those here that the targets may concern
}

// strong says that the roster must exist for the targets to be confirmed. Tags are confirmed even without it,
// since a strong cache elsewhere may carry them.
func (ch change) strong() bool {
	return slices.ContainsFunc(ch.voids, func(c *Cache) bool { return c.agreed.Load().Strong })
}

// promisesStrong reports whether a strong cache's promise depends on the change being confirmed.
func (n *Node) promisesStrong(ch change) bool {
	tags := areTags(ch.targets)
	elsewhere := func(s l2.Settings) bool { return s.Strong && n.cache(s.Cache) == nil } // which may have tags
	return slices.ContainsFunc(ch.keys, func(key keyChange) bool { return key.cache.agreed.Load().Strong }) ||
		slices.ContainsFunc(ch.voids, func(c *Cache) bool { return c.agreed.Load().Strong && (c.Tagged || !tags) }) ||
		(tags && n.Remote != nil && slices.ContainsFunc(n.Remote.members.allHonoured(), elsewhere))
}

func areTags(targets []l2.Target) (tags bool) {
	if len(targets) > 0 {
		_, tags = targets[0].Tag()
	}
	return tags
}

// keyChange is the invalidation of one key.
type keyChange struct {
	outbox.Invalidation
	cache *Cache
	ahead time.Duration // the part of Lag that is for the end of this process, and so not needed in it
}

// Value is what Set stores.
type Value struct {
	Record  l2.Record
	Install func() (fits bool) // puts it in L1, in place of the key's invalidation
	Tasks   *tasks.Group       // in which a Put goes on without its caller
	After   clock.Time         // when Redis turned the Put's last try away, if it did
}

// receipt is what the destination made of a change.
type receipt struct {
	stored   bool                  // the value is in the destination
	lockHeld []bool                // by key: its lock had been held throughout
	marks    []l2.KeyMark          // by key: what its Lag has left
	recorded *invalidation.Message // the targets as Redis recorded them; nil if it did not
	err      error                 // why some of the change has been deferred
	refused  error                 // why some of it has been neither sent nor deferred
}

// apply is every write but a Put. Its only error is ErrDeferred, unless the outbox is full of what
// cannot become a Clear.
func (n *Node) apply(ctx context.Context, to destination, ch change) error {
	return n.confirm(ctx, to, ch, n.send(ctx, to, ch))
}

// send applies a change here after it is sent or deferred. That ends each fetch that began before Redis had
// the write, or before the outbox did.
func (n *Node) send(ctx context.Context, to destination, ch change) receipt {
	sent := to.send(ctx, ch)
	n.applyHere(ch, sent)
	return sent
}

func (n *Node) confirm(ctx context.Context, to destination, ch change, sent receipt) error {
	if sent.refused != nil {
		return sent.refused
	}
	err := sent.err
	if notices := ch.toConfirm(sent); err == nil && len(notices) > 0 {
		err = to.confirm(ctx, notices, ch.strong() || len(ch.keys) > 0)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrDeferred, err)
	}
	return nil
}

func (n *Node) applyHere(ch change, sent receipt) {
	if len(ch.targets) > 0 && sent.recorded == nil { // else the ledger has them
		n.Ledger.VoidHere(ch.targets)
	}
	for _, key := range ch.keys {
		if sent.stored && !key.cache.localLocks.inUse(key.Text) {
			key.cache.noteLag(key.Text, key.Lag)
			ch.value.Install()
		} else {
			key.cache.invalidateHere(key.Text, key.Lag-key.ahead)
		}
	}
}

// toConfirm returns the notices that strong readers must acknowledge. Under a lock that was held
// throughout, they did so when it was taken, and nobody has loaded the key since.
func (ch change) toConfirm(sent receipt) (notices []*invalidation.Message) {
	if sent.recorded != nil {
		if areTags(ch.targets) || ch.strong() {
			notices = append(notices, sent.recorded)
		}
	}
	for i, key := range ch.keys {
		if !key.cache.agreed.Load().Strong || (sent.lockHeld != nil && sent.lockHeld[i]) {
			continue
		}
		if len(notices) == 0 || notices[len(notices)-1].Cache != key.Cache {
			notices = append(notices, key.cache.message(invalidation.Keys))
		}
		last := notices[len(notices)-1]
		last.Items = append(last.Items, key.Text)
	}
	return notices
}

func (c *Cache) keyChange(text string) keyChange {
	fleet := c.agreed.Load()
	key := outbox.Invalidation{Change: l2.Change{Cache: c.Name, Text: text, Lag: fleet.ReplicaLag, Spare: c.spareFromNow()}, Filtered: fleet.Filtered}
	if c.orderUnchecked.Load() || c.Refusal() != nil {
		key.Order = c.Keys
	}
	return keyChange{Invalidation: key, cache: c}
}

func (c *Cache) spareFromNow() (spare l2.Spare) {
	if c.NoLoader {
		spare.Since = clock.Now()
	}
	return spare
}

// worse keeps a refusal from hiding behind an ErrDeferred.
func worse(a, b error) error {
	if errors.As(b, new(refusal)) {
		return b
	}
	return cmp.Or(a, b)
}

// Delete invalidates keys everywhere.
func (c *Cache) Delete(ctx context.Context, texts ...string) (err error) {
	c.Sent.Add(uint64(len(texts)))
	for batch := range slices.Chunk(texts, Batch) {
		keys := make([]keyChange, len(batch))
		for i, text := range batch {
			keys[i] = c.keyChange(text)
		}
		err = worse(err, c.node.apply(ctx, c.destination, change{keys: keys}))
	}
	return err
}

// Set stores a value and invalidates the key on other instances. Its only error is ErrDeferred.
func (c *Cache) Set(ctx context.Context, text string, value *Value) error {
	c.Sent.Add(1)
	return c.node.apply(ctx, c.destination, change{keys: []keyChange{c.keyChange(text)}, value: value})
}

// Clear voids all of the cache's entries everywhere. Its only error is ErrDeferred.
func (c *Cache) Clear(ctx context.Context) error {
	c.Sent.Add(1)
	return c.node.apply(ctx, c.destination, change{targets: []l2.Target{l2.CacheTarget(c.Name)}, voids: []*Cache{c}})
}

// MaxBypass is the longest that a cache can be bypassed for.
const MaxBypass = 24 * time.Hour

// Bypass has every instance answer from the loader for d, and clears the cache. Zero ends that.
func (c *Cache) Bypass(ctx context.Context, d time.Duration) error {
	targets := []l2.Target{c.Judge.BypassTarget(d)} // first, so that a fetch which outlives the Clear knows of it
	switch {
	case c.NoLoader:
		return fmt.Errorf("tier: cache %q has NoLoader, so it cannot be bypassed: nothing else has its values", c.Name)
	case d < 0 || d > MaxBypass || (d > 0 && d < time.Millisecond):
		return fmt.Errorf("tier: a bypass lasts from a millisecond to %v, not %v; 0 ends one", MaxBypass, d)
	case d > 0:
		c.Sent.Add(1)
		targets = append(targets, l2.CacheTarget(c.Name))
	}
	return c.node.apply(ctx, c.destination, change{targets: targets, voids: []*Cache{c}})
}
