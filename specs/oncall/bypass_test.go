package oncall_test

import (
	"context"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Bypass", func() {
	// isBypassed waits a second at most, and then expects every read to see the database as it is.
	isBypassed := func(w *World, i *Instance) {
		GinkgoHelper()
		patience := time.Second
		if !InVirtualTime() {
			patience += BusyMachine
		}
		Eventually(i.Stats, patience).Should(HaveField("Bypassed", true))
		for gold := range 2 {
			w.DB.Set("ann", gold)
			Expect(i.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceLoader, gold))
		}
	}

	OnEachMode(func(w *World) {
		var a, b *Instance
		start := func(settings ...func(*WalletConfig)) {
			w.DB.Set("ann", 100)
			a = w.Start(settings...)
			b = w.Neighbour(a, settings...)
			b.HoldsInL1("ann", 100)
		}

		DescribeTable("has every instance answer from the loader until it ends, and then serves nothing from before", VirtualOnly, func(end func()) {
			start()
			w.DB.Set("bob", 7)
			b.HoldsInL1("bob", 7)
			others := CacheOf(b.Server, func(string) int { return 1 })
			Must(others.Get(ctx, "ann"))
			w.DB.Set("bob", 8) // what the bypass is for

			Expect(a.Bypass(ctx, 2*time.Second)).To(Succeed())
			isBypassed(w, a)
			isBypassed(w, b)
			Expect(others.Lookup(ctx, "ann")).To(HaveField("Source", tier.SourceL1))
			w.DB.Set("ann", 50)
			end()
			Expect(b.Stats().Bypassed).To(BeFalse())
			Expect(b.GetMany(ctx, []string{"ann", "bob"})).To(Equal(map[string]int{"ann": 50, "bob": 8}))
			Expect(b.AnsweredBy("ann")).To(Equal(tier.SourceL1))
		},
			Entry("by itself", func() { time.Sleep(2*time.Second + 10*time.Millisecond) }),
			Entry("by a call with zero", func() { Expect(b.Bypass(ctx, 0)).To(Succeed()) }),
		)

		It("keeps nothing of a load that was under way", func() {
			start()
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			load, early := w.HoldGet(a)
			Expect(a.Bypass(ctx, time.Hour)).To(Succeed())
			isBypassed(w, a)
			Expect(a.Bypass(ctx, 0)).To(Succeed())
			load.Release()
			Eventually(early).Should(Receive(Equal(OK(100))))
			Expect(a.Get(ctx, "ann")).To(Equal(1))
		})

		It("is followed by pins, watches and derived values", VirtualOnly, func() {
			start()
			pages := Must(tier.Derive(b.Client, WalletConfig{Name: "page", Load: b.Get}))
			pins := []*tier.Pinned[int]{Must(b.Pin(ctx, "ann")), Must(pages.Pin(ctx, "ann"))}
			watching, stop := context.WithCancel(ctx)
			defer stop()
			seen := make(chan int, 10)
			go func() {
				for gold := range b.Watch(watching, "ann") {
					seen <- gold
				}
			}()
			Eventually(seen).Should(Receive(Equal(100)))

			Expect(a.Bypass(ctx, time.Hour)).To(Succeed())
			for gold := range 2 {
				w.DB.Set("ann", gold)
				time.Sleep(1100 * time.Millisecond)
				Expect(seen).To(Receive(Equal(gold)))
				for _, p := range pins {
					last, _ := p.Value()
					Expect(last).To(Equal(gold))
				}
			}
			Expect(b.Stats().LoadsBy["bypass"]).To(BeNumerically("<", 15))
			w.DB.Set("ann", 50)
			Expect(pages.Get(ctx, "ann")).To(Equal(50))
		})

		It("leaves writers locking each other out, and has Set and Warm keep nothing", func() {
			start()
			Expect(a.Bypass(ctx, time.Hour)).To(Succeed())
			first, second := a.EnterUpdate("ann"), b.BeginUpdate("ann")
			Consistently(second.Writing).ShouldNot(BeClosed())
			first.Succeed()
			second.Succeed()

			Expect(a.Set(ctx, "ann", 999)).To(Succeed())
			Expect(a.Warm(ctx, slices.Values([]string{"ann"}), nil)).To(MatchError(ContainSubstring("bypassed")))
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(a.Bypass(ctx, 0)).To(Succeed())
			Expect(a.Get(ctx, "ann")).To(Equal(100))
		})
	})

	OnEachTopology(func(w *World) {
		It("keeps nothing of a miss that had yet to claim its key", VirtualOnly, func() {
			w.DB.Set("ann", 100)
			a := w.Start()
			look := a.Link.HoldReply(func(c testenv.Command) bool { return c.Name != "EVALSHA" && slices.Contains(c.Args, w.Key("ann")) })
			read := Async(func() (int, error) { return a.Get(ctx, "ann") })
			Eventually(look.Caught()).Should(BeClosed())
			Expect(a.Bypass(ctx, time.Second)).To(Succeed())
			look.Release()
			Eventually(read).Should(Receive(Equal(OK(100))))

			w.DB.Set("ann", 50)
			time.Sleep(2 * time.Second)
			Expect(w.Start().Get(ctx, "ann")).To(Equal(50))
		})

		It("reaches an instance that misses the message, and one that starts later", AlsoReal, func() {
			a, deaf := w.Start(), w.Start()
			w.DB.Set("ann", 100)
			deaf.HoldsInL1("ann", 100)
			deaf.MissWrites()
			Expect(a.Bypass(ctx, time.Hour)).To(Succeed())
			isBypassed(w, deaf)
			late := w.Start()
			Expect(late.Stats().Bypassed).To(BeTrue())
			isBypassed(w, late)

			Expect(late.Bypass(ctx, 0)).To(Succeed())
			Eventually(deaf.Stats).Should(HaveField("Bypassed", false))
			Expect(w.Start().Stats().Bypassed).To(BeFalse())
		})

		It("holds here while Redis is away, and everywhere when it is back", func() {
			a, b := w.StartForOutage(), w.Start()
			w.DB.Set("ann", 100)
			a.HoldsInL1("ann", 100)
			b.HoldsInL1("ann", 100)
			a.LoseRedis()
			Expect(a.Bypass(ctx, time.Hour)).To(MatchError(tier.ErrDeferred))
			isBypassed(w, a)
			a.RegainRedis()
			isBypassed(w, b)
		})

		It("leaves nothing cached when it is replayed among many tags", VirtualOnly, func() {
			a, b := w.StartForOutage(), w.Start()
			w.DB.Set("ann", 100)
			for range 8 { // a replay has no order
				a.LoseRedis()
				Expect(a.Bypass(ctx, time.Hour)).To(MatchError(tier.ErrDeferred))
				Expect(a.Client.DeleteTags(ctx, PlayerIDs(2000)...)).To(MatchError(tier.ErrDeferred))
				notice := a.Link.Hold(func(c testenv.Command) bool {
					return slices.ContainsFunc(c.Args, func(arg string) bool { return strings.HasPrefix(arg, "c:wallet=") })
				})
				a.Link.Heal()
				Eventually(notice.Caught()).Should(BeClosed())
				Must(b.Get(ctx, "ann"))
				notice.Release()
				a.AwaitHealthy()
				isBypassed(w, b)
				Expect(a.Bypass(ctx, 0)).To(Succeed())
			}
		})

		It("outlasts the loss of all that Redis had", VirtualOnly, func() {
			a := w.Start()
			Expect(a.Bypass(ctx, time.Hour)).To(Succeed())
			Expect(w.Redis.OnMasters("FLUSHALL")).To(Succeed())
			time.Sleep(3 * time.Second)
			isBypassed(w, a)
			isBypassed(w, w.Start())
		})
	})

	OnTopology(testenv.Standalone, func(w *World) {
		It("drops the copies of an instance that learns of it only after a loss", VirtualOnly, func() {
			a := w.StartForOutage()
			Expect(a.Bypass(ctx, time.Hour)).To(Succeed())
			a.LoseRedis()
			Expect(w.Redis.OnMasters("FLUSHALL")).To(Succeed())
			b := w.Start()
			w.DB.Set("ann", 100)
			b.HoldsInL1("ann", 100)
			a.RegainRedis()
			isBypassed(w, b)
			Expect(a.Bypass(ctx, 0)).To(Succeed())
			Expect(w.Start().Get(ctx, "ann")).To(Equal(1))
		})

		It("shares no Strong load with a caller who comes after a write", func() {
			a, b := w.Start(StrongReads), w.Start(StrongReads)
			w.AgeRoster()
			w.DB.Set("ann", 100)
			Expect(a.Bypass(ctx, time.Hour)).To(Succeed())
			update := a.EnterUpdate("ann")
			load, _ := w.HoldGet(b)
			b.MissWrites()
			w.DB.Set("ann", 50)
			update.Succeed()

			later := JoinGet(b.Cache, "ann")
			load.Release()
			Eventually(later).Should(Receive(Equal(OK(50))))
		})

		It("is in force everywhere when it returns, for a Strong cache", func() {
			a, b := w.Start(StrongReads), w.Start(StrongReads)
			w.AgeRoster()
			w.DB.Set("ann", 100)
			b.HoldsInL1("ann", 100)
			b.Link.Delay(testenv.Subscriptions, 100*time.Millisecond)
			Expect(a.Bypass(ctx, time.Hour)).To(Succeed())
			Expect(b.Stats().Bypassed).To(BeTrue())
			isBypassed(w, b)
		})
	})

	Context("with LocalOnly", Label("local"), VirtualOnly, func() {
		var w *World
		BeforeEach(func() { w = NewWorld(nil) })

		DescribeTable("stays inside", func(limit func(*WalletConfig)) {
			ids := w.SignUp("player", 10, 5)
			a := w.Start(limit, func(cfg *WalletConfig) {
				cfg.Load = func(ctx context.Context, id string) (int, error) {
					time.Sleep(100 * time.Millisecond)
					return w.DB.Load(ctx, id)
				}
			})
			Expect(a.Bypass(ctx, time.Hour)).To(Succeed())
			began := time.Now()
			Expect(a.GetMany(ctx, ids)).To(Equal(AllHolding(ids, 5)))
			Expect(time.Since(began)).To(BeNumerically(">=", time.Second))
		}, Entry("MaxLoads", func(cfg *WalletConfig) { cfg.MaxLoads = 1 }), Entry("LoadRate", func(cfg *WalletConfig) { cfg.LoadRate = 10 }))

		It("has TryGet start no load, whose value it could not keep", func() {
			a := w.Start()
			Expect(a.Bypass(ctx, time.Hour)).To(Succeed())
			Consistently(func() bool { _, held := a.TryGet("ann"); return held }).Should(BeFalse())
			Expect(w.DB.Loads()).To(BeZero())
		})

		It("is refused by name where it makes no sense", func() {
			a := w.Start()
			for _, d := range []time.Duration{-time.Second, 10, 24*time.Hour + 1} {
				Expect(a.Bypass(ctx, d)).To(MatchError(ContainSubstring("a bypass lasts")))
			}
			sessions := w.Wallets(a.Server, func(cfg *WalletConfig) { cfg.Name, cfg.Load, cfg.NoLoader = "session", nil, true })
			Expect(sessions.Bypass(ctx, time.Hour)).To(MatchError(ContainSubstring(`"session" has NoLoader`)))
			pages := Must(tier.Derive(a.Client, WalletConfig{Name: "page", Load: a.Get}))
			Expect(pages.Bypass(ctx, time.Hour)).To(MatchError(ContainSubstring(`"page" is derived`)))
			Expect(a.Client.Stats().Caches).To(HaveEach(HaveField("Bypassed", false)))
			Expect(a.Close(ctx)).To(Succeed())
			Expect(a.Bypass(ctx, time.Hour)).To(MatchError(tier.ErrClosed))
		})
	})
})
