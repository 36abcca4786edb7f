package feed_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/tier"
)

func Example() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	table := map[int64]string{7: "Al"}
	players, err := tier.New(client, tier.Config[int64, string]{
		Name: "players", L1TTL: time.Hour, L2TTL: time.Hour,
		Load: func(_ context.Context, id int64) (string, error) { return table[id], nil },
	})
	if err != nil {
		panic(err)
	}

	changes, err := feed.New(
		feed.Table(players, "game.players", "id"),
		feed.Table(players, "game.wallets", "player_id"),
	)
	if err != nil {
		panic(err)
	}

	// Your queue's handler acknowledges a message when this returns nil.
	handle := func(ctx context.Context, message []byte) error {
		err := changes.Apply(ctx, message)
		if errors.Is(err, feed.ErrUnreadable) {
			log.Print(err) // no retry will help
			return nil
		}
		return err
	}

	fmt.Println(players.Get(ctx, 7))
	table[7] = "Alice"
	fmt.Println(handle(ctx, []byte(`{"database":"game","table":"players","type":"UPDATE","data":[{"id":"7"}]}`)))
	fmt.Println(players.Get(ctx, 7))
	// Output:
	// Al <nil>
	// <nil>
	// Alice <nil>
}
