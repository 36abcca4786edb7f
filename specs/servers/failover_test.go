package servers_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A change of topology", RealOnly, func() {
	// underTraffic makes a change while two instances write and read wallets. Every read must succeed,
	// and in the end both must agree with the database. A writer must read its own writes throughout,
	// unless the change may lose some before it can resend them.
	underTraffic := func(w *World, mayLoseWrites bool, change func()) {
		GinkgoHelper()
		ids := PlayerIDs(6)
		instances := []*Instance{w.StartForOutage(), w.StartForOutage()}
		for _, id := range ids {
			w.DB.Set(id, 0)
		}
		var rounds atomic.Int64
		var callers sync.WaitGroup
		done := make(chan struct{})
		stop := sync.OnceFunc(func() {
			close(done)
			callers.Wait()
		})
		defer stop()
		for n, id := range ids {
			callers.Go(func() {
				defer GinkgoRecover()
				writer, reader := instances[n%2], instances[1-n%2]
				for gold := 1; ; gold++ {
					select {
					case <-done:
						return
					case <-time.After(10 * time.Millisecond):
					}
					w.DB.Set(id, gold)
					if err := writer.Delete(ctx, id); !errors.Is(err, tier.ErrDeferred) {
						Expect(err).NotTo(HaveOccurred())
					}
					if own := Must(writer.Get(ctx, id)); !mayLoseWrites {
						Expect(own).To(Equal(gold))
					}
					Expect(reader.Get(ctx, id)).To(BeNumerically("<=", gold))
					rounds.Add(1)
				}
			})
		}
		Eventually(rounds.Load).Should(BeNumerically(">", 20))
		change()
		Eventually(rounds.Load).Should(BeNumerically(">", rounds.Load()+20))
		stop()

		for _, i := range instances {
			for _, id := range ids {
				Eventually(i.Gold(id)).Should(Equal(Must(w.DB.Load(ctx, id))))
			}
		}
		// They are back on Redis and hear each other, not merely falling back on the loader.
		a, b := instances[0], instances[1]
		for _, id := range ids {
			Eventually(func() error { return a.Set(ctx, id, -1) }).Should(Succeed())
			w.DB.Set(id, -1)
			Eventually(b.Gold(id)).Should(Equal(-1))
		}
		b.AwaitHealthy()
	}

	for _, kind := range []testenv.Kind{testenv.Sentinel, testenv.Cluster} {
		Context("on "+string(kind), Label(string(kind)), func() {
			It("fails no read when a master is killed under traffic", func() {
				w := OwnWorld(kind)
				underTraffic(w, kind == testenv.Cluster, func() { Expect(w.Redis.KillMaster(w.Key("0"))).To(Succeed()) })
			})

			It("fails no read when a master is replaced under traffic and stays alive", func() {
				w := OwnWorld(kind)
				underTraffic(w, false, func() { Expect(w.Redis.Failover(w.Prefix + ":#control")).To(Succeed()) })
			})

			It("keeps the cache if the failover lost nothing", func() {
				w := OwnWorld(kind)
				a, b := w.StartForOutage(), w.StartForOutage()
				Expect(a.Clear(ctx)).To(Succeed())
				Expect(a.Delete(ctx, "bob")).To(Succeed())
				for _, id := range PlayerIDs(20) {
					w.DB.Set(id, 7)
					Eventually(a.Lookup).WithArguments(ctx, id).Should(BeGoldFrom(tier.SourceL1, 7))
				}
				Expect(w.Redis.WaitReplicated()).To(Succeed())
				Expect(w.Redis.KillMaster(w.Prefix + ":#control")).To(Succeed())

				for _, i := range []*Instance{a, b} {
					Eventually(i.Delete).WithArguments(ctx, "bob").Should(Succeed())
					i.AwaitHealthy()
				}
				w.DB.Fail(errors.New("nothing should need loading"))
				for _, i := range []*Instance{a, b, w.Start()} {
					Eventually(i.GetMany).WithArguments(ctx, PlayerIDs(20)).Should(HaveLen(20))
				}
			})
		})
	}

	Context("on sentinel", Label("sentinel"), func() {
		It("does not leave an instance listening to an old master that stays alive", func() {
			w := OwnWorld(testenv.Sentinel)
			w.DB.Set("ann", 100)
			b := w.Start()
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			old := w.Redis.MasterOf(w.Key("ann"))
			Expect(w.Redis.Failover(w.Key("ann"))).To(Succeed())
			promoted := time.Now()

			// Left alone, the sentinels would end the old master's subscriptions when they demote it.
			Expect(old.Client.Do(ctx, "ACL", "SETUSER", "default", "-slaveof", "-replicaof", "-client|kill").Err()).To(Succeed())
			a := w.Start()
			w.DB.Set("ann", 50)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			Eventually(b.Gold("ann")).Should(Equal(50))
			GinkgoWriter.Println("the old value went after", time.Since(promoted))

			Eventually(b.Lookup).WithArguments(ctx, "ann").Should(BeGoldFrom(tier.SourceL1, 50))
			w.DB.Set("ann", 25)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			Eventually(b.Gold("ann")).Should(Equal(25))
			Expect(old.Client.Info(ctx, "replication").Result()).To(ContainSubstring("role:master"))
		})
	})

	Context("on cluster", Label("cluster"), func() {
		It("fails no read while slots move under traffic", func() {
			w := OwnWorld(testenv.Cluster)
			underTraffic(w, false, func() {
				for _, key := range []string{w.Key("0"), w.Key("1"), w.Prefix + ":#control", w.Key("0")} {
					migration := Must(w.Redis.BeginMigration(key))
					time.Sleep(100 * time.Millisecond) // for some traffic to meet it half done
					Expect(migration.MoveKeys(key)).To(Succeed())
					time.Sleep(100 * time.Millisecond)
					Expect(migration.Finish()).To(Succeed())
				}
			})
		})

		It("moves a lease with its slot, and lets a Delete beat the load", func() {
			w := OwnWorld(testenv.Cluster)
			w.DB.Set("ann", 100)
			a, b := w.Start(), w.Start()
			load := w.DB.Hold()
			early := Async(a.Gold("ann"))
			Eventually(load.Caught).Should(BeClosed())

			migration := Must(w.Redis.BeginMigration(w.Key("ann")))
			Expect(migration.MoveKeys(w.Key("ann"))).To(Succeed())
			waiter := Async(b.Gold("ann"))
			Consistently(w.DB.Loads).Should(Equal(1))

			w.DB.Set("ann", 50)
			Expect(b.Delete(ctx, "ann")).To(Succeed())
			Eventually(waiter).Should(Receive(Equal(OK(50))))
			load.Release()
			Eventually(early).Should(Receive())
			Expect(b.Get(ctx, "ann")).To(Equal(50))

			Expect(migration.Finish()).To(Succeed())
			Expect(w.Start().Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL2, 50))
			Eventually(a.Gold("ann")).Should(Equal(50))
		})
	})
})
