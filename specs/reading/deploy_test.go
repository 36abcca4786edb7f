package reading_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("An entry that an instance with other settings left in Redis", VirtualOnly, func() {
	const short = 10 * time.Second
	long := Lasting(time.Second, time.Hour, time.Hour)

	OnEachTopology(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		DescribeTable("lives for the shorter of", func(loader, reader func(*WalletConfig)) {
			Must(w.Start(loader).Get(ctx, "ann"))
			w.DB.Set("ann", 50)
			early, late := w.Start(reader), w.Start(reader)
			time.Sleep(short - time.Second/2)
			Expect(early.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL2, 100))
			time.Sleep(time.Second / 2)
			Expect(late.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceLoader, 50))
			Expect(early.Get(ctx, "ann")).To(Equal(50))
		},
			Entry("its L2TTL and the reader's lower one", long, Lasting(time.Second, short, short)),
			Entry("its L2TTL and the reader's higher one", Lasting(time.Second, short, short), long),
			Entry("Forever and the reader's L2TTL", Lasting(time.Second, time.Hour, tier.Forever), Lasting(time.Second, short, short)),
		)

		It("turns stale at the reader's lower RefreshAfter", func() {
			Must(w.Start(long).Get(ctx, "ann"))
			w.DB.Set("ann", 50)
			time.Sleep(short)
			reader := w.Start(Lasting(time.Second, short, time.Hour))
			Expect(reader.Lookup(ctx, "ann")).To(And(HaveField("Value", 100), HaveField("Stale", true)))
			Eventually(reader.Gold("ann")).Should(Equal(50))
		})

		DescribeTable("ends as a not-found at the reader's", func(notFoundTTL time.Duration) {
			Expect(w.Start(func(cfg *WalletConfig) { cfg.NotFoundTTL = time.Hour }).Get(ctx, "bob")).Error().To(MatchError(tier.ErrNotFound))
			w.DB.Set("bob", 7)
			time.Sleep(notFoundTTL)
			Expect(w.Start(func(cfg *WalletConfig) { cfg.NotFoundTTL = notFoundTTL }).Get(ctx, "bob")).To(Equal(7))
		},
			Entry("lower NotFoundTTL", short),
			Entry("negative NotFoundTTL", -time.Second),
		)

		It("ends at the reader's new ExpiresAt", func() {
			Must(w.Start(long).Get(ctx, "ann"))
			w.DB.Set("ann", 50)
			midnight := time.Now().Add(short)
			reader := w.Start(func(cfg *WalletConfig) { cfg.ExpiresAt = func(string, int) time.Time { return midnight } })
			Expect(reader.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL2, 100))
			time.Sleep(time.Until(midnight))
			Expect(reader.Get(ctx, "ann")).To(Equal(50))
		})
	})
})
