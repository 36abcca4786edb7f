package reading_test

import (
	"context"
	"fmt"
	"iter"
	"math"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/types/known/structpb"

	. "github.com/tiercache/tiercache/testkit/world"

	"github.com/tiercache/tiercache/codec"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// refusalOf is New's answer to a cache of these types.
func refusalOf[K comparable, V any](client *tier.Client) error {
	_, err := tier.New(client, tier.Config[K, V]{
		Name: "thing", L1TTL: time.Second, L2TTL: time.Hour,
		Load: func(context.Context, K) (value V, err error) { return value, nil },
	})
	return err
}

var _ = Describe("Bad input", func() {
	OnTopology(testenv.Standalone, func(w *World) {
		DescribeTable("to Open is refused by name", func(spoil func(*tier.Options), complaint string) {
			opts := tier.Options{Redis: w.Redis.Client, Prefix: w.Prefix}
			spoil(&opts)
			Expect(tier.Open(opts)).Error().To(MatchError(MatchRegexp(complaint)))
		},
			Entry("no Redis", func(o *tier.Options) { o.Redis = nil }, "Redis is nil.*LocalOnly"),
			Entry("a nil client", func(o *tier.Options) { o.Redis = (*redis.Client)(nil) }, `Options.Redis.*nil \*redis.Client`),
			Entry("a nil Cluster client", func(o *tier.Options) { o.Redis = (*redis.ClusterClient)(nil) }, `Options.Redis.*nil \*redis.ClusterClient`),
			Entry("a wrapped client", func(o *tier.Options) { o.Redis = struct{ redis.UniversalClient }{o.Redis} }, `unsupported.*pass a \*redis.Client`),
			Entry("Redis and LocalOnly", func(o *tier.Options) { o.LocalOnly = true }, "Redis and LocalOnly.*choose one"),
			Entry("a Prefix with a colon", func(o *tier.Options) { o.Prefix = "game:" }, `Prefix "game:".*letters`),
			Entry("a Prefix with a line end", func(o *tier.Options) { o.Prefix = "game\n" }, `Prefix "game\\n"`),
			Entry("a long Prefix", func(o *tier.Options) { o.Prefix = strings.Repeat("p", 129) }, "Prefix.*128"),
			Entry("a negative RedisTimeout", func(o *tier.Options) { o.RedisTimeout = -time.Second }, "RedisTimeout.*negative"),
			Entry("a RedisTimeout with no unit", func(o *tier.Options) { o.RedisTimeout = 100 }, "RedisTimeout.*unit"),
			Entry("an endless RedisTimeout", func(o *tier.Options) { o.RedisTimeout = tier.Forever }, "RedisTimeout must be at most"),
		)
	})

	Context("to New", Label("local"), func() {
		var (
			w *World
			s *Server
		)
		BeforeEach(func() {
			w = NewWorld(nil)
			s = w.Open()
		})
		type filter = tier.Filter[string]
		noKeys := func(context.Context) iter.Seq2[string, error] { return func(func(string, error) bool) {} }
		fallback := func(context.Context, string, error) (int, error) { return 0, nil }

		DescribeTable("is refused by name, and the cache can then be made properly", func(spoil func(*WalletConfig), complaint string) {
			cfg := WalletConfig{Name: "wallet", Load: w.DB.Load, L1TTL: time.Minute, L2TTL: time.Hour}
			spoil(&cfg)
			Expect(tier.New(s.Client, cfg)).Error().To(MatchError(And(HavePrefix(fmt.Sprintf("tier: cache %q: ", cfg.Name)), MatchRegexp(complaint))))
			w.Wallets(s)
		},
			Entry("no Name", func(c *WalletConfig) { c.Name = "" }, "Name is required"),
			Entry("a Name with a colon", func(c *WalletConfig) { c.Name = "a:b" }, "Name must be.*letters"),
			Entry("a Name with a space", func(c *WalletConfig) { c.Name = "wallet " }, "Name must be.*letters"),
			Entry("a long Name", func(c *WalletConfig) { c.Name = strings.Repeat("n", 129) }, "Name must be at most 128"),
			Entry("no loader", func(c *WalletConfig) { c.Load = nil }, "set Load or LoadMany"),
			Entry("NoLoader and no L2TTL", func(c *WalletConfig) { c.Load, c.NoLoader, c.L2TTL = nil, true, 0 }, "NoLoader needs L2TTL.*Forever"),
			Entry("an L1TTL with no unit", func(c *WalletConfig) { c.L1TTL = 30 }, `L1TTL.*30ns.*time.Second`),
			Entry("an endless L1TTL", func(c *WalletConfig) { c.L1TTL, c.L2TTL = tier.Forever, tier.Forever }, "L1TTL must be at most"),
			Entry("a negative L1TTL", func(c *WalletConfig) { c.L1TTL = -1 }, "L1TTL.*negative"),
			Entry("a negative L2TTL", func(c *WalletConfig) { c.L2TTL = -1 }, "L2TTL.*negative"),
			Entry("L1TTL above L2TTL", func(c *WalletConfig) { c.L1TTL = 2 * time.Hour }, "L1TTL.*above L2TTL.*lower"),
			Entry("a negative RefreshAfter", func(c *WalletConfig) { c.RefreshAfter = -1 }, "RefreshAfter.*negative"),
			Entry("RefreshAfter above L2TTL", func(c *WalletConfig) { c.RefreshAfter = tier.Forever }, "RefreshAfter.*above L2TTL.*equal"),
			Entry("a negative WaitFresh", func(c *WalletConfig) { c.WaitFresh = -1 }, "WaitFresh.*negative"),
			Entry("a negative RefreshAhead", func(c *WalletConfig) { c.RefreshAhead = -1 }, "RefreshAhead.*negative"),
			Entry("RefreshAhead as long as a fresh life", func(c *WalletConfig) { c.RefreshAhead = time.Minute }, "RefreshAhead.*below RefreshAfter"),
			Entry("a NotFoundTTL with no unit", func(c *WalletConfig) { c.NotFoundTTL = 10 }, "NotFoundTTL.*unit"),
			Entry("NotFoundTTL above RefreshAfter", func(c *WalletConfig) { c.NotFoundTTL = time.Hour }, "NotFoundTTL.*above RefreshAfter.*lower"),
			Entry("a Jitter in percent", func(c *WalletConfig) { c.Jitter = 10 }, "Jitter.*0.1 for 10%"),
			Entry("a Jitter of 1", func(c *WalletConfig) { c.Jitter = 1 }, "Jitter.*below 1"),
			Entry("a Jitter that is no number", func(c *WalletConfig) { c.Jitter = math.NaN() }, "Jitter"),
			Entry("negative L1Entries", func(c *WalletConfig) { c.L1Entries = -1 }, "L1Entries.*negative"),
			Entry("negative L1Bytes", func(c *WalletConfig) { c.L1Bytes = -1 }, "L1Bytes.*negative"),
			Entry("both bounds on L1", func(c *WalletConfig) { c.L1Entries, c.L1Bytes = 10, 1<<20 }, "L1Entries and L1Bytes.*choose one"),
			Entry("a negative LoadTimeout", func(c *WalletConfig) { c.LoadTimeout = -1 }, "LoadTimeout.*negative"),
			Entry("an endless LoadTimeout", func(c *WalletConfig) { c.LoadTimeout = tier.Forever }, "LoadTimeout must be at most"),
			Entry("negative MaxLoads", func(c *WalletConfig) { c.MaxLoads = -1 }, "MaxLoads.*negative"),
			Entry("a negative LoadRate", func(c *WalletConfig) { c.LoadRate = -1 }, "LoadRate.*0 for no limit"),
			Entry("an infinite LoadRate", func(c *WalletConfig) { c.LoadRate = math.Inf(1) }, "LoadRate.*0 for no limit"),
			Entry("a LoadRate that is no number", func(c *WalletConfig) { c.LoadRate = math.NaN() }, "LoadRate"),
			Entry("a negative ReplicaLag", func(c *WalletConfig) { c.ReplicaLag = -1 }, "ReplicaLag.*negative"),
			Entry("a ReplicaLag of days", func(c *WalletConfig) { c.ReplicaLag = 48 * time.Hour }, "ReplicaLag must be at most 24h"),
			Entry("Strong with ReplicaLag", func(c *WalletConfig) { c.Strong, c.ReplicaLag = true, time.Second }, "Strong.*ReplicaLag.*primary"),
			Entry("Strong with a Fallback", func(c *WalletConfig) { c.Strong, c.Fallback = true, fallback }, "Strong.*Fallback.*handle the error"),
			Entry("a negative KeepHot", func(c *WalletConfig) { c.KeepHot = -1 }, "KeepHot.*between 0 and 1000"),
			Entry("too large a KeepHot", func(c *WalletConfig) { c.KeepHot = 1001 }, "KeepHot.*between 0 and 1000"),
			Entry("a Filter with no Keys", func(c *WalletConfig) { c.Filter = &filter{Capacity: 10} }, "Filter.Keys is required"),
			Entry("a Filter with no Capacity", func(c *WalletConfig) { c.Filter = &filter{Keys: noKeys} }, "Filter.Capacity is required"),
			Entry("too large a Filter", func(c *WalletConfig) { c.Filter = &filter{Keys: noKeys, Capacity: math.MaxInt} }, "Filter.Capacity.*256 MiB"),
			Entry("FalsePositive in percent", func(c *WalletConfig) { c.Filter = &filter{Keys: noKeys, Capacity: 10, FalsePositive: 1} }, "0.01 for 1%"),
			Entry("a Rebuild with no unit", func(c *WalletConfig) { c.Filter = &filter{Keys: noKeys, Capacity: 10, Rebuild: 60} }, "Rebuild.*unit"),
		)

		It("is refused with no Client", func() {
			Expect(refusalOf[string, int](nil)).To(MatchError(ContainSubstring("Client is nil")))
		})

		It("is refused under a Name in use, and the first cache is unharmed", func() {
			first := CacheOf(s, func(string) int { return 1 })
			Expect(refusalOf[int, string](s.Client)).To(MatchError(MatchRegexp(`already has a cache named "thing".*another Name`)))
			Expect(first.Get(ctx, "ann")).To(Equal(1))
			Expect(s.Client.Stats().Caches).To(HaveKey("thing"))
		})

		DescribeTable("names the type at fault, and the remedy", func(refusal func(*tier.Client) error, complaint string) {
			Expect(refusal(s.Client)).To(MatchError(MatchRegexp(complaint)))
		},
			Entry("a pointer key", refusalOf[*int, int], "pointer.*use the value"),
			Entry("an interface key", refusalOf[any, int], "interface.*concrete type"),
			Entry("a float in a key", refusalOf[struct{ X float64 }, int], "X.*float.*integer or a string"),
			Entry("a channel key", refusalOf[chan int, int], "cannot be in a key: use strings"),
			Entry("an unexported field", refusalOf[int, struct{ Bag []struct{ gold int } }], "Bag.*gold.*unexported.*export it"),
			Entry("a func field", refusalOf[int, struct{ OnDeath func() }], "OnDeath.*no encoding.*leave the field out"),
			Entry("an interface field", refusalOf[int, struct{ Cause error }], "Cause.*interface.*concrete type"),
			Entry("a protobuf message", refusalOf[int, *structpb.Value], "protobuf.*codec/proto"),
		)
	})

	OnEachMode(func(w *World) {
		It("in a key over 1 KiB is refused before the loader, and the other keys of a Delete still go", func() {
			a, longest := w.Start(), strings.Repeat("k", 1024)
			w.DB.Set(longest, 100)
			Expect(a.Get(ctx, longest)).To(Equal(100))
			refused := MatchError(MatchRegexp("1025 bytes.*limit of 1024.*shorter key"))
			Expect(a.Get(ctx, longest+"k")).Error().To(refused)
			Expect(a.Set(ctx, longest+"k", 1)).To(refused)
			Expect(w.DB.Loads()).To(Equal(1))

			w.DB.Set(longest, 50)
			Expect(a.Delete(ctx, longest+"k", longest)).To(refused)
			Expect(a.Get(ctx, longest)).To(Equal(50))
		})

		type node struct {
			Text  string
			Next  *node
			Extra any
		}
		huge := func() node { return node{Text: strings.Repeat("x", codec.MaxSize)} }
		cyclic := func() node { n := &node{}; n.Next = n; return *n }
		deep := func() (n node) {
			for range 100_000 {
				n = node{Next: new(n)}
			}
			return n
		}

		DescribeTable("in a value fails the load or the Set, which leaves no older value", func(c codec.Codec, bad func() node, complaint string) {
			load := func(key string) node {
				if key == "bad" {
					return bad()
				}
				return node{Text: "loaded"}
			}
			fleet := []*tier.Cache[string, node]{CacheOf(w.Open(), load, encodedWith[node](c))}
			a := fleet[0]
			Expect(a.Set(ctx, "ann", node{Text: "older"})).To(Succeed())
			if w.Redis != nil {
				fleet = append(fleet, CacheOf(w.Open(), load, encodedWith[node](c)))
				Expect(fleet[1].Get(ctx, "ann")).To(HaveField("Text", "older"))
			}

			Expect(a.Get(ctx, "bad")).Error().To(MatchError(MatchRegexp(complaint)))
			Expect(a.Set(ctx, "ann", bad())).To(MatchError(MatchRegexp(complaint)))
			Expect(a.Get(ctx, "ann")).To(HaveField("Text", "loaded"))
			for _, cache := range fleet {
				Eventually(cache.Get).WithArguments(ctx, "ann").Should(HaveField("Text", "loaded"))
			}
		},
			Entry("over 16 MiB", nil, huge, "16 MiB.*split it"),
			Entry("over 16 MiB before compression", codec.Compress(nil), huge, "16 MiB.*split it"),
			Entry("cyclic", nil, cyclic, "cyclic.*by id"),
			Entry("cyclic, under JSON", codec.JSON(), cyclic, "cyclic.*by id"),
			Entry("nested 100,000 deep", nil, deep, "deeper than the limit.*flatten"),
			Entry("with a func in an any", nil, func() node { return node{Extra: func() {}} }, `func\(\).*no encoding`),
		)
	})

	OnTopology(testenv.Standalone, func(w *World) {
		It("does not include a value just under 16 MiB", func() {
			const size = codec.MaxSize - 5
			for _, source := range []tier.Source{tier.SourceLoader, tier.SourceL2} {
				s := w.Open(func(o *tier.Options) { o.RedisTimeout = time.Minute })
				result := Must(CacheOf(s, func(string) string { return strings.Repeat("x", size) }).Lookup(ctx, "map"))
				Expect(result.Source).To(Equal(source))
				Expect(strings.Count(result.Value, "x")).To(Equal(size))
			}
		})
	})
})
