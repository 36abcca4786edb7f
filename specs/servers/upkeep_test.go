package servers_test

import (
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("What happens to a Redis server", RealOnly, func() {
	// everyWriteWorks makes each kind of write on a, and sees it on both.
	everyWriteWorks := func(w *World, a, b *Instance, before func()) {
		GinkgoHelper()
		for _, write := range EveryWalletWrite {
			gold := Must(w.DB.Load(ctx, "ann"))
			Eventually(b.Gold("ann")).Should(Equal(gold))
			Expect(a.Get(ctx, "ann")).To(Equal(gold))
			before()
			w.DB.Set("ann", gold+1)
			Expect(write.Do(a, "ann", gold+1)).To(Or(Succeed(), MatchError(l2.ErrBehind)), write.Name) // deferred, if what was restored is evicted again
			Expect(a.Get(ctx, "ann")).To(Equal(gold+1), write.Name)
			Eventually(b.Gold("ann")).Should(Equal(gold+1), write.Name)
		}
		Expect(a.TimesLogged("Redis is unavailable")).To(BeZero())
	}

	for _, kind := range testenv.Kinds() {
		Context("on "+string(kind), Ordered, ContinueOnFailure, Label(string(kind)), func() {
			var topology *testenv.Topology
			var w *World
			var a, b *Instance
			BeforeAll(func() { topology = OwnWorld(kind).Redis })
			BeforeEach(func() {
				w = NewWorld(topology)
				w.DB.Set("ann", 100)
				a, b = w.Start(TaggedByID), w.Start(TaggedByID)
			})
			onMasters := func(args ...any) func() {
				return func() { Expect(topology.OnMasters(args...)).To(Succeed()) }
			}

			It("FLUSHALL costs misses, and then the cache is shared again", func() {
				everyWriteWorks(w, a, b, onMasters("FLUSHALL"))
				w.DB.Set("bob", 1)
				Expect(a.Get(ctx, "bob")).To(Equal(1))
				Eventually(func() (tier.Result[int], error) {
					Expect(a.Set(ctx, "cat", 2)).To(Succeed())
					return b.Lookup(ctx, "cat")
				}).Should(BeGoldFrom(tier.SourceL2, 2))
			})

			It("FLUSHALL during a load does not let it undo a Delete", func() {
				load := w.DB.Hold()
				early := Async(a.Gold("ann"))
				Eventually(load.Caught).Should(BeClosed())
				w.DB.Set("ann", 50)
				Expect(b.Delete(ctx, "ann")).To(Succeed())
				onMasters("FLUSHALL")()
				load.Release()
				Eventually(early).Should(Receive())
				Expect(b.Get(ctx, "ann")).To(Equal(50))
				Eventually(a.Gold("ann")).Should(Equal(50))
			})

			It("SCRIPT FLUSH costs nothing, even during a load", func() {
				load := w.DB.Hold()
				read := Async(a.Gold("ann"))
				Eventually(load.Caught).Should(BeClosed())
				onMasters("SCRIPT", "FLUSH")()
				load.Release()
				Eventually(read).Should(Receive(Equal(OK(100))))
				Expect(b.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL2, 100))

				everyWriteWorks(w, a, b, onMasters("SCRIPT", "FLUSH"))
			})

			It("losing the record of a Clear does not bring entries back", func() {
				Expect(a.Get(ctx, "ann")).To(Equal(100))
				w.DB.Set("ann", 50)
				Expect(a.Clear(ctx)).To(Succeed())
				Expect(a.Client.Close(ctx)).To(Succeed())
				Expect(b.Client.Close(ctx)).To(Succeed())
				Expect(topology.Client.Del(ctx, w.Prefix+":#control").Result()).To(BeEquivalentTo(1))
				Expect(w.Start(TaggedByID).Get(ctx, "ann")).To(Equal(50))
			})

			It("evicting each new epoch at once causes no storm of heartbeats", func() {
				// A round tries to mend, begins an epoch and then pauses, except the first and the last.
				const beatsInRound, pause = 8, 100 * time.Millisecond
				began, beats := time.Now(), a.Link.Record(testenv.Script("beat"))
				for time.Since(began) < 2*time.Second {
					Must(topology.Client.Del(ctx, w.Prefix+":#control").Result())
				}
				sent, warnings := len(beats.Commands()), a.TimesLogged("Redis has lost data")
				took := time.Since(began)
				Expect(sent).To(And(BeNumerically(">", 0), BeNumerically("<=", beatsInRound*(2+took/pause))))
				Expect(warnings).To(BeNumerically("<=", 1+took/time.Second))
			})

			Context("when it is full", func() {
				fill, makeRoom := onMasters("CONFIG", "SET", "maxmemory", "1"), onMasters("CONFIG", "SET", "maxmemory", "0")
				AfterEach(makeRoom)

				It("each write still removes the old value", func() {
					for _, write := range EveryWalletWrite {
						makeRoom()
						w.DB.Set(write.Name, 100)
						Expect(a.Get(ctx, write.Name)).To(Equal(100))
						Expect(b.Get(ctx, write.Name)).To(Equal(100))
						fill()
						Expect(topology.Client.Set(ctx, "other", 1, 0).Err()).To(MatchError(ContainSubstring("OOM")))

						w.DB.Set(write.Name, 50)
						Expect(write.Do(a, write.Name, 50)).To(Succeed(), write.Name)
						Expect(a.Get(ctx, write.Name)).To(Equal(50), write.Name)
						Eventually(b.Gold(write.Name)).Should(Equal(50), write.Name)
					}
					Expect(a.TimesLogged("Redis is unavailable")).To(BeZero())
				})

				It("hits go on, misses are kept in L1, and a new instance can join", func() {
					Expect(a.Get(ctx, "ann")).To(Equal(100))
					w.AwaitFills("ann")
					fill()
					w.DB.Set("bob", 1)
					Expect(b.Lookup(ctx, "bob")).To(BeGoldFrom(tier.SourceLoader, 1))
					Expect(b.Lookup(ctx, "bob")).To(BeGoldFrom(tier.SourceL1, 1))

					c := joinFullRedis(w)
					Expect(c.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL2, 100))
					Expect(c.Get(ctx, "bob")).To(Equal(1))
					w.DB.Set("bob", 2)
					Expect(a.Delete(ctx, "bob")).To(Succeed())
					Eventually(b.Gold("bob")).Should(Equal(2))
					Eventually(c.Gold("bob")).Should(Equal(2))

					makeRoom()
					c.AwaitHealthy()
				})

				It("a Filter still learns of new rows", func() {
					guarded := w.Wallets(a.Server, func(c *WalletConfig) {
						c.Name = "guarded"
						c.Filter = &tier.Filter[string]{Capacity: 100, Keys: OnlyKey("ann")}
					})
					Eventually(guarded.Stats).Should(HaveField("FilterReady", true))
					fill()
					w.DB.Set("bob", 1)
					Expect(guarded.Delete(ctx, "bob")).To(Succeed())
					Expect(guarded.Get(ctx, "bob")).To(Equal(1))
				})
			})
		})
	}

	DescribeTable("running out of memory costs misses at worst, under the policy", Label("standalone"), func(policy string) {
		w := OwnWorld(testenv.Standalone, "--maxmemory-policy", policy)
		w.DB.Set("ann", 100)
		a, b := w.Start(TaggedByID), w.Start(TaggedByID)
		server := w.Redis.MasterOf("").Client
		stat := func(section, name string) int {
			return Must(strconv.Atoi(Must(server.InfoMap(ctx, section).Result())[section][name]))
		}
		Expect(server.ConfigSet(ctx, "maxmemory", strconv.Itoa(stat("Memory", "used_memory")+300<<10)).Err()).To(Succeed())

		// Another application's keys, more than fit, and longer lived than any entry.
		others, refused := 0, false
		everyWriteWorks(w, a, b, func() {
			for range 60 {
				others++
				if err := server.Set(ctx, "other:"+strconv.Itoa(others), strings.Repeat("x", 8<<10), 24*time.Hour).Err(); err != nil {
					Expect(err).To(MatchError(ContainSubstring("OOM")))
					refused = true
				}
			}
		})
		if policy == "noeviction" {
			Expect(refused).To(BeTrue())
		} else {
			Expect(stat("Stats", "evicted_keys")).To(BeNumerically(">", 0))
		}
		Expect(joinFullRedis(w).Get(ctx, "ann")).To(Equal(100 + len(EveryWalletWrite)))
	},
		EntryDescription("%s"),
		Entry(nil, "noeviction"), Entry(nil, "allkeys-lru"), Entry(nil, "allkeys-lfu"), Entry(nil, "allkeys-random"),
		Entry(nil, "volatile-lru"), Entry(nil, "volatile-lfu"), Entry(nil, "volatile-random"), Entry(nil, "volatile-ttl"),
	)

	It("dropping a subscriber whose buffer overflows loses no invalidation", Label("standalone"), func() {
		w := OwnWorld(testenv.Standalone, "--client-output-buffer-limit", "pubsub", "32kb", "0", "0")
		w.DB.Set("ann", 100)
		b := w.Start()
		Expect(b.Get(ctx, "ann")).To(Equal(100))

		// One script floods the subscribers and then deletes, so that its message is lost for certain.
		w.DB.Set("ann", 50)
		filler := invalidation.Message{Kind: invalidation.Wake, Cache: "wallet", Items: []string{strings.Repeat("x", 1000)}}
		deleted := invalidation.Message{Kind: invalidation.Keys, Cache: "wallet", Items: []string{"ann"}}
		Expect(w.Redis.Client.Eval(ctx, `
			for _ = 1, 200 do redis.call('PUBLISH', ARGV[1], ARGV[2]) end
			redis.call('PUBLISH', ARGV[1], ARGV[3])
			return redis.call('DEL', KEYS[1])`,
			[]string{w.Key("ann")}, w.Prefix+":#bus:0", filler.Encode(), deleted.Encode()).Int()).To(Equal(1))
		Eventually(w.Redis.MasterOf("").Log).Should(ContainSubstring("output buffer limits"))
		Eventually(b.Gold("ann")).Should(Equal(50))
		b.AwaitHealthy()
	})

	DescribeTable("a clock that is an hour off the instances' changes nothing", func(kind testenv.Kind, skew time.Duration) {
		topology := Must(testenv.StartSkewed(kind, skew))
		DeferCleanup(topology.Stop)
		Expect(topology.Masters()[0].Client.Time(ctx).Result()).To(BeTemporally("~", time.Now().Add(skew), time.Minute))
		w := NewWorld(topology)
		w.DB.Set("ann", 100)
		halfHour := func(c *WalletConfig) { c.L1TTL, c.L2TTL, c.Jitter = 10*time.Minute, 30*time.Minute, -1 }
		a, b := w.Start(halfHour, TaggedByID), w.Start(halfHour, TaggedByID)

		By("sharing a load and a Set, with their true age and life")
		load := w.DB.Hold()
		first := Async(a.Gold("ann"))
		Eventually(load.Caught).Should(BeClosed())
		second := Async(b.Gold("ann"))
		Consistently(w.DB.Loads).Should(Equal(1))
		load.Release()
		Eventually(first).Should(Receive(Equal(OK(100))))
		Eventually(second).Should(Receive(Equal(OK(100))))
		Expect(a.Set(ctx, "bob", 100)).To(Succeed())
		c := w.Start(halfHour, TaggedByID)
		for _, id := range []string{"ann", "bob"} {
			Expect(c.Lookup(ctx, id)).To(And(
				BeGoldFrom(tier.SourceL2, 100), HaveField("Stale", false), HaveField("Age", BeNumerically("<", time.Minute))))
			Expect(topology.Client.PTTL(ctx, w.Key(id)).Result()).To(BeNumerically("~", 30*time.Minute, time.Minute))
		}

		By("turning stale on time")
		brief := func(c *WalletConfig) { c.Name, c.L1TTL = "brief", 50*time.Millisecond }
		Expect(w.Wallets(a.Server, brief).Get(ctx, "ann")).To(Equal(100))
		time.Sleep(50 * time.Millisecond)
		Expect(w.Wallets(b.Server, brief).Lookup(ctx, "ann")).To(And(BeGoldFrom(tier.SourceL2, 100), HaveField("Stale", true)))

		By("invalidating")
		everyWriteWorks(w, a, b, func() {})
	},
		Entry("ahead, on standalone", Label("standalone"), testenv.Standalone, time.Hour),
		Entry("behind, on standalone", Label("standalone"), testenv.Standalone, -time.Hour),
		Entry("ahead, on sentinel", Label("sentinel"), testenv.Sentinel, time.Hour),
		Entry("behind, on cluster", Label("cluster"), testenv.Cluster, -time.Hour),
	)
})

// joinFullRedis does not wait for the bus, because a full Redis 8 refuses new subscriptions.
func joinFullRedis(w *World) *Instance {
	GinkgoHelper()
	s := w.OpenOn(Must(w.Redis.NewLink()))
	Eventually(s.Client.Stats).Should(HaveField("RedisUp", true))
	return &Instance{Cache: w.Wallets(s, TaggedByID), Server: s}
}
