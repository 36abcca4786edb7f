package stream_test

import (
	"context"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/stream"
)

func ExampleConsume() {
	var (
		ctx     context.Context       // ends when the server stops
		rdb     redis.UniversalClient // the caches' own will do
		changes *feed.Feed            // from feed.New
	)

	go func() {
		if err := stream.Consume(ctx, changes, stream.Options{Redis: rdb, Stream: "changes"}); err != nil {
			log.Fatal(err)
		}
	}()
}
