package mending_test

import (
	"errors"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	. "github.com/tiercache/tiercache/testkit/world"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Redis going back in time", VirtualOnly, func() {
	for _, kind := range []testenv.Kind{testenv.Standalone, testenv.Cluster} {
		Context("on "+string(kind), func() {
			It("costs nothing if nothing was lost", func() {
				f := startWarm(kind)
				f.markPresent(f.own("control"))()
				Expect(f.loadsToRead(f.ids, f.a, f.b, f.Start())).To(BeZero())
			})

			It("costs one load for one lost Delete", func() {
				f := startWarm(kind)
				goBack := f.markPresent(f.Key(f.ids[0]))
				f.pay(f.a, f.ids[0], 50)
				goBack()
				Expect(f.loadsToRead(f.ids, f.Start(), f.a, f.b)).To(Equal(1))
			})

			It("keeps a Delete in force whose writer has gone", func() {
				f := startWarm(kind)
				goBack := f.markPresent(f.Key(f.ids[0]))
				f.pay(f.a, f.ids[0], 50)
				f.leave(f.a)
				goBack()
				Expect(f.loadsToRead(f.ids, f.Start(), f.b)).To(Equal(1))
			})

			It("costs a lost tag deletion its own entries, though a later one has hidden the loss", func() {
				f := startWarm(kind, TaggedByID)
				goBack := f.markPresent(f.own("control"))
				f.DB.Set(f.ids[0], 50)
				Expect(f.a.Client.DeleteTags(ctx, f.ids[0])).To(Succeed())
				f.leave(f.b)
				f.a.LoseRedis()
				goBack()
				Expect(f.Start().Client.DeleteTags(ctx, "nobody")).To(Succeed())
				f.a.RegainRedis()
				time.Sleep(2 * time.Second)
				Expect(f.loadsToRead(f.ids, f.Start(TaggedByID), f.a)).To(Equal(1))
			})

			It("does not delete again the tags that one call had deleted together", func() {
				f := startWarm(kind, TaggedByID)
				Expect(f.a.Client.DeleteTags(ctx, f.ids[:3]...)).To(Succeed())
				Expect(f.loadsToRead(f.ids, f.a)).To(Equal(3))
				goBack := f.markPresent(f.own("control"))
				f.pay(f.a, "nobody", 50)
				goBack()
				Expect(f.loadsToRead(f.ids, f.Start(TaggedByID), f.a, f.b)).To(BeZero())
			})

			It("clears the caches that have a loader if it has lost more than is remembered, and says so", Large, func() {
				f := startWarm(kind)
				other := f.Wallets(f.a.Server, func(c *WalletConfig) { c.Name = "other" })
				sessions := f.Wallets(f.a.Server, asSessions)
				Expect(sessions.Set(ctx, "ann", 7)).To(Succeed())
				f.DB.Set("ann", 100)
				Expect(other.Get(ctx, "ann")).To(Equal(100))
				goBack := f.markPresent(f.Prefix + ":other:ann")
				f.DB.Set("ann", 50)
				Expect(other.Delete(ctx, "ann")).To(Succeed())
				f.leave(f.b)
				Expect(other.Delete(ctx, IDsLike(strings.Repeat("x", 1000), pastTheTail)...)).To(Succeed())
				goBack()

				Expect(f.a.TimesLogged("no instance can replay")).To(Equal(1))
				Expect(f.Wallets(f.Open(), func(c *WalletConfig) { c.Name = "other" }).Get(ctx, "ann")).To(Equal(50))
				Expect(f.Start(asSessions).Get(ctx, "ann")).To(Equal(7))
			})

			DescribeTable("costs nothing when it evicts", func(names ...string) {
				f := startWarm(kind, TaggedByID)
				f.pay(f.a, f.ids[0], 50)
				f.DB.Set(f.ids[1], 50)
				Expect(f.b.Client.DeleteTags(ctx, f.ids[1])).To(Succeed())
				time.Sleep(2 * time.Second)
				evicted := 0
				for _, key := range f.Redis.Memory.Keys() {
					if slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(key, f.own(name)) }) {
						f.Redis.Memory.Evict(key)
						evicted++
					}
				}
				Expect(evicted).NotTo(BeZero())
				time.Sleep(2 * time.Second)
				Expect(f.loadsToRead(f.ids, f.Start(TaggedByID), f.a, f.b)).To(Equal(2), "only the two that were written")
			},
				Entry("the control record", "control"),
				Entry("the logs", "log:"),
				Entry("their terms", "term:"),
				Entry("the members", "members"),
				Entry("all of its bookkeeping", ""),
			)
		})
	}

	It("voids the prefix only if no instance heard a lost write", func() {
		f := startWarm(testenv.Standalone)
		f.pay(f.a, f.ids[1], 100)
		goBack := f.markPresent(f.own("control"))
		f.pay(f.a, f.ids[0], 50)
		late := f.StartForOutage()
		f.pay(f.a, f.ids[1], 50)
		Expect(errors.Join(f.a.Client.Close(ctx), f.b.Client.Close(ctx))).To(Succeed())
		goBack()

		Expect(late.TimesLogged("no instance can replay")).To(Equal(1))
		Expect(f.loadsToRead(f.ids, f.Start(), late)).To(Equal(len(f.ids)))
	})

	It("leaves the replay to an instance that did", func() {
		f := startWarm(testenv.Standalone)
		goBack := f.markPresent(f.own("control"))
		f.pay(f.a, f.ids[0], 50)
		late := f.StartForOutage()
		f.pay(f.a, f.ids[1], 50)
		goBack()
		Expect(f.loadsToRead(f.ids, late, f.a, f.b)).To(Equal(2))
	})

	It("waits for such an instance if it is the last to reconnect", func() {
		f := startWarm(testenv.Standalone)
		data := f.Redis.Memory.Snapshot(0)
		f.pay(f.a, f.ids[0], 50)
		late := f.StartForOutage()
		f.pay(f.a, f.ids[1], 50)
		f.a.LoseRedis()
		f.b.LoseRedis()
		late.LoseRedis()
		f.Redis.Memory.Restart(0, data)

		beat := late.Link.Capture(testenv.Script("beat"))
		late.Link.Heal()
		Eventually(beat.Answered()).Should(BeClosed())
		time.Sleep(300 * time.Millisecond)
		f.a.RegainRedis()
		late.AwaitHealthy()
		Expect(f.loadsToRead(f.ids, late, f.a)).To(Equal(2))
	})

	It("still replays to a restarted master when the reply to a check of it is lost", func() {
		f := startWarm(testenv.Cluster)
		master := f.Redis.Memory.MasterOf(f.Key(f.ids[0]))
		data, addr := f.Redis.Memory.Snapshot(master), f.Redis.Memory.Addrs()[master]
		f.pay(f.a, f.ids[0], 50)
		f.leave(f.b)
		time.Sleep(time.Minute)
		f.Redis.Memory.Kill(master)
		f.a.AwaitServerDown()

		check := f.a.Link.HoldReply(testenv.Script("log"), testenv.To(addr))
		DeferCleanup(check.Release)
		f.Redis.Memory.Restart(master, data)
		Eventually(check.Caught()).Should(BeClosed())
		time.Sleep(5 * time.Second)
		Expect(f.loadsToRead(f.ids, f.Start(), f.a)).To(Equal(1))
	})

	It("ends an outage of a cluster though the heartbeat and a master each have something to replay", func() {
		f := startWarm(testenv.Cluster, TaggedByID)
		masterOf, control := f.Redis.Memory.MasterOf, f.own("control")
		beside := slices.IndexFunc(f.ids[1:], func(id string) bool { return masterOf(f.Key(id)) == masterOf(control) })
		goBack := f.markPresent(control)
		f.DB.Set(f.ids[0], 50)
		Expect(f.a.Client.DeleteTags(ctx, f.ids[0])).To(Succeed())
		f.pay(f.a, f.ids[1+beside], 50)
		f.leave(f.b)
		f.a.LoseRedis()
		goBack()
		Expect(f.Start().Client.DeleteTags(ctx, "nobody")).To(Succeed())

		f.regainMasterFirst(control)
		Expect(f.loadsToRead(f.ids, f.Start(TaggedByID), f.a)).To(Equal(2))
	})

	It("gives a filter back a key that it lost, though its master is the first to be reached after an outage", func() {
		f := &warmFleet{World: OwnWorld(testenv.Cluster)}
		filtered := func(c *WalletConfig) {
			c.Filter = &tier.Filter[string]{Capacity: 100, Keys: OnlyKey("founder")}
		}
		f.a = f.StartForOutage(filtered)
		Eventually(f.a.Stats).Should(HaveField("FilterReady", true))
		time.Sleep(2 * time.Second)
		masterOf, bitmap := f.Redis.Memory.MasterOf, f.own("filter:wallet:0")
		Expect(f.Redis.Memory.Keys()).To(ContainElement(bitmap))
		goBack := f.markPresent(bitmap)
		ids := f.SignUp("newcomer", 60, 100)
		newcomer := ids[slices.IndexFunc(ids, func(id string) bool { return masterOf(f.Key(id)) != masterOf(bitmap) })]
		f.pay(f.a, newcomer, 50)
		time.Sleep(2 * time.Second)
		f.a.LoseRedis()
		goBack()

		f.regainMasterFirst(bitmap)
		time.Sleep(2 * time.Second)
		Expect(f.Start(filtered).Get(ctx, newcomer)).To(Equal(50))
	})

	It("is used again after it has lost an epoch that no instance left knows of", func() {
		f := startWarm(testenv.Standalone)
		f.a.LoseRedis()
		f.leave(f.b)
		f.Redis.Memory.Evict(f.own("control"))
		Expect(f.Start().Client.Close(ctx)).To(Succeed())
		f.Redis.Memory.Evict(f.own("control"))
		f.a.RegainRedis()
		time.Sleep(2 * time.Second)
		f.loadsToRead(f.ids, f.a)
		Expect(f.loadsToRead(f.ids, f.Start())).To(BeZero())
	})

	It("costs one load when a lagging replica takes over in a cluster", func() {
		f := startWarm(testenv.Cluster)
		master := f.Redis.Memory.MasterOf(f.Key(f.ids[0]))
		replica := f.Redis.Memory.Snapshot(master)
		f.pay(f.a, f.ids[0], 50)
		f.leave(f.a)
		time.Sleep(time.Minute)
		f.Redis.Memory.Promote(master, replica)
		time.Sleep(10 * time.Second)
		Expect(f.loadsToRead(f.ids, f.Start(), f.b)).To(Equal(1))
	})
})
