package main

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/postgres"
	"github.com/tiercache/tiercache/tier"
)

// game is one instance of the service.
type game struct {
	caches
	db      *pgxpool.Pool
	client  *tier.Client
	changes *feed.Feed
	loads   atomic.Int64
}

type settings struct {
	databaseURL string
	redis       redis.UniversalClient
	lease       time.Duration // how long a killed instance holds up the feed; 0 for the default
	log         *slog.Logger
}

// openGame returns once the feed is ready. Close the game even after an error.
func openGame(ctx context.Context, s settings) (g *game, err error) {
	g = &game{}
	if g.db, err = pgxpool.New(ctx, s.databaseURL); err != nil {
		return g, err
	}
	if g.client, err = tier.Open(tier.Options{Redis: s.redis, RedisTimeout: 2 * time.Second, Logger: s.log}); err != nil {
		return g, err
	}
	if err = g.openCaches(); err != nil {
		return g, err
	}
	if g.changes, err = g.rules(); err != nil {
		return g, err
	}
	go func() { // until the Client is closed
		opts := postgres.Options{URL: s.databaseURL, Lease: s.lease, Logger: s.log}
		if err := postgres.Follow(context.WithoutCancel(ctx), g.changes, opts); err != nil {
			s.log.Error("the feed has stopped", "error", err)
		}
	}()
	return g, g.changes.Sync(ctx)
}

func (g *game) close(ctx context.Context) (err error) {
	if g.client != nil {
		err = g.client.Close(ctx)
	}
	if g.db != nil {
		g.db.Close()
	}
	return err
}

func (g *game) playerNamed(ctx context.Context, name string) (Player, error) {
	id, err := g.ids.Get(ctx, name)
	if err != nil {
		return Player{}, err
	}
	return g.players.Get(ctx, id)
}

// write commits a transaction, and waits until this instance's caches show it. After tier.ErrDeferred the
// commit stands.
func (g *game) write(ctx context.Context, statements func(pgx.Tx) error) error {
	if err := pgx.BeginFunc(ctx, g.db, statements); err != nil {
		return err
	}
	return g.changes.Sync(ctx)
}

var errNoSuchRow = errors.New("there is no such player, item or price")

// changeOne runs a statement that must find its row.
func changeOne(ctx context.Context, tx pgx.Tx, sql string, args ...any) error {
	done, err := tx.Exec(ctx, sql, args...)
	if err == nil && done.RowsAffected() != 1 {
		err = errNoSuchRow
	}
	return err
}

func (g *game) rename(ctx context.Context, player int64, name string) error {
	return g.write(ctx, func(tx pgx.Tx) error {
		return changeOne(ctx, tx, "UPDATE players SET name = $2 WHERE id = $1", player, name)
	})
}

func (g *game) joinGuild(ctx context.Context, player, guild int64) error {
	return g.write(ctx, func(tx pgx.Tx) error {
		return changeOne(ctx, tx, "UPDATE players SET guild = $2 WHERE id = $1", player, guild)
	})
}

func (g *game) buy(ctx context.Context, player int64, kind string) (item int64, err error) {
	err = g.write(ctx, func(tx pgx.Tx) error {
		if err := changeOne(ctx, tx, "UPDATE players p SET gold = p.gold - s.gold FROM prices s WHERE id = $1 AND kind = $2", player, kind); err != nil {
			return err
		}
		return tx.QueryRow(ctx, "INSERT INTO items (owner, kind) VALUES ($1, $2) RETURNING id", player, kind).Scan(&item)
	})
	return item, err
}

func (g *game) trade(ctx context.Context, item, seller, buyer, gold int64) error {
	return g.write(ctx, func(tx pgx.Tx) error {
		// In the order of their ids, or two trades could deadlock.
		if _, err := tx.Exec(ctx, "SELECT FROM players WHERE id IN ($1, $2) ORDER BY id FOR NO KEY UPDATE", seller, buyer); err != nil {
			return err
		}
		if err := changeOne(ctx, tx, "UPDATE items SET owner = $3 WHERE id = $1 AND owner = $2", item, seller, buyer); err != nil {
			return err
		}
		if err := changeOne(ctx, tx, "UPDATE players SET gold = gold - $2 WHERE id = $1", buyer, gold); err != nil {
			return err
		}
		return changeOne(ctx, tx, "UPDATE players SET gold = gold + $2 WHERE id = $1", seller, gold)
	})
}

func (g *game) payBonus(ctx context.Context, gold int64) error {
	return g.write(ctx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "UPDATE players SET gold = gold + $1", gold)
		return err
	})
}

// noteSeen needs no Sync: no cache has that column.
func (g *game) noteSeen(ctx context.Context, player int64) error {
	_, err := g.db.Exec(ctx, "UPDATE players SET last_seen = clock_timestamp() WHERE id = $1", player)
	return err
}
