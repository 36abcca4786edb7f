package tier_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/tier"
)

func ExampleClient_Update() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	gold, owners := map[string]int{"ann": 100, "bob": 0}, map[int64]string{7: "bob"} // your database
	wallets, err := tier.New(client, tier.Config[string, int]{
		Name: "wallet",
		Load: func(_ context.Context, player string) (int, error) { return gold[player], nil },
	})
	if err != nil {
		panic(err)
	}
	swords, err := tier.New(client, tier.Config[int64, string]{
		Name: "sword",
		Load: func(_ context.Context, id int64) (string, error) { return owners[id], nil },
	})
	if err != nil {
		panic(err)
	}
	fmt.Println(wallets.GetMany(ctx, []string{"ann", "bob"}))

	trade := func(ctx context.Context) error { // one transaction
		gold["ann"], gold["bob"], owners[7] = 30, 70, "ann"
		return errors.Join(wallets.Delete(ctx, "ann", "bob"), swords.Delete(ctx, 7))
	}
	if err := client.Update(ctx, trade); err != nil {
		panic(err)
	}
	fmt.Println(wallets.GetMany(ctx, []string{"ann", "bob"}))
	fmt.Println(swords.Get(ctx, 7))
	// Output:
	// map[ann:100 bob:0] <nil>
	// map[ann:30 bob:70] <nil>
	// ann <nil>
}

func ExampleDerive() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	gold := map[string]int{"ann": 100, "bob": 20} // your database
	wallets, err := tier.New(client, tier.Config[string, int]{
		Name: "wallet",
		Load: func(_ context.Context, player string) (int, error) { return gold[player], nil },
	})
	if err != nil {
		panic(err)
	}

	members := map[string][]string{"red": {"ann", "bob"}}
	treasuries, err := tier.Derive(client, tier.Config[string, int]{
		Name: "treasury",
		Load: func(ctx context.Context, guild string) (sum int, err error) {
			held, err := wallets.GetMany(ctx, members[guild]) // reads with this ctx are followed
			for _, gold := range held {
				sum += gold
			}
			return sum, err
		},
	})
	if err != nil {
		panic(err)
	}
	fmt.Println(treasuries.Get(ctx, "red"))

	gold["bob"] = 50
	if err := wallets.Delete(ctx, "bob"); err != nil { // the treasury goes with it
		panic(err)
	}
	fmt.Println(treasuries.Get(ctx, "red"))
	// Output:
	// 120 <nil>
	// 150 <nil>
}

func ExampleCache_Watch() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	banners, err := tier.New(client, tier.Config[string, string]{
		Name: "banner",
		Load: func(context.Context, string) (string, error) { return "Welcome", nil },
	})
	if err != nil {
		panic(err)
	}

	for text, err := range banners.Watch(ctx, "lobby") { // until ctx ends, or the loop does
		fmt.Println(text, err) // push it to the players
		if text != "Welcome" {
			break
		}
		if err := banners.Set(ctx, "lobby", "Double gold today"); err != nil { // on any instance
			panic(err)
		}
	}
	// Output:
	// Welcome <nil>
	// Double gold today <nil>
}

func ExampleCache_GetOrLoad() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	players, err := tier.New(client, tier.Config[string, string]{
		Name: "ticket", L2TTL: time.Hour,
		NoLoader: true, // each call brings its own
	})
	if err != nil {
		panic(err)
	}

	for range 2 {
		fmt.Println(players.GetOrLoad(ctx, "ticket-1", func(context.Context) (string, error) {
			fmt.Println("asking the login service")
			return "ann", nil
		}))
	}
	// Output:
	// asking the login service
	// ann <nil>
	// ann <nil>
}
