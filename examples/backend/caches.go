package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/tier"
)

// Player leaves out last_seen, which changes all the time.
type Player struct {
	ID   int64
	Name string
	Gold int64
}

// Item is a thing in a bag.
type Item struct {
	ID   int64
	Kind string
}

// Price is a row of the price table.
type Price struct {
	Kind string
	Gold int64
}

// Roster is a guild's page.
type Roster struct {
	Guild   string
	Members []Player
}

// shop is the one key of the price table.
const shop = "shop"

type caches struct {
	players *tier.Cache[int64, Player]
	ids     *tier.Cache[string, int64] // by name
	bags    *tier.Cache[int64, []Item] // by owner
	guilds  *tier.Cache[int64, string]
	members *tier.Cache[int64, []int64] // by guild
	prices  *tier.Cache[string, []Price]
	rosters *tier.Cache[int64, Roster]
}

// rules are all the invalidation that the game has: one for each table that a loader reads. A roster needs
// none, since it follows the caches that it is made of.
func (g *game) rules() (*feed.Feed, error) {
	return feed.New(
		feed.Table(g.players, "players", "id").Ignore("guild", "last_seen"),
		feed.Table(g.ids, "players", "name").Ignore("guild", "gold", "last_seen"),
		feed.Table(g.members, "players", "guild").Ignore("name", "gold", "last_seen"),
		feed.Table(g.bags, "items", "owner"),
		feed.Table(g.guilds, "guilds", "id"),
		feed.Whole(g.prices, "prices"),
	)
}

func (g *game) openCaches() error {
	byName := lasting("id", one[string](g, pgx.RowTo[int64], "SELECT id FROM players WHERE name = $1"))
	byName.Normalize = strings.ToLower // as citext does

	var errs [7]error
	g.players, errs[0] = tier.New(g.client, lasting("player", one[int64](g, pgx.RowToStructByPos[Player], "SELECT id, name, gold FROM players WHERE id = $1")))
	g.ids, errs[1] = tier.New(g.client, byName)
	g.bags, errs[2] = tier.New(g.client, lasting("bag", list[int64](g, pgx.RowToStructByPos[Item], "SELECT id, kind FROM items WHERE owner = $1 ORDER BY id")))
	g.guilds, errs[3] = tier.New(g.client, lasting("guild", one[int64](g, pgx.RowTo[string], "SELECT name FROM guilds WHERE id = $1")))
	g.members, errs[4] = tier.New(g.client, lasting("members", list[int64](g, pgx.RowTo[int64], "SELECT id FROM players WHERE guild = $1 ORDER BY id")))
	g.prices, errs[5] = tier.New(g.client, lasting("prices", g.loadPrices))
	g.rosters, errs[6] = tier.Derive(g.client, tier.Config[int64, Roster]{Name: "roster", Load: g.buildRoster, L1TTL: time.Hour})
	return errors.Join(errs[:]...)
}

// lasting keeps values for an hour, so that nothing but the feed makes them fresh.
func lasting[K comparable, V any](name string, load func(context.Context, K) (V, error)) tier.Config[K, V] {
	return tier.Config[K, V]{Name: name, Load: load, L1TTL: time.Hour, NotFoundTTL: time.Hour}
}

// one is a loader of the row that a query finds for a key.
func one[K, V any](g *game, scan pgx.RowToFunc[V], sql string) func(context.Context, K) (V, error) {
	return func(ctx context.Context, key K) (V, error) {
		value, err := pgx.CollectOneRow(g.query(ctx, sql, key), scan)
		if errors.Is(err, pgx.ErrNoRows) {
			err = tier.ErrNotFound
		}
		return value, err
	}
}

// list is a loader of all the rows.
func list[K, V any](g *game, scan pgx.RowToFunc[V], sql string) func(context.Context, K) ([]V, error) {
	return func(ctx context.Context, key K) ([]V, error) { return pgx.CollectRows(g.query(ctx, sql, key), scan) }
}

func (g *game) loadPrices(ctx context.Context, _ string) ([]Price, error) {
	return pgx.CollectRows(g.query(ctx, "SELECT kind, gold FROM prices ORDER BY kind"), pgx.RowToStructByPos[Price])
}

func (g *game) query(ctx context.Context, sql string, args ...any) pgx.Rows {
	g.loads.Add(1)
	rows, _ := g.db.Query(ctx, sql, args...) // rows has the error too
	return rows
}

func (g *game) buildRoster(ctx context.Context, guild int64) (roster Roster, err error) {
	if roster.Guild, err = g.guilds.Get(ctx, guild); err != nil {
		return roster, err
	}
	ids, err := g.members.Get(ctx, guild)
	if err != nil {
		return roster, err
	}
	players, err := g.players.GetMany(ctx, ids)
	for _, id := range ids {
		if player, exists := players[id]; exists {
			roster.Members = append(roster.Members, player)
		}
	}
	return roster, err
}
