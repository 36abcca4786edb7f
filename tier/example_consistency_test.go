package tier_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/tiercache/tiercache/tier"
)

func ExampleCache_Update() {
	ctx := context.Background()
	gold := map[int64]int{42: 100} // your database
	errTooPoor := errors.New("not enough gold")
	spend := func(_ context.Context, id int64, price int) error {
		if gold[id] < price {
			return errTooPoor
		}
		gold[id] -= price
		return nil
	}

	client, err := tier.Open(tier.Options{LocalOnly: true})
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

	buy := func(id int64, price int) error {
		return wallets.Update(ctx, id, func(ctx context.Context) error {
			return spend(ctx, id, price) // one transaction, which checks the balance itself
		})
	}

	fmt.Println(wallets.Get(ctx, 42))
	fmt.Println(buy(42, 70))
	fmt.Println(buy(42, 70))
	fmt.Println(wallets.Get(ctx, 42))
	fmt.Println(client.Close(ctx))
	// Output:
	// 100 <nil>
	// <nil>
	// not enough gold
	// 30 <nil>
	// <nil>
}

func ExampleConfig_strong() {
	ctx := context.Background()
	gold := map[int64]int{42: 100} // your database
	loadGold := func(_ context.Context, id int64) (int, error) { return gold[id], nil }
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		log.Fatal(err)
	}

	wallets, err := tier.New(client, tier.Config[int64, int]{
		Name: "wallet", Load: loadGold,
		Strong: true,
	})
	if err != nil {
		log.Fatal(err)
	}

	// Once this has returned nil, no instance can answer 100.
	if err := wallets.Update(ctx, 42, func(context.Context) error { gold[42] = 50; return nil }); err != nil {
		log.Fatal(err)
	}
	for range 2 {
		result, err := wallets.Lookup(ctx, 42)
		fmt.Println(result.Value, result.Source, err)
	}
	fmt.Println(client.Close(ctx))
	// Output:
	// 50 loader <nil>
	// 50 L1 <nil>
	// <nil>
}

func ExampleConfig_replicaLag() {
	ctx := context.Background()
	const lag = 500 * time.Millisecond
	catchesUp := time.Now().Add(lag) // with the rename to Annie that the primary has just committed
	loadFromReplica := func(context.Context, int64) (string, error) {
		if time.Now().Before(catchesUp) {
			return "Ann", nil
		}
		return "Annie", nil
	}
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		log.Fatal(err)
	}

	names, err := tier.New(client, tier.Config[int64, string]{
		Name: "name", Load: loadFromReplica,
		ReplicaLag: lag, // the most that the replica falls behind
	})
	if err != nil {
		log.Fatal(err)
	}

	if err := names.Delete(ctx, 42); err != nil {
		log.Fatal(err)
	}
	if _, err := names.Get(ctx, 42); err != nil { // this caches "Ann", but only until the lag is over
		log.Fatal(err)
	}
	time.Sleep(lag)
	fmt.Println(names.Get(ctx, 42))
	fmt.Println(client.Close(ctx))
	// Output:
	// Annie <nil>
	// <nil>
}
