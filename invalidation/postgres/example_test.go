package postgres_test

import (
	"context"
	"log"
	"os"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/postgres"
)

func ExampleFollow() {
	var (
		ctx     context.Context // ends when the server stops
		changes *feed.Feed      // from feed.New
	)

	go func() {
		opts := postgres.Options{URL: os.Getenv("FEED_URL")} // postgres://feed:…@db:5432/game
		if err := postgres.Follow(ctx, changes, opts); err != nil {
			log.Fatal(err)
		}
	}()
	if err := changes.Sync(ctx); err != nil { // the feed is ready
		log.Print(err)
	}
}

func ExampleRemove() {
	var (
		ctx     context.Context
		retired *feed.Feed // with the rules that the followers had
	)

	if err := postgres.Remove(ctx, retired, postgres.Options{URL: os.Getenv("FEED_URL")}); err != nil {
		log.Fatal(err)
	}
}
