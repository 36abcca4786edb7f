package tiercache_test

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A change of topology", func() {
	// underTraffic makes a change while two instances write and read wallets. Every read must succeed,
	// and in the end both must agree with the database. A writer must read its own writes throughout,
	// unless the change may lose some before it can resend them.
	underTraffic := func(w *world, mayLoseWrites bool, change func()) {
		GinkgoHelper()
		ids := playerIDs(6)
		instances := []*instance{w.startForOutage(), w.startForOutage()}
		for _, id := range ids {
			w.db.set(id, 0)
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
					w.db.set(id, gold)
					if err := writer.Delete(ctx, id); !errors.Is(err, tier.ErrDeferred) {
						Expect(err).NotTo(HaveOccurred())
					}
					if own := must(writer.Get(ctx, id)); !mayLoseWrites {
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
				Eventually(i.gold(id)).Should(Equal(must(w.db.load(ctx, id))))
			}
		}
		// They are back on Redis and hear each other, not merely falling back on the loader.
		a, b := instances[0], instances[1]
		for _, id := range ids {
			Eventually(func() error { return a.Set(ctx, id, -1) }).Should(Succeed())
			w.db.set(id, -1)
			Eventually(b.gold(id)).Should(Equal(-1))
		}
		b.awaitHealthy()
	}

	for _, kind := range []testenv.Kind{testenv.Sentinel, testenv.Cluster} {
		Context("on "+string(kind), Label(string(kind)), func() {
			It("fails no read when a master is killed under traffic", func() {
				w := ownWorld(kind)
				underTraffic(w, kind == testenv.Cluster, func() { Expect(w.redis.KillMaster(w.key("0"))).To(Succeed()) })
			})

			It("fails no read when a master is replaced under traffic and stays alive", func() {
				w := ownWorld(kind)
				underTraffic(w, false, func() { Expect(w.redis.Failover(w.prefix + ":#control")).To(Succeed()) })
			})

			It("keeps the cache if the failover lost nothing", func() {
				w := ownWorld(kind)
				a, b := w.startForOutage(), w.startForOutage()
				Expect(a.Clear(ctx)).To(Succeed())
				if kind == testenv.Cluster { // where a recent Clear is sent again, to be safe
					Expect(a.client.Close(ctx)).To(Succeed())
					a = w.startForOutage()
				}
				Expect(a.Delete(ctx, "bob")).To(Succeed())
				for _, id := range playerIDs(20) {
					w.db.set(id, 7)
					Eventually(a.Lookup).WithArguments(ctx, id).Should(beGoldFrom(tier.SourceL1, 7))
				}
				Expect(w.redis.WaitReplicated()).To(Succeed())
				Expect(w.redis.KillMaster(w.prefix + ":#control")).To(Succeed())

				for _, i := range []*instance{a, b} {
					Eventually(i.Delete).WithArguments(ctx, "bob").Should(Succeed())
					i.awaitHealthy()
				}
				w.db.fail(errors.New("nothing should need loading"))
				for _, i := range []*instance{a, b, w.start()} {
					Eventually(i.GetMany).WithArguments(ctx, playerIDs(20)).Should(HaveLen(20))
				}
			})
		})
	}

	Context("on sentinel", Label("sentinel"), func() {
		It("does not leave an instance listening to an old master that stays alive", func() {
			w := ownWorld(testenv.Sentinel)
			w.db.set("ann", 100)
			b := w.start()
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			old := w.redis.MasterOf(w.key("ann"))
			Expect(w.redis.Failover(w.key("ann"))).To(Succeed())
			promoted := time.Now()

			// Left alone, the sentinels would end the old master's subscriptions when they demote it.
			Expect(old.Client.Do(ctx, "ACL", "SETUSER", "default", "-slaveof", "-replicaof", "-client|kill").Err()).To(Succeed())
			a := w.start()
			w.db.set("ann", 50)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			Eventually(b.gold("ann")).Should(Equal(50))
			GinkgoWriter.Println("the old value went after", time.Since(promoted))

			Eventually(b.Lookup).WithArguments(ctx, "ann").Should(beGoldFrom(tier.SourceL1, 50))
			w.db.set("ann", 25)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			Eventually(b.gold("ann")).Should(Equal(25))
			Expect(old.Client.Info(ctx, "replication").Result()).To(ContainSubstring("role:master"))
		})
	})

	Context("on cluster", Label("cluster"), func() {
		It("fails no read while slots move under traffic", func() {
			w := ownWorld(testenv.Cluster)
			underTraffic(w, false, func() {
				for _, key := range []string{w.key("0"), w.key("1"), w.prefix + ":#control", w.key("0")} {
					migration := must(w.redis.BeginMigration(key))
					time.Sleep(100 * time.Millisecond) // for some traffic to meet it half done
					Expect(migration.MoveKeys(key)).To(Succeed())
					time.Sleep(100 * time.Millisecond)
					Expect(migration.Finish()).To(Succeed())
				}
			})
		})

		It("moves a lease with its slot, and lets a Delete beat the load", func() {
			w := ownWorld(testenv.Cluster)
			w.db.set("ann", 100)
			a, b := w.start(), w.start()
			load := w.db.hold()
			early := async(a.gold("ann"))
			Eventually(load.caught).Should(BeClosed())

			migration := must(w.redis.BeginMigration(w.key("ann")))
			Expect(migration.MoveKeys(w.key("ann"))).To(Succeed())
			waiter := async(b.gold("ann"))
			Consistently(w.db.loads).Should(Equal(1))

			w.db.set("ann", 50)
			Expect(b.Delete(ctx, "ann")).To(Succeed())
			Eventually(waiter).Should(Receive(Equal(ok(50))))
			load.release()
			Eventually(early).Should(Receive())
			Expect(b.Get(ctx, "ann")).To(Equal(50))

			Expect(migration.Finish()).To(Succeed())
			Expect(w.start().Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceL2, 50))
			Eventually(a.gold("ann")).Should(Equal(50))
		})
	})
})
