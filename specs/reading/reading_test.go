package reading_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Reading", func() {
	OnEachMode(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("loads a key once and then answers from L1", func() {
			a := w.Start()
			Expect(a.Lookup(ctx, "ann")).To(And(HaveField("Value", 100), HaveField("Source", tier.SourceLoader), HaveField("Stale", false)))
			Expect(a.Lookup(ctx, "ann")).To(And(HaveField("Value", 100), HaveField("Source", tier.SourceL1), HaveField("Stale", false)))
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(w.DB.Loads()).To(Equal(1))
		})

		It("returns the loader's error and does not cache it", func() {
			a, broken := w.Start(), errors.New("too many connections")
			w.DB.Fail(broken)
			Expect(a.Get(ctx, "ann")).Error().To(MatchError(broken))
			w.DB.Fail(nil)
			Expect(a.Get(ctx, "ann")).To(Equal(100))
		})

		It("remembers that a row does not exist, until it is announced", func() {
			a := w.Start(func(cfg *WalletConfig) { cfg.NotFoundTTL = time.Hour })
			Expect(a.Get(ctx, "bob")).Error().To(MatchError(tier.ErrNotFound))
			w.DB.Set("bob", 5)
			result, err := a.Lookup(ctx, "bob")
			Expect(err).To(MatchError(tier.ErrNotFound))
			Expect(result.Source).To(Equal(tier.SourceL1))

			Expect(a.Delete(ctx, "bob")).To(Succeed())
			Expect(a.Get(ctx, "bob")).To(Equal(5))
		})

		It("never serves a not-found past NotFoundTTL, not even as stale", func() {
			a := w.Start(func(cfg *WalletConfig) { cfg.NotFoundTTL = 100 * time.Millisecond })
			Expect(a.Get(ctx, "bob")).Error().To(MatchError(tier.ErrNotFound))
			w.DB.Set("bob", 5)
			time.Sleep(100 * time.Millisecond)
			Expect(a.Get(ctx, "bob")).To(Equal(5))
		})

		It("does not cache a not-found when NotFoundTTL is negative", func() {
			a := w.Start(func(cfg *WalletConfig) { cfg.NotFoundTTL = -1 })
			Expect(a.Get(ctx, "bob")).Error().To(MatchError(tier.ErrNotFound))
			w.DB.Set("bob", 5)
			Expect(a.Get(ctx, "bob")).To(Equal(5))
		})

		It("caches an ErrNotFound that the loader has wrapped", func() {
			a := w.Start(func(cfg *WalletConfig) {
				cfg.Load = func(context.Context, string) (int, error) { return 0, fmt.Errorf("wallet: %w", tier.ErrNotFound) }
			})
			for range 2 {
				Expect(a.Get(ctx, "bob")).Error().To(MatchError(tier.ErrNotFound))
			}
			Expect(a.Stats()).To(And(HaveField("Loads", uint64(1)), HaveField("LoadErrors", uint64(0))))
		})

		It("counts reads, loads and invalidations", func() {
			a := w.Start()
			load, read := w.HoldGet(a)
			time.Sleep(20 * time.Millisecond)
			load.Release()
			Eventually(read).Should(Receive(Equal(OK(100))))
			for range 3 {
				Expect(a.Get(ctx, "ann")).To(Equal(100))
			}
			w.DB.Fail(errors.New("down"))
			Expect(a.Get(ctx, "bob")).Error().To(HaveOccurred())
			Expect(a.Delete(ctx, "cid", "dee")).To(Succeed())

			stats := a.Stats()
			Expect(stats).To(And(
				HaveField("L1Hits", uint64(3)), HaveField("L2Hits", uint64(0)), HaveField("Misses", uint64(2)),
				HaveField("Loads", uint64(2)), HaveField("LoadErrors", uint64(1)), HaveField("L1Entries", 1),
				HaveField("InvalidationsSent", uint64(2)), HaveField("InvalidationsHeard", uint64(0)),
			))
			Expect(stats.LoadTime).To(BeNumerically(">=", 20*time.Millisecond))
			Expect(stats.LoadLatency).To(ContainElements(
				And(HaveField("UpTo", 10*time.Millisecond), HaveField("Count", BeNumerically("<=", 1))),
				tier.Bucket{UpTo: 10 * time.Second, Count: 2},
			))
			Expect(a.Client.Stats()).To(And(HaveField("LocalOnly", w.Redis == nil), HaveField("Caches", HaveKeyWithValue("wallet", stats))))
		})

		It("keeps L1 within L1Entries", Large, func() {
			a := w.Start(func(cfg *WalletConfig) { cfg.L1Entries = 50 })
			for _, id := range w.SignUp("player", 300, 7) {
				Expect(a.Get(ctx, id)).To(Equal(7))
			}
			Eventually(a.Stats).Should(And(HaveField("L1Entries", BeNumerically("~", 30, 20)), HaveField("L1Evictions", BeNumerically(">=", 250))))
		})

		It("keeps L1 within L1Bytes, and still returns a value that is larger", func() {
			const limit = 100_000
			pages := CacheOf(w.Open(), func(size int) string { return strings.Repeat("x", size) },
				func(cfg *tier.Config[int, string]) { cfg.L1Bytes = limit })
			for size := 5000; size < 5100; size++ {
				Expect(pages.Get(ctx, size)).To(HaveLen(size))
			}
			Eventually(pages.Stats).Should(And(HaveField("L1Bytes", BeNumerically("<=", limit)), HaveField("L1Entries", BeNumerically("~", 11, 9))))
			Expect(pages.Get(ctx, 2*limit)).To(HaveLen(2 * limit))
			Eventually(pages.Stats).Should(HaveField("L1Bytes", BeNumerically("<=", limit)))
		})

		Describe("a loader's context", func() {
			type name string
			caller := context.WithValue(context.WithValue(ctx, name("trace"), "t-1"), name("transaction"), "tx-1")
			sees := func(s *Server) (string, error) {
				return CacheOf(s, nil, func(cfg *tier.Config[int, string]) {
					cfg.Load = func(ctx context.Context, _ int) (string, error) {
						return fmt.Sprintf("%v %v", ctx.Value(name("trace")), ctx.Value(name("transaction"))), ctx.Err()
					}
				}).Get(caller, 1)
			}

			It("has none of the caller's values", func() {
				Expect(sees(w.Open())).To(Equal("<nil> <nil>"))
			})

			It("has the values that LoadContext lets through, but not its cancellation", func() {
				Expect(sees(w.Open(func(o *tier.Options) {
					o.LoadContext = func(caller context.Context) context.Context {
						traced, cancel := context.WithCancel(context.WithValue(ctx, name("trace"), caller.Value(name("trace"))))
						cancel()
						return traced
					}
				}))).To(Equal("t-1 <nil>"))
			})

			It("fails the read when LoadContext panics", func() {
				Expect(sees(w.Open(func(o *tier.Options) {
					o.LoadContext = func(context.Context) context.Context { panic("no tracer") }
				}))).Error().To(MatchError(ContainSubstring("LoadContext panicked: no tracer")))
			})
		})
	})

	OnEachTopology(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })
		lifeInRedis := func(id string) time.Duration {
			w.AwaitFills(id)
			return Must(w.Redis.Client.PTTL(ctx, w.Key(id)).Result())
		}

		It("answers another instance from Redis with one plain read, and then from its L1 with none", func() {
			a, b := w.Start(), w.Start()
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			w.AwaitFills("ann")
			sent := b.Link.Record(testenv.Key(w.Key("ann")))
			Expect(b.Lookup(ctx, "ann")).To(And(HaveField("Value", 100), HaveField("Source", tier.SourceL2)))
			Expect(b.Lookup(ctx, "ann")).To(And(HaveField("Value", 100), HaveField("Source", tier.SourceL1)))
			Expect(sent.Commands()).To(ConsistOf(HaveField("Name", BeElementOf("GET", "MGET"))))
			Expect(b.Stats()).To(And(HaveField("L2Hits", uint64(1)), HaveField("L1Hits", uint64(1)), HaveField("Loads", uint64(0))))
		})

		It("lets concurrent reads share round trips", func() {
			a, b, ids := w.Start(w.InBatches), w.Start(), w.SignUp("player", 100, 7)
			Expect(a.GetMany(ctx, ids)).To(HaveLen(100))
			sent := b.Link.Record(testenv.KeyPrefix(w.Key("")))
			b.Link.Delay(testenv.Commands, 200*time.Millisecond)
			var reads []<-chan Outcome[int]
			for _, id := range ids {
				reads = append(reads, Async(b.Gold(id)))
			}
			for _, read := range reads {
				Eventually(read).Should(Receive(Equal(OK(7))))
			}
			Expect(sent.RoundTrips()).To(BeNumerically("<", 50))
		})

		It("shares a not-found between instances, for 10 s by default", func() {
			a, b := w.Start(), w.Start()
			Expect(a.Get(ctx, "bob")).Error().To(MatchError(tier.ErrNotFound))
			Expect(lifeInRedis("bob")).To(BeNumerically("~", 7*time.Second, 3*time.Second+time.Millisecond))
			Expect(b.Get(ctx, "bob")).Error().To(MatchError(tier.ErrNotFound))
			Expect(w.DB.Loads()).To(Equal(1))
		})

		It("keeps a Forever value in Redis with no expiry, and goes back there after L1TTL without loading", func() {
			a := w.Start(Lasting(20*time.Millisecond, tier.Forever, tier.Forever))
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(lifeInRedis("ann")).To(Equal(time.Duration(-1)))
			Eventually(a.Lookup).WithArguments(ctx, "ann").Should(And(HaveField("Source", tier.SourceL2), HaveField("Stale", false)))
			Consistently(w.DB.Loads).Should(Equal(1))

			w.DB.Set("ann", 50)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			Expect(a.Get(ctx, "ann")).To(Equal(50))
		})

		DescribeTable("shortens lives in Redis at random, and never lengthens one", Large, func(jitter float64, shortest time.Duration) {
			a, ids := w.Start(w.InBatches, func(cfg *WalletConfig) { cfg.L2TTL, cfg.Jitter = 100*time.Hour, jitter }), w.SignUp("player", 200, 7)
			Expect(a.GetMany(ctx, ids)).To(HaveLen(200))
			var lives []time.Duration
			for _, id := range ids {
				lives = append(lives, lifeInRedis(id).Round(time.Minute))
			}
			margin := (100*time.Hour-shortest)/5 + time.Minute
			Expect(slices.Min(lives)).To(And(BeNumerically(">=", shortest-time.Minute), BeNumerically("<=", shortest+margin)))
			Expect(slices.Max(lives)).To(And(BeNumerically(">=", 100*time.Hour-margin), BeNumerically("<=", 100*time.Hour)))
		},
			Entry("by up to a tenth by default", 0.0, 90*time.Hour),
			Entry("by up to the Jitter", 0.5, 50*time.Hour),
			Entry("not at all with a negative Jitter", -1.0, 100*time.Hour),
		)

		It("lets L1 copies that were made together run out at different times", func() {
			const l1TTL = 8 * time.Second
			a := w.Start(w.InBatches, Lasting(l1TTL, time.Hour, time.Hour), func(cfg *WalletConfig) { cfg.Jitter = 0.95 })
			ids, began := w.SignUp("player", 200, 7), time.Now()
			Eventually(func() uint64 {
				Expect(a.GetMany(ctx, ids)).To(HaveLen(200))
				return a.Stats().L2Hits
			}).ShouldNot(BeZero())
			Expect(time.Since(began)).To(BeNumerically("<", l1TTL))
			Expect(a.Stats().L2Hits).To(BeNumerically("<", 200))
		})

		It("counts a value's age from its load, so that a copy in L1 does not outlive it", func() {
			const life = 3 * time.Second
			a, b := w.Start(Lasting(life, life, life)), w.Start(Lasting(life, life, life))
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			loaded := time.Now()
			w.DB.Set("ann", 50)

			time.Sleep(life / 6)
			Expect(b.Lookup(ctx, "ann")).To(And(HaveField("Value", 100), HaveField("Age", BeNumerically(">=", life/6))))
			time.Sleep(time.Until(loaded.Add(life)))
			Expect(b.Get(ctx, "ann")).To(Equal(50))
		})

		Describe("typed keys", func() {
			type slot struct {
				Player int64
				Bag    string
			}
			type pair struct{ Left, Right string }

			It("store a string as it is", func() { provesKeyText(w, "Zoë {1}: *\r\n\x00", "Zoë {1}: *\r\n\x00") })
			It("store the empty string", func() { provesKeyText(w, "", "") })
			It("store an integer exactly", func() { provesKeyText(w, uint64(1<<64-1), "18446744073709551615") })
			It("store a byte array in hexadecimal", func() { provesKeyText(w, [3]byte{0, 0xab, 0x10}, "00ab10") })
			It("store a text marshaler by its text", func() { provesKeyText(w, netip.MustParseAddr("192.0.2.7"), "192.0.2.7") })
			It("store a struct by its fields", func() { provesKeyText(w, slot{-42, "main"}, "-42:main") })

			It("stay apart when their fields hold the separator", func() {
				for _, s := range []*Server{w.Open(), w.Open()} {
					lefts := CacheOf(s, func(p pair) string { return p.Left })
					for _, key := range []pair{{"a:b", "c"}, {"a", "b:c"}, {"a%3Ab", "c"}} {
						Expect(lefts.Get(ctx, key)).To(Equal(key.Left))
					}
				}
			})
		})

		It("keeps two caches with the same keys apart", func() {
			a := w.Start()
			levels := CacheOf(a.Server, func(string) int { return 9 })
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(levels.Get(ctx, "ann")).To(Equal(9))
			Expect(levels.Delete(ctx, "ann")).To(Succeed())
			Expect(a.AnsweredBy("ann")).To(Equal(tier.SourceL1))
		})
	})

	It("shares nothing between two LocalOnly clients", Label("local"), func() {
		w := NewWorld(nil)
		a, b := w.Start(), w.Start()
		Expect(a.Set(ctx, "ann", 50)).To(Succeed())
		Expect(a.Get(ctx, "ann")).To(Equal(50))
		Expect(b.Get(ctx, "ann")).Error().To(MatchError(tier.ErrNotFound))
	})
})

// provesKeyText checks a key's name in Redis, and that another instance knows the key again on the bus.
func provesKeyText[K comparable](w *World, key K, text string) {
	GinkgoHelper()
	a, b := CacheOf(w.Open(), func(K) int { return 1 }), CacheOf(w.Open(), func(K) int { return 1 })
	Expect(b.Get(ctx, key)).To(Equal(1))
	Expect(w.Redis.Client.Exists(ctx, w.Prefix+":thing:"+text).Result()).To(BeEquivalentTo(1))
	Expect(a.Set(ctx, key, 2)).To(Succeed())
	Eventually(b.Get).WithArguments(ctx, key).Should(Equal(2))
}
