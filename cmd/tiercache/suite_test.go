package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/l2"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

const asCommand = "TIERCACHE_SPEC_AS_COMMAND"

// TestMain lets this binary also be the command, for the spec that needs a process.
func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

func TestCommand(t *testing.T) { RunSuite(t, "cmd/tiercache") }

var ctx = context.Background()

// world is a Redis, an application's prefix in it, and an operator whose environment names both.
type world struct {
	redis       *testenv.Topology
	url, prefix string
	gold        atomic.Int64 // the database: what every player has
}

func (w *world) use(topology *testenv.Topology) *world {
	w.redis, w.url, w.prefix = topology, "redis://"+topology.Addrs[0], fmt.Sprintf("spec%x", rand.Uint64())
	if topology.Kind == testenv.Sentinel {
		w.url += "?master_name=" + testenv.MasterName + "&addr=" + topology.Addrs[1]
	}
	w.gold.Store(100)
	return w
}

// on gives each spec of the container a fresh prefix, on servers that it must not disturb.
func on(kind testenv.Kind) *world {
	w := new(world)
	BeforeEach(func() { w.use(SharedRedis(kind)) })
	return w
}

func onEachTopology(body func(w *world)) {
	for _, kind := range testenv.Kinds() {
		Context("on "+string(kind), Label(string(kind)), func() { body(on(kind)) })
	}
}

// ownWorld starts a server that this spec alone may reconfigure.
func ownWorld(args ...string) *world {
	GinkgoHelper()
	topology := Must(testenv.Start(testenv.Standalone, args...))
	DeferCleanup(topology.Stop)
	return new(world).use(topology)
}

// asUser adds a Redis user with the rules, and makes the operator that user.
func (w *world) asUser(rules ...string) {
	GinkgoHelper()
	command := []any{"ACL", "SETUSER", w.prefix, "reset", "on", ">pw"}
	for _, rule := range rules {
		command = append(command, rule)
	}
	Expect(w.redis.OnServers(command...)).To(Succeed())
	if w.redis.Kind == testenv.Sentinel {
		w.url += "&password=pw&username=" + w.prefix
	} else {
		w.url = "redis://" + w.prefix + ":pw@" + w.redis.Addrs[0]
	}
}

func (w *world) storedKeys() (keys []string) {
	for _, master := range w.redis.Masters() {
		keys = append(keys, Must(master.Client.Keys(ctx, "*"+w.prefix+"*").Result())...)
	}
	return keys
}

// store writes what no instance would.
func (w *world) store() *l2.Store {
	GinkgoHelper()
	store := Must(l2.New(l2.Config{Redis: w.redis.Client, Prefix: w.prefix, Timeout: time.Minute, Failed: func(string) {}}))
	DeferCleanup(store.Close)
	Must(store.Beat(ctx, l2.Pulse{})) // for Redis's clock
	return store
}

type player struct {
	Name string
	Gold int64
}

// instance is a game server.
type instance struct {
	*tier.Client
	link *testenv.Link
}

func (w *world) instance(options ...func(*redis.UniversalOptions)) instance {
	GinkgoHelper()
	link := Must(w.redis.NewLink())
	DeferCleanup(link.Close)
	return instance{w.open(link.Client(options...)), link}
}

func (w *world) open(client redis.UniversalClient) *tier.Client {
	GinkgoHelper()
	c := Must(tier.Open(tier.Options{
		Redis: client, Prefix: w.prefix, RedisTimeout: 5 * time.Second, Logger: slog.New(slog.NewTextHandler(GinkgoWriter, nil)),
	}))
	DeferCleanup(func() { Expect(c.Close(ctx)).To(Succeed()) })
	Eventually(c.Stats).Should(HaveField("BusUp", true))
	return c
}

// cacheOf opens a cache whose values stay fresh throughout a spec. Each has the tag "of:KEY".
func cacheOf[K comparable](w *world, c *tier.Client, name string, options ...func(*tier.Config[K, player])) *tier.Cache[K, player] {
	GinkgoHelper()
	cfg := tier.Config[K, player]{
		Name: name, L1TTL: time.Hour, L2TTL: 2 * time.Hour, Jitter: -1,
		Load: func(_ context.Context, key K) (player, error) { return player{fmt.Sprint(key), w.gold.Load()}, nil },
		Tags: func(key K, _ player) []string { return []string{"all", fmt.Sprint("of:", key)} },
	}
	for _, option := range options {
		option(&cfg)
	}
	return Must(tier.New(c, cfg))
}

type playerConfig = tier.Config[int64, player]

func (w *world) players(options ...func(*playerConfig)) *tier.Cache[int64, player] {
	GinkgoHelper()
	return cacheOf(w, w.instance().Client, "player", options...)
}

func gold[K comparable](cache *tier.Cache[K, player], key K) func() int64 {
	return func() int64 { return Must(cache.Get(ctx, key)).Gold }
}

// fill reads keys into both tiers. The second read waits for Redis to have them.
func fill[K comparable](cache *tier.Cache[K, player], keys ...K) {
	GinkgoHelper()
	Must(cache.GetMany(ctx, keys))
	Must(cache.GetMany(ctx, keys))
}

// outcome is what a run of the command left.
type outcome struct {
	Code     int
	Out, Err string
}

func (w *world) app(stdin io.Reader, stdout, stderr io.Writer) *app {
	env := map[string]string{"TIERCACHE_REDIS": w.url, "TIERCACHE_PREFIX": w.prefix}
	return &app{stdin: stdin, stdout: stdout, stderr: stderr, getenv: func(name string) string { return env[name] }}
}

func (w *world) run(args ...string) outcome { return w.pipe("", args...) }

func (w *world) pipe(stdin string, args ...string) outcome {
	var stdout, stderr strings.Builder
	code := w.app(strings.NewReader(stdin), &stdout, &stderr).run(ctx, args)
	return outcome{code, stdout.String(), stderr.String()}
}

// watch starts the command, and returns its output once it listens.
func (w *world) watch(args ...string) *gbytes.Buffer {
	GinkgoHelper()
	out, code := gbytes.NewBuffer(), make(chan int, 1)
	running, interrupt := context.WithCancel(ctx)
	a := w.app(nil, out, GinkgoWriter)
	go func() { code <- a.run(running, append([]string{"watch"}, args...)) }()
	DeferCleanup(func() {
		interrupt()
		Eventually(code).Should(Receive(BeZero()))
	})
	Eventually(out).Should(gbytes.Say("listening.*\n"))
	return out
}

func decode[T any](text string) (value T) {
	GinkgoHelper()
	Expect(json.Unmarshal([]byte(text), &value)).To(Succeed(), text)
	return value
}

func prints(text string) OmegaMatcher { return Equal(outcome{Out: text + "\n"}) }

func failsWith(code int, phrases ...string) OmegaMatcher {
	all := []OmegaMatcher{HaveField("Code", code), HaveField("Out", "")}
	for _, phrase := range phrases {
		all = append(all, HaveField("Err", ContainSubstring(phrase)))
	}
	return SatisfyAll(all...)
}
