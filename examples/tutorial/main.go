// Tutorial is the game server that docs/tutorial.md builds. It runs two instances in one process, on
// SQLite and an embedded Redis.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/tier"
)

const ann, bob = 1, 2

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	server, err := miniredis.Run()
	if err != nil {
		return err
	}
	defer server.Close()
	db, err := openDatabase(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }()

	return withInstance(server.Addr(), db, func(east *game) error {
		return withInstance(server.Addr(), db, func(west *game) error { return play(ctx, east, west) })
	})
}

// withInstance is the life of one process.
func withInstance(redisAddr string, db database, serve func(*game) error) (err error) {
	rdb := redis.NewClient(&redis.Options{Addr: redisAddr})
	client, err := tier.Open(tier.Options{Redis: rdb, Prefix: "game"})
	if err != nil {
		return err // a wrong setting or password; a Redis that is down is no error
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		err = errors.Join(err, client.Close(ctx), rdb.Close())
	}()

	g, err := newGame(client, db)
	if err != nil {
		return err
	}
	return serve(g)
}

func play(ctx context.Context, east, west *game) error {
	for _, g := range []*game{east, east, west} {
		found, err := g.players.Lookup(ctx, ann)
		if err != nil {
			return err
		}
		fmt.Println(found.Value.Name, "from", found.Source)
	}

	if err := east.rename(ctx, ann, "Annie"); err != nil {
		return err
	}
	for player, err := range west.players.Watch(ctx, ann) {
		if err == nil && player.Name == "Annie" {
			fmt.Println("west has heard of Annie")
			break
		}
	}

	fmt.Println(west.wallets.Get(ctx, ann))
	if err := east.trade(ctx, ann, bob, "sword", 30); err != nil {
		return err
	}
	fmt.Println(west.wallets.Get(ctx, ann))

	scrape := httptest.NewRecorder()
	east.metrics().ServeHTTP(scrape, httptest.NewRequestWithContext(ctx, http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, `tiercache_reads_total{cache="player",source="l`) {
			fmt.Print(line)
		}
	}
	return nil
}
