package l2

import (
	"context"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/internal/clock"
)

const (
	// reloadEvery replaces the minute for which go-redis keeps the slot map after a master has died.
	reloadEvery = 2 * time.Second
	// sampleKeys is enough to land on each of a hundred masters.
	sampleKeys = 1024
)

// pingMasters makes a cluster count as away while any master is, as Redis itself does by default.
// The fingerprint changes when the masters do.
func (s *Store) pingMasters(ctx context.Context, troubled bool) (fingerprint uint64, err error) {
	if s.cluster == nil {
		return 0, nil
	}
	if now := clock.Now(); troubled || now.Sub(s.reloaded) >= reloadEvery {
		s.reloaded = now
		// ReloadState would do, but one attempt that asks a hung node holds up the next for 5 s.
		s.pipe.alone(newTrip(), func(ctx context.Context, _ *trip) error {
			return s.cluster.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil })
		})
	}

	t, sum := newTrip(), new(uint64)
	s.pipe.alone(t, func(ctx context.Context, _ *trip) error {
		masters, err := s.masters(ctx)
		if err != nil {
			return err
		}
		var pings errgroup.Group
		for _, master := range masters {
			*sum += xxh3.HashString(master.Options().Addr)
			pings.Go(func() error { return master.Ping(ctx).Err() })
		}
		return pings.Wait()
	})
	if err := await(ctx, nil, t); err != nil {
		return 0, err
	}
	return *sum, nil
}

// masters returns the cluster's masters that serve slots. ForEachMaster also visits dead former ones.
func (s *Store) masters(ctx context.Context) ([]*redis.Client, error) {
	var masters []*redis.Client
	seen := map[*redis.Client]bool{}
	for i := range sampleKeys {
		master, err := s.cluster.MasterForKey(ctx, strconv.Itoa(i))
		if err != nil {
			return nil, err
		}
		if !seen[master] {
			seen[master], masters = true, append(masters, master)
		}
	}
	return masters, nil
}
