package tier_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/tiercache/tiercache/tier"
)

func ExampleCache_GetMany() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	selectNames := func(_ context.Context, ids []int64) (map[int64]string, error) {
		fmt.Println("SELECT", ids)
		table, found := map[int64]string{1: "Ann", 2: "Bob", 3: "Cy"}, map[int64]string{}
		for _, id := range ids {
			if name, ok := table[id]; ok {
				found[id] = name
			}
		}
		return found, nil
	}

	names, err := tier.New(client, tier.Config[int64, string]{
		Name:     "name",
		LoadMany: selectNames, // one query, WHERE id IN (...)
	})
	if err != nil {
		panic(err)
	}
	fmt.Println(names.GetMany(ctx, []int64{1, 2}))
	fmt.Println(names.GetMany(ctx, []int64{1, 2, 3, 404})) // loads only 3 and 404
	// Output:
	// SELECT [1 2]
	// map[1:Ann 2:Bob] <nil>
	// SELECT [3 404]
	// map[1:Ann 2:Bob 3:Cy] <nil>
}

func ExampleClient_DeleteTags() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	type Profile struct {
		GuildID   int64
		GuildName string
	}
	guilds := map[int64]string{7: "Red Hand"}
	selectProfile := func(context.Context, int64) (Profile, error) { return Profile{7, guilds[7]}, nil }

	profiles, err := tier.New(client, tier.Config[int64, Profile]{
		Name: "profile", Load: selectProfile,
		Tags: func(_ int64, p Profile) []string { return []string{fmt.Sprint("guild:", p.GuildID)} },
	})
	if err != nil {
		panic(err)
	}
	fmt.Println(profiles.Get(ctx, 1))

	guilds[7] = "Blue Moon" // the database first
	if err := client.DeleteTags(ctx, "guild:7"); err != nil {
		panic(err)
	}
	fmt.Println(profiles.Get(ctx, 1))
	// Output:
	// {7 Red Hand} <nil>
	// {7 Blue Moon} <nil>
}

func ExampleFilter() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	table := map[int64]string{1: "Ann", 2: "Bob"}
	selectName := func(_ context.Context, id int64) (string, error) {
		if name, ok := table[id]; ok {
			return name, nil
		}
		return "", tier.ErrNotFound
	}
	selectIDs := func(context.Context) iter.Seq2[int64, error] {
		return func(yield func(int64, error) bool) {
			for id := range table {
				if !yield(id, nil) {
					return
				}
			}
		}
	}

	names, err := tier.New(client, tier.Config[int64, string]{
		Name: "name", Load: selectName,
		Filter: &tier.Filter[int64]{Keys: selectIDs, Capacity: 1_000_000},
	})
	if err != nil {
		panic(err)
	}
	for !names.Stats().FilterReady { // a server need not wait: until then, every id is admitted
		time.Sleep(time.Millisecond)
	}
	result, err := names.Lookup(ctx, 404)
	fmt.Println(result.Source, errors.Is(err, tier.ErrNotFound))

	table[404] = "Cy" // a new row, which the filter must be told of
	if err := names.Delete(ctx, 404); err != nil {
		panic(err)
	}
	fmt.Println(names.Get(ctx, 404))
	// Output:
	// filter true
	// Cy <nil>
}

func ExampleCache_Warm() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	levels, err := tier.New(client, tier.Config[int64, int]{
		Name: "level", L2TTL: 24 * time.Hour,
		LoadMany: func(_ context.Context, ids []int64) (map[int64]int, error) {
			found := map[int64]int{}
			for _, id := range ids {
				found[id] = 1
			}
			return found, nil
		},
	})
	if err != nil {
		panic(err)
	}
	var invited []int64
	for id := range int64(1200) {
		invited = append(invited, id)
	}

	err = levels.Warm(ctx, slices.Values(invited), func(done int) {
		fmt.Println(done, "of", len(invited))
	})
	fmt.Println(levels.Stats().Loads, "queries", err)
	// Output:
	// 500 of 1200
	// 1000 of 1200
	// 1200 of 1200
	// 3 queries <nil>
}

func ExampleCache_HotKeys() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	selectTopTen := func(context.Context, string) ([]string, error) { return []string{"Ann", "Bob"}, nil }

	boards, err := tier.New(client, tier.Config[string, []string]{
		Name: "board", Load: selectTopTen,
		KeepHot:      20,              // the 20 hottest are refreshed before they turn stale
		RefreshAhead: 2 * time.Second, // as is any other that is read in its last 2 s
	})
	if err != nil {
		panic(err)
	}
	for board, reads := range map[string]int{"world": 500, "arena": 50} {
		for range reads {
			if _, err := boards.Get(ctx, board); err != nil {
				panic(err)
			}
		}
	}

	for _, hot := range boards.HotKeys() {
		fmt.Println(hot.Key) // and hot.PerSecond
	}
	// Output:
	// world
	// arena
}

func ExampleCache_TryGet() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	titles, err := tier.New(client, tier.Config[int64, string]{
		Name: "title",
		Load: func(context.Context, int64) (string, error) { return "Dragonslayer", nil },
	})
	if err != nil {
		panic(err)
	}

	for range time.Tick(time.Second / 60) {
		title, ok := titles.TryGet(7)
		if !ok {
			continue // it is being fetched; go without it this tick
		}
		fmt.Println(title)
		break
	}
	// Output: Dragonslayer
}

func ExampleCache_Pin() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	type Rules struct{ Damage map[string]int }
	modes, err := tier.New(client, tier.Config[string, Rules]{
		Name: "mode", Shared: true,
		Load: func(context.Context, string) (Rules, error) { return Rules{map[string]int{"sword": 10}}, nil },
	})
	if err != nil {
		panic(err)
	}

	pinned, err := modes.Pin(ctx, "duel") // when the match starts; this call may wait
	if err != nil {
		panic(err)
	}
	defer pinned.Close()

	tick := func() {
		rules, current := pinned.Value() // this one never does
		fmt.Println(rules.Damage["sword"], current)
	}

	tick()
	if err := modes.Set(ctx, "duel", Rules{map[string]int{"sword": 12}}); err != nil {
		panic(err)
	}
	tick()
	// Output:
	// 10 true
	// 12 true
}

func ExampleConfig_expiresAt() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	type Shop struct {
		Offer  string
		Closes time.Time
	}
	closing := time.Now().Add(100 * time.Millisecond)
	days := []Shop{{"sword", closing}, {"shield", closing.Add(24 * time.Hour)}}
	selectShop := func(context.Context, string) (Shop, error) {
		today := days[0]
		days = days[1:]
		return today, nil
	}

	shops, err := tier.New(client, tier.Config[string, Shop]{
		Name: "shop", Load: selectShop,
		ExpiresAt: func(_ string, s Shop) time.Time { return s.Closes },
	})
	if err != nil {
		panic(err)
	}

	shop, err := shops.Get(ctx, "daily")
	fmt.Println(shop.Offer, err)
	time.Sleep(time.Until(closing))
	shop, err = shops.Get(ctx, "daily")
	fmt.Println(shop.Offer, err)
	// Output:
	// sword <nil>
	// shield <nil>
}

func Example_itemTable() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	type Prices map[string]int
	selectPrices := func(context.Context, string) (Prices, error) { return Prices{"sword": 30, "shield": 20}, nil }

	tables, err := tier.New(client, tier.Config[string, Prices]{
		Name: "prices", Load: selectPrices, // the whole table, in one query
		RefreshAfter: 10 * time.Minute, L2TTL: tier.Forever,
		Shared: true, // or each read would copy it
	})
	if err != nil {
		panic(err)
	}
	pinned, err := tables.Pin(ctx, "all")
	if err != nil {
		panic(err)
	}
	defer pinned.Close()

	prices, _ := pinned.Value() // once for each request, which then sees one version
	fmt.Println(prices["sword"] + prices["shield"])
	// Output: 50
}

func Example_lookUpByName() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	type Player struct{ Name string }
	table := map[int64]Player{7: {"Ann"}}
	players, playersErr := tier.New(client, tier.Config[int64, Player]{
		Name: "player",
		Load: func(_ context.Context, id int64) (Player, error) { return table[id], nil },
	})
	ids, idsErr := tier.New(client, tier.Config[string, int64]{
		Name: "id",
		Load: func(_ context.Context, name string) (int64, error) {
			for id, p := range table {
				if p.Name == name {
					return id, nil
				}
			}
			return 0, tier.ErrNotFound
		},
	})
	if err := errors.Join(playersErr, idsErr); err != nil {
		panic(err)
	}

	byName := func(name string) (Player, error) {
		id, err := ids.Get(ctx, name)
		if err != nil {
			return Player{}, err
		}
		player, err := players.Get(ctx, id)
		if err == nil && player.Name != name { // renamed between the two reads
			return Player{}, tier.ErrNotFound
		}
		return player, err
	}
	fmt.Println(byName("Ann"))
	fmt.Println(byName("Annie"))

	rename := func(_ context.Context, id int64, name string) (old string, err error) {
		if _, exists := table[id]; !exists {
			return "", tier.ErrNotFound
		}
		old, table[id] = table[id].Name, Player{name}
		return old, nil
	}
	err = client.Update(ctx, func(ctx context.Context) error {
		old, err := rename(ctx, 7, "Annie") // one transaction: SELECT name … FOR UPDATE, then UPDATE
		if err != nil {
			return err
		}
		return errors.Join(players.Delete(ctx, 7), ids.Delete(ctx, old, "Annie"))
	})
	if err != nil {
		panic(err)
	}
	fmt.Println(byName("Ann"))
	fmt.Println(byName("Annie"))
	// Output:
	// {Ann} <nil>
	// {} tier: not found
	// {} tier: not found
	// {Annie} <nil>
}

func Example_loginSessions() {
	ctx := context.Background()
	client, err := tier.Open(tier.Options{LocalOnly: true})
	if err != nil {
		panic(err)
	}
	defer func() { _ = client.Close(ctx) }()

	type Session struct{ Player int64 }
	const token = "f81d4fae"

	sessions, err := tier.New(client, tier.Config[string, Session]{
		Name: "session", NoLoader: true, L2TTL: 12 * time.Hour,
	})
	if err != nil {
		panic(err)
	}
	if err := sessions.Set(ctx, token, Session{Player: 7}); err != nil {
		panic(err) // the login has failed
	}
	fmt.Println(sessions.Get(ctx, token))
	fmt.Println(sessions.Delete(ctx, token))
	fmt.Println(sessions.Get(ctx, token))
	// Output:
	// {7} <nil>
	// <nil>
	// {0} tier: not found
}
