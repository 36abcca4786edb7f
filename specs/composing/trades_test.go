package composing_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

func nothing(context.Context) error { return nil }

func mustNotRun(context.Context) error {
	defer GinkgoRecover()
	Fail("write ran")
	return nil
}

var _ = Describe("An Update of several keys", func() {
	OnEachMode(func(w *World) {
		var a, b *Instance
		BeforeEach(func() {
			w.PayAll([]string{"ann", "bob", "cat", "red"}, 100)
			a = w.Start()
			b = w.Neighbour(a)
		})

		It("holds them all, in every cache, before write runs, and leaves no old value", AlsoReal, func() {
			guilds := cacheOn(a.Server, "guild", w.DB.Load)
			b.HoldsInL1("ann", 100)
			Expect(guilds.Get(ctx, "red")).To(Equal(100))
			var reads []<-chan Outcome[int]
			var rival *PendingUpdate
			Expect(a.Client.Update(ctx, func(context.Context) error {
				reads, rival = append(reads, Async(a.Gold("ann")), Async(b.Gold("bob")), Async(reading(guilds, "red"))), b.BeginUpdate("ann")
				Consistently(rival.Writing).ShouldNot(BeClosed())
				Expect(reads).To(HaveEach(BeEmpty()))
				w.PayAll([]string{"ann", "bob", "red"}, 50)
				return nil
			}, guilds.Keys("red"), a.Keys("bob", "ann"))).To(Succeed())
			rival.Succeed()
			for _, read := range reads {
				Eventually(read).Should(Receive(Equal(OK(50))))
			}
			Eventually(b.Gold("ann")).Should(Equal(50))
		})

		It("waits for a busy key holding only those before it", AlsoReal, func() {
			busy := b.EnterUpdate("bob")
			done := BeginWrite(func() error { return a.Client.Update(ctx, nothing, a.Keys("cat", "bob", "ann")) })
			Consistently(done).ShouldNot(Receive())
			Expect(b.Update(bounded(), "cat", nothing)).To(Succeed())
			behind := b.BeginUpdate("ann")
			Consistently(behind.Writing).ShouldNot(BeClosed())
			busy.Succeed()
			Eventually(done).Should(Receive(Succeed()))
			behind.Succeed()
		})

		It("frees what it held when its caller gives up waiting", func() {
			busy := b.EnterUpdate("bob")
			impatient, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			defer cancel()
			Expect(a.Client.Update(impatient, mustNotRun, a.Keys("ann", "bob", "cat"))).To(MatchError(context.DeadlineExceeded))
			Expect(timed(func() {
				Expect(b.Client.Update(bounded(), nothing, b.Keys("ann", "cat"))).To(Succeed())
			})).To(BeNumerically("<", BusyMachine))
			busy.Succeed()
		})

		It("neither deadlocks nor loses gold, whatever order the keys come in", AlsoReal, func() {
			players := w.SignUp("trader", 5, 100)
			var traders sync.WaitGroup
			for seed, i := range []*Instance{a, a, a, b, b, b} {
				traders.Go(func() {
					defer GinkgoRecover()
					dice := rand.New(rand.NewPCG(1, uint64(seed)))
					for range 10 {
						order := dice.Perm(len(players))
						from, to, onlooker := players[order[0]], players[order[1]], players[order[2]]
						limited, cancel := context.WithTimeout(ctx, Patience)
						Expect(i.Client.Update(limited, func(ctx context.Context) error {
							gold, err := i.GetMany(ctx, []string{from, to, onlooker})
							time.Sleep(time.Millisecond)
							w.DB.Set(from, gold[from]-1)
							w.DB.Set(to, gold[to]+1)
							return err
						}, i.Keys(from), i.Keys(to))).To(Succeed())
						cancel()
					}
				})
			}
			traders.Wait()
			Eventually(func() (int, error) { return sumOf(a.Cache)(ctx, strings.Join(players, "+")) }).Should(Equal(500))
		})

		It("is not starved by endless writers of each of its keys", VirtualOnly, func() {
			if w.Redis != nil {
				a.Link.Delay(testenv.All, 5*time.Millisecond) // so that it never wins a plain race
			}
			ids := []string{"ann", "bob", "cat"}
			for _, id := range ids {
				Relentlessly(2, 0, func(running context.Context) {
					_ = b.Update(running, id, func(context.Context) error { time.Sleep(50 * time.Millisecond); return nil }) // it ends with the spec
				})
			}
			time.Sleep(120 * time.Millisecond)
			Expect(timed(func() { Expect(a.Client.Update(bounded(), nothing, a.Keys(ids...))).To(Succeed()) })).To(BeNumerically("<", 2*time.Second))
		})

		It("merges duplicates, and takes 1,000 keys or none", func() {
			ids := PlayerIDs(1000)
			Expect(a.Client.Update(bounded(), nothing, a.Keys(ids[:3]...), a.Keys(ids[0], ids[0]))).To(Succeed())
			Expect(a.Stats().InvalidationsSent).To(BeEquivalentTo(3))
			if w.Redis == nil {
				Expect(a.Client.Update(bounded(), nothing, a.Keys(ids...), a.Keys(ids...))).To(Succeed())
			}
			Expect(a.Client.Update(ctx, w.Commit("ann", 1))).To(Succeed())
			Expect(a.Client.Update(ctx, w.Commit("bob", 2), a.Keys(), tier.KeySet{})).To(Succeed())
			Expect(sumOf(a.Cache)(ctx, "ann+bob")).To(Equal(3))
		})

		It("refuses by name, before it runs write or touches a key", func() {
			a.HoldsInL1("ann", 100)
			refuses := func(keys tier.KeySet, why ...string) {
				GinkgoHelper()
				err := a.Client.Update(ctx, mustNotRun, a.Keys("ann"), keys)
				for _, words := range why {
					Expect(err).To(MatchError(ContainSubstring(words)))
				}
			}
			refuses(cacheOn(w.Open(), "foreign", w.DB.Load).Keys("x"), `"foreign"`, "another Client")
			guilds := cacheOn(a.Server, "guild", w.DB.Load)
			refuses(guilds.Keys(PlayerIDs(1000)...), `"guild"`, "more than 1000 keys")
			refuses(guilds.Keys(strings.Repeat("x", 2000)), `"guild"`, "key")
			refuses(derivedOn(a.Server, "total", sumOf(a.Cache)).Keys("ann"), `"total"`, "derived")
			Expect(guilds.Close(ctx)).To(Succeed())
			refuses(guilds.Keys("red"), `"guild"`, tier.ErrClosed.Error())
			Expect(a.AnsweredBy("ann")).To(Equal(tier.SourceL1))

			Expect(a.Client.Close(ctx)).To(Succeed())
			Expect(a.Client.Update(ctx, mustNotRun)).To(MatchError(tier.ErrClosed))
		})

		It("makes the Close of any of its caches wait", func() {
			guilds := cacheOn(a.Server, "guild", w.DB.Load)
			var closed <-chan error
			Expect(a.Client.Update(ctx, func(context.Context) error {
				closed = BeginWrite(func() error { return guilds.Close(ctx) })
				Consistently(closed).ShouldNot(Receive())
				return nil
			}, a.Keys("ann"), guilds.Keys("red"))).To(Succeed())
			Eventually(closed).Should(Receive(Succeed()))
		})
	})

	OnTopology(testenv.Standalone, func(w *World) {
		It("locks 1,000 keys in Redis", func() {
			a, ids := w.Start(), PlayerIDs(1000)
			Expect(a.Client.Update(ctx, func(context.Context) error {
				Expect(w.WalletsInRedis(ids...)).To(BeEquivalentTo(1000))
				return nil
			}, a.Keys(ids...))).To(Succeed())
			Expect(w.WriteLocked(ids[999])).To(BeFalse())
		})
	})

	OnEachTopology(func(w *World) {
		DescribeTable("takes no more round trips for 10 keys in 3 caches than for one", VirtualOnly, func(strong bool, trips int) {
			const roundTrip = 20 * time.Millisecond
			writer, reader := w.Open(), w.Open()
			var ten []tier.KeySet
			var first *cache
			for i, n := range []int{4, 3, 3} {
				mode := func(cfg *WalletConfig) { cfg.Strong = strong }
				cacheOn(reader, fmt.Sprint("cache", i), w.DB.Load, mode)
				first = cacheOn(writer, fmt.Sprint("cache", i), w.DB.Load, mode)
				ten = append(ten, first.Keys(PlayerIDs(n)...))
			}
			Expect(writer.Client.Update(ctx, nothing, ten...)).To(Succeed()) // connects, and waits for a new roster
			writer.Link.Delay(testenv.All, roundTrip/2)
			time.Sleep(time.Second)
			Expect(writer.Client.Update(ctx, nothing, ten...)).To(Succeed())

			for _, keys := range [][]tier.KeySet{{first.Keys("0")}, ten} {
				took := timed(func() { Expect(writer.Client.Update(ctx, nothing, keys...)).To(Succeed()) })
				Expect(int(took.Round(roundTrip) / roundTrip)).To(Equal(trips))
			}
		}, Entry("by default", false, 2), Entry("with Strong", true, 3))

		It("returns only when no instance has an old Strong value", func() {
			w.PayAll([]string{"ann", "red"}, 100)
			a, b := w.Start(StrongReads), w.Start(StrongReads)
			guildsA, guildsB := cacheOn(a.Server, "guild", w.DB.Load, StrongReads), cacheOn(b.Server, "guild", w.DB.Load, StrongReads)
			w.AgeRoster()
			b.HoldsInL1("ann", 100)
			Expect(guildsB.Get(ctx, "red")).To(Equal(100))
			b.Link.Delay(testenv.Subscriptions, 100*time.Millisecond)
			Expect(a.Client.Update(ctx, func(context.Context) error {
				w.PayAll([]string{"ann", "red"}, 50)
				return nil
			}, a.Keys("ann"), guildsA.Keys("red"))).To(Succeed())
			Expect(guildsB.Get(ctx, "red")).To(Equal(50))
			Expect(b.Get(ctx, "ann")).To(Equal(50))
		})

		// To the others, a writer whose link is cut for good has died.
		DescribeTable("leaves no old value and no lock, if its writer dies", func(step string) {
			ids := w.SignUp("trader", 4, 100)
			a, b := w.StartForOutage(), w.Start()
			Expect(a.Client.Update(ctx, nothing, a.Keys(ids...))).To(Succeed()) // the link learns the scripts
			for _, id := range ids {
				b.HoldsInL1(id, 100)
			}
			dead, gold := make(chan struct{}), 100
			dieAt := func(here string, trap func() *testenv.Trap) {
				if here != step {
					return
				}
				if trap == nil {
					a.Link.Cut(testenv.All)
					close(dead)
					return
				}
				go func(caught <-chan struct{}) { <-caught; a.Link.Cut(testenv.All); close(dead) }(trap().Caught())
			}
			third := testenv.Key(w.Key(ids[2]))
			dieAt("asking", func() *testenv.Trap { return a.Link.Hold(third) })
			dieAt("locked", func() *testenv.Trap { return a.Link.HoldReply(third) })
			ended := BeginWrite(func() error {
				return a.Client.Update(ctx, func(context.Context) error {
					dieAt("writing", nil)
					select {
					case <-dead:
						return ErrRolledBack
					default:
					}
					gold = 50
					w.PayAll(ids, gold)
					dieAt("committed", nil)
					dieAt("unlocking", func() *testenv.Trap { return a.Link.Hold(third) })
					return nil
				}, a.Keys(ids...))
			})
			Eventually(dead).Should(BeClosed())
			var result error
			Eventually(ended).Should(Receive(&result))
			Expect(result == nil).To(Equal(gold == 50), "it succeeds just if it has committed: %v", result)

			Expect(b.GetMany(bounded(), ids)).To(Equal(AllHolding(ids, gold)))
			Expect(b.Client.Update(bounded(), nothing, b.Keys(ids...))).To(Succeed())
		},
			Entry("with some locks taken", "asking"), Entry("before it hears that it has them", "locked"),
			Entry("before its commit", "writing"), Entry("after its commit", "committed"), Entry("with some locks freed", "unlocking"),
		)
	})
})
