package main

import (
	"cmp"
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
	{"Trade", "every server at once moves gold between the same two wallets, in both directions.", (*take).trade},
	{"Checkout", "a transaction charges for two items and rolls back at the second; a cheaper one commits.", (*take).checkout},
	{"Guild page", "a page derived from other caches follows a member's level-up, which never names the page.", (*take).guildPage},
	{"Forgotten Delete", "a script changes a player and tells no cache; a fourth server, with VerifyRate, finds it.", (*take).forgottenDelete},
	{"Redis outage", "Redis goes away, the game goes on, and Redis returns.", (*take).outage},
}

// The cast. Each scene has its own players, so that it finds them cold.
const (
	streamer      = 7
	climber       = 8
	shopper       = 9
	buyer         = 10
	seller        = 11
	forgotten     = 12
	customer      = 13
	guild         = 60   // players 300 to 304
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
		if err := insist(ctx, func() error { return srv.spend(ctx, shopper, price) }); err != nil {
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

// insist repeats a strong write that was refused, since a stalled machine looks like an outage. The
// write has then not run, so that is safe.
func insist(ctx context.Context, write func() error) error {
	err := write()
	for errors.Is(err, tier.ErrUnavailable) && pause(ctx, 100*time.Millisecond) == nil {
		err = write()
	}
	return err
}

func (t *take) trade(ctx context.Context) error {
	const rounds, price, refund = 3, 30, 10
	want := map[int64]int{}
	for _, id := range []int64{buyer, seller} {
		var err error
		if want[id], err = t.truth.gold(ctx, id); err != nil {
			return err
		}
	}
	for range rounds {
		if err := t.crowd(ctx, 2, func(ctx context.Context, srv *server, caller int) error {
			if caller < len(t.servers) {
				return insist(ctx, func() error { return srv.pay(ctx, buyer, seller, price) })
			}
			return insist(ctx, func() error { return srv.pay(ctx, seller, buyer, refund) })
		}); err != nil {
			return err
		}
		want[buyer] -= len(t.servers) * (price - refund)
		want[seller] += len(t.servers) * (price - refund)
		for id, balance := range want {
			if err := gold(id).expectEverywhere(ctx, t, balance); err != nil {
				return err
			}
		}
	}
	t.note("trades", "%d, and every server showed both new balances after each round", 2*rounds*len(t.servers))
	return nil
}

func (t *take) checkout(ctx context.Context) error {
	const sword, armour, shield = 600, 700, 300
	balance, err := t.truth.gold(ctx, customer)
	if err != nil {
		return err
	}
	if err := gold(customer).expectEverywhere(ctx, t, balance); err != nil {
		return err
	}

	if err := t.buy(ctx, balance, sword, armour); !errors.Is(err, errTooPoor) {
		return cmp.Or(err, errors.New("wrong answer: the customer could afford both items"))
	}
	if err := gold(customer).expectEverywhere(ctx, t, balance); err != nil {
		return err
	}
	t.note("rolled back", "the transaction read %d gold; every server showed %d, meanwhile and afterwards", balance-sword, balance)

	if err := t.buy(ctx, balance, sword, shield); err != nil {
		return err
	}
	left := balance - sword - shield
	if err := gold(customer).expectEverywhere(ctx, t, left); err != nil {
		return err
	}
	t.note("committed", "every server showed %d until the commit, and %d straight after", balance, left)
	return nil
}

// buy charges the prices in one transaction. After each, it reads the wallet from inside and from outside.
func (t *take) buy(outside context.Context, balance int, prices ...int) error {
	srv := t.servers[0]
	charges := func(inside context.Context) error {
		left := balance
		for _, price := range prices {
			if err := srv.charge(inside, customer, price); err != nil {
				return err
			}
			left -= price
			if err := errors.Join(gold(customer).expect(inside, t, srv, left), gold(customer).expectEverywhere(outside, t, balance)); err != nil {
				return err
			}
		}
		return nil
	}
	return insist(outside, func() error {
		var cause error // Update's own error hides an ErrUnavailable from inside, after which nothing is committed here
		err := srv.inTx(outside, func(inside context.Context) error {
			cause = charges(inside)
			return cause
		})
		return cmp.Or(cause, err)
	})
}

func (t *take) guildPage(ctx context.Context) error {
	page := request[GuildPage](func(ctx context.Context, srv *server) (tier.Result[GuildPage], error) {
		return srv.guildPage(ctx, guild)
	})
	old, err := t.truePage(ctx)
	if err != nil {
		return err
	}
	for range 10 {
		if err := page.expectEverywhere(ctx, t, old); err != nil {
			return err
		}
	}
	if err := t.servers[0].levelUp(ctx, old.Members[0].ID); err != nil {
		return err
	}
	began, queries := time.Now(), t.db.queries.Load()
	want, err := t.truePage(ctx)
	if err != nil {
		return err
	}
	if err := page.follow(ctx, t, 1, old, want); err != nil {
		return err
	}
	t.note("new page", "on every server %v after the write; rows read again: %d of %d",
		round(time.Since(began)), t.db.queries.Load()-queries, 1+len(want.Members))
	return nil
}

func (t *take) truePage(ctx context.Context) (page GuildPage, err error) {
	for p, err := range t.truth.players(ctx, `WHERE guild = ? ORDER BY id`, guild) {
		if err != nil {
			return page, err
		}
		page.Members, page.Levels = append(page.Members, p), page.Levels+p.Level
	}
	return page, nil
}

// forgottenDelete starts a server of its own, whose checks would count as queries in other scenes.
func (t *take) forgottenDelete(ctx context.Context) error {
	const verifyRate = 5
	verifier, err := t.startServer(verifyRate)
	if err != nil {
		return err
	}
	t.servers = append(t.servers, verifier) // it checks only the values that it is serving
	defer func() {
		t.servers = t.servers[:serverCount]
		_ = verifier.client.Close(ctx) // if it owes a write, the scene has failed anyway
	}()
	old, err := t.truth.player(ctx, forgotten)
	if err != nil {
		return err
	}
	if err := player(forgotten).expectEverywhere(ctx, t, old); err != nil {
		return err
	}
	want := old
	want.Level++
	if err := t.truth.levelUp(ctx, forgotten); err != nil {
		return err
	}
	began := time.Now()
	if err := player(forgotten).follow(ctx, t, 1, old, want); err != nil {
		return err
	}
	took := time.Since(began)
	if err := t.await(ctx, "the mismatch to be counted", func(*server) bool { return verifier.players.Stats().Mismatches > 0 }); err != nil {
		return err
	}
	t.note("mismatches", "%d, at %d checks a second", verifier.players.Stats().Mismatches, verifyRate)
	t.note("repaired", "on every server after %v, where a refresh would have taken a minute", round(took))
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
