package mending_test

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	. "github.com/tiercache/tiercache/testkit/world"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A large value", func() {
	table := func(s *Server, size int, loads *atomic.Int32) *tier.Cache[string, []byte] {
		return Must(tier.New(s.Client, tier.Config[string, []byte]{
			Name: "table", L1TTL: time.Second, RefreshAfter: time.Hour, L2TTL: time.Hour, Shared: true, LoadTimeout: time.Minute,
			Load: func(context.Context, string) ([]byte, error) {
				loads.Add(1)
				return make([]byte, size), nil
			},
		}))
	}

	OnEachTopology(func(w *World) {
		var loads atomic.Int32
		BeforeEach(func() { loads.Store(0) })

		It("gets time for its size on an instance that has never seen it, and holds up no small read", VirtualOnly, func() {
			const size = 2 << 20
			w.DB.Set("ann", 100)
			Expect(w.Start().Get(ctx, "ann")).To(Equal(100))
			Expect(table(w.Open(), size, &loads).Get(ctx, "items")).To(HaveLen(size))

			s := w.Open(func(o *tier.Options) { o.RedisTimeout = 0 })
			wallets, tables := w.Wallets(s), table(s, size, &loads)
			whole := func(c testenv.Command) bool { return c.Name == "GETRANGE" && len(c.Args[3]) > 6 }
			transfer := s.Link.HoldReply(whole)
			read := Async(func() ([]byte, error) { return tables.Get(ctx, "items") })
			Eventually(transfer.Caught()).Should(BeClosed())
			Expect(wallets.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL2, 100))
			time.Sleep(250 * time.Millisecond)
			transfer.Release()

			Eventually(read).Should(Receive(HaveField("Value", HaveLen(size))))
			Expect(loads.Load()).To(BeEquivalentTo(1))
			Expect(s.TimesLogged("unavailable")).To(BeZero())
		})

		It("keeps its lease for as long as it takes to send", VirtualOnly, func() {
			const size = 1 << 20
			s := w.Open()
			tables, transfer := table(s, size, &loads), s.Link.Hold(testenv.Script("release"))
			read := Async(func() ([]byte, error) { return tables.Get(ctx, "items") })
			Eventually(transfer.Caught()).Should(BeClosed())
			time.Sleep(2500 * time.Millisecond)
			transfer.Release()

			Eventually(read).Should(Receive(HaveField("Value", HaveLen(size))))
			Expect(table(w.Open(), size, &loads).Get(ctx, "items")).To(HaveLen(size))
			Expect(loads.Load()).To(BeEquivalentTo(1))
		})

		It("is not sent again while it is unchanged", VirtualOnly, func() {
			tables := table(w.Open(), 1<<20, &loads)
			first := Must(tables.Get(ctx, "items"))
			time.Sleep(2 * time.Second)
			again := Must(tables.Lookup(ctx, "items"))
			Expect(again.Source).To(Equal(tier.SourceL2))
			Expect(&again.Value[0]).To(BeIdenticalTo(&first[0]))
		})

		It("is read anew if it has changed, though the message was lost", VirtualOnly, func() {
			s := w.Open()
			tables, writer := table(s, 1<<20, &loads), table(w.Open(), 2<<20, &loads)
			Expect(tables.Get(ctx, "items")).To(HaveLen(1 << 20))
			s.Link.DropMessages(func(_, payload string) bool { return strings.Contains(payload, "items") })
			Expect(writer.Delete(ctx, "items")).To(Succeed())
			Expect(writer.Get(ctx, "items")).To(HaveLen(2 << 20))
			time.Sleep(time.Second)
			Expect(tables.Get(ctx, "items")).To(HaveLen(2 << 20))
		})

		loadsOnce := func(size int) {
			Expect(table(w.Open(), size, &loads).Get(ctx, "items")).To(HaveLen(size))
			Expect(table(w.Open(), size, &loads).Get(ctx, "items")).To(HaveLen(size))
			Expect(loads.Load()).To(BeEquivalentTo(1))
		}
		const nearLimit = 16<<20 - 100

		It("is loaded once for all instances", RealOnly, Large, func() { loadsOnce(256 << 10) })

		// In real time, the race detector can stall a process that copies this much for longer than a lease lasts.
		It("is loaded once at nearly 16 MiB", VirtualOnly, Large, func() { loadsOnce(nearLimit) })

		It("passes through Redis at nearly 16 MiB", RealOnly, Large, func() {
			patient := func(o *tier.Options) { o.RedisTimeout = time.Minute } // the time allowed is specified above
			open := func() *tier.Cache[string, []byte] {                      // with a loader, a slow transfer would outlast what was Set
				return Must(tier.New(w.Open(patient).Client, tier.Config[string, []byte]{Name: "table", NoLoader: true, L2TTL: time.Hour}))
			}
			Expect(open().Set(ctx, "items", make([]byte, nearLimit))).To(Succeed())
			Expect(open().Get(ctx, "items")).To(HaveLen(nearLimit))
		})
	})
})
