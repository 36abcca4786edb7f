package mending_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	. "github.com/tiercache/tiercache/testkit/world"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A rolling deploy", AlsoReal, func() {
	OnEachTopology(func(w *World) {
		version := func(n int) *Instance { return w.Start(func(c *WalletConfig) { c.Version = n }) }
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("keeps two shapes side by side", func() {
			Expect(version(1).AnsweredBy("ann")).To(Equal(tier.SourceLoader))
			second := version(2)
			Expect(second.AnsweredBy("ann")).To(Equal(tier.SourceLoader))
			Expect(second.Stats().LoadsBy).To(HaveKeyWithValue("shape", BeEquivalentTo(1)))
			Expect(version(1).AnsweredBy("ann")).To(Equal(tier.SourceL2))
			Expect(version(2).AnsweredBy("ann")).To(Equal(tier.SourceL2))
		})

		It("drops the oldest for a third", func() {
			for n := range 3 {
				Expect(version(n).AnsweredBy("ann")).To(Equal(tier.SourceLoader))
				w.AwaitFills("ann")
				time.Sleep(2 * time.Millisecond) // a record's times are in milliseconds
			}
			Expect(version(1).AnsweredBy("ann")).To(Equal(tier.SourceL2))
			Expect(version(0).AnsweredBy("ann")).To(Equal(tier.SourceLoader))
		})

		Context("whose new Version does not cache missing rows", func() {
			var forgetful *Instance
			BeforeEach(func() {
				forgetful = w.Start(func(c *WalletConfig) { c.Version, c.NotFoundTTL = 2, -time.Second })
			})

			It("leaves the old one its not-found", func() {
				Expect(version(1).AnsweredBy("bob")).To(Equal(tier.SourceLoader))
				Expect(forgetful.AnsweredBy("bob")).To(Equal(tier.SourceLoader))
				Expect(forgetful.AnsweredBy("bob")).To(Equal(tier.SourceLoader))
				Expect(version(1).AnsweredBy("bob")).To(Equal(tier.SourceL2))
			})

			It("drops the old one's value of a row that is gone", func() {
				Expect(version(1).Get(ctx, "ann")).To(Equal(100))
				w.DB.Remove("ann")
				Expect(forgetful.Get(ctx, "ann")).Error().To(MatchError(tier.ErrNotFound))
				Expect(version(1).Get(ctx, "ann")).Error().To(MatchError(tier.ErrNotFound))
			})
		})

		for _, write := range EveryWalletWrite {
			It("removes both with "+write.Name, func() {
				tagged := func(n int) *Instance { return w.Start(TaggedByID, func(c *WalletConfig) { c.Version = n }) }
				a, b := tagged(1), tagged(2)
				Expect(a.Get(ctx, "ann")).To(Equal(100))
				Expect(b.Get(ctx, "ann")).To(Equal(100))
				w.DB.Set("ann", 50)
				Expect(write.Do(a, "ann", 50)).To(Succeed())
				Expect(tagged(1).Get(ctx, "ann")).To(Equal(50))
				Expect(tagged(2).Get(ctx, "ann")).To(Equal(50))
			})
		}

		It("does not bring back a shape that was deleted between a read and its lease", func() {
			a, b := version(1), version(2)
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			claim := b.Link.Hold(testenv.Script("acquire"))
			read := Async(b.Gold("ann"))
			Eventually(claim.Caught()).Should(BeClosed())
			w.DB.Set("ann", 50)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			claim.Release()
			Eventually(read).Should(Receive(Equal(OK(50))))
			Expect(version(1).Get(ctx, "ann")).To(Equal(50))
		})
	})
})
