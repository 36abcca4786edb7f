package tier_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/tier"
)

func ExampleConfig_verifyRate() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	var gold atomic.Int64 // your database
	gold.Store(100)
	alerts := make(chan string, 1)
	wallets, err := tier.New(client, tier.Config[string, int64]{
		Name:       "wallet",
		Load:       func(context.Context, string) (int64, error) { return gold.Load(), nil },
		VerifyRate: 10, // loads a second
		OnMismatch: func(player string, cached, loaded int64) {
			alerts <- fmt.Sprintf("%s was shown %d, but has %d", player, cached, loaded)
		},
	})
	if err != nil {
		panic(err)
	}

	fmt.Println(wallets.Get(ctx, "ann"))
	gold.Store(30) // a write that forgets the cache
	fmt.Println(wallets.Get(ctx, "ann"))
	fmt.Println(<-alerts) // some seconds later
	fmt.Println(wallets.Get(ctx, "ann"))
	// Output:
	// 100 <nil>
	// 100 <nil>
	// ann was shown 100, but has 30
	// 30 <nil>
}

func ExampleCache_Bypass() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	gold := 100 // your database
	wallets, err := tier.New(client, tier.Config[string, int]{
		Name: "wallet",
		Load: func(context.Context, string) (int, error) { return gold, nil },
	})
	if err != nil {
		panic(err)
	}
	fmt.Println(wallets.Get(ctx, "ann"))

	if err := wallets.Bypass(ctx, 10*time.Minute); err != nil { // on every instance; 0 ends it early
		panic(err)
	}
	for _, gold = range []int{30, 5} { // writes that forget the cache
		fmt.Println(wallets.Get(ctx, "ann"))
	}
	// Output:
	// 100 <nil>
	// 30 <nil>
	// 5 <nil>
}
