package faults_test

import (
	"context"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	. "github.com/tiercache/tiercache/testkit/world"
)

var _ = Describe("The bus of a large fleet", func() {
	const listeners, pause = 200, 6 * time.Millisecond

	OnTopology(testenv.Standalone, func(w *World) {
		var (
			a, b    *Instance
			batches *atomic.Int32
		)
		heard := func() uint64 { return b.Stats().InvalidationsHeard }
		BeforeEach(func() {
			a, b, batches = w.Start(), w.Start(), new(atomic.Int32)
			for range listeners - 2 {
				subscription := w.Redis.Client.Subscribe(ctx, w.Prefix+":#bus:0")
				DeferCleanup(subscription.Close)
				Must(subscription.Receive(ctx))
			}
			b.Link.DropMessages(func(_, payload string) bool {
				if m, _ := invalidation.Decode(payload); m.Cache == invalidation.LogNotice {
					batches.Add(1)
				}
				return false
			})
			time.Sleep(100 * time.Millisecond) // to be far from the next heartbeat
		})

		It("carries the writes of every cache, once each", AlsoReal, func() {
			bank := func(c *WalletConfig) { c.Name, c.ReplicaLag = "bank", time.Second }
			here, there := w.Wallets(a.Server, bank), w.Wallets(b.Server, bank)
			for _, id := range PlayerIDs(100) {
				Expect(a.Delete(ctx, id)).To(Succeed())
				Expect(here.Delete(ctx, id, "ann")).To(Succeed())
			}
			Eventually(heard).Should(BeEquivalentTo(100))
			Eventually(there.Stats).Should(HaveField("InvalidationsHeard", BeEquivalentTo(200)))
		})

		Context("after a write that it has carried at once", VirtualOnly, func() {
			BeforeEach(func() {
				Expect(a.Delete(ctx, "first")).To(Succeed())
				time.Sleep(pause / 10)
				Expect(heard()).To(BeEquivalentTo(1))
			})

			It("holds the next ones for a moment, and carries them together", func() {
				for _, id := range PlayerIDs(10) {
					Expect(a.Delete(ctx, id)).To(Succeed())
				}
				Expect(heard()).To(BeEquivalentTo(1))
				time.Sleep(pause)
				Expect(heard()).To(BeEquivalentTo(11))
				Expect(batches.Load()).To(BeEquivalentTo(2))
			})

			It("carries a dead writer's with the next heartbeat", func() {
				Expect(a.Delete(ctx, "ann")).To(Succeed())
				a.Link.Cut(testenv.All)
				Eventually(heard, 500*time.Millisecond).Should(BeEquivalentTo(2))
			})

			It("holds no unlock that a reader waits for", func() {
				w.DB.Set("ann", 100)
				update := a.EnterUpdate("ann")
				read := b.QueueForLease()
				time.Sleep(2 * pause)
				Expect(a.Delete(ctx, "second")).To(Succeed())
				update.Ending <- func() error { return nil }
				time.Sleep(pause / 2)
				Expect(read).To(Receive(Equal(OK(100))))
			})

			It("holds nothing of an instance that has closed", func() {
				Expect(a.Delete(ctx, "ann")).To(Succeed())
				Expect(a.Client.Close(context.Background())).To(Succeed())
				time.Sleep(pause / 10)
				Expect(heard()).To(BeEquivalentTo(2))
			})
		})
	})
})
