package l2_test

import (
	"context"
	"fmt"
	"iter"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("What a cache leaves in Redis for other programs", func() {
	type slot struct {
		Player int64
		Bag    string
	}
	type purse struct{ Gold int }

	It("is its description, and entries with a lasting fingerprint and payload", func(ctx SpecContext) {
		server, err := testenv.StartRedis()
		Expect(err).NotTo(HaveOccurred())
		DeferCleanup(server.Stop)
		client, err := tier.Open(tier.Options{Redis: server.Client, RedisTimeout: time.Minute})
		Expect(err).NotTo(HaveOccurred())
		DeferCleanup(client.Close)
		Eventually(client.Stats, 10*time.Second).Should(HaveField("BusUp", true))

		purses, err := tier.New(client, tier.Config[slot, purse]{
			Name: "purse", L1TTL: time.Hour, L2TTL: time.Hour, ReplicaLag: time.Second,
			Load:   func(context.Context, slot) (purse, error) { return purse{}, nil },
			Tags:   func(slot, purse) []string { return nil },
			Filter: &tier.Filter[slot]{Capacity: 1, Keys: func(context.Context) iter.Seq2[slot, error] { return func(func(slot, error) bool) {} }},
		})
		Expect(err).NotTo(HaveOccurred())
		Expect(server.Client.HGetAll(ctx, "tier:#caches").Result()).To(Equal(map[string]string{
			"purse": `{"name":"purse","keys":"Player int64,Bag string","codec":"msgpack",` +
				`"strong":false,"replica_lag_ns":1000000000,"filtered":true,"tagged":true,` +
				`"l1_ttl_ns":3600000000000,"l2_ttl_ns":3600000000000,"refresh_after_ns":3600000000000}`,
		}))

		Expect(purses.Set(ctx, slot{42, "main"}, purse{100})).To(Succeed())
		entry, err := server.Client.Get(ctx, "tier:purse:42:main").Bytes()
		Expect(err).NotTo(HaveOccurred())
		const payload = "\x81\xa4Gold\x64"
		Expect(string(entry)).To(HaveSuffix(payload))
		Expect(fmt.Sprintf("%x", entry[len(entry)-len(payload)-24:][:8])).To(Equal("729d8896687b7a01"))
	})
})
