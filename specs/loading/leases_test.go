package loading_test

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

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var stuckLoader = DefineRole("stuck loader", func(client *tier.Client) error {
	wallets, err := tier.New(client, WalletConfig{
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

var _ = Describe("The lease on a load", AlsoReal, func() {
	OnEachTopology(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("lets 8 instances with 200 callers each make one load", func() {
			fleet := make([]*Instance, 8)
			for n := range fleet {
				fleet[n] = w.Start()
			}
			load, start := w.DB.Hold(), make(chan struct{})
			var asked []*testenv.Trap
			var reads []<-chan Outcome[int]
			for _, i := range fleet {
				asked = append(asked, i.Link.Capture(testenv.Script("acquire")))
				for range 200 {
					reads = append(reads, Async(func() (int, error) { <-start; return i.Get(ctx, "ann") }))
				}
			}
			close(start)
			for _, trap := range asked {
				Eventually(trap.Answered()).Should(BeClosed())
			}
			load.Release()
			for _, read := range reads {
				Eventually(read).Should(Receive(Equal(OK(100))))
			}
			Expect(w.DB.Loads()).To(Equal(1))
		})

		It("is renewed for as long as the load takes", func() {
			a, b := w.Start(), w.Start()
			load, _ := w.HoldGet(a)
			waiter := b.QueueForLease()
			Consistently(w.DB.Loads, 3*time.Second).Should(Equal(1))
			load.Release()
			Eventually(waiter).Should(Receive(Equal(OK(100))))
			Expect(w.DB.Loads()).To(Equal(1))
		})

		It("is renewed while a large value is on its way to Redis", func() {
			const size = 1 << 20
			large := func(string) string { return strings.Repeat("x", size) }
			a := w.Open(func(o *tier.Options) { o.RedisTimeout = time.Minute })
			maps, fill := CacheOf(a, large), a.Link.Hold(testenv.Script("release"))
			read := Async(func() (string, error) { return maps.Get(ctx, "map") })
			Eventually(fill.Caught()).Should(BeClosed())

			elsewhere := CacheOf(w.Open(), large)
			waiter := Async(func() (tier.Source, error) {
				result, err := elsewhere.Lookup(ctx, "map")
				return result.Source, err
			})
			Consistently(waiter, 3*time.Second).ShouldNot(Receive())
			fill.Release()
			Eventually(read).Should(Receive(HaveField("Value", HaveLen(size))))
			Eventually(waiter).Should(Receive(Equal(OK(tier.SourceL2))))
		})

		It("does not hold up other keys", func() {
			a := w.Start()
			w.DB.Set("bob", 5)
			w.HoldGet(a)
			Eventually(Async(a.Gold("bob"))).Should(Receive(Equal(OK(5))))
		})

		It("frees a waiter that misses its wake-up", func() {
			a, b := w.Start(), w.Start()
			lost := w.LoseBroadcasts(b)
			load, _ := w.HoldGet(a)
			waiter := b.QueueForLease()
			load.Release()
			Eventually(waiter).Should(Receive(Equal(OK(100))))
			Eventually(lost.Dropped).Should(Equal(1))
			Expect(w.DB.Loads()).To(Equal(1))
		})

		It("frees a waiter at once whose wake-up has overtaken the reply that the key is taken", VirtualOnly, func() {
			a, b := w.Start(), w.Start()
			load, read := w.HoldGet(a)
			taken := b.Link.HoldReply(testenv.Script("acquire"))
			waiter := Async(b.Gold("ann"))
			Eventually(taken.Caught()).Should(BeClosed())
			load.Release()
			Eventually(read).Should(Receive())
			time.Sleep(10 * time.Millisecond) // the wake-up arrives
			taken.Release()
			Eventually(waiter, 50*time.Millisecond).Should(Receive(Equal(OK(100))))
		})

		DescribeTable("ends with the load, and wakes waiters everywhere", func(end func() (any, error), complaint string, elsewhere Outcome[any]) {
			a, b, loading, finish := w.Open(), w.Open(), make(chan struct{}), make(chan struct{})
			holder := CacheOf(a, nil, func(cfg *tier.Config[string, any]) {
				cfg.Name, cfg.Load = "wallet", func(ctx context.Context, _ string) (any, error) {
					close(loading)
					select {
					case <-finish:
					case <-ctx.Done():
					}
					return end()
				}
			})
			other := CacheOf(b, func(string) any { return "loaded by B" }, func(cfg *tier.Config[string, any]) { cfg.Name = "wallet" })
			first := JoinGet(holder, "ann")
			Eventually(loading).Should(BeClosed())
			second, asked := JoinGet(holder, "ann"), b.Link.HoldReply(testenv.Script("acquire"))
			waiter := JoinGet(other, "ann")
			Eventually(asked.Caught()).Should(BeClosed())
			heard := make(chan struct{}, 1)
			b.Link.DropMessages(func(channel, _ string) bool {
				if channel == w.Prefix+":#bus:0" && len(heard) == 0 {
					heard <- struct{}{}
				}
				return false
			})

			close(finish)
			Eventually(first).Should(Receive(HaveField("Err", MatchError(ContainSubstring(complaint)))))
			Eventually(second).Should(Receive(HaveField("Err", MatchError(ContainSubstring(complaint)))))
			Expect(w.Leased("ann")).To(BeFalse())
			Eventually(heard).Should(Receive())
			asked.Release()
			Eventually(waiter, BusyMachine).Should(Receive(Equal(elsewhere))) // sooner than the lease would lapse
		},
			Entry("when it fails", func() (any, error) { return nil, errors.New("deadlock") }, "deadlock", OK[any]("loaded by B")),
			Entry("when it panics", func() (any, error) { panic("nil guild") }, "panicked: nil guild", OK[any]("loaded by B")),
			Entry("when it exits its goroutine", func() (any, error) { runtime.Goexit(); return nil, nil }, "Goexit", OK[any]("loaded by B")),
			Entry("when it finds no row", func() (any, error) { return nil, tier.ErrNotFound }, "not found", Outcome[any]{Err: tier.ErrNotFound}),
			Entry("when its value cannot be encoded", func() (any, error) { return make(chan int), nil }, "chan int", OK[any]("loaded by B")),
		)

		It("ends at LoadTimeout even if the loader does not, whose value is then thrown away", func() {
			a := w.Start(func(cfg *WalletConfig) {
				cfg.LoadTimeout = 200 * time.Millisecond
				cfg.Load = func(_ context.Context, id string) (int, error) { return w.DB.Load(ctx, id) }
			})
			load, read := w.HoldGet(a)
			Eventually(read).Should(Receive(HaveField("Err", And(MatchError(context.DeadlineExceeded), MatchError(ContainSubstring("LoadTimeout"))))))
			Expect(w.Leased("ann")).To(BeFalse())

			w.DB.Set("ann", 50)
			Expect(w.Start().Get(ctx, "ann")).To(Equal(50))
			load.Release()
			Consistently(a.Gold("ann")).Should(Equal(50))
		})

		It("ends when Close gives up on a loader that ignores its context", VirtualOnly, func() {
			a := w.Start(func(cfg *WalletConfig) {
				cfg.Load = func(_ context.Context, id string) (int, error) { return w.DB.Load(ctx, id) }
			})
			_, read := w.HoldGet(a)
			ended, cancel := context.WithCancel(ctx)
			cancel()
			Expect(a.Cache.Close(ended)).To(MatchError(context.Canceled))
			Eventually(read, 50*time.Millisecond).Should(Receive(HaveField("Err", MatchError(tier.ErrClosed))))
			Expect(w.Leased("ann")).To(BeFalse())
		})

		It("is kept when the reply that granted it is lost and the client asks again", func() {
			a := w.Start()
			lost := a.Link.DropReply(testenv.Script("acquire"))
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(lost.Caught()).To(BeClosed())
			Expect(w.Start().AnsweredBy("ann")).To(Equal(tier.SourceL2))
		})

		Context("once an invalidation that its holder never hears of has removed it", func() {
			var (
				a, b    *Instance
				acquire *testenv.Trap
				load    *HeldLoad
				read    <-chan Outcome[int]
			)
			BeforeEach(func() {
				a, b = w.Start(), w.Start()
				w.LoseBroadcasts(a)
				acquire = a.Link.Capture(testenv.Script("acquire"))
				load, read = w.HoldGet(a)
				w.DB.Set("ann", 50)
				Expect(b.Delete(ctx, "ann")).To(Succeed())
			})
			acquireAgain := func() {
				GinkgoHelper()
				Must(acquire.Command().Replay(ctx))
				Expect(w.Leased("ann")).To(BeTrue())
			}

			It("fills neither tier", func() {
				load.Release()
				Eventually(read).Should(Receive())
				Expect(a.Get(ctx, "ann")).To(Equal(50))
				Expect(b.Get(ctx, "ann")).To(Equal(50))
			})

			It("gives its value to no later caller", func() {
				later := JoinGet(a.Cache, "ann")
				load.Release()
				Eventually(later).Should(Receive(Equal(OK(50))))
			})

			It("cannot fill through a delayed duplicate of its request", func() {
				acquireAgain()
				load.Release()
				Eventually(read).Should(Receive())
				Expect(b.Get(ctx, "ann")).To(Equal(50))
				Expect(a.Get(ctx, "ann")).To(Equal(50))
			})

			It("cannot be renewed through a delayed duplicate of its request", func() {
				acquireAgain()
				Eventually(Async(b.Gold("ann"))).Should(Receive(Equal(OK(50))))
			})

			It("does not end its successor's", func() {
				w.HoldGet(b)
				load.Release()
				Eventually(read).Should(Receive())
				Expect(w.Leased("ann")).To(BeTrue())
			})
		})
	})

	for _, kind := range testenv.Kinds() {
		It("passes to a waiter within 3 s of its holder's death, among 50,000 expiring keys, on "+string(kind), RealOnly, Label(string(kind)), func() {
			w := NewWorld(SharedTopology(kind))
			w.DB.Set("ann", 100)
			// They share the wallet's server and slot, and keep Redis from expiring its key promptly.
			crowd := func(command string) {
				script := "for i = 1, 50000 do local key = '{' .. KEYS[1] .. '}' .. i " + command + " end"
				Expect(w.Redis.Client.Eval(ctx, script, []string{w.Key("ann")}).Err()).To(MatchError(redis.Nil))
			}
			crowd("redis.call('SET', key, '', 'EX', 600)")
			DeferCleanup(crowd, "redis.call('DEL', key)")

			b, holder := w.Start(), w.Spawn(stuckLoader)
			Eventually(holder.Out).Should(gbytes.Say("loading"))
			w.ForgetScripts()
			DeferCleanup(w.ForgetScripts)
			waiter := b.QueueForLease()
			Expect(w.DB.Loads()).To(BeZero())
			holder.Kill()
			Eventually(waiter, 3*time.Second).Should(Receive(Equal(OK(100))))
		})
	}
})
