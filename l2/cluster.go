package l2

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/clock"
)

const (
	// reloadEvery replaces the minute for which go-redis keeps the slot map after a master has died.
	reloadEvery   = 2 * time.Second
	watermarkLife = time.Hour
)

// Master is one of a cluster's masters.
type Master struct {
	Addr string
	// Shard is a hash tag in one of its slots. Unlike the address, it stays the same across a failover.
	Shard string

	client *redis.Client
}

// Masters lists the cluster's masters that serve slots; ForEachMaster also visits dead former ones.
// It has the slot map reloaded in the background if that is due, or if there is trouble.
func (s *Store) Masters(ctx context.Context, troubled bool) ([]Master, error) {
	if now := clock.Now(); troubled || now.Sub(clock.Time(s.reloaded.Load())) >= reloadEvery {
		s.reloaded.Store(int64(now))
		// ReloadState would do, but one attempt that asks a hung node holds up the next for 5 s.
		s.spawn(func() {
			ctx, cancel := context.WithTimeout(context.Background(), s.cfg.Timeout)
			defer cancel()
			_ = s.cluster.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil })
		})
	}
	t, masters := newTrip(), new([]Master)
	s.single.sendApart(t, func(ctx context.Context, _ *trip) error {
		for _, tag := range s.sample.tags() {
			node, err := s.cluster.MasterForKey(ctx, tag)
			if err != nil {
				return err
			}
			if !slices.ContainsFunc(*masters, func(m Master) bool { return m.client == node }) {
				*masters = append(*masters, Master{Addr: node.Options().Addr, Shard: tag, client: node})
			}
		}
		s.mapped.Store(true)
		return nil
	})
	if err := t.wait(ctx); err != nil {
		return nil, err
	}
	return *masters, nil
}

// ask makes a round trip to one master, past the breaker and with no redirection.
func (s *Store) ask(ctx context.Context, m Master, commands func(context.Context, *redis.Client) error) error {
	t := s.newCheck()
	s.pipeAt(m.Addr).sendApart(t, func(ctx context.Context, _ *trip) error { return commands(ctx, m.client) })
	return t.wait(ctx)
}

// Watermark returns the last time that this instance has left on a master, and then leaves next,
// unless that is zero. Replication keeps order, so the master has every write that was made before the
// time returned. That is zero if it has none.
func (s *Store) Watermark(ctx context.Context, m Master, next clock.Time) (clock.Time, error) {
	key, found := s.internalKey("watermark:{"+m.Shard+"}:"+hex(s.cfg.Self)), new(int64)
	err := s.ask(ctx, m, func(ctx context.Context, node *redis.Client) error {
		batch := node.Pipeline()
		last := batch.Get(ctx, key)
		if next != 0 {
			batch.Set(ctx, key, int64(next), watermarkLife)
		}
		_, _ = batch.Exec(ctx) // a full server refuses only the second
		*found, _ = last.Int64()
		if err := last.Err(); err != nil && !concernsOneCommand(err) && !redis.HasErrorPrefix(err, "ASK") && !redis.HasErrorPrefix(err, "MOVED") {
			return err
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return clock.Time(*found), nil
}

// Echo publishes to this instance's inbox through one master, when Beat cannot.
func (s *Store) Echo(ctx context.Context, m Master, echo []byte) error {
	return s.ask(ctx, m, func(ctx context.Context, node *redis.Client) error {
		return node.Publish(ctx, s.Inbox(s.cfg.Self), echo).Err()
	})
}

// Subscribe subscribes on this master, wherever the channels' slots are.
func (m Master) Subscribe(ctx context.Context, channels ...string) *redis.PubSub {
	return m.client.Subscribe(ctx, channels...)
}
