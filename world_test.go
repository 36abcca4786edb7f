package tiercache_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

// ctx is for calls whose context is not what the spec is about.
var ctx = context.Background()

// world is a database, a Redis, and the instances of one application between them.
type world struct {
	redis  *testenv.Topology // nil with LocalOnly
	prefix string
	db     *database
}

func newWorld(topology *testenv.Topology) *world {
	return &world{redis: topology, prefix: fmt.Sprintf("spec%x", rand.Uint64()), db: newDatabase()}
}

// key is the Redis key of a wallet.
func (w *world) key(id string) string { return w.prefix + ":wallet:" + id }

// server is a game server's Client, on a network link of its own.
type server struct {
	client *tier.Client
	link   *testenv.Link // nil with LocalOnly
	log    *gbytes.Buffer
}

// open starts a server and waits until it hears the bus. Its RedisTimeout is long, so that a busy
// machine does not look like an outage; specs about outages set their own.
func (w *world) open(options ...func(*tier.Options)) *server {
	GinkgoHelper()
	var link *testenv.Link
	if w.redis != nil {
		link = must(w.redis.NewLink())
	}
	s := w.openOn(link, options...)
	if link != nil {
		s.awaitHealthy()
	}
	return s
}

// openOn starts a server on a link that may already be faulty, and closes both after the spec.
func (w *world) openOn(link *testenv.Link, options ...func(*tier.Options)) *server {
	GinkgoHelper()
	s := &server{link: link, log: gbytes.NewBuffer()}
	opts := tier.Options{
		Prefix: w.prefix, RedisTimeout: 3 * time.Second, LocalOnly: link == nil,
		Logger: slog.New(slog.NewTextHandler(io.MultiWriter(s.log, GinkgoWriter), nil)),
	}
	if link != nil {
		opts.Redis = link.Client()
		DeferCleanup(link.Close)
	}
	for _, option := range options {
		option(&opts)
	}
	s.client = must(tier.Open(opts))
	DeferCleanup(func() {
		w.db.releaseAll()
		closing, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = s.client.Close(closing) // a spec may end in the middle of an outage
	})
	return s
}

func (s *server) awaitHealthy() {
	GinkgoHelper()
	Eventually(s.client.Stats).Should(And(HaveField("BusUp", true), HaveField("Deferred", 0)))
}

// walletConfig is the cache that most specs use: gold by player.
type walletConfig = tier.Config[string, int]

// wallets adds the wallet cache. Its TTLs are too long to ever be the cure for a wrong value.
func (w *world) wallets(s *server, settings ...func(*walletConfig)) *tier.Cache[string, int] {
	GinkgoHelper()
	cfg := walletConfig{Name: "wallet", Load: w.db.load, L1TTL: time.Hour, L2TTL: 2 * time.Hour, LoadTimeout: time.Minute}
	for _, set := range settings {
		set(&cfg)
	}
	return must(tier.New(s.client, cfg))
}

// instance is a server with the wallet cache.
type instance struct {
	*tier.Cache[string, int]
	*server
}

// start opens a server with the wallet cache.
func (w *world) start(settings ...func(*walletConfig)) *instance {
	GinkgoHelper()
	s := w.open()
	return &instance{w.wallets(s, settings...), s}
}

// gold reads a wallet each time that it is polled: Eventually(b.gold("ann")).Should(Equal(50)).
func (i *instance) gold(id string) func() (int, error) {
	return func() (int, error) { return i.Get(ctx, id) }
}

// outcome is what a call on another goroutine returned.
type outcome[T any] struct {
	Value T
	Err   error
}

// async makes a call on another goroutine: Eventually(read).Should(Receive(Equal(ok(50)))).
func async[T any](call func() (T, error)) <-chan outcome[T] {
	result := make(chan outcome[T], 1)
	go func() {
		defer GinkgoRecover()
		value, err := call()
		result <- outcome[T]{value, err}
	}()
	return result
}

func ok[T any](value T) outcome[T] { return outcome[T]{Value: value} }
