package feedtest

import (
	"context"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// FatalPlayer is the one before whose invalidation FollowUntilKilled prints "stalled", and hangs.
const FatalPlayer = 30

type stalling struct{ feed.Cache[int] }

func (s stalling) Delete(ctx context.Context, ids ...int) error {
	if slices.Contains(ids, FatalPlayer) {
		fmt.Println("stalled")
		<-ctx.Done()
		return ctx.Err()
	}
	return s.Cache.Delete(ctx, ids...)
}

// FollowUntilKilled is the main function of a child process that follows game.players with a real
// cache, on the Redis that its environment names.
func FollowUntilKilled(follow func(*feed.Feed, redis.UniversalClient) error) error {
	endpoint, err := testenv.EndpointFromEnv()
	if err != nil {
		return err
	}
	rdb := endpoint.NewClient()
	instance, err := NewInstance(rdb, func(context.Context, int) (int, error) { return 0, nil })
	if err != nil {
		return err
	}
	rules, err := feed.New(feed.Table(stalling{instance}, "game.players", "id"))
	if err != nil {
		return err
	}
	return follow(rules, rdb)
}
