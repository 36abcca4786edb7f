package faults_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// The old master refuses every command on a key that it lacks, even in a script that has just deleted it.
var _ = Describe("A migrating slot", AlsoReal, Label("cluster"), func() {
	var w *World
	BeforeEach(func() {
		w = OwnWorld(testenv.Cluster)
		w.DB.Set("ann", 100)
	})

	It("takes the lock from no Update", func() {
		a, b := w.Start(StrongReads), w.Start(StrongReads)
		first := a.EnterUpdate("ann")
		w.BeginMigration(w.Key("ann"))
		second := b.BeginUpdate("ann")
		Consistently(second.Writing, 2*time.Second).ShouldNot(BeClosed(), "through several renewals")
		first.Succeed()
		second.Succeed()
	})

	It("takes the lease from no load", func() {
		a, b := w.Start(), w.Start()
		load, first := w.HoldGet(a)
		w.BeginMigration(w.Key("ann"))
		second := Async(b.Gold("ann"))
		Consistently(w.DB.Loads, 2*time.Second).Should(Equal(1), "through several renewals")
		load.Release()
		Eventually(first).Should(Receive(Equal(OK(100))))
		Eventually(second).Should(Receive(Equal(OK(100))))
	})

	It("fails no Delete, and keeps its ReplicaLag", func() {
		lagging := func(cfg *WalletConfig) { cfg.ReplicaLag = time.Second }
		a := w.Start(lagging)
		a.HoldsInL1("ann", 100)
		w.BeginMigration(w.Key("ann"))
		Expect(a.Delete(ctx, "ann")).To(Succeed())

		newcomer := w.Start(lagging)
		Expect(newcomer.Get(ctx, "ann")).To(Equal(100))
		w.DB.Set("ann", 50) // the replica catches up
		Eventually(newcomer.Gold("ann")).Should(Equal(50))
	})
})
