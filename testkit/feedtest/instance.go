package feedtest

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

// Instance is a game server with a real cache of each player's gold. Its TTLs are too long to be
// the cure for a missed invalidation.
type Instance struct {
	*tier.Cache[int, int]
	client *tier.Client
}

// NewInstance opens an instance on rdb.
func NewInstance(rdb redis.UniversalClient, load func(context.Context, int) (int, error)) (*Instance, error) {
	client, err := tier.Open(tier.Options{Redis: rdb, RedisTimeout: 2 * time.Second, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	cache, err := tier.New(client, tier.Config[int, int]{Name: "players", Load: load, L1TTL: time.Hour, L2TTL: time.Hour})
	if err != nil {
		return nil, errors.Join(err, client.Close(context.Background()))
	}
	return &Instance{cache, client}, nil
}

// Stop closes the instance.
func (i *Instance) Stop() {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	_ = i.client.Close(ctx) // a spec may leave it cut off
}

// InL1 reads a player's gold, and fails unless L1 held it.
func (i *Instance) InL1(id int) (int, error) {
	result, err := i.Lookup(context.Background(), id)
	if err == nil && result.Source != tier.SourceL1 {
		err = errors.New("not from L1")
	}
	return result.Value, err
}
