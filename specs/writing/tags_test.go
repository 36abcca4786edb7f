package writing_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	"github.com/tiercache/tiercache/l2"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("DeleteTags", AlsoReal, func() {
	OnEachMode(func(w *World) {
		It("invalidates the entries that carry the tag, in every cache, and no others", func() {
			red, blue := w.SignUp("red", 3, 1), w.SignUp("blue", 3, 1)
			a := w.Start(TaggedByGuild)
			banks := w.Wallets(a.Server, TaggedByGuild, func(cfg *WalletConfig) { cfg.Name = "bank" })
			untagged := w.Wallets(a.Server, func(cfg *WalletConfig) { cfg.Name = "untagged" })
			for _, cache := range []*tier.Cache[string, int]{a.Cache, banks, untagged} {
				Must(cache.GetMany(ctx, append(red, blue...)))
			}
			w.PayAll(append(red, blue...), 2)

			Expect(a.Client.DeleteTags(ctx, "red", "nobody's")).To(Succeed())
			for _, cache := range []*tier.Cache[string, int]{a.Cache, banks} {
				Expect(cache.GetMany(ctx, red)).To(Equal(AllHolding(red, 2)))
				Expect(cache.GetMany(ctx, blue)).To(Equal(AllHolding(blue, 1)))
			}
			Expect(untagged.GetMany(ctx, red)).To(Equal(AllHolding(red, 1)))
			Expect(a.AnsweredBy(red[0])).To(Equal(tier.SourceL1), "what was loaded afterwards is kept")
		})

		It("finds an entry by any of its tags, whatever their text, also after Set", func() {
			tags := []string{"", "guild:*", "floor", "c:wallet", "公会 \x00\n']", strings.Repeat("x", 255)}
			w.DB.Set("ann", 1)
			a := w.Start(func(cfg *WalletConfig) { cfg.Tags = func(string, int) []string { return tags } })
			for _, tag := range tags {
				Expect(a.Set(ctx, "ann", 2)).To(Succeed())
				Expect(a.Client.DeleteTags(ctx, "guild:7", "counter", "epoch")).To(Succeed())
				Expect(a.Get(ctx, "ann")).To(Equal(2))
				Expect(a.Client.DeleteTags(ctx, tag)).To(Succeed())
				Expect(a.Get(ctx, "ann")).To(Equal(1), "tag %q", tag)
			}
		})

		It("refuses tags that are too long or too many, and names the limit", func() {
			w.DB.Set("long", 1)
			w.DB.Set("many", 1)
			long := strings.Repeat("x", 256)
			a := w.Start(func(cfg *WalletConfig) {
				cfg.Tags = func(id string, _ int) []string {
					return map[string][]string{"long": {long}, "many": IDsLike("tag", 256)}[id]
				}
			})
			Expect(a.Client.DeleteTags(ctx, long)).To(MatchError(ContainSubstring("limit is 255")))
			Expect(a.Get(ctx, "long")).Error().To(MatchError(ContainSubstring("limit is 255")))
			Expect(a.Get(ctx, "many")).Error().To(MatchError(ContainSubstring("256 tags")))
		})

		It("does not answer a later read from a load that was under way", func() {
			red, a := w.SignUp("red", 2, 1), w.Start(TaggedByGuild, w.InBatches)
			load := w.DB.Hold()
			a.GetManyAsync(ctx, red...)
			Eventually(load.Caught).Should(BeClosed())
			w.PayAll(red, 2)
			Expect(a.Client.DeleteTags(ctx, "red")).To(Succeed())

			one, many := NewWaitedOn(), NewWaitedOn()
			single, batch := Async(func() (int, error) { return a.Get(one, red[0]) }), a.GetManyAsync(many, red[1])
			Eventually(one.Waiting).Should(BeClosed())
			Eventually(many.Waiting).Should(BeClosed())
			load.Release()
			Eventually(single).Should(Receive(Equal(OK(2))))
			Eventually(batch).Should(Receive(Equal(OK(AllHolding(red[1:], 2)))))
		})

		It("keeps a load in flight whose value turns out to carry another tag", func() {
			blue, a, load := w.SignUp("blue", 1, 1), w.Start(TaggedByGuild), w.DB.Hold()
			read := Async(a.Gold(blue[0]))
			Eventually(load.Caught).Should(BeClosed())
			Expect(a.Client.DeleteTags(ctx, "red")).To(Succeed())
			load.Release()
			Eventually(read).Should(Receive(Equal(OK(1))))
			Expect(a.AnsweredBy(blue[0])).To(Equal(tier.SourceL1))
		})

		It("leaves the old name in none of 60 views that were loading when their guild was renamed", func() {
			type view struct{ Guild, Name string }
			views := func(s *Server) *tier.Cache[int, view] {
				return Must(tier.New(s.Client, tier.Config[int, view]{
					Name: "view", L1TTL: time.Hour, L2TTL: time.Hour, MaxLoads: 60, LoadTimeout: time.Minute,
					Tags: func(_ int, v view) []string { return []string{v.Guild} },
					Load: func(ctx context.Context, _ int) (view, error) {
						name, err := w.DB.Load(ctx, "red")
						return view{"red", fmt.Sprint("name ", name)}, err
					},
				}))
			}
			w.DB.Set("red", 1)
			renamer := w.Open()
			caches := []*tier.Cache[int, view]{views(renamer)}
			if w.Redis != nil {
				caches = append(caches, views(w.Open()))
			}
			var reads []<-chan Outcome[view]
			for member := range 60 {
				load := w.DB.Hold()
				reads = append(reads, Async(func() (view, error) { return caches[member%len(caches)].Get(ctx, member) }))
				Eventually(load.Caught).Should(BeClosed())
			}

			w.DB.Set("red", 2)
			Expect(renamer.Client.DeleteTags(ctx, "red")).To(Succeed())
			w.DB.ReleaseAll()
			for member, read := range reads {
				Eventually(read).Should(Receive(HaveField("Err", Succeed())))
				Expect(caches[0].Get(ctx, member)).To(HaveField("Name", "name 2"))
				Eventually(caches[len(caches)-1].Get).WithArguments(ctx, member).Should(HaveField("Name", "name 2"))
			}
		})
	})

	OnEachTopology(func(w *World) {
		It("reaches other instances, from a client that has no cache, and those that start later", func() {
			red, blue := w.SignUp("red", 2, 1), w.SignUp("blue", 1, 1)
			b := w.Start(TaggedByGuild)
			Must(b.GetMany(ctx, append(red, blue...)))
			w.PayAll(red, 2)
			Expect(w.Open().Client.DeleteTags(ctx, "red")).To(Succeed())

			Eventually(b.Gold(red[0])).Should(Equal(2))
			Expect(b.AnsweredBy(blue[0])).To(Equal(tier.SourceL1))
			late := w.Start(TaggedByGuild)
			Expect(late.Get(ctx, red[1])).To(Equal(2))
			Expect(late.AnsweredBy(blue[0])).To(Equal(tier.SourceL2))
		})

		It("costs one write, and touches no entry, however many carry the tag", func() {
			red, a := w.SignUp("red", 100, 1), w.Start(TaggedByGuild, w.InBatches)
			Must(a.GetMany(ctx, red))
			w.AwaitFills(red...)
			Expect(a.Client.DeleteTags(ctx, "loads-the-script")).To(Succeed())
			traffic := a.Link.Record(testenv.Named("EVAL", "EVALSHA", "DEL", "UNLINK", "SCAN", "KEYS"), testenv.Not(testenv.Script("beat", "members", "log", "history", "roster", "renew")))
			Expect(a.Client.DeleteTags(ctx, "red")).To(Succeed())
			Expect(traffic.Commands()).To(ConsistOf(HaveField("Script", "record")))
			Expect(w.WalletsInRedis(red...)).To(BeEquivalentTo(100))
		})

		It("checks the tags again at the fill, and stores nothing", func() {
			red, a, load := w.SignUp("red", 1, 1), w.Start(TaggedByGuild), w.DB.Hold()
			read := Async(a.Gold(red[0]))
			Eventually(load.Caught).Should(BeClosed())
			Expect(a.Client.DeleteTags(ctx, "red")).To(Succeed())
			load.Release()
			Eventually(read).Should(Receive())
			w.AwaitFills(red...)
			Expect(w.WalletsInRedis(red...)).To(BeZero())
			Expect(a.Stats().L1Entries).To(BeZero())
		})

		It("voids a fill that reaches Redis after the deletion", func() {
			red, a, b := w.SignUp("red", 1, 1), w.Start(TaggedByGuild), w.Start(TaggedByGuild)
			fill := a.Link.Hold(testenv.Script("release"))
			read := Async(a.Gold(red[0]))
			Eventually(fill.Caught()).Should(BeClosed())
			w.PayAll(red, 2)
			Expect(b.Client.DeleteTags(ctx, "red")).To(Succeed())
			fill.Release()
			Eventually(read).Should(Receive(Equal(OK(1))))

			Expect(b.Get(ctx, red[0])).To(Equal(2))
			Eventually(a.Gold(red[0])).Should(Equal(2))
		})

		It("keeps nothing of a read of Redis that was under way", func() {
			red, a := w.SignUp("red", 1, 1), w.Start(TaggedByGuild)
			Must(w.Start(TaggedByGuild).Get(ctx, red[0]))
			reply := a.Link.HoldReply(testenv.Named("GET", "MGET"), testenv.Key(w.Key(red[0])))
			read := Async(a.Gold(red[0]))
			Eventually(reply.Caught()).Should(BeClosed())
			w.PayAll(red, 2)
			Expect(a.Client.DeleteTags(ctx, "red")).To(Succeed())
			reply.Release()
			Eventually(read).Should(Receive())
			Expect(a.Get(ctx, red[0])).To(Equal(2))
		})

		It("reaches an instance that lost the message", func() {
			red, a, b := w.SignUp("red", 1, 1), w.Start(TaggedByGuild), w.Start(TaggedByGuild)
			Must(b.Get(ctx, red[0]))
			lost := b.Link.DropMessages(func(_, payload string) bool { return strings.Contains(payload, "t:red") })
			w.PayAll(red, 2)
			Expect(a.Client.DeleteTags(ctx, "red")).To(Succeed())
			Eventually(b.Gold(red[0])).Should(Equal(2))
			Eventually(lost.Dropped).Should(BeNumerically(">", 0))
		})

		It("revives nothing when Redis evicts the record of deletions", func() {
			red, a := w.SignUp("red", 1, 1), w.Start(TaggedByGuild)
			Must(a.Get(ctx, red[0]))
			w.PayAll(red, 2)
			Expect(a.Client.DeleteTags(ctx, "red")).To(Succeed())
			Expect(a.Client.Close(ctx)).To(Succeed())
			Expect(w.Redis.Client.Del(ctx, w.Prefix+":#control").Result()).To(BeEquivalentTo(1))
			Expect(w.Start(TaggedByGuild).Get(ctx, red[0])).To(Equal(2))
		})

		It("holds here while Redis is away, and everywhere once it is back", func() {
			red, blue := w.SignUp("red", 2, 1), w.SignUp("blue", 1, 1)
			a, b := w.StartWithoutRetries(TaggedByGuild), w.StartWithoutRetries(TaggedByGuild)
			Must(a.GetMany(ctx, append(red, blue...)))
			Must(b.GetMany(ctx, red))
			a.CutOffFromRedis()
			w.PayAll(append(red, blue...), 2)

			Expect(a.Client.DeleteTags(ctx, "red")).To(MatchError(tier.ErrDeferred))
			Expect(a.Get(ctx, red[0])).To(Equal(2))
			Expect(a.Get(ctx, blue[0])).To(Equal(1))
			a.ReconnectToRedis()
			Expect(a.Get(ctx, red[1])).To(Equal(2))
			Eventually(b.GetMany).WithArguments(ctx, red).Should(Equal(AllHolding(red, 2)))
		})
	})
})

var _ = Describe("Pruning tag deletions", func() {
	// deleteOthers deletes n tags that no entry carries, and calls between after every 10,000.
	deleteOthers := func(s *Server, name string, n int, between func()) {
		GinkgoHelper()
		for done := 0; done < n; done += 10_000 {
			Expect(s.Client.DeleteTags(ctx, IDsLike(fmt.Sprint(name, done), 10_000)...)).To(Succeed())
			between()
		}
	}

	OnEachTopology(func(w *World) {
		It("bounds the record in Redis, revives nothing, and costs only the tagged entries below the floor", Large, RealOnly, func() {
			control := w.Prefix + ":#control"
			DeferCleanup(func() { w.Redis.Client.Unlink(ctx, control) })
			untagged := func(cfg *WalletConfig) { cfg.Name = "untagged" }
			red, blue, green := w.SignUp("red", 3, 1), w.SignUp("blue", 2, 1), w.SignUp("green", 2, 1)
			a, away := w.StartDirect(TaggedByGuild), w.StartWithoutRetries(TaggedByGuild)
			Must(away.GetMany(ctx, append(red, blue...)))
			Must(w.Wallets(a.Server, untagged).Get(ctx, blue[0]))
			away.CutOffFromRedis()
			w.PayAll(red, 2)
			Expect(a.Client.DeleteTags(ctx, "red")).To(Succeed())

			deleteOthers(a.Server, "pruned", 10_000, func() {})
			Must(a.GetMany(ctx, green))
			Must(a.Get(ctx, blue[0]))
			deleteOthers(a.Server, "kept", l2.MaxTagRecords, func() {
				Expect(a.AnsweredBy(blue[0])).To(Equal(tier.SourceL1), "a copy in steady use outlives the floor")
			})
			Expect(w.Redis.Client.ZCount(ctx, control, "1", "+inf").Result()).To(BeEquivalentTo(l2.MaxTagRecords))
			Expect(w.Redis.Client.ZCard(ctx, control).Result()).To(BeNumerically("<", l2.MaxTagRecords+10))

			By("judging by the floor on the instance that heard everything")
			Expect(a.Get(ctx, red[0])).To(Equal(2))

			By("and on one that starts now")
			late := w.StartDirect(TaggedByGuild)
			Expect(late.Get(ctx, red[1])).To(Equal(2))
			Expect(late.AnsweredBy(blue[1])).To(Equal(tier.SourceLoader))
			Expect(late.AnsweredBy(green[0])).To(Equal(tier.SourceL2))
			Expect(w.Wallets(late.Server, untagged).Lookup(ctx, blue[0])).To(HaveField("Source", tier.SourceL2))

			By("and on one that was away")
			away.ReconnectToRedis()
			Expect(away.Get(ctx, red[2])).To(Equal(2))
		})

		It("tells an instance that starts late of the last of thousands of deletions", Large, func() {
			red, a := w.SignUp("red", 1, 1), w.Start(TaggedByGuild)
			Must(a.Get(ctx, red[0]))
			w.PayAll(red, 2)
			Expect(a.Client.DeleteTags(ctx, append(IDsLike("other", 5000), "red")...)).To(Succeed())
			Expect(w.Start(TaggedByGuild).Get(ctx, red[0])).To(Equal(2))
		})
	})

	It("holds no more memory after 600,000 deletions than after 200,000", Label("local"), func() {
		heap := func() int64 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return int64(stats.HeapAlloc)
		}
		w := NewWorld(nil)
		red, a := w.SignUp("red", 1, 1), w.Start(TaggedByGuild)
		Must(a.Get(ctx, red[0]))
		w.PayAll(red, 2)
		Expect(a.Client.DeleteTags(ctx, "red")).To(Succeed())

		deleteOthers(a.Server, "first", 200_000, func() {})
		before := heap()
		deleteOthers(a.Server, "more", 400_000, func() {})
		Expect(heap()-before).To(BeNumerically("<", 16<<20), "keeping them all would take over 64 bytes each")
		Expect(a.Get(ctx, red[0])).To(Equal(2))
	})
})
