package binlog_test

import (
	"context"
	"log"
	"os"

	"github.com/tiercache/tiercache/invalidation/binlog"
	"github.com/tiercache/tiercache/invalidation/feed"
)

func ExampleFollow() {
	var (
		ctx     context.Context // ends when the server stops
		changes *feed.Feed      // from feed.New
	)

	go func() {
		opts := binlog.Options{Addr: "db:3306", User: "feed", Password: os.Getenv("FEED_PASSWORD")}
		if err := binlog.Follow(ctx, changes, opts); err != nil {
			log.Fatal(err)
		}
	}()
}
