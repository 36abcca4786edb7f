package faults_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing/synctest"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	. "github.com/tiercache/tiercache/testkit/world"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A round trip", VirtualOnly, func() {
	OnTopology(testenv.Standalone, func(w *World) {
		It("that gathers callers does not wait for one that is stuck", func() {
			const slow = 5 * time.Millisecond
			ids, a := inRedis(w, 42), w.Start()
			readPairs := func(ids []string) {
				for i := 0; i < len(ids); i += 2 {
					Must(a.GetMany(ctx, ids[i:i+2]))
				}
			}
			readPairs(ids[:20])
			a.Link.Delay(testenv.Commands, slow)
			readPairs(ids[20:40])

			stuck := a.Link.HoldReply(testenv.Key(w.Key(ids[40])))
			DeferCleanup(stuck.Release)
			Async(a.Gold(ids[40]))
			Eventually(stuck.Caught()).Should(BeClosed())
			sent := a.Link.Capture(testenv.Key(w.Key(ids[41])))
			read := Async(a.Gold(ids[41]))
			Eventually(sent.Caught(), 10*slow).Should(BeClosed())
			Eventually(read, 10*slow).Should(Receive(Equal(OK(100))))
		})

		DescribeTable("by a lone caller, on a client that heeds deadlines, ends in a hang", func(readTimeout time.Duration) {
			link := Must(w.Redis.NewLink())
			s := w.OpenOn(link, withUsualTimeout, func(o *tier.Options) {
				o.Redis = link.Client(func(o *redis.UniversalOptions) { o.ContextTimeoutEnabled, o.ReadTimeout = true, readTimeout })
			})
			s.AwaitHealthy()
			ids, wallets := inRedis(w, 3), w.Wallets(s)

			link.Delay(testenv.Commands, usualTimeout/4)
			reads := link.Record(testenv.Named("MGET"))
			Expect(wallets.Lookup(ctx, ids[0])).To(BeGoldFrom(tier.SourceL2, 100), "though not for a reply that is in time")
			Expect(reads.Commands()).To(HaveLen(1))
			Expect(s.Client.Stats().RedisUp).To(BeTrue())

			link.Silence(testenv.Commands)
			hurried, cancel := context.WithTimeout(ctx, usualTimeout/10)
			defer cancel()
			began := time.Now()
			Expect(wallets.Get(hurried, ids[1])).Error().To(MatchError(context.DeadlineExceeded))
			Expect(time.Since(began)).To(Equal(usualTimeout / 10))
			Eventually(Async(func() (int, error) { return wallets.Get(ctx, ids[2]) }), 5*usualTimeout).Should(Receive(Equal(OK(100))))
		},
			Entry("with go-redis's own timeout", time.Duration(0)),
			Entry("with a shorter one than RedisTimeout", usualTimeout/10),
		)

		It("beside another is not made by a caller whose deadline could cut a login short", func() {
			const login = 10 * time.Millisecond
			var slow, cutShort atomic.Bool
			slowLogin := func(ctx context.Context, _ *redis.Conn) error {
				if slow.Load() {
					if time.Sleep(login); ctx.Err() != nil {
						cutShort.Store(true)
					}
				}
				return ctx.Err()
			}
			link := Must(w.Redis.NewLink())
			s := w.OpenOn(link, func(o *tier.Options) {
				o.Redis = link.Client(func(o *redis.UniversalOptions) {
					o.ContextTimeoutEnabled, o.ConnMaxIdleTime, o.OnConnect = true, login, slowLogin
				})
			})
			s.AwaitHealthy()
			ids, wallets := inRedis(w, 2), w.Wallets(s)
			stuck := link.HoldReply(testenv.Key(w.Key(ids[0])))
			DeferCleanup(stuck.Release)
			Async(func() (int, error) { return wallets.Get(ctx, ids[0]) })
			Eventually(stuck.Caught()).Should(BeClosed())
			time.Sleep(2 * login) // the idle connections expire

			slow.Store(true)
			sent := link.Capture(testenv.Key(w.Key(ids[1])))
			hurried, cancel := context.WithTimeout(ctx, login/2)
			defer cancel()
			Expect(wallets.Get(hurried, ids[1])).Error().To(MatchError(context.DeadlineExceeded))
			Eventually(sent.Caught()).Should(BeClosed())
			Expect(cutShort.Load()).To(BeFalse())
		})

		It("leaves the goroutines of its misses for a moment only, and none after Close", func() {
			ids, a := w.SignUp("player", 200, 100), w.Start()
			count := func() int { synctest.Wait(); return runtime.NumGoroutine() }
			idle := count()
			Expect(a.GetMany(ctx, ids[:100])).To(HaveLen(100))
			w.AwaitFills(ids[:100]...)
			Eventually(count, time.Second).Should(BeNumerically("<", idle+50))

			Expect(a.GetMany(ctx, ids[100:])).To(HaveLen(100))
			Expect(a.Client.Close(ctx)).To(Succeed())
			Expect(count()).To(BeNumerically("<", idle+50))
		})
	})
})
