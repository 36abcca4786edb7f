package tiercache_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tier"
)

// taggedByGuild tags the wallet "red-7" with "red".
func taggedByGuild(cfg *walletConfig) {
	cfg.Tags = func(id string, _ int) []string {
		guild, _, _ := strings.Cut(id, "-")
		return []string{guild}
	}
}

var _ = Describe("DeleteTags", func() {
	onEachMode(func(w *world) {
		It("invalidates the entries that carry the tag, in every cache, and no others", func() {
			red, blue := w.signUp("red", 3, 1), w.signUp("blue", 3, 1)
			a := w.start(taggedByGuild)
			banks := w.wallets(a.server, taggedByGuild, func(cfg *walletConfig) { cfg.Name = "bank" })
			untagged := w.wallets(a.server, func(cfg *walletConfig) { cfg.Name = "untagged" })
			for _, cache := range []*tier.Cache[string, int]{a.Cache, banks, untagged} {
				must(cache.GetMany(ctx, append(red, blue...)))
			}
			w.payAll(append(red, blue...), 2)

			Expect(a.client.DeleteTags(ctx, "red", "nobody's")).To(Succeed())
			for _, cache := range []*tier.Cache[string, int]{a.Cache, banks} {
				Expect(cache.GetMany(ctx, red)).To(Equal(allHolding(red, 2)))
				Expect(cache.GetMany(ctx, blue)).To(Equal(allHolding(blue, 1)))
			}
			Expect(untagged.GetMany(ctx, red)).To(Equal(allHolding(red, 1)))
			Expect(a.answeredBy(red[0])).To(Equal(tier.SourceL1), "what was loaded afterwards is kept")
		})

		It("finds an entry by any of its tags, whatever their text, also after Set", func() {
			tags := []string{"", "guild:*", "floor", "c:wallet", "公会 \x00\n']", strings.Repeat("x", 255)}
			w.db.set("ann", 1)
			a := w.start(func(cfg *walletConfig) { cfg.Tags = func(string, int) []string { return tags } })
			for _, tag := range tags {
				Expect(a.Set(ctx, "ann", 2)).To(Succeed())
				Expect(a.client.DeleteTags(ctx, "guild:7", "counter", "epoch")).To(Succeed())
				Expect(a.Get(ctx, "ann")).To(Equal(2))
				Expect(a.client.DeleteTags(ctx, tag)).To(Succeed())
				Expect(a.Get(ctx, "ann")).To(Equal(1), "tag %q", tag)
			}
		})

		It("refuses tags that are too long or too many, and names the limit", func() {
			w.db.set("long", 1)
			w.db.set("many", 1)
			long := strings.Repeat("x", 256)
			a := w.start(func(cfg *walletConfig) {
				cfg.Tags = func(id string, _ int) []string {
					return map[string][]string{"long": {long}, "many": idsLike("tag", 256)}[id]
				}
			})
			Expect(a.client.DeleteTags(ctx, long)).To(MatchError(ContainSubstring("limit is 255")))
			Expect(a.Get(ctx, "long")).Error().To(MatchError(ContainSubstring("limit is 255")))
			Expect(a.Get(ctx, "many")).Error().To(MatchError(ContainSubstring("256 tags")))
		})

		It("does not answer a later read from a load that was under way", func() {
			red, a := w.signUp("red", 2, 1), w.start(taggedByGuild, w.inBatches)
			load := w.db.hold()
			a.getManyAsync(ctx, red...)
			Eventually(load.caught).Should(BeClosed())
			w.payAll(red, 2)
			Expect(a.client.DeleteTags(ctx, "red")).To(Succeed())

			one, many := newWaitedOn(), newWaitedOn()
			single, batch := async(func() (int, error) { return a.Get(one, red[0]) }), a.getManyAsync(many, red[1])
			Eventually(one.waiting).Should(BeClosed())
			Eventually(many.waiting).Should(BeClosed())
			load.release()
			Eventually(single).Should(Receive(Equal(ok(2))))
			Eventually(batch).Should(Receive(Equal(ok(allHolding(red[1:], 2)))))
		})

		It("keeps a load in flight whose value turns out to carry another tag", func() {
			blue, a, load := w.signUp("blue", 1, 1), w.start(taggedByGuild), w.db.hold()
			read := async(a.gold(blue[0]))
			Eventually(load.caught).Should(BeClosed())
			Expect(a.client.DeleteTags(ctx, "red")).To(Succeed())
			load.release()
			Eventually(read).Should(Receive(Equal(ok(1))))
			Expect(a.answeredBy(blue[0])).To(Equal(tier.SourceL1))
		})

		It("leaves the old name in none of 60 views that were loading when their guild was renamed", func() {
			type view struct{ Guild, Name string }
			views := func(s *server) *tier.Cache[int, view] {
				return must(tier.New(s.client, tier.Config[int, view]{
					Name: "view", L1TTL: time.Hour, L2TTL: time.Hour, MaxLoads: 60, LoadTimeout: time.Minute,
					Tags: func(_ int, v view) []string { return []string{v.Guild} },
					Load: func(ctx context.Context, _ int) (view, error) {
						name, err := w.db.load(ctx, "red")
						return view{"red", fmt.Sprint("name ", name)}, err
					},
				}))
			}
			w.db.set("red", 1)
			renamer := w.open()
			caches := []*tier.Cache[int, view]{views(renamer)}
			if w.redis != nil {
				caches = append(caches, views(w.open()))
			}
			var reads []<-chan outcome[view]
			for member := range 60 {
				load := w.db.hold()
				reads = append(reads, async(func() (view, error) { return caches[member%len(caches)].Get(ctx, member) }))
				Eventually(load.caught).Should(BeClosed())
			}

			w.db.set("red", 2)
			Expect(renamer.client.DeleteTags(ctx, "red")).To(Succeed())
			w.db.releaseAll()
			for member, read := range reads {
				Eventually(read).Should(Receive(HaveField("Err", Succeed())))
				Expect(caches[0].Get(ctx, member)).To(HaveField("Name", "name 2"))
				Eventually(caches[len(caches)-1].Get).WithArguments(ctx, member).Should(HaveField("Name", "name 2"))
			}
		})
	})

	onEachTopology(func(w *world) {
		It("reaches other instances, from a client that has no cache, and those that start later", func() {
			red, blue := w.signUp("red", 2, 1), w.signUp("blue", 1, 1)
			b := w.start(taggedByGuild)
			must(b.GetMany(ctx, append(red, blue...)))
			w.payAll(red, 2)
			Expect(w.open().client.DeleteTags(ctx, "red")).To(Succeed())

			Eventually(b.gold(red[0])).Should(Equal(2))
			Expect(b.answeredBy(blue[0])).To(Equal(tier.SourceL1))
			late := w.start(taggedByGuild)
			Expect(late.Get(ctx, red[1])).To(Equal(2))
			Expect(late.answeredBy(blue[0])).To(Equal(tier.SourceL2))
		})

		It("costs one write, and touches no entry, however many carry the tag", func() {
			red, a := w.signUp("red", 100, 1), w.start(taggedByGuild, w.inBatches)
			must(a.GetMany(ctx, red))
			Expect(a.client.DeleteTags(ctx, "loads-the-script")).To(Succeed())
			traffic := a.link.Record(testenv.Named("EVAL", "EVALSHA", "DEL", "UNLINK", "SCAN", "KEYS"), testenv.Not(testenv.Script("beat", "roster", "renew")))
			Expect(a.client.DeleteTags(ctx, "red")).To(Succeed())
			Expect(traffic.Commands()).To(ConsistOf(HaveField("Script", "record")))
			Expect(w.walletsInRedis(red...)).To(BeEquivalentTo(100))
		})

		It("checks the tags again at the fill, and stores nothing", func() {
			red, a, load := w.signUp("red", 1, 1), w.start(taggedByGuild), w.db.hold()
			read := async(a.gold(red[0]))
			Eventually(load.caught).Should(BeClosed())
			Expect(a.client.DeleteTags(ctx, "red")).To(Succeed())
			load.release()
			Eventually(read).Should(Receive())
			Expect(w.walletsInRedis(red...)).To(BeZero())
			Expect(a.Stats().L1Entries).To(BeZero())
		})

		It("voids a fill that reaches Redis after the deletion", func() {
			red, a, b := w.signUp("red", 1, 1), w.start(taggedByGuild), w.start(taggedByGuild)
			fill := a.link.Hold(testenv.Script("settle"))
			read := async(a.gold(red[0]))
			Eventually(fill.Caught()).Should(BeClosed())
			w.payAll(red, 2)
			Expect(b.client.DeleteTags(ctx, "red")).To(Succeed())
			fill.Release()
			Eventually(read).Should(Receive(Equal(ok(1))))

			Expect(b.Get(ctx, red[0])).To(Equal(2))
			Eventually(a.gold(red[0])).Should(Equal(2))
		})

		It("keeps nothing of a read of Redis that was under way", func() {
			red, a := w.signUp("red", 1, 1), w.start(taggedByGuild)
			must(w.start(taggedByGuild).Get(ctx, red[0]))
			reply := a.link.HoldReply(testenv.Named("GET", "MGET"), testenv.Key(w.key(red[0])))
			read := async(a.gold(red[0]))
			Eventually(reply.Caught()).Should(BeClosed())
			w.payAll(red, 2)
			Expect(a.client.DeleteTags(ctx, "red")).To(Succeed())
			reply.Release()
			Eventually(read).Should(Receive())
			Expect(a.Get(ctx, red[0])).To(Equal(2))
		})

		It("reaches an instance that lost the message", func() {
			red, a, b := w.signUp("red", 1, 1), w.start(taggedByGuild), w.start(taggedByGuild)
			must(b.Get(ctx, red[0]))
			lost := b.link.DropMessages(func(_, payload string) bool { return strings.Contains(payload, "t:red") })
			w.payAll(red, 2)
			Expect(a.client.DeleteTags(ctx, "red")).To(Succeed())
			Eventually(b.gold(red[0])).Should(Equal(2))
			Eventually(lost.Dropped).Should(BeNumerically(">", 0))
		})

		It("revives nothing when Redis evicts the record of deletions", func() {
			red, a := w.signUp("red", 1, 1), w.start(taggedByGuild)
			must(a.Get(ctx, red[0]))
			w.payAll(red, 2)
			Expect(a.client.DeleteTags(ctx, "red")).To(Succeed())
			Expect(a.client.Close(ctx)).To(Succeed())
			Expect(w.redis.Client.Del(ctx, w.prefix+":#control").Result()).To(BeEquivalentTo(1))
			Expect(w.start(taggedByGuild).Get(ctx, red[0])).To(Equal(2))
		})

		It("holds here while Redis is away, and everywhere once it is back", func() {
			red, blue := w.signUp("red", 2, 1), w.signUp("blue", 1, 1)
			a, b := w.startWithoutRetries(taggedByGuild), w.startWithoutRetries(taggedByGuild)
			must(a.GetMany(ctx, append(red, blue...)))
			must(b.GetMany(ctx, red))
			a.cutOffFromRedis()
			w.payAll(append(red, blue...), 2)

			Expect(a.client.DeleteTags(ctx, "red")).To(MatchError(tier.ErrDeferred))
			Expect(a.Get(ctx, red[0])).To(Equal(2))
			Expect(a.Get(ctx, blue[0])).To(Equal(1))
			a.reconnectToRedis()
			Expect(a.Get(ctx, red[1])).To(Equal(2))
			Eventually(b.GetMany).WithArguments(ctx, red).Should(Equal(allHolding(red, 2)))
		})
	})
})

var _ = Describe("Pruning tag deletions", func() {
	// deleteOthers deletes n tags that no entry carries, and calls between after every 10,000.
	deleteOthers := func(s *server, name string, n int, between func()) {
		GinkgoHelper()
		for done := 0; done < n; done += 10_000 {
			Expect(s.client.DeleteTags(ctx, idsLike(fmt.Sprint(name, done), 10_000)...)).To(Succeed())
			between()
		}
	}

	onEachTopology(func(w *world) {
		It("bounds the record in Redis, revives nothing, and costs only the tagged entries below the floor", func() {
			control := w.prefix + ":#control"
			DeferCleanup(func() { w.redis.Client.Unlink(ctx, control) })
			untagged := func(cfg *walletConfig) { cfg.Name = "untagged" }
			red, blue, green := w.signUp("red", 3, 1), w.signUp("blue", 2, 1), w.signUp("green", 2, 1)
			a, away := w.startDirect(taggedByGuild), w.startWithoutRetries(taggedByGuild)
			must(away.GetMany(ctx, append(red, blue...)))
			must(w.wallets(a.server, untagged).Get(ctx, blue[0]))
			away.cutOffFromRedis()
			w.payAll(red, 2)
			Expect(a.client.DeleteTags(ctx, "red")).To(Succeed())

			deleteOthers(a.server, "pruned", 10_000, func() {})
			must(a.GetMany(ctx, green))
			must(a.Get(ctx, blue[0]))
			deleteOthers(a.server, "kept", l2.MaxTagRecords, func() {
				Expect(a.answeredBy(blue[0])).To(Equal(tier.SourceL1), "a copy in steady use outlives the floor")
			})
			Expect(w.redis.Client.ZCount(ctx, control, "1", "+inf").Result()).To(BeEquivalentTo(l2.MaxTagRecords))
			Expect(w.redis.Client.ZCard(ctx, control).Result()).To(BeNumerically("<", l2.MaxTagRecords+10))

			By("judging by the floor on the instance that heard everything")
			Expect(a.Get(ctx, red[0])).To(Equal(2))

			By("and on one that starts now")
			late := w.startDirect(taggedByGuild)
			Expect(late.Get(ctx, red[1])).To(Equal(2))
			Expect(late.answeredBy(blue[1])).To(Equal(tier.SourceLoader))
			Expect(late.answeredBy(green[0])).To(Equal(tier.SourceL2))
			Expect(w.wallets(late.server, untagged).Lookup(ctx, blue[0])).To(HaveField("Source", tier.SourceL2))

			By("and on one that was away")
			away.reconnectToRedis()
			Expect(away.Get(ctx, red[2])).To(Equal(2))
		})

		It("tells an instance that starts late of the last of thousands of deletions", func() {
			red, a := w.signUp("red", 1, 1), w.start(taggedByGuild)
			must(a.Get(ctx, red[0]))
			w.payAll(red, 2)
			Expect(a.client.DeleteTags(ctx, append(idsLike("other", 5000), "red")...)).To(Succeed())
			Expect(w.start(taggedByGuild).Get(ctx, red[0])).To(Equal(2))
		})
	})

	It("holds no more memory after a million deletions than after 200,000", Label("local"), func() {
		heap := func() int64 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return int64(stats.HeapAlloc)
		}
		w := newWorld(nil)
		red, a := w.signUp("red", 1, 1), w.start(taggedByGuild)
		must(a.Get(ctx, red[0]))
		w.payAll(red, 2)
		Expect(a.client.DeleteTags(ctx, "red")).To(Succeed())

		deleteOthers(a.server, "first", 200_000, func() {})
		before := heap()
		deleteOthers(a.server, "more", 800_000, func() {})
		Expect(heap()-before).To(BeNumerically("<", 32<<20), "keeping them all would take over 64 bytes each")
		Expect(a.Get(ctx, red[0])).To(Equal(2))
	})
})
