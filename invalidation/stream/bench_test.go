package stream_test

import (
	"context"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/stream"
	"github.com/tiercache/tiercache/testkit/feedtest"
)

// BenchmarkBacklog applies 20,000 Debezium messages of one row each.
func BenchmarkBacklog(b *testing.B) {
	bench := feedtest.NewBench(b)
	if err := bench.Direct.XGroupCreateMkStream(bg, changes, "tier", "0").Err(); err != nil { // taken over without a clear
		b.Fatal(err)
	}
	bench.Run(func() {
		pipe := bench.Direct.Pipeline()
		for id := 1; id <= feedtest.Rows; id++ {
			pipe.XAdd(bg, &redis.XAddArgs{Stream: changes, Values: []string{"value", changed(id)}})
		}
		if _, err := pipe.Exec(bg); err != nil {
			b.Fatal(err)
		}
	}, func(ctx context.Context) error {
		return stream.Consume(ctx, bench.Feed, stream.Options{Redis: bench.Redis, Stream: changes})
	})
}
