package tier_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/tier"
)

func Example() {
	ctx := context.Background()
	gold := map[int64]int{42: 100} // your database

	client, err := tier.Open(tier.Options{LocalOnly: true}) // in production: {Redis: redisClient}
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

	fmt.Println(wallets.Get(ctx, 42))                                // one load, however many instances ask
	fmt.Println(client.Update(ctx, func(ctx context.Context) error { // your transaction, from BEGIN to COMMIT
		gold[42] -= 30
		return wallets.Delete(ctx, 42)
	}))
	fmt.Println(wallets.Get(ctx, 42))
	fmt.Println(client.Close(ctx))
	// Output:
	// 100 <nil>
	// <nil>
	// 70 <nil>
	// <nil>
}

func ExampleOpen() {
	redisClient := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{"redis.example:6379"}})
	client, err := tier.Open(tier.Options{Redis: redisClient, Prefix: "arena"})
	if err != nil {
		log.Fatal(err) // a wrong setting; a Redis that is down is no error
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		if err := client.Close(ctx); err != nil {
			log.Print(err) // ErrDeferred: some invalidations never reached Redis
		}
	}()
}

func ExampleConfig_overload() {
	type Banner struct{ Text string }
	loadBanner := func(context.Context, string) (Banner, error) { return Banner{}, context.DeadlineExceeded }
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		log.Fatal(err)
	}

	banners, err := tier.New(client, tier.Config[string, Banner]{
		Name: "banner", Load: loadBanner,
		MaxLoads: 8,   // at once, on this instance
		LoadRate: 200, // a second
		Fallback: func(context.Context, string, error) (Banner, error) { return Banner{Text: "Welcome!"}, nil },
	})
	if err != nil {
		log.Fatal(err)
	}

	result, err := banners.Lookup(context.Background(), "lobby")
	fmt.Println(result.Value.Text, result.Source, err)
	fmt.Println(client.Close(context.Background()))
	// Output:
	// Welcome! fallback <nil>
	// <nil>
}

func ExampleConfig_keysAndValues() {
	type Slot struct {
		Player int64
		Bag    string
	}
	type Bag struct{ Items []string }
	loadBag := func(context.Context, Slot) (Bag, error) { return Bag{Items: []string{"sword"}}, nil }
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		log.Fatal(err)
	}

	bags, err := tier.New(client, tier.Config[Slot, Bag]{ // Slot{42, "main"} is tier:bag:42:main in Redis
		Name: "bag", Load: loadBag,
		Codec:   codec.Compress(codec.Msgpack()),
		L1Bytes: 64 << 20,
	})
	if err != nil {
		log.Fatal(err)
	}

	mine, _ := bags.Get(context.Background(), Slot{42, "main"})
	mine.Items[0] = "stick" // changes nobody else's copy
	fmt.Println(bags.Get(context.Background(), Slot{42, "main"}))
	fmt.Println(client.Close(context.Background()))
	// Output:
	// {[sword]} <nil>
	// <nil>
}
