package servers_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Redis going back in time", RealOnly, func() {
	// A timeMachine marks the present, and returns how to go back to it.
	type timeMachine func(w *World) (goBack func())
	snapshot := func(w *World) func() {
		master := w.Redis.MasterOf(w.Key("ann"))
		saved := Must(master.Snapshot())
		return func() { Expect(master.RestartFrom(saved)).To(Succeed()) }
	}
	laggingReplica := func(w *World) func() {
		Expect(w.Redis.CutReplication(w.Key("ann"))).To(Succeed())
		return func() { Expect(w.Redis.KillMaster(w.Key("ann"))).To(Succeed()) }
	}

	// stage caches 100 gold, marks the present, and changes the database to 50.
	stage := func(w *World, mark timeMachine, instances ...*Instance) (goBack func()) {
		GinkgoHelper()
		w.DB.Set("ann", 100)
		for _, i := range instances {
			Expect(i.Get(ctx, "ann")).To(Equal(100))
		}
		w.AwaitFills("ann")
		goBack = mark(w)
		w.DB.Set("ann", 50)
		return goBack
	}
	// neverOld reads through the witness's recovery, and then on an instance that knows nothing.
	neverOld := func(w *World, witness *Instance) {
		GinkgoHelper()
		Eventually(func() (bool, error) {
			gold, err := witness.Get(ctx, "ann")
			Expect(gold).To(Equal(50))
			return witness.Client.Stats().BusUp && witness.TimesLogged("Redis had lost") > 0, err
		}).Should(BeTrue())
		Expect(witness.Get(ctx, "ann")).To(Equal(50))
		Expect(w.Start(TaggedByID).Get(ctx, "ann")).To(Equal(50))
	}
	awaitHeard := func(i *Instance, n int) {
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
			var w *World
			BeforeEach(func() { w = OwnWorld(way.kind, way.args...) })

			It("leaves a Delete in force while its writer lives", func() {
				a := w.StartForOutage(TaggedByID)
				goBack := stage(w, way.mark, a)
				Expect(a.Delete(ctx, "ann")).To(Succeed())
				goBack()
				neverOld(w, a)
			})

			It("leaves it in force if only a listener lives, though new instances have written since", func() {
				a, b := w.Start(TaggedByID), w.StartForOutage(TaggedByID)
				goBack := stage(w, way.mark, a, b)
				Expect(a.Delete(ctx, "ann")).To(Succeed())
				awaitHeard(b, 1)
				Expect(a.Client.Close(ctx)).To(Succeed())

				b.LoseRedis()
				goBack()
				fresh := w.Start(TaggedByID)
				Expect(fresh.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL2, 100), "no witness has reached Redis yet")
				Expect(fresh.Delete(ctx, PlayerIDs(50)...)).To(Succeed())

				b.Link.Heal()
				neverOld(w, b)
				Eventually(fresh.Gold("ann")).Should(Equal(50))
			})
		})
	}

	Context("on standalone", Label("standalone"), func() {
		var w *World
		BeforeEach(func() { w = OwnWorld(testenv.Standalone) })

		for _, write := range EveryWalletWrite[1:] {
			It("leaves "+write.Name+" in force too", func() {
				a := w.StartForOutage(TaggedByID)
				goBack := stage(w, snapshot, a)
				Expect(write.Do(a, "ann", 50)).To(Succeed())
				goBack()
				neverOld(w, a)
			})
		}

		// DEBUG RELOAD breaks no connection, as when a proxy hides the failover.
		unnoticed := func(w *World) func() {
			master := w.Redis.MasterOf(w.Key("ann")).Client
			Expect(master.Save(ctx).Err()).To(Succeed())
			return func() { Expect(master.Do(ctx, "DEBUG", "RELOAD", "NOSAVE").Err()).To(Succeed()) }
		}

		It("is noticed by the very next read, with no broken connection to warn of it", func() {
			a := w.Start(TaggedByID)
			goBack := stage(w, unnoticed, a)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			goBack()
			neverOld(w, a)
		})

		It("is not covered up by the writer's own next writes", func() {
			a := w.Start(TaggedByID)
			goBack := stage(w, unnoticed, a)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			goBack()
			Expect(a.Delete(ctx, PlayerIDs(5)...)).To(Succeed())
			neverOld(w, a)
		})

		It("keeps the cache after a restart that lost nothing", func() {
			a := w.StartForOutage()
			w.DB.Set("ann", 100)
			Expect(a.Clear(ctx)).To(Succeed())
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(w.Redis.MasterOf(w.Key("ann")).Restart()).To(Succeed())

			Eventually(a.Lookup).WithArguments(ctx, "ann").Should(BeGoldFrom(tier.SourceL2, 100))
			Expect(w.DB.Loads()).To(Equal(1))
		})

		It("brings the old value back if every instance that knew has ended", func() {
			a := w.Start()
			goBack := stage(w, snapshot, a)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			Expect(a.Client.Close(ctx)).To(Succeed())
			goBack()

			fresh := w.Start()
			Expect(fresh.Get(ctx, "ann")).To(Equal(100))
			Expect(fresh.Clear(ctx)).To(Succeed())
			Expect(fresh.Get(ctx, "ann")).To(Equal(50))
		})
	})

	Context("on cluster", Label("cluster"), func() {
		DescribeTable("has the writer send its recent invalidations again", func(promote func(*testenv.Topology, string) error) {
			w := OwnWorld(testenv.Cluster)
			a := w.StartForOutage()
			w.DB.Set("ann", 100)
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(w.Redis.CutReplication(w.Key("ann"))).To(Succeed())
			w.DB.Set("ann", 50)
			Expect(a.Delete(ctx, "ann")).To(Succeed())

			Expect(promote(w.Redis, w.Key("ann"))).To(Succeed())
			Eventually(w.Start().Gold("ann")).Should(Equal(50))
			Eventually(a.Gold("ann")).Should(Equal(50))
		},
			Entry("when a master dies", (*testenv.Topology).KillMaster),
			Entry("when a live master is replaced", (*testenv.Topology).Failover),
		)

		It("leaves a Clear in force if only a listener lives", func() {
			w := OwnWorld(testenv.Cluster)
			control := w.Prefix + ":#control"
			a, b := w.Start(), w.StartForOutage()
			w.DB.Set("ann", 100)
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			Expect(w.Redis.WaitReplicated()).To(Succeed())
			Expect(w.Redis.CutReplication(control)).To(Succeed())
			w.DB.Set("ann", 50)
			Expect(a.Clear(ctx)).To(Succeed())
			awaitHeard(b, 1)
			Expect(a.Client.Close(ctx)).To(Succeed())

			Expect(w.Redis.KillMaster(control)).To(Succeed())
			Eventually(b.TimesLogged).WithArguments("Redis had lost").Should(Equal(1))
			Expect(w.Start().Get(ctx, "ann")).To(Equal(50))
		})
	})
})
