package stream_test

import (
	"context"
	"log"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/stream"
)

func ExampleConsume() {
	var (
		ctx     context.Context // ends when the server stops
		changes *feed.Feed      // from feed.New
	)

	go func() {
		if err := stream.Consume(ctx, changes, stream.Options{Stream: "changes"}); err != nil {
			log.Fatal(err)
		}
	}()
}
