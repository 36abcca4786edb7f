// Package world is what the acceptance specs share: a database, a Redis, and the instances of a game
// between them. Its Redis is in memory wherever the harness runs a spec in virtual time.
package world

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

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// ctx is for calls whose context is not what the spec is about.
var ctx = context.Background()

// World is a database, a Redis, and the instances of one application between them.
type World struct {
	Redis  *testenv.Topology // nil with LocalOnly
	Prefix string
	DB     *Database
}

func NewWorld(topology *testenv.Topology) *World {
	return &World{Redis: topology, Prefix: fmt.Sprintf("spec%x", rand.Uint64()), DB: NewDatabase()}
}

// Key is the Redis key of a wallet.
func (w *World) Key(id string) string { return w.Prefix + ":wallet:" + id }

// Server is a game server's Client, on a network link of its own.
type Server struct {
	Client *tier.Client
	Link   *testenv.Link // nil with LocalOnly
	Log    *gbytes.Buffer
}

// Open starts a server and waits until it hears the bus. Its RedisTimeout is long, so that a busy
// machine does not look like an outage; specs about outages set their own.
func (w *World) Open(options ...func(*tier.Options)) *Server {
	GinkgoHelper()
	var link *testenv.Link
	if w.Redis != nil {
		link = Must(w.Redis.NewLink())
	}
	s := w.OpenOn(link, options...)
	if link != nil {
		s.AwaitHealthy()
	}
	return s
}

// OpenOn starts a server on a link that may already be faulty, and closes both after the spec.
func (w *World) OpenOn(link *testenv.Link, options ...func(*tier.Options)) *Server {
	GinkgoHelper()
	s := &Server{Link: link, Log: gbytes.NewBuffer()}
	opts := tier.Options{
		Prefix: w.Prefix, RedisTimeout: 3 * time.Second, LocalOnly: link == nil,
		Logger: slog.New(slog.NewTextHandler(io.MultiWriter(s.Log, GinkgoWriter), nil)),
	}
	if link != nil {
		opts.Redis = link.Client()
		DeferCleanup(link.Close)
	}
	for _, option := range options {
		option(&opts)
	}
	s.Client = Must(tier.Open(opts))
	DeferCleanup(func() {
		w.DB.ReleaseAll()
		closing, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = s.Client.Close(closing) // a spec may end in the middle of an outage
	})
	return s
}

func (s *Server) AwaitHealthy() {
	GinkgoHelper()
	Eventually(s.Client.Stats).Should(And(HaveField("BusUp", true), HaveField("Deferred", 0), HaveField("MastersDown", BeEmpty())))
}

// WalletConfig is the cache that most specs use: gold by player.
type WalletConfig = tier.Config[string, int]

// Wallets adds the wallet cache. Its TTLs are too long to ever be the cure for a wrong value.
func (w *World) Wallets(s *Server, settings ...func(*WalletConfig)) *tier.Cache[string, int] {
	GinkgoHelper()
	cfg := WalletConfig{Name: "wallet", Load: w.DB.Load, L1TTL: time.Hour, L2TTL: 2 * time.Hour, LoadTimeout: time.Minute}
	for _, set := range settings {
		set(&cfg)
	}
	return Must(tier.New(s.Client, cfg))
}

// Instance is a server with the wallet cache.
type Instance struct {
	*tier.Cache[string, int]
	*Server
}

// Start opens a server with the wallet cache.
func (w *World) Start(settings ...func(*WalletConfig)) *Instance {
	GinkgoHelper()
	s := w.Open()
	return &Instance{w.Wallets(s, settings...), s}
}

// Gold reads a wallet each time that it is polled: Eventually(b.gold("ann")).Should(Equal(50)).
func (i *Instance) Gold(id string) func() (int, error) {
	return func() (int, error) { return i.Get(ctx, id) }
}

// Outcome is what a call on another goroutine returned.
type Outcome[T any] struct {
	Value T
	Err   error
}

// Async makes a call on another goroutine: Eventually(read).Should(Receive(Equal(ok(50)))).
func Async[T any](call func() (T, error)) <-chan Outcome[T] {
	result := make(chan Outcome[T], 1)
	go func() {
		defer GinkgoRecover()
		value, err := call()
		result <- Outcome[T]{value, err}
	}()
	return result
}

func OK[T any](value T) Outcome[T] { return Outcome[T]{Value: value} }
