package oncall_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

const driftWarning = "differs from the database"

// stamped has a field that differs on every load, and an Equal that leaves it out.
type stamped struct{ Gold, Query int }

func (s stamped) Equal(other stamped) bool { return s.Gold == other.Gold }

var _ = Describe("VerifyRate", VirtualOnly, func() {
	var reports chan string
	BeforeEach(func() { reports = make(chan string, 100) })
	verifying := func(rate float64) func(*WalletConfig) {
		told := reports
		return func(cfg *WalletConfig) {
			cfg.VerifyRate = rate
			cfg.OnMismatch = func(id string, cached, loaded int) { told <- fmt.Sprint(id, ": ", cached, " for ", loaded) }
		}
	}
	// serve has players' wallets read all the time.
	serve := func(i *Instance, ids ...string) (stop func()) {
		return Relentlessly(1, 100*time.Millisecond, func(running context.Context) { _, _ = i.GetMany(running, ids) }) // it ends with the spec
	}
	// staysQuiet waits out two graces, and makes sure that values were being checked.
	staysQuiet := func(i *Instance) {
		GinkgoHelper()
		time.Sleep(4500 * time.Millisecond)
		Expect(reports).To(BeEmpty())
		Expect(i.Stats()).To(And(HaveField("Verified", Not(BeZero())), HaveField("Mismatches", BeZero())))
	}

	OnEachMode(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		DescribeTable("reports once, and removes from the fleet", func(id string, forget func(), report, field string, want map[string]int) {
			a := w.Start(verifying(5))
			b := w.Neighbour(a)
			Expect(b.GetMany(ctx, []string{id})).NotTo(Equal(want))
			serve(a, id)
			forget()
			Eventually(reports, 5*time.Second, 100*time.Millisecond).Should(Receive(Equal(report)))
			Expect(a.GetMany(ctx, []string{id})).To(Equal(want))
			Eventually(b.GetMany).WithArguments(ctx, []string{id}).Should(Equal(want))
			Expect(a.Stats().Mismatches).To(BeEquivalentTo(1))
			Expect(a.TimesLogged(field)).To(Equal(1))
		},
			Entry("a changed row", "ann", func() { w.DB.Set("ann", 50) }, "ann: 100 for 50", "(value)", map[string]int{"ann": 50}),
			Entry("a row that is gone", "ann", func() { w.DB.Remove("ann") }, "ann: 100 for 0", "the row is gone", map[string]int{}),
			Entry("a row that was cached as missing", "bob", func() { w.DB.Set("bob", 7) }, "bob: 0 for 7", "the row exists", map[string]int{"bob": 7}),
		)

		It("finds a row that the filter wrongly rejects", func() {
			a := w.Start(verifying(5), func(cfg *WalletConfig) {
				cfg.Filter = &tier.Filter[string]{Capacity: 100, FalsePositive: 1e-6, Keys: OnlyKey("ann")}
			})
			Eventually(a.Stats, Patience, 100*time.Millisecond).Should(HaveField("FilterReady", true))
			w.DB.Set("bob", 7)
			Expect(a.AnsweredBy("bob")).To(Equal(tier.SourceFilter))
			Expect(a.AnsweredBy("nobody")).To(Equal(tier.SourceFilter))
			Eventually(reports, Patience, 100*time.Millisecond).Should(Receive(Equal("bob: 0 for 7")))
			Expect(a.Get(ctx, "bob")).To(Equal(7))
			Expect(reports).To(BeEmpty())
		})

		It("never reports a write that invalidates within 2 s", func() {
			a := w.Start(verifying(5))
			b := w.Neighbour(a)
			serve(a, "ann")
			for gold := range 2 {
				time.Sleep(300 * time.Millisecond)
				w.DB.Set("ann", gold)
				time.Sleep(1950 * time.Millisecond)
				Expect(b.Delete(ctx, "ann")).To(Succeed())
			}
			staysQuiet(a)
		})
	})

	OnTopology(testenv.Standalone, func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		It("repairs, without an alarm, a copy whose invalidation was lost", func() {
			a, b := w.Start(verifying(5)), w.Start()
			a.HoldsInL1("ann", 100)
			serve(a, "ann")
			a.MissWrites()
			Expect(b.Update(ctx, "ann", w.Commit("ann", 50))).To(Succeed())
			staysQuiet(a)
			Expect(a.Get(ctx, "ann")).To(Equal(50))
		})

		It("raises no alarm for a write that an outage holds back", func() {
			a := w.StartForOutage(verifying(5))
			b := w.StartForOutage()
			a.HoldsInL1("ann", 100)
			serve(a, "ann")
			time.Sleep(300 * time.Millisecond)
			a.LoseRedis()
			b.LoseRedis()
			w.DB.Set("ann", 50)
			Expect(b.Delete(ctx, "ann")).To(MatchError(tier.ErrDeferred))
			time.Sleep(time.Second)
			a.RegainRedis()
			time.Sleep(3 * time.Second)
			b.RegainRedis()
			staysQuiet(a)
		})
	})

	Context("with LocalOnly", Label("local"), func() {
		var w *World
		BeforeEach(func() {
			w = NewWorld(nil)
			w.DB.Set("ann", 100)
		})

		It("repairs one wrong value among 1,000 within 30 s at 100 a second, and never loads faster", func() {
			ids := w.SignUp("player", 1000, 5)
			a := w.Start(verifying(100), w.InBatches)
			Must(a.GetMany(ctx, ids))
			Must(a.GetMany(ctx, ids))
			serve(a, ids[0]) // a hot key must not take every turn
			w.DB.Set(ids[777], 6)
			began := time.Now()
			Eventually(reports, 30*time.Second, time.Second).Should(Receive(Equal("player-777: 5 for 6")))
			Expect(a.Stats().LoadsBy["verify"]).To(BeNumerically("<=", 1+100*time.Since(began).Seconds()))
		})

		It("checks what is served only through a pin, or a derived value", func() {
			w.DB.Set("bob", 7)
			a := w.Start(verifying(5))
			pinned := Must(a.Pin(ctx, "ann"))
			pages := Must(tier.Derive(a.Client, WalletConfig{Name: "page", Load: a.Get}))
			Expect(pages.Get(ctx, "bob")).To(Equal(7))
			w.PayAll([]string{"ann", "bob"}, 50)
			Eventually(func() int { gold, _ := pinned.Value(); return gold }, Patience, 100*time.Millisecond).Should(Equal(50))
			Eventually(pages.Get, Patience, 100*time.Millisecond).WithArguments(ctx, "bob").Should(Equal(50))
			Expect(a.Stats().Mismatches).To(BeEquivalentTo(2))
		})

		It("repairs a pinned value that L1 has evicted", func() {
			a, ids := w.Start(verifying(20), func(cfg *WalletConfig) { cfg.L1Entries = 1 }), w.SignUp("player", 4, 5)
			var pins []*tier.Pinned[int]
			for _, id := range ids {
				pins = append(pins, Must(a.Pin(ctx, id)))
			}
			w.PayAll(ids, 6)
			for _, p := range pins {
				Eventually(func() int { gold, _ := p.Value(); return gold }, Patience, 100*time.Millisecond).Should(Equal(6))
			}
		})

		It("repairs a derived value whose sources L1 has evicted", func() {
			a, ids := w.Start(verifying(20), func(cfg *WalletConfig) { cfg.L1Entries = 1 }), w.SignUp("player", 4, 5)
			pages := Must(tier.Derive(a.Client, WalletConfig{Name: "page", Load: a.Get}))
			Expect(pages.GetMany(ctx, ids)).To(Equal(AllHolding(ids, 5)))
			w.PayAll(ids, 6)
			Eventually(pages.GetMany, time.Minute, time.Second).WithArguments(ctx, ids).Should(Equal(AllHolding(ids, 6)))
		})

		It("loads nothing while nothing is served, and nothing ahead of a caller", func() {
			a := w.Start(verifying(100), func(cfg *WalletConfig) { cfg.MaxLoads = 1 })
			time.Sleep(time.Second)
			Expect(w.DB.Loads()).To(BeZero())

			Must(a.Get(ctx, "ann"))
			busy := w.DB.Hold()
			first := Async(a.Gold("bob"))
			Eventually(busy.Caught).Should(BeClosed())
			serve(a, "ann")
			time.Sleep(time.Second) // the check is first in the queue
			second := Async(a.Gold("cat"))
			time.Sleep(time.Second)
			busy.Release()
			Eventually(first).Should(Receive())
			Eventually(second).Should(Receive())
			Eventually(w.DB.Loads).Should(BeNumerically(">", 3))
			Expect(w.DB.Batches()[:4]).To(Equal([][]string{{"ann"}, {"bob"}, {"cat"}, {"ann"}}))
		})

		It("gives a replica ReplicaLag more to catch up with a Set", func() {
			a := w.Start(verifying(5), func(cfg *WalletConfig) { cfg.ReplicaLag = 10 * time.Second })
			Expect(a.Set(ctx, "ann", 50)).To(Succeed())
			serve(a, "ann")
			time.Sleep(9900 * time.Millisecond)
			w.DB.Set("ann", 50)
			time.Sleep(20 * time.Second)
			staysQuiet(a)
		})

		It("does not take a Set that the database lags, and then a write under way, for drift", func() {
			a := w.Start(verifying(5))
			first := w.DB.Hold()
			Expect(a.Set(ctx, "ann", 50)).To(Succeed())
			serve(a, "ann")
			Eventually(first.Caught).Should(BeClosed())
			first.Release()
			w.DB.Set("ann", 50)

			time.Sleep(1500 * time.Millisecond)
			w.DB.Set("ann", 60)
			time.Sleep(time.Second) // the second look falls between this commit and its Delete
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			staysQuiet(a)
		})

		It("does not take a value that is due for refresh for drift", func() {
			a := w.Start(verifying(5), Lasting(time.Second, time.Second, time.Hour))
			a.HoldsInL1("ann", 100)
			w.DB.Set("ann", 50)
			staysQuiet(a)
		})

		It("does not take a failed load, or a row that changes back, for drift", func() {
			a := w.Start(verifying(5))
			a.HoldsInL1("ann", 100)
			serve(a, "ann")
			w.DB.Set("ann", 50)
			time.Sleep(time.Second)
			w.DB.Set("ann", 100)
			staysQuiet(a)
			w.DB.Fail(errors.New("the database is down"))
			staysQuiet(a)
			Expect(a.Get(ctx, "ann")).To(Equal(100))
		})

		It("compares by Equal where there is one, and not by the order of a map's encoding", func() {
			s := w.Open()
			var queries atomic.Int64
			stamps := CacheOf(s, func(string) stamped { return stamped{100, int(queries.Add(1))} }, func(cfg *tier.Config[string, stamped]) { cfg.VerifyRate = 5 })
			bags := CacheOf(s, func(string) map[string]int { return AllHolding(PlayerIDs(20), 1) }, func(cfg *tier.Config[string, map[string]int]) {
				cfg.Name, cfg.VerifyRate = "bag", 5
			})
			for range 2 {
				Must(stamps.Get(ctx, "ann"))
				Must(bags.Get(ctx, "ann"))
			}
			time.Sleep(Patience)
			Expect([]tier.Stats{stamps.Stats(), bags.Stats()}).To(HaveEach(And(HaveField("Verified", Not(BeZero())), HaveField("Mismatches", BeZero()))))
		})

		It("logs the key, the age and the fields, never their contents, and at a bounded rate", func() {
			type account struct{ Name, Email string }
			var email atomic.Value
			email.Store("old@secret.example")
			s := w.Open()
			accounts := CacheOf(s, func(id string) account { return account{id, email.Load().(string)} }, func(cfg *tier.Config[string, account]) { cfg.VerifyRate = 100 })
			for range 2 {
				Must(accounts.GetMany(ctx, IDsLike("player", 40)))
			}
			email.Store("new@secret.example")
			Eventually(accounts.Stats, Patience, time.Second).Should(HaveField("Mismatches", BeEquivalentTo(40)))
			Expect(s.TimesLogged(driftWarning)).To(Equal(10))
			Expect(string(s.Log.Contents())).To(And(MatchRegexp(`cache=thing key=player-\d+ age=\d[\d.]*s fields=\[Email\]`), Not(ContainSubstring("secret"))))
		})

		It("goes on after OnMismatch panics, and does not hold Close up", func() {
			a := w.Start(verifying(5), func(cfg *WalletConfig) { cfg.OnMismatch = func(string, int, int) { panic("a bug") } })
			serve(a, "ann")
			for gold := range 2 {
				time.Sleep(time.Second)
				w.DB.Set("ann", gold)
				Eventually(a.Gold("ann"), Patience, 100*time.Millisecond).Should(Equal(gold))
			}
			Eventually(func() int { return a.TimesLogged("panicked: a bug") }).Should(Equal(2))

			w.DB.Set("ann", 50)
			time.Sleep(time.Second) // a check is waiting out the grace
			began := time.Now()
			Expect(a.Close(ctx)).To(Succeed())
			Expect(time.Since(began)).To(BeZero())
		})

		It("is refused by name where it makes no sense", func() {
			s := w.Open()
			for _, set := range []func(*WalletConfig){
				verifying(-1), verifying(math.NaN()), verifying(math.Inf(1)), verifying(0),
				func(cfg *WalletConfig) { cfg.VerifyRate, cfg.Load, cfg.NoLoader = 1, nil, true },
			} {
				cfg := WalletConfig{Name: "wallet", Load: w.DB.Load, L1TTL: time.Second, L2TTL: time.Hour}
				set(&cfg)
				Expect(tier.New(s.Client, cfg)).Error().To(MatchError(ContainSubstring("VerifyRate")))
			}
			Expect(tier.Derive(s.Client, WalletConfig{Name: "page", Load: w.DB.Load, VerifyRate: 1})).Error().To(MatchError(ContainSubstring("VerifyRate")))
		})
	})
})
