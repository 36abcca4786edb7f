package reading_test

import (
	"runtime"
	"time"
	"weak"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A value that can never be served again", VirtualOnly, func() {
	const life = 20 * time.Second
	type replay struct{ Frames []byte }
	type replays = tier.Cache[string, *replay]

	OnEachMode(func(w *World) {
		DescribeTable("leaves the heap within seconds, though nobody asks for it, after", func(end func(*Server, *replays)) {
			s := w.Open()
			cache := CacheOf(s, func(string) *replay { return &replay{make([]byte, 1000)} }, func(cfg *tier.Config[string, *replay]) {
				cfg.Shared, cfg.L1TTL, cfg.L2TTL, cfg.Jitter = true, life, life, -1
				cfg.Tags = func(id string, _ *replay) []string { return []string{id} }
			})
			Must(cache.Get(ctx, "final"))
			held := weak.Make(Must(cache.Get(ctx, "final")))
			onHeap := func() bool {
				runtime.GC()
				return held.Value() != nil
			}
			time.Sleep(life / 4)
			Expect(onHeap()).To(BeTrue(), "L1 keeps what it may serve")

			end(s, cache)
			Eventually(cache.Stats, life/4).Should(HaveField("L1Entries", 0))
			Eventually(onHeap, life/4, time.Second).Should(BeFalse())
		},
			Entry("L2TTL", func(*Server, *replays) { time.Sleep(life - life/4) }),
			Entry("Clear", func(_ *Server, cache *replays) { Expect(cache.Clear(ctx)).To(Succeed()) }),
			Entry("DeleteTags", func(s *Server, _ *replays) { Expect(s.Client.DeleteTags(ctx, "final")).To(Succeed()) }),
		)
	})
})
