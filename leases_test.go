package tiercache_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

var stuckLoader = defineRole("stuck loader", func(client *tier.Client) error {
	wallets, err := tier.New(client, walletConfig{
		Name: "wallet", L1TTL: time.Hour, L2TTL: time.Hour, LoadTimeout: time.Minute,
		Load: func(ctx context.Context, _ string) (int, error) {
			fmt.Println("loading")
			<-ctx.Done()
			return 0, ctx.Err()
		},
	})
	if err == nil {
		_, err = wallets.Get(ctx, "ann")
	}
	return err
})

var _ = Describe("The lease on a load", func() {
	onEachTopology(func(w *world) {
		BeforeEach(func() { w.db.set("ann", 100) })

		It("lets 8 instances with 200 callers each make one load", func() {
			fleet := make([]*instance, 8)
			for n := range fleet {
				fleet[n] = w.start()
			}
			load, start := w.db.hold(), make(chan struct{})
			var asked []*testenv.Trap
			var reads []<-chan outcome[int]
			for _, i := range fleet {
				asked = append(asked, i.link.Capture(testenv.Script("acquire")))
				for range 200 {
					reads = append(reads, async(func() (int, error) { <-start; return i.Get(ctx, "ann") }))
				}
			}
			close(start)
			for _, trap := range asked {
				Eventually(trap.Answered()).Should(BeClosed())
			}
			load.release()
			for _, read := range reads {
				Eventually(read).Should(Receive(Equal(ok(100))))
			}
			Expect(w.db.loads()).To(Equal(1))
		})

		It("is renewed for as long as the load takes", func() {
			a, b := w.start(), w.start()
			load, _ := w.holdGet(a)
			waiter := b.queueForLease()
			Consistently(w.db.loads, 3*time.Second).Should(Equal(1))
			load.release()
			Eventually(waiter).Should(Receive(Equal(ok(100))))
			Expect(w.db.loads()).To(Equal(1))
		})

		It("is renewed while a large value is on its way to Redis", func() {
			const size = 1 << 20
			large := func(string) string { return strings.Repeat("x", size) }
			a := w.open(func(o *tier.Options) { o.RedisTimeout = time.Minute })
			maps, fill := cacheOf(a, large), a.link.Hold(testenv.Script("settle"))
			read := async(func() (string, error) { return maps.Get(ctx, "map") })
			Eventually(fill.Caught()).Should(BeClosed())

			elsewhere := cacheOf(w.open(), large)
			waiter := async(func() (tier.Source, error) {
				result, err := elsewhere.Lookup(ctx, "map")
				return result.Source, err
			})
			Consistently(waiter, 3*time.Second).ShouldNot(Receive())
			fill.Release()
			Eventually(read).Should(Receive(HaveField("Value", HaveLen(size))))
			Eventually(waiter).Should(Receive(Equal(ok(tier.SourceL2))))
		})

		It("does not hold up other keys", func() {
			a := w.start()
			w.db.set("bob", 5)
			w.holdGet(a)
			Eventually(async(a.gold("bob"))).Should(Receive(Equal(ok(5))))
		})

		It("frees a waiter that misses its wake-up", func() {
			a, b := w.start(), w.start()
			lost := w.loseBroadcasts(b)
			load, _ := w.holdGet(a)
			waiter := b.queueForLease()
			load.release()
			Eventually(waiter).Should(Receive(Equal(ok(100))))
			Eventually(lost.Dropped).Should(Equal(1))
			Expect(w.db.loads()).To(Equal(1))
		})

		DescribeTable("ends with the load, and wakes waiters everywhere", func(end func() (any, error), complaint string, elsewhere outcome[any]) {
			a, b, loading, finish := w.open(), w.open(), make(chan struct{}), make(chan struct{})
			holder := cacheOf(a, nil, func(cfg *tier.Config[string, any]) {
				cfg.Name, cfg.Load = "wallet", func(ctx context.Context, _ string) (any, error) {
					close(loading)
					select {
					case <-finish:
					case <-ctx.Done():
					}
					return end()
				}
			})
			other := cacheOf(b, func(string) any { return "loaded by B" }, func(cfg *tier.Config[string, any]) { cfg.Name = "wallet" })
			first := joinGet(holder, "ann")
			Eventually(loading).Should(BeClosed())
			second, asked := joinGet(holder, "ann"), b.link.HoldReply(testenv.Script("acquire"))
			waiter := joinGet(other, "ann")
			Eventually(asked.Caught()).Should(BeClosed())
			heard := make(chan struct{}, 1)
			b.link.DropMessages(func(channel, _ string) bool {
				if channel == w.prefix+":#bus:0" && len(heard) == 0 {
					heard <- struct{}{}
				}
				return false
			})

			close(finish)
			Eventually(first).Should(Receive(HaveField("Err", MatchError(ContainSubstring(complaint)))))
			Eventually(second).Should(Receive(HaveField("Err", MatchError(ContainSubstring(complaint)))))
			Expect(w.leased("ann")).To(BeFalse())
			Eventually(heard).Should(Receive())
			asked.Release()
			Eventually(waiter, busyMachine).Should(Receive(Equal(elsewhere))) // sooner than the lease would lapse
		},
			Entry("when it fails", func() (any, error) { return nil, errors.New("deadlock") }, "deadlock", ok[any]("loaded by B")),
			Entry("when it panics", func() (any, error) { panic("nil guild") }, "panicked: nil guild", ok[any]("loaded by B")),
			Entry("when it exits its goroutine", func() (any, error) { runtime.Goexit(); return nil, nil }, "Goexit", ok[any]("loaded by B")),
			Entry("when it finds no row", func() (any, error) { return nil, tier.ErrNotFound }, "not found", outcome[any]{Err: tier.ErrNotFound}),
			Entry("when its value cannot be encoded", func() (any, error) { return make(chan int), nil }, "chan int", ok[any]("loaded by B")),
		)

		It("ends at LoadTimeout even if the loader does not, whose value is then thrown away", func() {
			a := w.start(func(cfg *walletConfig) {
				cfg.LoadTimeout = 200 * time.Millisecond
				cfg.Load = func(_ context.Context, id string) (int, error) { return w.db.load(ctx, id) }
			})
			load, read := w.holdGet(a)
			Eventually(read).Should(Receive(HaveField("Err", And(MatchError(context.DeadlineExceeded), MatchError(ContainSubstring("LoadTimeout"))))))
			Expect(w.leased("ann")).To(BeFalse())

			w.db.set("ann", 50)
			Expect(w.start().Get(ctx, "ann")).To(Equal(50))
			load.release()
			Consistently(a.gold("ann")).Should(Equal(50))
		})

		It("is kept when the reply that granted it is lost and the client asks again", func() {
			a := w.start()
			lost := a.link.DropReply(testenv.Script("acquire"))
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(lost.Caught()).To(BeClosed())
			Expect(w.start().answeredBy("ann")).To(Equal(tier.SourceL2))
		})

		Context("once an invalidation that its holder never hears of has removed it", func() {
			var (
				a, b    *instance
				acquire *testenv.Trap
				load    *heldLoad
				read    <-chan outcome[int]
			)
			BeforeEach(func() {
				a, b = w.start(), w.start()
				w.loseBroadcasts(a)
				acquire = a.link.Capture(testenv.Script("acquire"))
				load, read = w.holdGet(a)
				w.db.set("ann", 50)
				Expect(b.Delete(ctx, "ann")).To(Succeed())
			})
			acquireAgain := func() {
				GinkgoHelper()
				must(acquire.Command().Replay(ctx))
				Expect(w.leased("ann")).To(BeTrue())
			}

			It("fills neither tier", func() {
				load.release()
				Eventually(read).Should(Receive())
				Expect(a.Get(ctx, "ann")).To(Equal(50))
				Expect(b.Get(ctx, "ann")).To(Equal(50))
			})

			It("gives its value to no later caller", func() {
				later := joinGet(a.Cache, "ann")
				load.release()
				Eventually(later).Should(Receive(Equal(ok(50))))
			})

			It("cannot fill through a delayed duplicate of its request", func() {
				acquireAgain()
				load.release()
				Eventually(read).Should(Receive())
				Expect(b.Get(ctx, "ann")).To(Equal(50))
				Expect(a.Get(ctx, "ann")).To(Equal(50))
			})

			It("cannot be renewed through a delayed duplicate of its request", func() {
				acquireAgain()
				Eventually(async(b.gold("ann"))).Should(Receive(Equal(ok(50))))
			})

			It("does not end its successor's", func() {
				w.holdGet(b)
				load.release()
				Eventually(read).Should(Receive())
				Expect(w.leased("ann")).To(BeTrue())
			})
		})
	})

	for _, kind := range testenv.Kinds() {
		It("passes to a waiter within 3 s of its holder's death, among 50,000 expiring keys, on "+string(kind), Label(string(kind)), func() {
			w := newWorld(sharedTopology(kind))
			w.db.set("ann", 100)
			// They share the wallet's server and slot, and keep Redis from expiring its key promptly.
			crowd := func(command string) {
				script := "for i = 1, 50000 do local key = '{' .. KEYS[1] .. '}' .. i " + command + " end"
				Expect(w.redis.Client.Eval(ctx, script, []string{w.key("ann")}).Err()).To(MatchError(redis.Nil))
			}
			crowd("redis.call('SET', key, '', 'EX', 600)")
			DeferCleanup(crowd, "redis.call('DEL', key)")

			b, holder := w.start(), w.spawn(stuckLoader)
			Eventually(holder.out).Should(gbytes.Say("loading"))
			w.forgetScripts()
			DeferCleanup(w.forgetScripts)
			waiter := b.queueForLease()
			Expect(w.db.loads()).To(BeZero())
			holder.Kill()
			Eventually(waiter, 3*time.Second).Should(Receive(Equal(ok(100))))
		})
	}
})
