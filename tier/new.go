package tier

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fetch"
	"github.com/tiercache/tiercache/internal/keys"
	"github.com/tiercache/tiercache/internal/traits"
	"github.com/tiercache/tiercache/internal/values"
	"github.com/tiercache/tiercache/l1"
)

// New returns a Cache, or an error that names the setting or type at fault.
func New[K comparable, V any](client *Client, cfg Config[K, V]) (*Cache[K, V], error) {
	return build(client, &cfg, false)
}

func build[K comparable, V any](client *Client, cfg *Config[K, V], derived bool) (*Cache[K, V], error) {
	if client == nil {
		return nil, errors.New("tier: the Client is nil: get one from Open")
	}
	c := &Cache[K, V]{clock: client.clock, normalize: cfg.Normalize, fallback: cfg.Fallback}
	c.core.client, c.core.settings = client, settingsOf(cfg, derived)
	c.keys = keyed[K]{core: &c.core, normalize: cfg.Normalize}
	c.carrier = traits.Carry(traits.Traits{NoLoader: cfg.NoLoader, Derived: derived, Normalized: cfg.Normalize != nil, Log: client.node.Log, Home: client.home})
	if err := client.tasks.Do(func() error { return c.open(cfg) }); err != nil {
		return nil, c.core.named(err)
	}
	return c, nil
}

func (c *Cache[K, V]) open(cfg *Config[K, V]) (err error) {
	s := &c.core.settings
	if err := s.complete(); err != nil {
		return err
	}
	form, err := keys.For[K]()
	if err != nil {
		return err
	}
	handler, err := s.handlerOf(reflect.TypeFor[V]())
	if err == nil && !cfg.Shared {
		c.copy, err = values.Copier[V](handler)
	}
	if err != nil {
		return err
	}
	if c.l1, err = l1.New[K, copies.Item](s.limits, c.clock); err != nil {
		return err
	}
	c.keys.store = copies.NewStore[K, V](c.l1, form)
	err = c.core.open(parts{
		store: c.keys.store, keyForm: form.Describe(), values: handler,
		callbacks: callbacksOf(cfg, &c.keys), scanKeys: c.keys.scanner(cfg.Filter), onMismatch: c.reporter(cfg.OnMismatch),
	})
	c.barrier = c.core.fleet.Judge.Barrier()
	return err
}

// callbacksOf hides the types of the user's functions.
func callbacksOf[K comparable, V any](cfg *Config[K, V], k *keyed[K]) (calls fetch.Callbacks) {
	if load := cfg.Load; load != nil {
		calls.Load = func(ctx context.Context, key copies.Key) (any, error) {
			value, err := load(ctx, k.store.Typed(key))
			return &value, err
		}
	}
	if load := cfg.LoadMany; load != nil {
		calls.LoadMany = func(ctx context.Context, asked []copies.Key) ([]any, error) {
			found, err := load(ctx, k.typed(asked))
			if err != nil {
				return nil, err
			}
			given, rows := make([]K, 0, len(found)), make([]any, 0, len(found))
			for key, row := range found {
				given, rows = append(given, key), append(rows, &row)
			}
			return k.asAsked(asked, given, rows)
		}
	}
	if tags := cfg.Tags; tags != nil {
		calls.Tags = func(key copies.Key, value any) []string { return tags(k.store.Typed(key), *value.(*V)) }
	}
	if end := cfg.ExpiresAt; end != nil {
		calls.ExpiresAt = func(key copies.Key, value any) time.Time { return end(k.store.Typed(key), *value.(*V)) }
	}
	return calls
}
