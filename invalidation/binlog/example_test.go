package binlog_test

import (
	"context"
	"log"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/binlog"
	"github.com/tiercache/tiercache/invalidation/feed"
)

func ExampleFollow() {
	var (
		ctx     context.Context       // ends when the server stops
		rdb     redis.UniversalClient // the caches' own will do
		changes *feed.Feed            // from feed.New
	)

	go func() {
		opts := binlog.Options{Redis: rdb, Addr: "db:3306", User: "feed", Password: os.Getenv("FEED_PASSWORD")}
		if err := binlog.Follow(ctx, changes, opts); err != nil {
			log.Fatal(err)
		}
	}()
}
