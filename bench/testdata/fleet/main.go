// Command fleet is part of a fleet: some Clients with one cache each, or some bare subscribers. The
// benchmarks build it in today's tree and in the release's, so it uses only the API that both have.
//
// It reads a command a line, a name and whole numbers, and answers each with a JSON array of numbers.
// Times are in nanoseconds. Any failure ends it.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"log"
	"log/slog"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/tier"
)

var (
	addr     = flag.String("redis", "", "the server's address")
	clients  = flag.Int("clients", 0, "how many Clients to open")
	bare     = flag.Int("bare", 0, "how many bare subscribers to open")
	timed    = flag.Int("timed", 0, "each listener notes when the keys numbered below this arrive")
	keyBytes = flag.Int("key-bytes", shortKey, "the length of a key")

	ctx = context.Background()
)

type fleet struct {
	instances []instance
	ears      []*ear // one for each listener: the instances, then the bare subscribers
	written   int    // the number of keys deleted, and so of the next key
}

type instance struct {
	*tier.Cache[string, int]
	redis *redis.Client
	ear   *ear
}

func main() {
	flag.Parse()
	f := new(fleet)
	for range *clients {
		f.instances = append(f.instances, open(f.newEar()))
	}
	for range *bare {
		subscribe(f.newEar())
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := strings.Fields(lines.Text())
		var args []int
		for _, word := range words[1:] {
			args = append(args, must(strconv.Atoi(word)))
		}
		check(json.NewEncoder(os.Stdout).Encode(f.do(words[0], args)))
	}
}

func (f *fleet) do(command string, args []int) []int64 {
	switch command {
	case "ready":
		return nil
	case "flood":
		return []int64{f.flood(args[0], args[1], args[2], time.Duration(args[3]))}
	case "pace":
		return f.pace(args[0], time.Duration(args[1]))
	case "arrivals":
		return f.lastArrivals()
	case "hear":
		f.hear(args[0])
		return nil
	case "time-deletes":
		return f.lone(args[0], f.timeDelete)
	case "time-drops":
		return f.lone(args[0], f.timeDrop)
	case "resubscribed":
		var n int64
		for _, e := range f.ears {
			if e.resubscribed() {
				n++
			}
		}
		return []int64{n}
	case "cpu":
		var usage syscall.Rusage
		check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return []int64{usage.Utime.Nano() + usage.Stime.Nano()}
	case "heap":
		runtime.GC()
		runtime.GC() // the second empties sync.Pools
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return []int64{int64(m.HeapAlloc)}
	}
	panic("unknown command " + command)
}

// open returns an instance once it hears the bus.
func open(e *ear) instance {
	rdb := redis.NewClient(&redis.Options{
		Addr: *addr, ContextTimeoutEnabled: true,
		Dialer: func(context.Context, string, string) (net.Conn, error) { return e.dial() },
	})
	// Hundreds of instances share the processors, so one may wait seconds for its turn.
	client := must(tier.Open(tier.Options{Redis: rdb, RedisTimeout: 10 * time.Second, Logger: slog.New(slog.DiscardHandler)}))
	cache := must(tier.New(client, tier.Config[string, int]{
		Name: "row", L1TTL: time.Hour, L2TTL: 2 * time.Hour,
		Load: func(context.Context, string) (int, error) { return 1, nil },
	}))
	await("the bus", nap, func() bool { return client.Stats().BusUp })
	return instance{cache, rdb, e}
}

// lags reports whether an instance has made and heard fewer writes than that, and may yet hear the rest.
func (in instance) lags(writes int) bool {
	s := in.Stats()
	return int(s.InvalidationsSent+s.InvalidationsHeard) < writes && !in.ear.resubscribed()
}

// hear waits until every instance knows of that many writes.
func (f *fleet) hear(writes int) {
	for _, in := range f.instances {
		await("every instance to hear every write", nap, func() bool { return !in.lags(writes) })
	}
}

// await polls for a condition, and calls pause between tries.
func await(what string, pause func(), holds func() bool) {
	for began := time.Now(); !holds(); pause() {
		if time.Since(began) > 20*time.Second {
			log.Fatal("waited 20 s for ", what)
		}
	}
}

func nap() { time.Sleep(time.Millisecond) }

// now reads the wall clock, since times are compared between processes.
func now() int64 { return time.Now().UnixNano() }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
