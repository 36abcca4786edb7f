package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/tier"
)

var scenes = []scene{
	{"Login stampede", "a crowd asks every server at once for a player that nobody has cached.", (*take).stampede},
	{"Hot key expiring", "the leaderboard turns stale under constant reads, and is refreshed behind them.", (*take).hotKey},
	{"Level-up", "server 1 changes a player whom every server holds in L1.", (*take).levelUp},
	{"Made-up ids", "a bot asks for players that do not exist, each only once.", (*take).madeUpIDs},
	{"Wallet", "the servers take turns to spend, and all read the balance straight after.", (*take).wallet},
	{"Redis outage", "Redis goes away, the game goes on, and Redis returns.", (*take).outage},
}

// The cast. Each scene has its own players, so that it finds them cold.
const (
	streamer      = 7
	climber       = 8
	shopper       = 9
	challenger    = 1999 // shares the top level, and is last among equals
	firstRegular  = 100
	firstNewcomer = 200
)

func player(id int64) request[Player] {
	return func(ctx context.Context, srv *server) (tier.Result[Player], error) { return srv.player(ctx, id) }
}

func gold(id int64) request[int] {
	return func(ctx context.Context, srv *server) (tier.Result[int], error) { return srv.gold(ctx, id) }
}

var topThree request[[]Player] = func(ctx context.Context, srv *server) (tier.Result[[]Player], error) {
	return srv.topThree(ctx)
}

func (t *take) stampede(ctx context.Context) error {
	want, err := t.truth.player(ctx, streamer)
	if err != nil {
		return err
	}
	return t.crowd(ctx, 200, func(ctx context.Context, srv *server, _ int) error {
		return player(streamer).expect(ctx, t, srv, want)
	})
}

func (t *take) hotKey(ctx context.Context) error {
	old, err := t.truth.leaders(ctx, 3)
	if err != nil {
		return err
	}
	if err := topThree.expectEverywhere(ctx, t, old); err != nil {
		return err
	}
	cold := t.sources[tier.SourceLoader]

	// Nothing tells the cache of this, so only a refresh can show it.
	if err := t.truth.levelUp(ctx, challenger); err != nil {
		return err
	}
	want, err := t.truth.leaders(ctx, 3)
	if err != nil {
		return err
	}
	began := time.Now()
	if err := topThree.follow(ctx, t, 10, old, want); err != nil {
		return err
	}
	t.note("new leader", "on every server after %v", round(time.Since(began)))
	t.note("waited for a load", "%d requests, once it was cached", t.sources[tier.SourceLoader]-cold)
	return nil
}

func (t *take) levelUp(ctx context.Context) error {
	old, err := t.truth.player(ctx, climber)
	if err != nil {
		return err
	}
	if err := player(climber).expectEverywhere(ctx, t, old); err != nil {
		return err
	}
	want := old
	want.Level++
	if err := t.servers[0].levelUp(ctx, climber); err != nil {
		return err
	}
	began := time.Now()
	if err := player(climber).follow(ctx, t, 1, old, want); err != nil {
		return err
	}
	t.note("new level", "on every server %v after the write, the reload included", round(time.Since(began)))
	return nil
}

func (t *take) madeUpIDs(ctx context.Context) error {
	const each = 20
	return t.crowd(ctx, 5, func(ctx context.Context, srv *server, caller int) error {
		for i := range each {
			got, err := player(int64(playerCount+1+caller*each+i)).measure(ctx, t, srv)
			if err == nil {
				return t.wrong(srv, got, "no such player")
			}
			if !errors.Is(err, tier.ErrNotFound) {
				return err
			}
		}
		return nil
	})
}

func (t *take) wallet(ctx context.Context) error {
	const spends, price = 15, 10
	balance, err := t.truth.gold(ctx, shopper)
	if err != nil {
		return err
	}
	for i := range spends {
		srv := t.servers[i%len(t.servers)]
		err := srv.spend(ctx, shopper, price)
		// A stalled machine looks like an outage. Nothing was spent, so it is safe to try again.
		for errors.Is(err, tier.ErrUnavailable) && pause(ctx, 100*time.Millisecond) == nil {
			err = srv.spend(ctx, shopper, price)
		}
		if err != nil {
			return err
		}
		balance -= price
		for range 5 { // the first read races the write's message; the rest show that L1 still serves
			if err := gold(shopper).expectEverywhere(ctx, t, balance); err != nil {
				return err
			}
		}
	}
	t.note("spends", "%d, and no server showed an old balance after any", spends)
	return nil
}

func (t *take) outage(ctx context.Context) error {
	if err := t.logins(ctx, firstRegular); err != nil {
		return err
	}
	old, err := t.truth.player(ctx, firstRegular)
	if err != nil {
		return err
	}
	want := old
	want.Level++

	t.network.cut()
	if err := t.await(ctx, "the outage to be noticed", func(srv *server) bool { return !srv.client.Stats().RedisUp }); err != nil {
		return err
	}
	requests, hits := len(t.latencies), t.sources[tier.SourceL1]
	if err := errors.Join(t.logins(ctx, firstRegular), t.logins(ctx, firstNewcomer)); err != nil {
		return err
	}
	t.note("without Redis", "%d requests answered, %d of them by L1", len(t.latencies)-requests, t.sources[tier.SourceL1]-hits)
	writer := t.servers[0]
	if err := writer.levelUp(ctx, firstRegular); err != nil {
		return err
	}
	if err := player(firstRegular).expect(ctx, t, writer, want); err != nil {
		return err
	}
	t.note("deferred", "%d invalidation, of a level-up on server 1", writer.client.Stats().Deferred)
	if err := writer.spend(ctx, shopper, 1); !errors.Is(err, tier.ErrUnavailable) {
		return fmt.Errorf("wrong answer: a spend without Redis should be refused, and gave: %v", err) //nolint:errorlint // it may be nil
	}

	t.network.restore()
	began := time.Now()
	if err := t.await(ctx, "the recovery", func(srv *server) bool {
		stats := srv.client.Stats()
		return stats.BusUp && stats.Deferred == 0
	}); err != nil {
		return err
	}
	if err := player(firstRegular).follow(ctx, t, 1, old, want); err != nil {
		return err
	}
	t.note("recovery", "every server had that level %v after Redis returned", round(time.Since(began)))
	return nil
}

// logins reads 20 players on every server.
func (t *take) logins(ctx context.Context, first int64) error {
	return t.crowd(ctx, 20, func(ctx context.Context, srv *server, caller int) error {
		id := first + int64(caller/len(t.servers))
		want, err := t.truth.player(ctx, id)
		if err != nil {
			return err
		}
		return player(id).expect(ctx, t, srv, want)
	})
}
