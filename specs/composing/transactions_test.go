package composing_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	. "github.com/tiercache/tiercache/testkit/world"
	"github.com/tiercache/tiercache/tier"
)

// markTime is how long an old value may outlast a writer that has died.
const markTime = 5 * time.Second

// transaction is rows that only a loader which finds it in its context can see.
type transaction map[string]int

type transactionKey struct{}

func (tx transaction) in(ctx context.Context) context.Context {
	return context.WithValue(ctx, transactionKey{}, tx)
}

func seeingTransactions(w *World) func(*WalletConfig) {
	return func(cfg *WalletConfig) {
		TaggedByID(cfg)
		cfg.Load = func(ctx context.Context, id string) (int, error) {
			tx, _ := ctx.Value(transactionKey{}).(transaction)
			if gold, written := tx[id]; written {
				return gold, nil
			}
			return w.DB.Load(ctx, id)
		}
	}
}

// touches are the ways in which a write can tell a cache that is TaggedByID about a wallet.
var touches = []struct {
	name string
	do   func(ctx context.Context, i *Instance, id string) error
}{
	{"Delete", func(ctx context.Context, i *Instance, id string) error { return i.Delete(ctx, id) }},
	{"Set", func(ctx context.Context, i *Instance, id string) error { return i.Set(ctx, id, 70) }},
	{"DeleteTags", func(ctx context.Context, i *Instance, id string) error { return i.Client.DeleteTags(ctx, id) }},
	{"Clear", func(ctx context.Context, i *Instance, _ string) error { return i.Clear(ctx) }},
}

// openWrite is a Client.Update that lasts until the spec ends it.
type openWrite struct {
	ctx    context.Context
	ending chan error
	done   <-chan error
}

func (w *openWrite) end(err error) error {
	w.ending <- err
	return <-w.done
}

func beginWrite(i *Instance) *openWrite {
	w, began := &openWrite{ending: make(chan error, 1)}, make(chan context.Context)
	DeferCleanup(func() { close(w.ending) })
	w.done = BeginWrite(func() error {
		return i.Client.Update(ctx, func(ctx context.Context) error {
			began <- ctx
			return <-w.ending
		})
	})
	w.ctx = <-began
	return w
}

// loadsOver counts the loads of reading Ann's wallet for twice the life of a mark.
func loadsOver(w *World, gold int, instances ...*Instance) int {
	GinkgoHelper()
	before := w.DB.Loads()
	for range 10 {
		for _, i := range instances {
			Expect(i.Get(ctx, "ann")).To(Equal(gold))
		}
		time.Sleep(2 * markTime / 10)
	}
	return w.DB.Loads() - before
}

var _ = Describe("A transaction inside Client.Update", func() {
	OnEachMode(func(w *World) {
		var a, b *Instance
		start := func(settings ...func(*WalletConfig)) {
			settings = append(settings, seeingTransactions(w))
			s := w.Open(func(o *tier.Options) { o.LoadContext = func(ctx context.Context) context.Context { return ctx } })
			a = &Instance{Cache: w.Wallets(s, settings...), Server: s}
			b = w.Neighbour(a, settings...)
		}
		BeforeEach(func() { w.PayAll([]string{"ann", "bob"}, 100) })

		for _, touch := range touches {
			Context("that calls "+touch.name, func() {
				It("sees its own change, which nobody else does if it rolls back", AlsoReal, func() {
					start()
					pages := derivedOn(a.Server, "page", derivedOn(a.Server, "view", a.Get).Get)
					write := beginWrite(a)
					inside := transaction{"ann": 70}.in(write.ctx)
					Expect(touch.do(inside, a, "ann")).To(Succeed())
					for range 2 {
						Expect(pages.Get(ctx, "ann")).To(Equal(100))
						Expect(b.Get(ctx, "ann")).To(Equal(100))
						Expect(a.Get(inside, "ann")).To(Equal(70))
						Expect(pages.Get(inside, "ann")).To(Equal(70))
					}
					pinned := Must(a.Pin(inside, "ann"))
					defer pinned.Close()
					Expect(write.end(ErrRolledBack)).To(MatchError(ErrRolledBack))
					Expect(a.Set(inside, "ann", 70)).To(Succeed(), "by a goroutine that is late")
					Expect(a.GetOrLoad(inside, "ann", func(context.Context) (int, error) { return 70, nil })).To(Equal(70))
					last, _ := pinned.Value()
					Expect(last).To(Equal(100))
					Expect(pages.Get(ctx, "ann")).To(Equal(100))
					Expect(b.Get(ctx, "ann")).To(Equal(100))
				})

				It("costs one load after its commit", VirtualOnly, Large, func() {
					start()
					write := beginWrite(a)
					Expect(touch.do(write.ctx, a, "ann")).To(Succeed())
					time.Sleep(2 * time.Second) // its mark is moved on
					b.HoldsInL1("ann", 100)
					w.DB.Set("ann", 70)
					Expect(write.end(nil)).To(Succeed())
					time.Sleep(time.Millisecond)
					Expect(loadsOver(w, 70, a, b)).To(Equal(1))
				})

				It("has nothing of a Strong cache kept until it ends, and then no old value read", VirtualOnly, Large, func() {
					start(StrongReads)
					b.HoldsInL1("ann", 100)
					write := beginWrite(a)
					Expect(touch.do(write.ctx, a, "ann")).To(Succeed())
					for range 4 {
						Expect(b.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceLoader, 100))
						time.Sleep(time.Second)
					}
					w.DB.Set("ann", 70)
					Expect(b.Get(ctx, "ann")).To(Equal(70))
					Expect(write.end(nil)).To(Succeed())
					time.Sleep(time.Millisecond)
					Expect(loadsOver(w, 70, a, b)).To(Equal(1))
				})

				It("has a commit that lands late served within seconds", VirtualOnly, Large, func() {
					start()
					write := beginWrite(a)
					Expect(touch.do(write.ctx, a, "ann")).To(Succeed())
					Expect(write.end(context.DeadlineExceeded)).To(MatchError(context.DeadlineExceeded))
					time.Sleep(markTime - time.Second)
					b.HoldsInL1("ann", 100)
					w.DB.Set("ann", 70)
					time.Sleep(time.Second + 10*time.Millisecond)
					Expect(loadsOver(w, 70, a, b)).To(Equal(1))
				})
			})
		}

		It("is served what is cached and untouched, and has a missing key loaded for the others too", func() {
			start()
			w.DB.Set("cat", 100)
			views := derivedOn(a.Server, "view", a.Get)
			Must(views.Get(ctx, "bob"))
			write := beginWrite(a)
			inside := transaction{"bob": 1, "cat": 1}.in(write.ctx)
			Expect(a.Delete(inside, "ann")).To(Succeed())
			Expect(a.Lookup(inside, "bob")).To(BeGoldFrom(tier.SourceL1, 100))
			Expect(views.Lookup(inside, "bob")).To(BeGoldFrom(tier.SourceL1, 100))
			Expect(a.Lookup(inside, "cat")).To(BeGoldFrom(tier.SourceLoader, 1))
			Eventually(w.KeysLoaded).Should(ContainElement("cat"))
			Expect(b.Get(ctx, "cat")).To(Equal(100))
		})

		It("deletes a tag of NoLoader values once, and of loaded ones again", func() {
			start()
			sessions := w.Wallets(a.Server, TaggedByID, func(c *WalletConfig) { c.Name, c.Load, c.NoLoader = "session", nil, true })
			Expect(sessions.Set(ctx, "ann", 1)).To(Succeed())
			write := beginWrite(a)
			Expect(a.Client.DeleteTags(write.ctx, "ann")).To(Succeed())
			Expect(sessions.Get(ctx, "ann")).Error().To(MatchError(tier.ErrNotFound))
			Expect(sessions.Set(write.ctx, "ann", 2)).To(Succeed())
			b.HoldsInL1("ann", 100)
			w.DB.Set("ann", 70)
			Expect(write.end(nil)).To(Succeed())
			Expect(sessions.Get(ctx, "ann")).To(Equal(2))
			Expect(a.Get(ctx, "ann")).To(Equal(70))
			Eventually(b.Gold("ann"), time.Second).Should(Equal(70))
		})

		It("lifts the mark of a key that it has given twice", VirtualOnly, func() {
			start()
			Expect(a.Client.Update(ctx, func(ctx context.Context) error { return a.Delete(ctx, "ann", "ann") })).To(Succeed())
			time.Sleep(time.Millisecond)
			Expect(loadsOver(w, 100, a, b)).To(Equal(1))
		})

		It("is waited for by the Close of a cache whose key an Update inside it has locked", func() {
			start()
			write := beginWrite(a)
			Expect(a.Update(write.ctx, "ann", nothing)).To(Succeed())
			closed := BeginWrite(func() error { return a.Close(ctx) })
			Consistently(closed).ShouldNot(Receive())
			Expect(write.end(nil)).To(Succeed())
			Eventually(closed).Should(Receive(Succeed()))
		})

		It("caches nothing that GetOrLoad's function returns", func() {
			start()
			sessions := w.Wallets(a.Server, func(c *WalletConfig) { c.Name, c.Load, c.NoLoader = "session", nil, true })
			write := beginWrite(a)
			own := func(context.Context) (int, error) { return 70, nil }
			Expect(a.GetOrLoad(write.ctx, "ann", own)).To(Equal(70))
			Expect(sessions.GetOrLoad(write.ctx, "ann", own)).To(Equal(70))
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			Expect(sessions.Get(ctx, "ann")).Error().To(MatchError(tier.ErrNotFound))
		})

		It("has the loads of its goroutines take turns, and a nested one borrow its parent's", func() {
			start()
			var running, most atomic.Int32
			rows := cacheOn(a.Server, "row", func(ctx context.Context, _ string) (int, error) {
				if ctx.Value(transactionKey{}) != nil {
					most.Store(max(most.Load(), running.Add(1)))
					time.Sleep(time.Millisecond)
					running.Add(-1)
				}
				return 1, nil
			})
			views := cacheOn(a.Server, "view", rows.Get)
			write := beginWrite(a)
			var callers sync.WaitGroup
			for _, id := range IDsLike("row", 8) {
				callers.Go(func() {
					defer GinkgoRecover()
					Expect(errors.Join(rows.Delete(write.ctx, id), views.Delete(write.ctx, id))).To(Succeed())
					Expect(views.Get(transaction{}.in(write.ctx), id)).To(Equal(1))
				})
			}
			callers.Wait()
			Expect(most.Load()).To(BeEquivalentTo(1))
		})

		It("keeps the keys of an Update inside it locked until it ends", func() {
			start(StrongReads)
			write := beginWrite(a)
			Expect(a.Update(write.ctx, "ann", nothing)).To(Succeed())
			read := Async(b.Gold("ann"))
			Consistently(read).ShouldNot(Receive())
			w.DB.Set("ann", 70)
			Expect(write.end(nil)).To(Succeed())
			Eventually(read).Should(Receive(Equal(OK(70))))
		})

		It("is followed though an Update that was given its context outlasts it, and so is that one", func() {
			start()
			write, inner := beginWrite(a), newPause()
			Expect(a.Delete(write.ctx, "ann")).To(Succeed())
			done := BeginWrite(func() error {
				return a.Client.Update(write.ctx, func(inside context.Context) error {
					err := a.Delete(inside, "bob")
					inner.here(inside)
					return err
				})
			})
			Eventually(inner.reached).Should(Receive())
			a.HoldsInL1("ann", 100)
			w.DB.Set("ann", 70)
			Expect(write.end(nil)).To(Succeed())
			Expect(a.Get(ctx, "ann")).To(Equal(70))
			a.HoldsInL1("bob", 100)
			w.DB.Set("bob", 70)
			close(inner.resume)
			Eventually(done).Should(Receive(Succeed()))
			Expect(a.Get(ctx, "bob")).To(Equal(70))
		})

		It("leaves a context that acts as any other", func() {
			start()
			write := beginWrite(a)
			Expect(write.end(nil)).To(Succeed())
			a.HoldsInL1("ann", 100)
			w.DB.Set("ann", 70)
			Expect(a.Delete(write.ctx, "ann")).To(Succeed())
			Expect(a.Get(write.ctx, "ann")).To(Equal(70))
			Expect(a.Set(write.ctx, "bob", 5)).To(Succeed())
			Expect(a.Get(ctx, "bob")).To(Equal(5))
		})

		It("may make all its calls while Close waits for it", func() {
			start()
			sessions := w.Wallets(a.Server, func(c *WalletConfig) { c.Name, c.Load, c.NoLoader = "session", nil, true })
			write := beginWrite(a)
			closed := BeginWrite(func() error { return a.Client.Close(ctx) })
			Eventually(a.Client.Update).WithArguments(ctx, nothing).Should(MatchError(tier.ErrClosed))
			Expect(a.Get(write.ctx, "ann")).To(Equal(100))
			Expect(a.Delete(write.ctx, "ann")).To(Succeed())
			Expect(a.Update(write.ctx, "bob", nothing)).To(Succeed())
			Expect(sessions.Set(write.ctx, "ann", 7)).To(Succeed())
			Expect(closed).NotTo(Receive())
			Expect(write.end(nil)).To(Succeed())
			Eventually(closed).Should(Receive(Succeed()))
		})

		It("stops waiting for a lock whose holder may be waiting for its rows, and says so", VirtualOnly, func() {
			start(func(c *WalletConfig) { c.LoadTimeout = 2 * time.Second })
			holder := b.EnterUpdate("ann")
			var err error
			took := timed(func() { err = a.Update(ctx, "ann", nothing) })
			Expect(err).To(And(MatchError(context.DeadlineExceeded), MatchError(ContainSubstring(`wallet "ann"`)), MatchError(ContainSubstring("waiting for a row"))))
			Expect(took).To(BeNumerically("~", 5*time.Second+500*time.Millisecond, 600*time.Millisecond))
			holder.Succeed()
		})

		It("waits for longer behind holders that take turns", VirtualOnly, Large, func() {
			start(func(c *WalletConfig) { c.LoadTimeout = 2 * time.Second })
			var writes []<-chan error
			for _, i := range []*Instance{b, b, b, a, a, a} {
				writes = append(writes, BeginWrite(func() error {
					return i.Update(ctx, "ann", func(context.Context) error { time.Sleep(4 * time.Second); return nil })
				}))
				time.Sleep(10 * time.Millisecond)
			}
			for _, write := range writes {
				Eventually(write).Should(Receive(Succeed()))
			}
		})
	})

	OnEachTopology(func(w *World) {
		var a, b *Instance
		start := func(settings ...func(*WalletConfig)) {
			a, b = w.StartForOutage(append(settings, TaggedByID)...), w.Start(append(settings, TaggedByID)...)
		}
		BeforeEach(func() { w.DB.Set("ann", 100) })
		commitAndDie := func(i *Instance, id string) {
			w.DB.Set(id, 70)
			i.Link.Cut(testenv.All)
		}

		for _, touch := range touches {
			DescribeTable("leaves an old value for 5 s at most if it dies after its commit, having called "+touch.name, VirtualOnly, Large, func(lasts, lag time.Duration) {
				start(func(c *WalletConfig) { c.ReplicaLag = lag })
				Expect(touch.do(beginWrite(a).ctx, a, "ann")).To(Succeed())
				time.Sleep(lasts)
				b.HoldsInL1("ann", 100)
				commitAndDie(a, "ann")
				time.Sleep(markTime + lag)
				Expect(b.Get(ctx, "ann")).To(Equal(70))
			},
				Entry("in a millisecond", time.Millisecond, time.Duration(0)),
				Entry("in longer than a mark lasts", 2*markTime, time.Duration(0)),
				Entry("with ReplicaLag", time.Second, 3*time.Second),
			)

			DescribeTable("keeps the mark of another that has called "+touch.name+", when it ends first", VirtualOnly, func(firstToTouch bool) {
				start()
				ending, dying := beginWrite(b), beginWrite(a)
				order := []func() error{func() error { return touch.do(ending.ctx, b, "ann") }, func() error { return touch.do(dying.ctx, a, "ann") }}
				if !firstToTouch {
					slices.Reverse(order)
				}
				Expect(errors.Join(order[0](), order[1]())).To(Succeed())
				Expect(ending.end(nil)).To(Succeed())
				b.HoldsInL1("ann", 100)
				commitAndDie(a, "ann")
				time.Sleep(markTime)
				Expect(b.Get(ctx, "ann")).To(Equal(70))
			}, Entry("having touched first", true), Entry("having touched last", false))

			It("has another's late Set store nothing under its "+touch.name, VirtualOnly, func() {
				start()
				Expect(touch.do(beginWrite(a).ctx, a, "ann")).To(Succeed())
				time.Sleep(time.Millisecond)
				Expect(b.Set(ctx, "ann", 100)).To(Succeed())
				commitAndDie(a, "ann")
				time.Sleep(markTime)
				Expect(b.Get(ctx, "ann")).To(Equal(70))
			})

			It("goes on if Redis is away for its "+touch.name+", and has its mark once Redis is back", VirtualOnly, Large, func() {
				start()
				a.LoseRedis()
				write := beginWrite(a)
				Expect(touch.do(write.ctx, a, "ann")).To(Succeed())
				a.RegainRedis()
				time.Sleep(markTime + 4*time.Second) // past any mark that is not moved on
				b.HoldsInL1("ann", 100)
				commitAndDie(a, "ann")
				time.Sleep(markTime)
				Expect(b.Get(ctx, "ann")).To(Equal(70))
				Expect(write.end(nil)).To(Succeed())
			})

			It("is told to roll back if Redis is away for a Strong cache's "+touch.name+", and of a commit that is not confirmed", func() {
				start(StrongReads)
				write := beginWrite(a)
				Expect(touch.do(write.ctx, a, "ann")).To(Succeed())
				a.LoseRedis()
				Expect(touch.do(write.ctx, a, "bob")).To(And(MatchError(tier.ErrUnavailable), Not(MatchError(tier.ErrDeferred))))
				Expect(write.end(nil)).To(MatchError(tier.ErrDeferred))
			})

			It("leaves nothing of its "+touch.name+" in Redis", AlsoReal, func() {
				start()
				Expect(a.Client.Update(ctx, func(ctx context.Context) error { return touch.do(ctx, a, "ann") })).To(Succeed())
				Expect(w.WalletsInRedis("ann")).To(BeZero())
				Expect(w.Redis.Client.ZRange(ctx, w.Prefix+":#control", 0, -1).Val()).NotTo(ContainElement(ContainSubstring("#mark")))
			})
		}

		It("has the marks of failed writes removed from the control record", VirtualOnly, Large, func() {
			start()
			for _, tag := range []string{"a", "b", "c"} {
				Expect(a.Client.Update(ctx, func(ctx context.Context) error { return errors.Join(a.Client.DeleteTags(ctx, tag), ErrRolledBack) })).NotTo(Succeed())
				time.Sleep(2 * markTime)
			}
			members := Must(w.Redis.Client.ZRange(ctx, w.Prefix+":#control", 0, -1).Result())
			var marks []string
			Expect(members).To(ContainElement(ContainSubstring("#mark"), &marks))
			Expect(marks).To(HaveLen(1))
		})

		It("moves its mark on without removing what has been loaded under it", AlsoReal, func() {
			start()
			Expect(a.Delete(beginWrite(a).ctx, "ann")).To(Succeed())
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			Eventually(a.Link.Capture(testenv.Script("mark")).Answered()).Should(BeClosed())
			Expect(a.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL2, 100))
		})

		It("marks a key that it could lock only on its own instance", VirtualOnly, func() {
			start()
			b.HoldsInL1("ann", 100)
			a.LoseRedis()
			write := beginWrite(a)
			Expect(a.Update(write.ctx, "ann", nothing)).To(Succeed())
			a.RegainRedis()
			Expect(a.Delete(write.ctx, "ann")).To(Succeed())
			commitAndDie(a, "ann")
			time.Sleep(markTime)
			Expect(b.Get(ctx, "ann")).To(Equal(70))
		})

		It("is told to roll back if Redis is away for a tag that another instance's Strong cache may have", func() {
			start()
			w.Wallets(b.Server, TaggedByID, StrongReads, func(c *WalletConfig) { c.Name = "strong" })
			time.Sleep(time.Second) // a heartbeat brings the fleet's settings
			a.LoseRedis()
			Expect(a.Client.DeleteTags(beginWrite(a).ctx, "ann")).To(MatchError(tier.ErrUnavailable))
		})

		It("marks a key again whose mark Redis has lost", VirtualOnly, func() {
			start()
			Expect(a.Delete(beginWrite(a).ctx, "ann")).To(Succeed())
			w.Redis.Memory.Evict(w.Key("ann"))
			b.HoldsInL1("ann", 100)
			time.Sleep(time.Second)
			commitAndDie(a, "ann")
			time.Sleep(markTime)
			Expect(b.Get(ctx, "ann")).To(Equal(70))
		})

		DescribeTable("keeps more than it marks one by one under one mark", VirtualOnly, Large, func(touch func(context.Context, []string) error) {
			start()
			ids := append(IDsLike("player", 1100), "ann")
			Expect(touch(beginWrite(a).ctx, ids)).To(Succeed())
			time.Sleep(9 * time.Second)
			b.HoldsInL1("ann", 100)
			commitAndDie(a, "ann")
			time.Sleep(markTime)
			Expect(b.Get(ctx, "ann")).To(Equal(70))
		},
			Entry("of keys", func(ctx context.Context, ids []string) error { return a.Delete(ctx, ids...) }),
			Entry("of tags", func(ctx context.Context, ids []string) error { return a.Client.DeleteTags(ctx, ids...) }),
		)

		DescribeTable("has a Filter admit its new row, though that is rebuilt before the commit and the writer dies", VirtualOnly, Large, func(touch int) {
			start(func(c *WalletConfig) {
				c.Filter = &tier.Filter[string]{Capacity: 100, Rebuild: time.Second, Keys: func(context.Context) iter.Seq2[string, error] {
					return func(yield func(string, error) bool) {
						_ = slices.ContainsFunc(w.DB.PlayerIDs(), func(id string) bool { return !yield(id, nil) })
					}
				}}
			})
			Expect(touches[touch].do(beginWrite(a).ctx, a, "new")).To(Succeed())
			time.Sleep(2 * markTime)
			commitAndDie(a, "new")
			time.Sleep(markTime)
			Expect(b.Get(ctx, "new")).To(Equal(70))
		}, Entry("after Delete", 0), Entry("after Clear", 3))
	})
})
