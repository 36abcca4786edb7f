package mending_test

import (
	"context"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/testkit/testenv/memredis"
	. "github.com/tiercache/tiercache/testkit/world"
	"github.com/tiercache/tiercache/tier"
)

func asSessions(c *WalletConfig) { c.Name, c.Load, c.NoLoader = "session", nil, true }

var _ = Describe("A master's log", VirtualOnly, func() {
	replayed := func(instances ...*Instance) (keys uint64) {
		for _, i := range instances {
			keys += i.Client.Stats().Replayed
		}
		return keys
	}

	for _, kind := range []testenv.Kind{testenv.Standalone, testenv.Cluster} {
		Context("on "+string(kind), func() {
			var (
				f      *warmFleet
				memory *memredis.Deployment
				ann    string
				master int
			)
			BeforeEach(func() {
				f = startWarm(kind)
				memory, ann, master = f.Redis.Memory, f.ids[0], f.masterOf(f.ids[0])
			})
			// neighbour is another player on ann's master.
			neighbour := func() string {
				return f.ids[1+slices.IndexFunc(f.ids[1:], func(id string) bool { return f.masterOf(id) == master })]
			}

			It("carries one invalidation for one Delete on a full server", func() {
				memory.SetFull(master, true)
				f.pay(f.a, ann, 50)
				time.Sleep(3 * time.Second)
				Expect(f.b.Stats().InvalidationsHeard).To(BeEquivalentTo(1))
				Expect(f.b.Get(ctx, ann)).To(Equal(50))
			})

			It("lets neither the writer nor a listener read what a replica brings back, whatever has been written there since", func() {
				replica := memory.Snapshot(master)
				f.pay(f.a, ann, 50)
				memory.Depose(master, replica)
				memory.Demote()
				_ = f.b.Delete(ctx, neighbour()) // it takes the lost entry's number, unless it is deferred
				Expect(f.b.Get(ctx, ann)).To(Equal(50))
				Expect(f.a.Get(ctx, ann)).To(Equal(50))
				f.a.AwaitHealthy()
				Eventually(f.a.Client.Stats).Should(HaveField("Logs", ContainElement(HaveField("Term", BeNumerically(">", 1)))), "by its next check")
			})

			It("has the writes that a deposed master took made again, and no others", func() {
				f.pay(f.a, neighbour(), 100)
				Expect(f.loadsToRead(f.ids, f.a)).To(Equal(1))
				memory.Depose(master, memory.Snapshot(master))
				f.pay(f.a, ann, 50)
				memory.Demote()
				time.Sleep(5 * time.Second)
				Expect(f.loadsToRead(f.ids, f.Start(), f.a, f.b)).To(Equal(1))
				Expect(replayed(f.a, f.b)).To(BeNumerically("~", 1.5, 0.5), "by its writer, and perhaps by the claimant")
			})

			It("has one listener replay what all have heard", func() {
				listeners := []*Instance{f.b, f.StartForOutage(), f.StartForOutage(), f.StartForOutage()}
				goBack := f.markPresent(f.Key(ann))
				f.pay(f.a, ann, 50)
				f.leave(f.a)
				goBack()
				Expect(replayed(listeners...)).To(BeEquivalentTo(1))
				Expect(f.loadsToRead(f.ids, listeners...)).To(Equal(1))
			})

			It("has nothing replayed again by listeners that come back after the replay", func() {
				late := []*Instance{f.StartForOutage(), f.StartForOutage()}
				goBack := f.markPresent(f.Key(ann))
				f.pay(f.a, ann, 50)
				for _, i := range late {
					i.LoseRedis()
				}
				goBack()
				Expect(replayed(f.a, f.b)).NotTo(BeZero())
				for _, i := range late {
					i.RegainRedis()
					time.Sleep(2 * time.Second)
				}
				Expect(replayed(late...)).To(BeZero())
			})

			It("has nothing cleared by one that joined after a lost write, and comes back long after its replay", func() {
				goBack := f.markPresent(f.Key(ann))
				f.pay(f.a, ann, 50)
				late := f.StartForOutage()
				late.LoseRedis()
				goBack()
				Expect(f.a.Delete(ctx, IDsLike(strings.Repeat("x", 1000), 400)...)).To(Succeed())
				late.RegainRedis()
				time.Sleep(6 * time.Second)
				Expect(late.TimesLogged("no instance can replay")).To(BeZero())
			})

			It("has each writer replay what nobody heard, and clears nothing", func() {
				goBack := f.markPresent(f.Key(ann))
				f.LoseBroadcasts(f.a)
				f.LoseBroadcasts(f.b)
				f.pay(f.a, ann, 50)
				f.pay(f.b, neighbour(), 50)
				goBack()
				Expect(f.loadsToRead(f.ids, f.Start(), f.a, f.b)).To(Equal(2))
			})

			It("has a lost write replayed with its lag, by an instance that has no such cache", func() {
				const lag = time.Minute
				lagging := func(c *WalletConfig) { c.Name, c.ReplicaLag = "lagging", lag }
				before := f.StartForOutage(func(c *WalletConfig) { c.Name = "lagging" })
				Expect(before.Get(ctx, ann)).To(Equal(100))
				goBack := f.markPresent(f.Prefix + ":lagging:" + ann)
				writer := f.Start(lagging)
				Expect(writer.Delete(ctx, ann)).To(Succeed())
				f.leave(writer)
				time.Sleep(2 * time.Second) // the fleet lets the setting go, so only the entry tells of it
				goBack()
				Expect(before.Client.Close(ctx)).To(Succeed())
				time.Sleep(time.Second)

				reader := f.Start(lagging)
				Expect(reader.Lookup(ctx, ann)).To(BeGoldFrom(tier.SourceLoader, 100))
				f.DB.Set(ann, 50)
				time.Sleep(lag)
				Expect(reader.Get(ctx, ann)).To(Equal(50))
			})

			It("holds up no read and clears nothing when its server comes back empty", func() {
				late := f.StartForOutage()
				f.pay(f.a, ann, 50)
				memory.Restart(master, memredis.Snapshot{})
				for range 100 {
					hurried, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
					Expect(late.Get(hurried, ann)).To(Equal(50))
					cancel()
					time.Sleep(50 * time.Millisecond)
				}
				Expect(late.TimesLogged("no instance can replay") + f.a.TimesLogged("no instance can replay")).To(BeZero())
			})

			It("has its writes made again if a server comes back with entries and no log", func() {
				memory.Evict(f.logOn(master))
				goBack := f.markPresent(f.Key(ann))
				time.Sleep(time.Second)
				f.pay(f.a, ann, 50)
				goBack()
				Expect(f.loadsToRead(f.ids, f.Start(), f.a)).To(Equal(1))
			})

			DescribeTable("is a gap, and costs no load, when it is", func(spoil func(log, term string)) {
				f.pay(f.a, neighbour(), 50)
				Expect(f.loadsToRead(f.ids, f.a, f.b)).To(Equal(1))
				missed := f.LoseBroadcasts(f.b)
				f.pay(f.a, ann, 50)
				log := f.logOn(master)
				spoil(log, strings.Replace(log, "#log", "#term", 1))
				time.Sleep(time.Second)
				missed.Stop()
				Expect(f.loadsToRead(f.ids, f.b, f.a)).To(Equal(1))
				f.pay(f.a, ann, 25)
				Expect(f.b.Get(ctx, ann)).To(Equal(25))
			},
				Entry("evicted", func(log, _ string) { memory.Evict(log) }),
				Entry("of the wrong type", func(log, _ string) { memory.Tamper("SET", log, "junk") }),
				Entry("added to by a stranger", func(log, _ string) { memory.Tamper("XADD", log, "9000000000000000-0", "e", "junk") }),
				Entry("without a readable term", func(_, term string) { memory.Tamper("SET", term, strings.Repeat("7", 168)) }),
				Entry("with a term of the wrong type", func(_, term string) { memory.Evict(term); memory.Tamper("HSET", term, "a", "b") }),
			)

			Context("with values that cannot be loaded again", func() {
				var sessions *tier.Cache[string, int]
				BeforeEach(func() { sessions = f.Wallets(f.a.Server, asSessions) })
				stored := func() (int, error) { return f.Start(asSessions).Get(ctx, "ann") }

				It("spares one that was stored after the write that is replayed", func() {
					goBack := f.markPresent(f.Prefix + ":session:ann")
					Expect(sessions.Delete(ctx, "ann")).To(Succeed())
					f.leave(f.b)
					f.a.LoseRedis()
					goBack()
					Expect(f.Start(asSessions).Set(ctx, "ann", 7)).To(Succeed())
					f.a.Link.Heal()
					Eventually(f.a.Client.Stats).Should(HaveField("Replayed", BeEquivalentTo(1)))
					Expect(stored()).To(Equal(7))
				})

				It("spares one that was stored after a Clear that is restored", func() {
					goBack := f.markPresent(f.own("control"))
					Expect(sessions.Clear(ctx)).To(Succeed())
					f.leave(f.b)
					f.a.LoseRedis()
					goBack()
					other := f.Start(asSessions)
					Expect(other.Client.DeleteTags(ctx, "nobody")).To(Succeed())
					Expect(other.Set(ctx, "ann", 7)).To(Succeed())
					f.a.RegainRedis()
					Expect(f.a.TimesLogged("which has been restored")).To(Equal(1))
					Expect(stored()).To(Equal(7))
				})

				It("replays no Set that arrived too late", func() {
					Expect(sessions.Set(ctx, "ann", 7)).To(Succeed())
					goBack := f.markPresent(f.Prefix + ":session:ann")
					late := f.a.Link.Hold(testenv.Script("put"))
					Expect(sessions.Set(ctx, "ann", 8)).To(MatchError(tier.ErrUnavailable))
					late.Release()
					time.Sleep(time.Second)
					goBack()
					Expect(stored()).To(Equal(7))
				})

				It("replays no Set that was refused", func() {
					Expect(sessions.Set(ctx, "ann", 7)).To(Succeed())
					key := f.Prefix + ":session:ann"
					goBack := f.markPresent(key)
					memory.SetFull(memory.MasterOf(key), true)
					Expect(sessions.Set(ctx, "ann", 8)).To(MatchError(tier.ErrUnavailable))
					time.Sleep(10 * time.Millisecond)
					goBack()
					Expect(stored()).To(Equal(7))
				})
			})
		})
	}

	It("does not believe a read that was on its way while a loss was found", func() {
		f := startWarm(testenv.Standalone)
		memory, reader := f.Redis.Memory, f.StartWithTimeout(time.Minute)
		replica := memory.Snapshot(0)
		f.pay(reader, f.ids[0], 50)
		f.a.LoseRedis()
		f.b.LoseRedis()
		for _, id := range f.ids[1:5] { // which take every place for a round trip
			held := reader.Link.Hold(testenv.Key(f.Key(id)))
			DeferCleanup(held.Release)
			Async(reader.Gold(id))
			Eventually(held.Caught()).Should(BeClosed())
			time.AfterFunc(time.Second, held.Release)
		}
		read := JoinGet(reader.Cache, f.ids[0])
		memory.Restart(0, replica)
		Eventually(reader.Client.Stats).Should(HaveField("Deferred", 1))
		Eventually(read).Should(Receive(Equal(OK(50))))
	})

	It("lets Close give up on deliveries that time out while heartbeats pass", func() {
		f := startWarm(testenv.Standalone)
		for range 2000 {
			f.a.Link.Hold(testenv.Script("invalidate"))
		}
		Expect(f.a.Delete(ctx, f.ids[0])).To(MatchError(tier.ErrDeferred))
		began := time.Now()
		Expect(f.a.Client.Close(ctx)).To(MatchError(tier.ErrDeferred))
		Expect(time.Since(began)).To(BeNumerically("<", 10*time.Second))
	})

	It("costs an instance that it has been trimmed past no load", Large, func() {
		f := startWarm(testenv.Standalone)
		f.pay(f.b, f.ids[1], 50)
		Expect(f.loadsToRead(f.ids, f.b)).To(Equal(1))
		f.b.LoseRedis()
		f.pay(f.a, f.ids[0], 50)
		Expect(f.a.Delete(ctx, IDsLike(strings.Repeat("x", 1000), pastTheTail)...)).To(Succeed())
		f.b.RegainRedis()
		Expect(f.loadsToRead(f.ids, f.b, f.a)).To(Equal(1))
		Expect(Must(f.Redis.Client.XLen(ctx, f.logOn(0)).Result())).To(BeNumerically("<", pastTheTail))
	})

	Context("on a Cluster", func() {
		It("costs nothing for a master that was away while the others took many writes", Large, func() {
			f := startWarm(testenv.Cluster)
			memory, away := f.Redis.Memory, f.masterOf(f.ids[0])
			memory.Kill(away)
			f.a.AwaitServerDown()
			others := slices.DeleteFunc(IDsLike(strings.Repeat("x", 1000), pastTheTail), func(id string) bool { return f.masterOf(id) == away })
			Expect(f.a.Delete(ctx, others...)).To(Succeed())
			memory.Restart(away, memory.Snapshot(away))
			f.a.AwaitHealthy()
			time.Sleep(5 * time.Second)
			Expect(f.loadsToRead(f.ids, f.a, f.b)).To(BeZero())
		})

		It("is begun again when its slot moves, at no cost, and the old one is removed", func() {
			f := startWarm(testenv.Cluster)
			memory, sessions := f.Redis.Memory, f.Wallets(f.a.Server, asSessions)
			master := f.masterOf(f.ids[0])
			log := f.logOn(master)
			for _, step := range []func(){func() { memory.BeginMigration(log) }, func() { memory.MigrateKey(log) }, memory.FinishMigrations} {
				step()
				for _, id := range f.ids[:20] {
					Expect(sessions.Set(ctx, id, 7)).To(Succeed())
				}
				f.pay(f.a, f.ids[0], f.DB.Loads())
				Expect(f.loadsToRead(f.ids, f.b, f.a)).To(Equal(1))
				time.Sleep(3 * time.Second)
			}
			time.Sleep(time.Minute)
			Expect(f.Start(asSessions).GetMany(ctx, f.ids[:20])).To(HaveLen(20))
			Expect(replayed(f.a, f.b)).To(BeZero())
			Expect(slices.DeleteFunc(memory.Keys(), func(key string) bool { return !strings.HasPrefix(key, f.own("log:")) })).To(HaveLen(3))

			goBack := f.markPresent(f.Key(f.ids[0]))
			f.pay(f.a, f.ids[0], 1)
			goBack()
			Expect(f.loadsToRead(f.ids, f.Start(), f.a)).To(Equal(1))
		})

		It("costs nothing when its slot moves between servers that do not tell who they are", func() {
			f := startWarm(testenv.Cluster)
			f.Redis.Memory.RefuseInfo()
			time.Sleep(time.Second)
			Expect(f.a.Delete(ctx, f.ids...)).To(Succeed())
			Expect(f.loadsToRead(f.ids, f.a, f.b)).To(Equal(len(f.ids)))
			f.Redis.Memory.BeginMigration(f.logOn(0))
			f.Redis.Memory.FinishMigrations()
			time.Sleep(20 * time.Second)
			Expect(f.loadsToRead(f.ids, f.a, f.b)).To(BeZero())
		})

		It("has a write replayed while the master of its cache's filter is away", func() {
			f := &warmFleet{World: OwnWorld(testenv.Cluster)}
			f.ids = f.SignUp("player", 60, 100)
			f.a = f.StartForOutage(filteredBy(f.World))
			Eventually(f.a.Stats, 20*time.Second).Should(HaveField("FilterReady", true))
			memory := f.Redis.Memory
			bitmap := memory.Keys()[slices.IndexFunc(memory.Keys(), func(key string) bool { return strings.HasPrefix(key, f.own("filter")) })]
			id := f.ids[slices.IndexFunc(f.ids, func(id string) bool { return f.masterOf(id) != memory.MasterOf(bitmap) })]
			goBack := f.markPresent(f.Key(id))
			f.pay(f.a, id, 50)
			memory.Kill(memory.MasterOf(bitmap))
			goBack()
			Expect(f.a.Client.Stats().Replayed).To(BeEquivalentTo(1))
			crash(f.a)
		})

		It("removes no value when one instance's link blinks", func() {
			f := startWarm(testenv.Cluster)
			sessions := f.Wallets(f.a.Server, asSessions)
			for _, id := range f.ids {
				Expect(sessions.Set(ctx, id, 7)).To(Succeed())
			}
			f.b.LoseRedis()
			f.b.RegainRedis()
			time.Sleep(2 * time.Second)
			Expect(f.Start(asSessions).GetMany(ctx, f.ids)).To(HaveLen(len(f.ids)))
			Expect(replayed(f.a, f.b)).To(BeZero())
		})
	})
})

var _ = Describe("A log that Redis evicts as soon as it is begun", RealOnly, Label("standalone"), func() {
	It("is checked at the pace of the heartbeat, and not without a pause", func() {
		w := OwnWorld(testenv.Standalone)
		a := w.Start()
		checks := a.Link.Record(testenv.Script("log"))
		Expect(w.Redis.OnMasters("config", "set", "maxmemory-policy", "allkeys-lru", "maxmemory", "1")).To(Succeed())
		Consistently(checks.Commands, time.Second).Should(WithTransform(func(c []testenv.Command) int { return len(c) }, BeNumerically("<", 100)))
		Expect(w.Redis.OnMasters("config", "set", "maxmemory", "0")).To(Succeed())
	})
})
