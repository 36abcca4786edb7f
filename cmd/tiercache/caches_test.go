package main

import (
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/codec"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("caches", func() {
	onEachTopology(func(w *world) {
		It("lists each cache with its settings, by name", func() {
			server := w.instance()
			cacheOf(w, server.Client, "wallet", func(c *playerConfig) { c.Strong, c.Version, c.VerifyRate = true, 3, 0.5 })
			cacheOf(w, server.Client, "guild", func(c *tier.Config[string, player]) { c.Tags, c.Codec, c.ReplicaLag = nil, codec.JSON(), 2*time.Second })

			cacheOf(w, server.Client, "session", func(c *playerConfig) { c.Tags, c.Load, c.NoLoader, c.L2TTL = nil, nil, true, tier.Forever })
			const released = `{"name":"old","keys":"int64","codec":"msgpack","strong":false,"replica_lag_ns":0,"filtered":false,"tagged":false}`
			Expect(w.redis.Client.HSet(ctx, w.prefix+":#caches", "old", released).Err()).To(Succeed())

			Expect(w.run("caches")).To(prints("" +
				"CACHE    LOADER    KEYS    CODEC    STATE  SETTINGS\n" +
				"guild    yes       string  json     on     L1TTL=1h0m0s L2TTL=2h0m0s ReplicaLag=2s\n" +
				"old      yes       int64   msgpack  on     -\n" +
				"session  NoLoader  int64   msgpack  on     L1TTL=1h0m0s RefreshAfter=Forever L2TTL=Forever\n" +
				"wallet   yes       int64   msgpack  on     L1TTL=1h0m0s L2TTL=2h0m0s Version=3 VerifyRate=0.5 Strong Tags"))
			lines := strings.Split(strings.TrimSpace(w.run("caches", "--json").Out), "\n")
			Expect(lines).To(HaveLen(4))
			Expect(lines[3]).To(MatchJSON(`{"cache":"wallet","keys":"int64","codec":"msgpack","strong":true,"replica_lag_ms":0,"filter":false,"tags":true,
				"no_loader":false,"bypass_ms":0,"l1_ttl_ms":3600000,"refresh_after_ms":3600000,"l2_ttl_ms":7200000,"version":3,"verify_rate":0.5}`))
		})
	})

	Context("under a prefix that nobody uses", func() {
		w := on(testenv.Standalone)

		It("says so, and leaves nothing there", func() {
			Expect(w.run("caches")).To(failsWith(exitUsage, "no cache is known", "--prefix"))
			Expect(w.storedKeys()).To(BeEmpty())
		})
	})
})
