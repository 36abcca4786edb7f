package tiercache_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Redis going back in time", func() {
	// A timeMachine marks the present, and returns how to go back to it.
	type timeMachine func(w *world) (goBack func())
	snapshot := func(w *world) func() {
		master := w.redis.MasterOf(w.key("ann"))
		saved := must(master.Snapshot())
		return func() { Expect(master.RestartFrom(saved)).To(Succeed()) }
	}
	laggingReplica := func(w *world) func() {
		Expect(w.redis.CutReplication(w.key("ann"))).To(Succeed())
		return func() { Expect(w.redis.KillMaster(w.key("ann"))).To(Succeed()) }
	}

	// stage caches 100 gold, marks the present, and changes the database to 50.
	stage := func(w *world, mark timeMachine, instances ...*instance) (goBack func()) {
		GinkgoHelper()
		w.db.set("ann", 100)
		for _, i := range instances {
			Expect(i.Get(ctx, "ann")).To(Equal(100))
		}
		goBack = mark(w)
		w.db.set("ann", 50)
		return goBack
	}
	// neverOld reads through the witness's recovery, and then on an instance that knows nothing.
	neverOld := func(w *world, witness *instance) {
		GinkgoHelper()
		Eventually(func() (bool, error) {
			gold, err := witness.Get(ctx, "ann")
			Expect(gold).To(Equal(50))
			return witness.client.Stats().BusUp && witness.timesLogged("Redis has lost data") > 0, err
		}).Should(BeTrue())
		Expect(witness.Get(ctx, "ann")).To(Equal(50))
		Expect(w.start(taggedByID).Get(ctx, "ann")).To(Equal(50))
	}
	awaitHeard := func(i *instance, n int) {
		GinkgoHelper()
		Eventually(i.Stats).Should(HaveField("InvalidationsHeard", BeEquivalentTo(n)))
	}

	for _, way := range []struct {
		name string
		kind testenv.Kind
		args []string
		mark timeMachine
	}{
		{"by an older RDB", testenv.Standalone, nil, snapshot},
		{"by an older AOF", testenv.Standalone, []string{"--appendonly", "yes"}, snapshot},
		{"by a lagging replica", testenv.Sentinel, nil, laggingReplica},
	} {
		Context(way.name, Label(string(way.kind)), func() {
			var w *world
			BeforeEach(func() { w = ownWorld(way.kind, way.args...) })

			It("leaves a Delete in force while its writer lives", func() {
				a := w.startForOutage(taggedByID)
				goBack := stage(w, way.mark, a)
				Expect(a.Delete(ctx, "ann")).To(Succeed())
				goBack()
				neverOld(w, a)
			})

			It("leaves it in force if only a listener lives, though new instances have written since", func() {
				a, b := w.start(taggedByID), w.startForOutage(taggedByID)
				goBack := stage(w, way.mark, a, b)
				Expect(a.Delete(ctx, "ann")).To(Succeed())
				awaitHeard(b, 1)
				Expect(a.client.Close(ctx)).To(Succeed())

				b.loseRedis()
				goBack()
				fresh := w.start(taggedByID)
				Expect(fresh.Lookup(ctx, "ann")).To(beGoldFrom(tier.SourceL2, 100), "no witness has reached Redis yet")
				Expect(fresh.Delete(ctx, playerIDs(50)...)).To(Succeed())

				b.link.Heal()
				neverOld(w, b)
				Eventually(fresh.gold("ann")).Should(Equal(50))
			})
		})
	}

	Context("on standalone", Label("standalone"), func() {
		var w *world
		BeforeEach(func() { w = ownWorld(testenv.Standalone) })

		for _, write := range everyWalletWrite[1:] {
			It("leaves "+write.name+" in force too", func() {
				a := w.startForOutage(taggedByID)
				goBack := stage(w, snapshot, a)
				Expect(write.do(a, "ann", 50)).To(Succeed())
				goBack()
				neverOld(w, a)
			})
		}

		// DEBUG RELOAD breaks no connection, as when a proxy hides the failover.
		unnoticed := func(w *world) func() {
			master := w.redis.MasterOf(w.key("ann")).Client
			Expect(master.Save(ctx).Err()).To(Succeed())
			return func() { Expect(master.Do(ctx, "DEBUG", "RELOAD", "NOSAVE").Err()).To(Succeed()) }
		}

		It("is noticed by the very next read, with no broken connection to warn of it", func() {
			a := w.start(taggedByID)
			goBack := stage(w, unnoticed, a)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			goBack()
			neverOld(w, a)
		})

		It("is not covered up by the writer's own next writes", func() {
			a := w.start(taggedByID)
			goBack := stage(w, unnoticed, a)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			goBack()
			Expect(a.Delete(ctx, playerIDs(5)...)).To(Succeed())
			neverOld(w, a)
		})

		It("keeps the cache after a restart that lost nothing", func() {
			a := w.startForOutage()
			w.db.set("ann", 100)
			Expect(a.Clear(ctx)).To(Succeed())
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(w.redis.MasterOf(w.key("ann")).Restart()).To(Succeed())

			Eventually(a.Lookup).WithArguments(ctx, "ann").Should(beGoldFrom(tier.SourceL2, 100))
			Expect(w.db.loads()).To(Equal(1))
		})

		It("brings the old value back if every instance that knew has ended", func() {
			a := w.start()
			goBack := stage(w, snapshot, a)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			Expect(a.client.Close(ctx)).To(Succeed())
			goBack()

			fresh := w.start()
			Expect(fresh.Get(ctx, "ann")).To(Equal(100))
			Expect(fresh.Clear(ctx)).To(Succeed())
			Expect(fresh.Get(ctx, "ann")).To(Equal(50))
		})
	})

	Context("on cluster", Label("cluster"), func() {
		DescribeTable("has the writer send its recent invalidations again", func(promote func(*testenv.Topology, string) error) {
			w := ownWorld(testenv.Cluster)
			a := w.startForOutage()
			w.db.set("ann", 100)
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(w.redis.CutReplication(w.key("ann"))).To(Succeed())
			w.db.set("ann", 50)
			Expect(a.Delete(ctx, "ann")).To(Succeed())

			Expect(promote(w.redis, w.key("ann"))).To(Succeed())
			Eventually(w.start().gold("ann")).Should(Equal(50))
			Eventually(a.gold("ann")).Should(Equal(50))
		},
			Entry("when a master dies", (*testenv.Topology).KillMaster),
			Entry("when a live master is replaced", (*testenv.Topology).Failover),
		)

		It("leaves a Clear in force if only a listener lives", func() {
			w := ownWorld(testenv.Cluster)
			control := w.prefix + ":#control"
			a, b := w.start(), w.startForOutage()
			w.db.set("ann", 100)
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			Expect(w.redis.WaitReplicated()).To(Succeed())
			Expect(w.redis.CutReplication(control)).To(Succeed())
			w.db.set("ann", 50)
			Expect(a.Clear(ctx)).To(Succeed())
			awaitHeard(b, 1)
			Expect(a.client.Close(ctx)).To(Succeed())

			Expect(w.redis.KillMaster(control)).To(Succeed())
			Eventually(b.timesLogged).WithArguments("Redis has lost data").Should(Equal(1))
			Expect(w.start().Get(ctx, "ann")).To(Equal(50))
		})
	})
})
