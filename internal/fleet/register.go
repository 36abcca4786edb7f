package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/outbox"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/l2"
)

// What a cache tells the other builds of its program through Redis, and checks against theirs.

// retentionMargin allows for the time between a value's stamp and the start of its life.
const retentionMargin = time.Hour

var errReordered = errors.New("the fields of the key have been reordered")

// Schema is what a NoLoader cache's values consist of, for builds with other fields.
type Schema struct {
	Shape   uint64
	Encoded []byte
}

// register is repeated, since Redis may lose any of it.
func (r *Remote) register(ctx context.Context, c *Cache) error {
	if err := c.Refusal(); err != nil || c.destination != r {
		return err
	}
	description, _ := json.Marshal(c.Spec) // it holds nothing that can fail
	switch err := r.Store.Register(ctx, c.Name, string(description), c.agreeWith); {
	case errors.Is(err, errReordered):
		r.refuse(c, err)
		return err
	case err != nil:
		return err
	}
	if c.orderUnchecked.Store(false); !c.NoLoader {
		return nil
	}
	err := r.Store.RegisterSchema(ctx, c.Name, c.Schema.Shape, c.Schema.Encoded)
	if target := l2.RetentionTarget(clock.Time(c.L2TTL).Add(retentionMargin).Sub(0)); err == nil && c.Tagged && !c.Judge.Knows(target) {
		_, _, err = r.record(ctx, []l2.Target{target})
	}
	return err
}

func (c *Cache) agreeWith(registered string) error {
	if theirs := keysOf(registered); keys.Reordered(c.Keys, theirs) {
		return fmt.Errorf("%w: they are (%s) here and (%s) in Redis, so one key would get another's value: "+
			"restore the order, or give the cache a new Name", errReordered, c.Keys, theirs)
	}
	return nil
}

func keysOf(description string) string {
	var spec Spec
	_ = json.Unmarshal([]byte(description), &spec) // a damaged one says nothing
	return spec.Keys
}

// refuse stops a cache that is running when Redis shows its keys to be out of order.
func (r *Remote) refuse(c *Cache, cause error) {
	if c.refusal.CompareAndSwap(nil, &cause) && c.serving.Load() {
		r.node.Log.Error("tier: the cache refuses every key from now on", "cache", c.Name, "error", cause)
		r.node.Ledger.VoidHere([]l2.Target{l2.CacheTarget(c.Name)})
	}
}

// Refusal is why none of the cache's keys may be used, or nil.
func (c *Cache) Refusal() error {
	if cause := c.refusal.Load(); cause != nil {
		return *cause
	}
	return nil
}

// CheckKeyOrder returns nil once the cache's key texts are known to mean what the fleet's do. Until
// then none may be sent to Redis.
func (c *Cache) CheckKeyOrder(ctx context.Context) error {
	if !c.orderUnchecked.Load() {
		return c.Refusal()
	}
	if err := c.node.Remote.register(ctx, c); c.orderUnchecked.Load() {
		return err
	}
	return nil
}

// inFleetOrder rewrites the keys that were deferred before that was known.
func (r *Remote) inFleetOrder(ctx context.Context, deferred []outbox.Invalidation) ([]outbox.Invalidation, error) {
	deferred, orders := slices.Clone(deferred), map[string]string{}
	for i, key := range deferred {
		if key.Order == "" {
			continue
		}
		if _, asked := orders[key.Cache]; !asked {
			description, err := r.Store.Description(ctx, key.Cache)
			if err != nil {
				return nil, err
			}
			orders[key.Cache] = keysOf(description)
		}
		deferred[i].Text = keys.Reorder(key.Text, key.Order, orders[key.Cache])
	}
	return deferred, nil
}
