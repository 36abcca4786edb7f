// Follow is the README's program with a feed, and so with no invalidation code. It uses the Redis at $REDIS_ADDR,
// or else at localhost:6379, and the PostgreSQL at $DATABASE_URL, which needs wal_level=logical and this table:
//
//	CREATE TABLE wallets (id bigint PRIMARY KEY, gold int NOT NULL);
//	INSERT INTO wallets VALUES (42, 100);
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/postgres"
	"github.com/tiercache/tiercache/tier"
)

func main() {
	if err := run(context.Background(), os.Getenv("REDIS_ADDR"), os.Getenv("DATABASE_URL")); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, redisAddr, databaseURL string) (err error) {
	db, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer db.Close()
	rdb := redis.NewClient(&redis.Options{Addr: redisAddr})
	client, err := tier.Open(tier.Options{Redis: rdb})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Close(ctx), rdb.Close()) }()

	wallets, err := tier.New(client, tier.Config[int64, int]{
		Name: "wallet",
		Load: func(ctx context.Context, id int64) (gold int, err error) {
			err = db.QueryRow(ctx, "SELECT gold FROM wallets WHERE id = $1", id).Scan(&gold)
			if errors.Is(err, pgx.ErrNoRows) {
				err = tier.ErrNotFound
			}
			return gold, err
		},
	})
	if err != nil {
		return err
	}

	changes, err := feed.New(feed.Table(wallets, "wallets", "id")) // the cache, its table, the key's column
	if err != nil {
		return err
	}
	go func() { // on every instance, until the client is closed
		if err := postgres.Follow(ctx, changes, postgres.Options{URL: databaseURL}); err != nil {
			log.Fatal(err) // it names the setting or privilege that is missing
		}
	}()

	if err := changes.Sync(ctx); err != nil { // the feed is ready
		return err
	}
	fmt.Println(wallets.Get(ctx, 42)) // 100
	if _, err := db.Exec(ctx, "UPDATE wallets SET gold = gold - 30 WHERE id = 42"); err != nil {
		return err
	}
	if err := changes.Sync(ctx); err != nil { // only to read your own write at once
		return err
	}
	fmt.Println(wallets.Get(ctx, 42)) // 70
	return nil
}
