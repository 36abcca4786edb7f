package testenv_test

import (
	"context"
	"os"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

var _ = Describe("A link", func() {
	var (
		ctx    = context.Background()
		bump   = redis.NewScript("-- bump: adds one\nreturn redis.call('INCR', KEYS[1])")
		server *testenv.Server
		link   *testenv.Link
		client redis.UniversalClient
	)
	BeforeEach(func() {
		server = startRedis()
		link = Must(server.NewLink())
		DeferCleanup(link.Close)
		client = link.Client()
	})

	stored := func() string { return server.Client.Get(ctx, "n").Val() }
	runBump := func() error { return bump.Run(ctx, client, []string{"n"}).Err() }
	publish := func(payload string) { Expect(server.Client.Publish(ctx, "news", payload).Err()).To(Succeed()) }
	subscribe := func() *redis.PubSub {
		sub := client.Subscribe(ctx, "news")
		DeferCleanup(sub.Close)
		Expect(sub.Receive(ctx)).To(BeAssignableToTypeOf(&redis.Subscription{}))
		return sub
	}
	expectSilence := func(sub *redis.PubSub) {
		GinkgoHelper()
		Expect(sub.ReceiveTimeout(ctx, 100*time.Millisecond)).Error().To(MatchError(os.ErrDeadlineExceeded))
	}

	Describe("with a fault", func() {
		It("cuts subscriptions and spares commands", func() {
			sub := subscribe()
			link.Cut(testenv.Subscriptions)
			Expect(sub.Receive(ctx)).Error().To(HaveOccurred())
			Expect(sub.Receive(ctx)).Error().To(HaveOccurred(), "on the new connection too")
			Expect(runBump()).To(Succeed())
		})

		It("cuts commands and spares subscriptions", func() {
			link.Cut(testenv.Commands)
			Expect(runBump()).NotTo(Succeed())
			sub := subscribe()
			publish("a")
			Expect(sub.ReceiveMessage(ctx)).To(HaveField("Payload", "a"))
			Expect(stored()).To(BeEmpty())
		})

		It("swallows traffic and leaves the socket open until healed", func() {
			sub := subscribe()
			link.Silence(testenv.Subscriptions)
			Expect(sub.Ping(ctx)).To(Succeed())
			Eventually(link.Traffic).Should(HaveField("Commands", 2))
			expectSilence(sub)
			link.Heal()
			Expect(sub.Receive(ctx)).Error().To(HaveOccurred())
		})

		It("silences only the connections that are open", func() {
			old := subscribe()
			link.SilenceOpen(testenv.Subscriptions)
			fresh := subscribe()
			publish("a")
			Expect(fresh.ReceiveMessage(ctx)).To(HaveField("Payload", "a"))
			expectSilence(old)
		})

		It("delivers stalled traffic when healed", func() {
			sub := subscribe()
			link.Stall(testenv.All)
			publish("a")
			done := inBackground(runBump)
			expectSilence(sub)
			Expect(stored()).To(BeEmpty())
			link.Heal()
			Expect(sub.ReceiveMessage(ctx)).To(HaveField("Payload", "a"))
			Eventually(done).Should(Receive(Succeed()))
		})

		It("delays both ways", func() {
			link.Delay(testenv.Commands, 50*time.Millisecond)
			began := time.Now()
			Expect(client.Ping(ctx).Err()).To(Succeed())
			Expect(time.Since(began)).To(BeNumerically(">=", 100*time.Millisecond))
		})

		It("drops matching messages only", func() {
			sub := subscribe()
			filter := link.DropMessages(func(channel, payload string) bool { return channel == "news" && payload == "a" })
			publish("a")
			publish("b")
			Expect(sub.ReceiveMessage(ctx)).To(HaveField("Payload", "b"))
			Expect(filter.Dropped()).To(Equal(1))
			filter.Stop()
			publish("a")
			Expect(sub.ReceiveMessage(ctx)).To(HaveField("Payload", "a"))
		})
	})

	Describe("with a trap", func() {
		It("holds one command of a pipeline, and no other connection", func() {
			trap := link.Hold(testenv.Script("bump"), testenv.Key("n"))
			done := inBackground(func() error {
				pipe := client.Pipeline()
				bump.Eval(ctx, pipe, []string{"before"})
				bump.EvalSha(ctx, pipe, []string{"n"})
				_, err := pipe.Exec(ctx)
				return err
			})
			Eventually(trap.Caught()).Should(BeClosed())
			Eventually(func() string { return client.Get(ctx, "before").Val() }).Should(Equal("1"))
			Expect(stored()).To(BeEmpty())
			trap.Release()
			Eventually(done).Should(Receive(Succeed()))
			Expect(stored()).To(Equal("1"))
		})

		It("delivers a held request after its client has gone and its script is forgotten", func() {
			Expect(runBump()).To(Succeed())
			trap := link.Hold(testenv.Script("bump"))
			done := inBackground(runBump)
			Eventually(trap.Caught()).Should(BeClosed())
			link.Cut(testenv.All)
			Eventually(done).Should(Receive(HaveOccurred()))
			Expect(server.Client.ScriptFlush(ctx).Err()).To(Succeed())
			trap.Release()
			Eventually(trap.Answered()).Should(BeClosed())
			Expect(stored()).To(Equal("2"))
		})

		It("holds the reply of a command that has run", func() {
			trap := link.HoldReply(testenv.Script("bump"))
			done := inBackground(runBump)
			Eventually(trap.Caught()).Should(BeClosed())
			Expect(stored()).To(Equal("1"))
			Consistently(done).ShouldNot(Receive())
			trap.Release()
			Eventually(done).Should(Receive(Succeed()))
		})

		It("loses a reply, so that the client repeats the command", func() {
			link.DropReply(testenv.Named("incr"))
			Expect(client.Incr(ctx, "n").Result()).To(BeEquivalentTo(2))
		})

		It("replays a command in its own database", func() {
			client = link.Client(func(o *redis.UniversalOptions) { o.DB = 3 })
			trap := link.Capture(testenv.Script("bump"))
			Expect(runBump()).To(Succeed())
			Expect(trap.Command().Replay(ctx)).To(BeEquivalentTo(2))
		})

		It("closes while it holds something", func() {
			trap := link.Hold(testenv.Named("EVALSHA"))
			done := inBackground(runBump)
			Eventually(trap.Caught()).Should(BeClosed())
			link.Close()
			Eventually(done).Should(Receive(HaveOccurred()))
			Expect(stored()).To(BeEmpty())
		})
	})

	It("counts round trips, commands and bytes", func() {
		gets := link.Record(testenv.Named("GET"))
		Expect(client.Set(ctx, "k", "v", 0).Err()).To(Succeed())
		pipe := client.Pipeline()
		for range 5000 {
			pipe.Get(ctx, "k")
		}
		Expect(pipe.Exec(ctx)).To(HaveLen(5000))

		Expect(gets.Commands()).To(HaveLen(5000))
		Expect(gets.RoundTrips()).To(Equal(1))
		Expect(link.Traffic()).To(Equal(testenv.Traffic{RoundTrips: 2, Commands: 5001, BytesSent: 27 + 5000*20, BytesReceived: 5 + 5000*7}))
	})
})
