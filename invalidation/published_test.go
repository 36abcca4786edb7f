package invalidation_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("What a real Redis publishes", func() {
	const everyone = "tier:#bus:0"
	var (
		ctx      = context.Background()
		rdb      *redis.Client
		messages <-chan *redis.Message
	)
	BeforeEach(func() {
		server := Must(testenv.StartRedis())
		DeferCleanup(server.Stop)
		rdb = server.Client
		subscription := rdb.PSubscribe(ctx, "*")
		DeferCleanup(subscription.Close)
		Must(subscription.Receive(ctx))
		messages = subscription.Channel()
		// The counter follows the clock when it can; one from the future counts on by ones.
		Must(rdb.ZAdd(ctx, "tier:#control", redis.Z{Member: "epoch", Score: -epoch}, redis.Z{Member: "counter", Score: -(epoch + 9)}).Result())
	})

	start := func(cfg tier.Config[string, int]) (*tier.Client, *tier.Cache[string, int]) {
		GinkgoHelper()
		client := Must(tier.Open(tier.Options{Redis: rdb, RedisTimeout: time.Minute, Logger: slog.New(slog.DiscardHandler)}))
		DeferCleanup(func() error { return client.Close(ctx) })
		Eventually(client.Stats).Should(HaveField("BusUp", true))
		cfg.Name, cfg.L1TTL, cfg.L2TTL = "wallet", time.Hour, time.Hour
		if cfg.Load == nil {
			cfg.Load = func(context.Context, string) (int, error) { return 100, nil }
		}
		return client, Must(tier.New(client, cfg))
	}
	// next returns the next message that begins like the golden one, with its random origin replaced.
	next := func(golden string) (channel, payload, origin string) {
		GinkgoHelper()
		var m *redis.Message
		Eventually(messages).Should(Receive(&m, HaveField("Payload", Satisfy(func(payload string) bool {
			return payload[:2] == golden[:2] && payload[10:19] == golden[10:19]
		}))))
		return m.Channel, m.Payload[:2] + sender + m.Payload[10:], m.Payload[2:10]
	}
	isBroadcast := func(golden string) (origin string) {
		GinkgoHelper()
		channel, payload, origin := next(golden)
		Expect(channel).To(Equal(everyone))
		Expect(payload).To(Equal(golden))
		return origin
	}
	type cache = *tier.Cache[string, int]

	DescribeTable("is a golden batch, and then the keys alone for the last release", func(write func(cache) error) {
		_, c := start(tier.Config[string, int]{})
		Expect(write(c)).To(Succeed())
		_, payload, _ := next("\x01W" + sender + noRequest + "\x04")
		Expect(payload[18:27]).To(Equal("\x04#log\x02\x010\x28")) // the name, two items, the tag; two tokens and an entry
		Expect(payload[43:45] + sender + payload[53:67]).To(Equal("\x00\x16" + goldenChanged))
		Expect(payload[67:]).To(MatchRegexp(`^\d{16}$`))
		Expect(isBroadcast(strings.TrimSuffix(goldenKeys, "0000000000000001"))).To(Equal(noRequest), "it comes from no instance")
	},
		Entry("for a Delete", func(c cache) error { return c.Delete(ctx, "ann") }),
		Entry("for a Set", func(c cache) error { return c.Set(ctx, "ann", 1) }),
		Entry("for an Update", func(c cache) error { return c.Update(ctx, "ann", func(context.Context) error { return nil }) }),
	)

	DescribeTable("is the golden message, with no count of writes", func(write func(*tier.Client, cache) error, golden string) {
		Expect(write(start(tier.Config[string, int]{}))).To(Succeed())
		isBroadcast(strings.Replace(golden, "0000000000000001", "0000000000000000", 1))
	},
		Entry("for a Clear", func(_ *tier.Client, c cache) error { return c.Clear(ctx) }, goldenClear),
		Entry("for DeleteTags", func(c *tier.Client, _ cache) error { return c.DeleteTags(ctx, "guild:7", "eu") }, goldenTags),
	)

	It("is a new epoch when an instance starts and finds no control record", func() {
		Must(rdb.Del(ctx, "tier:#control").Result())
		start(tier.Config[string, int]{})
		isBroadcast(goldenNewEpoch)
	})

	It("is a numbered echo, on the sender's own channel", func() {
		start(tier.Config[string, int]{})
		channel, payload, origin := next(goldenEcho)
		Expect(channel).To(Equal(fmt.Sprintf("%s:%x", everyone, origin)))
		Expect(payload[:20]).To(Equal(goldenEcho[:20]))
		Expect(payload[20:]).To(MatchRegexp(`^\d{16}$`))
	})

	It("is a wake-up when a load ends that somebody waits for", func() {
		_, waiter := start(tier.Config[string, int]{})
		_, holder := start(tier.Config[string, int]{Load: func(context.Context, string) (int, error) {
			waiter.TryGet("ann")          // starts a fetch
			const watched = 2 + 6*16 + 15 // the last digit of that field of the guard
			for rdb.GetRange(ctx, "tier:wallet:ann", watched, watched).Val() == "0" {
				time.Sleep(time.Millisecond)
			}
			return 100, nil
		}})
		Expect(holder.Get(ctx, "ann")).To(Equal(100))
		isBroadcast(goldenWake)
	})

	It("is a request after a Strong write, and an acknowledgement on the writer's channel", func() {
		start(tier.Config[string, int]{Strong: true})
		_, writer := start(tier.Config[string, int]{Strong: true})
		Expect(writer.Delete(ctx, "ann", "bob")).To(Succeed())
		origin := isBroadcast(goldenAsking)
		channel, payload, _ := next(goldenAck)
		Expect(channel).To(Equal(fmt.Sprintf("%s:%x", everyone, origin)))
		Expect(payload).To(Equal(goldenAck))
	})
})
