// Command instance is one server of a fleet, driven line by line. The specs build it in a release's tree.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/tier"
)

func main() {
	addr, prefix, database := os.Args[1], os.Args[2], os.Args[3]
	client, err := tier.Open(tier.Options{Redis: redis.NewClient(&redis.Options{Addr: addr}), Prefix: prefix, RedisTimeout: 3 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	load := func(_ context.Context, id string) (int, error) {
		row, err := os.ReadFile(filepath.Join(database, id))
		if err != nil {
			return 0, err
		}
		return strconv.Atoi(string(row))
	}
	caches := map[string]*tier.Cache[string, int]{}
	for _, name := range []string{"wallet", "bank"} {
		caches[name], err = tier.New(client, tier.Config[string, int]{
			Name: name, Load: load, L1TTL: time.Hour, L2TTL: time.Hour, LoadTimeout: time.Minute, Strong: name == "bank",
			Tags: func(id string, _ int) []string { return []string{id} },
		})
		if err != nil {
			log.Fatal(err)
		}
	}

	type session struct {
		Player int64
		Roles  []string
		Since  time.Time
	}
	sessions, err := tier.New(client, tier.Config[string, session]{Name: "session", NoLoader: true, L1TTL: time.Hour, L2TTL: time.Hour})
	if err != nil {
		log.Fatal(err)
	}

	ctx, lines := context.Background(), bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		words := append(strings.Fields(lines.Text()), "", "")
		cache, id := caches[words[1]], words[2]
		switch words[0] {
		case "healthy":
			fmt.Println(client.Stats().BusUp)
		case "get":
			r, err := cache.Lookup(ctx, id)
			fmt.Println(r.Value, r.Source, err)
		case "login":
			fmt.Println(sessions.Set(ctx, id, session{Player: 7}))
		case "who":
			s, err := sessions.Get(ctx, id)
			fmt.Println(s.Player, s.Since.Unix(), err)
		case "delete":
			fmt.Println(cache.Delete(ctx, id))
		case "set":
			gold, _ := load(ctx, id)
			fmt.Println(cache.Set(ctx, id, gold))
		case "clear":
			fmt.Println(cache.Clear(ctx))
		case "untag":
			fmt.Println(client.DeleteTags(ctx, id))
		case "update": // it holds the lock until the next line
			fmt.Println(cache.Update(ctx, id, func(context.Context) error {
				fmt.Println("locked")
				lines.Scan()
				return nil
			}))
		}
	}
}
