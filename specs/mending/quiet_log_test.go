package mending_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A read's check of a log that stands still", AlsoReal, func() {
	OnTopology(testenv.Standalone, func(w *World) {
		var a, b *Instance
		BeforeEach(func() {
			a = w.Start()
			Expect(a.Set(ctx, "ann", 100)).To(Succeed())
			b = w.Start()
		})
		term := func() testenv.Match { return testenv.KeyPrefix(w.Prefix + ":#term") }

		It("is one short command, in the same round trip", func() {
			c := w.Start(Lasting(time.Millisecond, time.Hour, 2*time.Hour))
			Eventually(func(g Gomega) { // an instance that has just joined may not know yet that it stands still
				sent := c.Link.Record(testenv.Named("MGET", "GETRANGE"))
				g.Expect(c.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL2, 100))
				g.Expect(sent.Commands()).To(HaveExactElements(HaveField("Name", "MGET"), Satisfy(term())))
				g.Expect(sent.RoundTrips()).To(Equal(1))
			}).Should(Succeed())
		})

		Context("that meets a write which has not been heard yet", VirtualOnly, func() {
			BeforeEach(func() {
				time.Sleep(time.Second) // heartbeats pass
				w.LoseBroadcasts(b)
				Expect(a.Delete(ctx, "somebody")).To(Succeed())
			})

			It("has the read made again, and the next ones search the stream at once", func() {
				reads, began := b.Link.Record(testenv.Named("MGET")), time.Now()
				Expect(b.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL2, 100))
				Expect(reads.Commands()).To(HaveLen(2))
				Expect(time.Since(began)).To(BeNumerically("<", time.Millisecond))
				Expect(b.AnsweredBy("bob")).To(Equal(tier.SourceLoader))
				Expect(reads.Commands()).To(HaveLen(3))
			})
		})
	})
})
