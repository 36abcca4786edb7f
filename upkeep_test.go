package tiercache_test

import (
	"context"
	"iter"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("What happens to a Redis server", func() {
	// everyWriteWorks makes each kind of write on a, and sees it on both.
	everyWriteWorks := func(w *world, a, b *instance, before func()) {
		GinkgoHelper()
		for _, write := range everyWalletWrite {
			gold := must(w.db.load(ctx, "ann"))
			Eventually(b.gold("ann")).Should(Equal(gold))
			Expect(a.Get(ctx, "ann")).To(Equal(gold))
			before()
			w.db.set("ann", gold+1)
			Expect(write.do(a, "ann", gold+1)).To(Succeed(), write.name)
			Expect(a.Get(ctx, "ann")).To(Equal(gold+1), write.name)
			Eventually(b.gold("ann")).Should(Equal(gold+1), write.name)
		}
		Expect(a.timesLogged("Redis is unavailable")).To(BeZero())
	}

	for _, kind := range testenv.Kinds() {
		Context("on "+string(kind), Ordered, ContinueOnFailure, Label(string(kind)), func() {
			var topology *testenv.Topology
			var w *world
			var a, b *instance
			BeforeAll(func() { topology = ownWorld(kind).redis })
			BeforeEach(func() {
				w = newWorld(topology)
				w.db.set("ann", 100)
				a, b = w.start(taggedByID), w.start(taggedByID)
			})
			onMasters := func(args ...any) func() {
				return func() { Expect(topology.OnMasters(args...)).To(Succeed()) }
			}

			It("FLUSHALL costs misses, and then the cache is shared again", func() {
				everyWriteWorks(w, a, b, onMasters("FLUSHALL"))
				w.db.set("bob", 1)
				Expect(a.Get(ctx, "bob")).To(Equal(1))
				Eventually(func() (tier.Result[int], error) {
					Expect(a.Set(ctx, "cat", 2)).To(Succeed())
					return b.Lookup(ctx, "cat")
				}).Should(beGoldFrom(tier.SourceL2, 2))
			})

			It("FLUSHALL during a load does not let it undo a Delete", func() {
				load := w.db.hold()
				early := async(a.gold("ann"))
				Eventually(load.caught).Should(BeClosed())
				w.db.set("ann", 50)
				Expect(b.Delete(ctx, "ann")).To(Succeed())
				onMasters("FLUSHALL")()
				load.release()
				Eventually(early).Should(Receive())
				Expect(b.Get(ctx, "ann")).To(Equal(50))
				Eventually(a.gold("ann")).Should(Equal(50))
			})

			It("SCRIPT FLUSH costs nothing, even during a load", func() {
				load := w.db.hold()
				read := async(a.gold("ann"))
				Eventually(load.caught).Should(BeClosed())
				onMasters("SCRIPT", "FLUSH")()
				load.release()
				Eventually(read).Should(Receive(Equal(ok(100))))
				Expect(b.Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceL2, 100))

				everyWriteWorks(w, a, b, onMasters("SCRIPT", "FLUSH"))
			})

			It("losing the record of a Clear does not bring entries back", func() {
				Expect(a.Get(ctx, "ann")).To(Equal(100))
				w.db.set("ann", 50)
				Expect(a.Clear(ctx)).To(Succeed())
				Expect(a.client.Close(ctx)).To(Succeed())
				Expect(b.client.Close(ctx)).To(Succeed())
				Expect(topology.Client.Del(ctx, w.prefix+":#control").Result()).To(BeEquivalentTo(1))
				Expect(w.start(taggedByID).Get(ctx, "ann")).To(Equal(50))
			})

			It("evicting each new epoch at once causes no storm of heartbeats", func() {
				const losses, pause = 10, 100 * time.Millisecond
				beats, began := a.link.Record(testenv.Script("beat")), time.Now()
				Eventually(func() int {
					must(topology.Client.Del(ctx, w.prefix+":#control").Result())
					return len(beats.Commands())
				}).WithPolling(0).Should(BeNumerically(">", 2*losses))
				Expect(time.Since(began)).To(BeNumerically(">", losses*pause))
				Expect(a.timesLogged("Redis has lost data")).To(BeNumerically("<", losses))
			})

			Context("when it is full", func() {
				fill, makeRoom := onMasters("CONFIG", "SET", "maxmemory", "1"), onMasters("CONFIG", "SET", "maxmemory", "0")
				AfterEach(makeRoom)

				It("each write still removes the old value", func() {
					for _, write := range everyWalletWrite {
						makeRoom()
						w.db.set(write.name, 100)
						Expect(a.Get(ctx, write.name)).To(Equal(100))
						Expect(b.Get(ctx, write.name)).To(Equal(100))
						fill()
						Expect(topology.Client.Set(ctx, "other", 1, 0).Err()).To(MatchError(ContainSubstring("OOM")))

						w.db.set(write.name, 50)
						Expect(write.do(a, write.name, 50)).To(Succeed(), write.name)
						Expect(a.Get(ctx, write.name)).To(Equal(50), write.name)
						Eventually(b.gold(write.name)).Should(Equal(50), write.name)
					}
					Expect(a.timesLogged("Redis is unavailable")).To(BeZero())
				})

				It("hits go on, misses are kept in L1, and a new instance can join", func() {
					Expect(a.Get(ctx, "ann")).To(Equal(100))
					fill()
					w.db.set("bob", 1)
					Expect(b.Lookup(ctx, "bob")).To(beGoldFrom(tier.SourceLoader, 1))
					Expect(b.Lookup(ctx, "bob")).To(beGoldFrom(tier.SourceL1, 1))

					c := joinFullRedis(w)
					Expect(c.Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceL2, 100))
					Expect(c.Get(ctx, "bob")).To(Equal(1))
					w.db.set("bob", 2)
					Expect(a.Delete(ctx, "bob")).To(Succeed())
					Eventually(b.gold("bob")).Should(Equal(2))
					Eventually(c.gold("bob")).Should(Equal(2))

					makeRoom()
					c.awaitHealthy()
				})

				It("a Filter still learns of new rows", func() {
					guarded := w.wallets(a.server, func(c *walletConfig) {
						c.Name = "guarded"
						c.Filter = &tier.Filter[string]{Capacity: 100, Keys: func(context.Context) iter.Seq2[string, error] {
							return func(yield func(string, error) bool) { yield("ann", nil) }
						}}
					})
					Eventually(guarded.Stats).Should(HaveField("FilterReady", true))
					fill()
					w.db.set("bob", 1)
					Expect(guarded.Delete(ctx, "bob")).To(Succeed())
					Expect(guarded.Get(ctx, "bob")).To(Equal(1))
				})
			})
		})
	}

	DescribeTable("running out of memory costs misses at worst, under the policy", Label("standalone"), func(policy string) {
		w := ownWorld(testenv.Standalone, "--maxmemory-policy", policy)
		w.db.set("ann", 100)
		a, b := w.start(taggedByID), w.start(taggedByID)
		server := w.redis.MasterOf("").Client
		stat := func(section, name string) int {
			return must(strconv.Atoi(must(server.InfoMap(ctx, section).Result())[section][name]))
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
		Expect(joinFullRedis(w).Get(ctx, "ann")).To(Equal(100 + len(everyWalletWrite)))
	},
		EntryDescription("%s"),
		Entry(nil, "noeviction"), Entry(nil, "allkeys-lru"), Entry(nil, "allkeys-lfu"), Entry(nil, "allkeys-random"),
		Entry(nil, "volatile-lru"), Entry(nil, "volatile-lfu"), Entry(nil, "volatile-random"), Entry(nil, "volatile-ttl"),
	)

	It("dropping a subscriber whose buffer overflows loses no invalidation", Label("standalone"), func() {
		w := ownWorld(testenv.Standalone, "--client-output-buffer-limit", "pubsub", "32kb", "0", "0")
		w.db.set("ann", 100)
		b := w.start()
		Expect(b.Get(ctx, "ann")).To(Equal(100))

		// One script floods the subscribers and then deletes, so that its message is lost for certain.
		w.db.set("ann", 50)
		filler := invalidation.Message{Kind: invalidation.Wake, Cache: "wallet", Items: []string{strings.Repeat("x", 1000)}}
		deleted := invalidation.Message{Kind: invalidation.Keys, Cache: "wallet", Items: []string{"ann"}}
		Expect(w.redis.Client.Eval(ctx, `
			for _ = 1, 200 do redis.call('PUBLISH', ARGV[1], ARGV[2]) end
			redis.call('PUBLISH', ARGV[1], ARGV[3])
			return redis.call('DEL', KEYS[1])`,
			[]string{w.key("ann")}, w.prefix+":#bus:0", filler.Encode(), deleted.Encode()).Int()).To(Equal(1))
		Eventually(w.redis.MasterOf("").Log).Should(ContainSubstring("output buffer limits"))
		Eventually(b.gold("ann")).Should(Equal(50))
		b.awaitHealthy()
	})

	DescribeTable("a clock that is an hour off the instances' changes nothing", func(kind testenv.Kind, skew time.Duration) {
		topology := must(testenv.StartSkewed(kind, skew))
		DeferCleanup(topology.Stop)
		Expect(topology.Masters()[0].Client.Time(ctx).Result()).To(BeTemporally("~", time.Now().Add(skew), time.Minute))
		w := newWorld(topology)
		w.db.set("ann", 100)
		halfHour := func(c *walletConfig) { c.L1TTL, c.L2TTL, c.Jitter = 10*time.Minute, 30*time.Minute, -1 }
		a, b := w.start(halfHour, taggedByID), w.start(halfHour, taggedByID)

		By("sharing a load and a Set, with their true age and life")
		load := w.db.hold()
		first := async(a.gold("ann"))
		Eventually(load.caught).Should(BeClosed())
		second := async(b.gold("ann"))
		Consistently(w.db.loads).Should(Equal(1))
		load.release()
		Eventually(first).Should(Receive(Equal(ok(100))))
		Eventually(second).Should(Receive(Equal(ok(100))))
		Expect(a.Set(ctx, "bob", 100)).To(Succeed())
		c := w.start(halfHour, taggedByID)
		for _, id := range []string{"ann", "bob"} {
			Expect(c.Lookup(ctx, id)).To(And(
				beGoldFrom(tier.SourceL2, 100), HaveField("Stale", false), HaveField("Age", BeNumerically("<", time.Minute))))
			Expect(topology.Client.PTTL(ctx, w.key(id)).Result()).To(BeNumerically("~", 30*time.Minute, time.Minute))
		}

		By("turning stale on time")
		brief := func(c *walletConfig) { c.Name, c.L1TTL = "brief", 50*time.Millisecond }
		Expect(w.wallets(a.server, brief).Get(ctx, "ann")).To(Equal(100))
		time.Sleep(50 * time.Millisecond)
		Expect(w.wallets(b.server, brief).Lookup(ctx, "ann")).To(And(beGoldFrom(tier.SourceL2, 100), HaveField("Stale", true)))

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
func joinFullRedis(w *world) *instance {
	GinkgoHelper()
	s := w.openOn(must(w.redis.NewLink()))
	Eventually(s.client.Stats).Should(HaveField("RedisUp", true))
	return &instance{w.wallets(s, taggedByID), s}
}
