// Hello is the README's program. It uses the Redis at $REDIS_ADDR, or else at localhost:6379.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/tier"
)

func main() {
	ctx := context.Background()
	gold := map[int64]int{42: 100} // your database

	client, err := tier.Open(tier.Options{Redis: redis.NewClient(&redis.Options{Addr: os.Getenv("REDIS_ADDR")})})
	if err != nil {
		log.Fatal(err)
	}
	wallets, err := tier.New(client, tier.Config[int64, int]{
		Name: "wallet",
		Load: func(_ context.Context, id int64) (int, error) { return gold[id], nil },
	})
	if err != nil {
		log.Fatal(err)
	}

	err = client.Update(ctx, func(ctx context.Context) error { // your transaction, from BEGIN to COMMIT
		gold[42] -= 30
		return wallets.Delete(ctx, 42) // anywhere inside: the cache follows the commit
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(wallets.Get(ctx, 42)) // 70, for one load however many instances ask

	if err := client.Close(ctx); err != nil {
		log.Print(err)
	}
}
