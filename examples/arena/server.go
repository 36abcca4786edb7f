package main

// This file is the part to copy: all of the game's use of the cache. The others stage the demo.

import (
	"context"
	"errors"
	"time"

	"github.com/tiercache/tiercache/tier"
)

// Player is a row of the database. Any struct with exported fields can be cached.
type Player struct {
	ID    int64
	Name  string
	Level int
}

// GuildPage is computed from a guild's list of members, and from each of them.
type GuildPage struct {
	Members []Player
	Levels  int
}

// server is one instance of the game server. In production each is a process.
type server struct {
	db      *database
	client  *tier.Client
	players *tier.Cache[int64, Player]
	wallets *tier.Cache[int64, int]
	leaders *tier.Cache[int, []Player]
	members *tier.Cache[int64, []int64]
	pages   *tier.Cache[int64, GuildPage]
}

// newServer makes a cache for each kind of value. Closing the client closes them.
func newServer(client *tier.Client, db *database, verifyRate float64) (*server, error) {
	players, playersErr := tier.New(client, tier.Config[int64, Player]{
		Name:  "player",
		Load:  db.player,
		L1TTL: time.Minute,
		L2TTL: time.Hour,
		// Made-up ids stop here. After an INSERT, announce the new id with Delete or Update.
		Filter: &tier.Filter[int64]{Keys: db.playerIDs, Capacity: 10_000},
		// Served values are checked against the database, in case some write forgets the cache.
		VerifyRate: verifyRate,
	})
	wallets, walletsErr := tier.New(client, tier.Config[int64, int]{
		Name:   "wallet",
		Load:   db.gold,
		L1TTL:  time.Minute,
		L2TTL:  time.Hour,
		Strong: true, // once a write returns, no instance shows the old balance
	})
	leaders, leadersErr := tier.New(client, tier.Config[int, []Player]{
		Name:  "leaders",
		Load:  db.leaders,
		L1TTL: time.Second, // then it is stale: still served, while one instance reloads it
		L2TTL: time.Minute,
	})
	members, membersErr := tier.New(client, tier.Config[int64, []int64]{
		Name: "members", Load: db.members, L1TTL: time.Minute, L2TTL: time.Hour,
	})
	s := &server{db: db, client: client, players: players, wallets: wallets, leaders: leaders, members: members}
	var pagesErr error
	s.pages, pagesErr = tier.Derive(client, tier.Config[int64, GuildPage]{Name: "guild-page", Load: s.buildPage})
	return s, errors.Join(playersErr, walletsErr, leadersErr, membersErr, pagesErr)
}

// buildPage reads other caches with its context, so the page is dropped when any of those keys changes.
func (s *server) buildPage(ctx context.Context, guild int64) (page GuildPage, err error) {
	ids, err := s.members.Get(ctx, guild)
	if err != nil {
		return page, err
	}
	players, err := s.players.GetMany(ctx, ids)
	if err != nil {
		return page, err
	}
	for _, id := range ids {
		page.Members = append(page.Members, players[id])
		page.Levels += players[id].Level
	}
	return page, nil
}

// The reads use Lookup because the demo shows who answered. Get returns the value alone.

func (s *server) player(ctx context.Context, id int64) (tier.Result[Player], error) {
	return s.players.Lookup(ctx, id)
}

func (s *server) gold(ctx context.Context, id int64) (tier.Result[int], error) {
	return s.wallets.Lookup(ctx, id)
}

func (s *server) topThree(ctx context.Context) (tier.Result[[]Player], error) {
	return s.leaders.Lookup(ctx, 3)
}

func (s *server) guildPage(ctx context.Context, guild int64) (tier.Result[GuildPage], error) {
	return s.pages.Lookup(ctx, guild)
}

// inTx runs fn in a transaction that the caches follow. This is the usual way to write.
func (s *server) inTx(ctx context.Context, fn func(context.Context) error) error {
	return written(s.client.Update(ctx, func(ctx context.Context) error { return s.db.transact(ctx, fn) }))
}

// charge is a step of inTx. Its Delete is repeated when the transaction has ended.
func (s *server) charge(ctx context.Context, id int64, gold int) error {
	if err := s.db.spend(ctx, id, gold); err != nil {
		return err
	}
	return s.wallets.Delete(ctx, id)
}

// The other writes give Update their keys, which it locks and then invalidates on every instance.

func (s *server) levelUp(ctx context.Context, id int64) error {
	return s.players.Update(ctx, id, func(ctx context.Context) error { return s.db.levelUp(ctx, id) })
}

// spend leaves it to the database, not the cache, to decide whether there is enough gold.
func (s *server) spend(ctx context.Context, id int64, gold int) error {
	return written(s.wallets.Update(ctx, id, func(ctx context.Context) error {
		return s.db.spend(ctx, id, gold)
	}))
}

// pay holds both wallets at once, so trades in opposite directions cannot deadlock.
func (s *server) pay(ctx context.Context, from, to int64, gold int) error {
	return written(s.client.Update(ctx, func(ctx context.Context) error {
		return s.db.pay(ctx, from, to, gold)
	}, s.wallets.Keys(from, to)))
}

// written treats a Strong cache's ErrDeferred as success: the row has changed, so the write must not be
// repeated, and the other instances will hear of it when Redis is back.
func written(err error) error {
	if errors.Is(err, tier.ErrDeferred) {
		return nil
	}
	return err
}
