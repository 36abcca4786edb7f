package writing_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Update", AlsoReal, func() {
	mustNotRun := func(context.Context) error {
		defer GinkgoRecover()
		Fail("write ran")
		return nil
	}

	var bounded context.Context // for a call that must not wait for ever
	BeforeEach(func() {
		var cancel context.CancelFunc
		bounded, cancel = context.WithTimeout(ctx, 3*Patience)
		DeferCleanup(cancel)
	})

	OnEachMode(func(w *World) {
		var a, b *Instance
		BeforeEach(func() {
			w.DB.Set("ann", 100)
			w.DB.Set("bob", 7)
			a = w.Start()
			b = w.Neighbour(a)
			a.HoldsInL1("ann", 100)
			b.HoldsInL1("ann", 100)
		})

		It("runs write once, and leaves the old value in neither tier", func() {
			runs := 0
			Expect(a.Update(ctx, "ann", func(context.Context) error {
				runs++
				w.DB.Set("ann", 50)
				return nil
			})).To(Succeed())
			Expect(runs).To(Equal(1))
			Expect(a.Get(ctx, "ann")).To(Equal(50))
			Eventually(b.Gold("ann")).Should(Equal(50))
		})

		It("loses no spend when many read, change and write one wallet", func() {
			var spenders sync.WaitGroup
			for _, i := range []*Instance{a, a, a, b, b, b} {
				spenders.Go(func() {
					defer GinkgoRecover()
					for range 10 {
						Expect(i.Update(bounded, "ann", func(inside context.Context) error {
							gold, err := i.Get(inside, "ann")
							time.Sleep(time.Millisecond)
							w.DB.Set("ann", gold-1)
							return err
						})).To(Succeed())
					}
				})
			}
			spenders.Wait()
			Expect(w.DB.Load(ctx, "ann")).To(Equal(40))
		})

		It("holds off the key's readers and writers, and nobody else", func() {
			first := a.EnterUpdate("ann")
			read, second := Async(a.Gold("ann")), b.BeginUpdate("ann")
			Expect(b.Update(ctx, "bob", w.Commit("bob", 8))).To(Succeed())
			Expect(b.Get(ctx, "bob")).To(Equal(8))
			Consistently(second.Writing).ShouldNot(BeClosed())
			Expect(read).NotTo(Receive())

			w.DB.Set("ann", 50)
			first.Succeed()
			second.Succeed()
			Eventually(read).Should(Receive(Equal(OK(50))))
		})

		It("does not wait for a load in flight, and keeps nothing of it", func() {
			load := w.DB.Hold()
			early := Async(b.Gold("bob"))
			Eventually(load.Caught).Should(BeClosed())
			Expect(a.Update(ctx, "bob", w.Commit("bob", 8))).To(Succeed())
			load.Release()
			Eventually(early).Should(Receive(Equal(OK(7))))
			Expect(a.Get(ctx, "bob")).To(Equal(8))
			Expect(b.Get(ctx, "bob")).To(Equal(8))
		})

		DescribeTable("leaves neither the lock nor the old value when write", func(end func() error, result OmegaMatcher) {
			u := a.EnterUpdate("ann")
			w.DB.Set("ann", 50)
			u.Ending <- end
			Eventually(u.Done).Should(Receive(result))
			if w.Redis != nil {
				Expect(w.WriteLocked("ann")).To(BeFalse())
			}
			Expect(a.Get(ctx, "ann")).To(Equal(50))
			Eventually(b.Gold("ann")).Should(Equal(50))
			a.BeginUpdate("ann").Succeed()
		},
			Entry("fails, and returns its error unchanged", func() error { return ErrRolledBack }, BeIdenticalTo(ErrRolledBack)),
			Entry("panics, and lets the panic through", func() error { panic(ErrRolledBack) }, BeIdenticalTo(ErrRolledBack)),
			Entry("ends its goroutine", func() error { runtime.Goexit(); return ErrRolledBack }, Succeed()),
		)

		It("never runs write when it returns an error of its own", func() {
			holder := a.EnterUpdate("ann")
			for _, waiter := range []*Instance{a, b} {
				impatient, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
				err := waiter.Update(impatient, "ann", mustNotRun)
				cancel()
				Expect(err).To(MatchError(context.DeadlineExceeded))
				Expect(err).NotTo(MatchError(tier.ErrDeferred))
			}
			holder.Succeed()

			ended, cancel := context.WithCancel(ctx)
			cancel()
			Expect(a.Update(ended, "ann", mustNotRun)).To(MatchError(context.Canceled))
			Expect(a.Update(ctx, strings.Repeat("x", 2000), mustNotRun)).To(MatchError(ContainSubstring("key")))
			Expect(a.Update(ctx, "ann", nil)).To(MatchError(ContainSubstring("call Delete")))
			Expect(a.Close(ctx)).To(Succeed())
			Expect(a.Update(ctx, "ann", mustNotRun)).To(MatchError(tier.ErrClosed))
		})

		It("says that write succeeded though the context ended during it", func() {
			request, cancel := context.WithCancel(ctx)
			defer cancel()
			Expect(a.Update(request, "ann", func(context.Context) error {
				w.DB.Set("ann", 50)
				cancel()
				return nil
			})).To(Or(Succeed(), MatchError(tier.ErrDeferred)))
			Expect(a.Get(ctx, "ann")).To(Equal(50))
			Eventually(b.Gold("ann")).Should(Equal(50))
		})

		Context("given write's context", func() {
			It("loads the key for each read, and caches nothing that may be rolled back", func() {
				Expect(a.Update(bounded, "ann", func(inside context.Context) error {
					Expect(a.Get(inside, "ann")).To(Equal(100))
					w.DB.Set("ann", 50)
					Expect(a.Get(inside, "ann")).To(Equal(50))
					Expect(a.GetMany(inside, []string{"ann", "bob"})).To(Equal(map[string]int{"ann": 50, "bob": 7}))
					_, cached := a.TryGet("ann")
					Expect(cached).To(BeFalse())
					w.DB.Set("ann", 100)
					return ErrRolledBack
				})).To(MatchError(ErrRolledBack))
				Expect(a.Get(ctx, "ann")).To(Equal(100))
			})

			It("takes writes to the key, also from an Update inside it, and keeps it locked until write has returned", func() {
				var kept context.Context
				var next *PendingUpdate
				Expect(a.Update(bounded, "ann", func(inside context.Context) error {
					kept = inside
					Expect(a.Set(inside, "ann", 1)).To(Succeed())
					Expect(a.Delete(inside, "ann")).To(Succeed())
					Expect(a.Update(inside, "ann", w.Commit("ann", 70))).To(Succeed())
					next = b.BeginUpdate("ann")
					Consistently(next.Writing).ShouldNot(BeClosed())
					return nil
				})).To(Succeed())
				next.Succeed()
				Expect(a.Get(ctx, "ann")).To(Equal(70))
				Expect(a.Update(kept, "ann", w.Commit("ann", 50))).To(Succeed())
			})
		})

		It("lets readers through an endless run of writers", func() {
			var writes atomic.Int64
			if w.Redis != nil {
				b.Link.Delay(testenv.All, 5*time.Millisecond) // so that it never wins a plain race
			}
			Relentlessly(4, 0, func(running context.Context) {
				_ = a.Update(running, "ann", func(context.Context) error { // it ends with the spec's context
					w.DB.Set("ann", 100+int(writes.Add(1)))
					time.Sleep(50 * time.Millisecond)
					return nil
				})
			})
			for range 3 {
				Eventually(func() (int, error) { return b.Get(bounded, "ann") }).Should(BeNumerically(">", 100+writes.Load()))
			}
		})

		It("lets writers through an endless run of readers", func() {
			for _, reader := range []*Instance{a, b} {
				Relentlessly(4, time.Millisecond, func(context.Context) { Expect(reader.Get(ctx, "ann")).To(BeNumerically(">=", 100)) })
			}
			for range 10 {
				a.BeginUpdate("ann").Succeed()
			}
		})
	})

	OnEachTopology(func(w *World) {
		var a, b *Instance
		BeforeEach(func() {
			w.DB.Set("ann", 100)
			a, b = w.Start(), w.Start()
			b.HoldsInL1("ann", 100)
		})

		It("keeps the lock through a write that outlasts its term", func() {
			slow := a.EnterUpdate("ann")
			next := b.BeginUpdate("ann")
			Consistently(next.Writing, 2500*time.Millisecond).ShouldNot(BeClosed())
			slow.Succeed()
			next.Succeed()
		})

		It("recognises its own lock when the reply was lost", func() {
			lost, sent := a.Link.DropReply(testenv.Script("lock")), a.Link.Record(testenv.Script("lock"))
			u := a.EnterUpdate("bob")
			Expect(lost.Caught()).To(BeClosed())
			Expect(len(sent.Commands())).To(BeNumerically("<=", 4), "it should not poll until that lock lapses")
			Expect(w.WriteLocked("bob")).To(BeTrue())
			u.Succeed()
			Expect(w.WriteLocked("bob")).To(BeFalse())
		})

		It("waits for the lock though one reply is late", VirtualOnly, func() {
			holder, hasty := a.EnterUpdate("ann"), w.StartWithTimeout(100*time.Millisecond)
			late := hasty.Link.HoldReply(testenv.Key(w.Key("ann")))
			next := hasty.BeginUpdate("ann")
			Eventually(late.Caught()).Should(BeClosed())
			time.Sleep(250 * time.Millisecond)
			late.Release()
			Consistently(next.Writing, 3*time.Second).ShouldNot(BeClosed())
			holder.Succeed()
			next.Succeed()
		})

		It("waits for no other instance without Strong", func() {
			b.MissWrites()
			asked := a.Link.Record(testenv.Script("roster"))
			Expect(a.Update(ctx, "ann", w.Commit("ann", 50))).To(Succeed())
			Expect(asked.Commands()).To(BeEmpty())
		})

		It("lets a distant writer through an endless run of nearer ones", func() {
			b.Link.Delay(testenv.All, 10*time.Millisecond)
			var nearer atomic.Int64
			Relentlessly(4, 0, func(running context.Context) {
				_ = a.Update(running, "ann", func(context.Context) error { // it ends with the spec's context
					nearer.Add(1)
					time.Sleep(50 * time.Millisecond)
					return nil
				})
			})
			Eventually(nearer.Load).Should(BeNumerically(">", 0))
			for range 5 {
				b.BeginUpdate("ann").Succeed()
			}
			Expect(nearer.Load()).To(BeNumerically("<", 40), "it should take turns with them, not wait for a lucky gap")
		})

		It("lets a writer in though a queued reader has gone and every load fails", func() {
			c, first := w.Start(), a.EnterUpdate("ann")
			queued := c.Link.HoldReply(testenv.Script("acquire"))
			Async(c.Gold("ann"))
			Eventually(queued.Caught()).Should(BeClosed())
			c.Link.Cut(testenv.All)

			w.DB.Fail(errors.New("the database is busy"))
			Relentlessly(2, time.Millisecond, func(running context.Context) { _, _ = b.Get(running, "ann") }) // each fails
			first.Succeed()
			a.BeginUpdate("ann").Succeed()
		})

		It("leaves neither the lock nor the old value when the writer's process is killed", RealOnly, func() {
			writer := w.Spawn(StuckWriter, WriterLagVariable+"=0")
			Eventually(writer.Out).Should(gbytes.Say("writing"))
			read, next := Async(a.Gold("ann")), b.BeginUpdate("ann")
			Consistently(read).ShouldNot(Receive())
			w.DB.Set("ann", 50)
			writer.Kill()

			next.Succeed()
			Eventually(read).Should(Receive(Equal(OK(50))))
			Expect(b.Get(ctx, "ann")).To(Equal(50))
		})

		Context("without Redis", func() {
			It("runs write, excludes this instance's callers, and succeeds", func() {
				a.HoldsInL1("ann", 100)
				a.Link.Cut(testenv.All)
				Eventually(a.Client.Stats).Should(HaveField("RedisUp", false))
				first := a.EnterUpdate("ann")
				read, second := Async(a.Gold("ann")), a.BeginUpdate("ann")
				Consistently(second.Writing).ShouldNot(BeClosed())
				Expect(read).NotTo(Receive())

				w.DB.Set("ann", 50)
				first.Ending <- func() error { return nil }
				second.Ending <- func() error { return ErrRolledBack }
				Eventually(first.Done).Should(Receive(Succeed()))
				Eventually(second.Done).Should(Receive(BeIdenticalTo(ErrRolledBack)))
				Eventually(read).Should(Receive(Equal(OK(50))))

				a.Link.Heal()
				Eventually(b.Gold("ann")).Should(Equal(50))
			})

			It("succeeds if Redis goes during write, and invalidates when it is back", func() {
				u := a.EnterUpdate("ann")
				a.Link.Cut(testenv.All)
				Eventually(func() bool { return w.WriteLocked("ann") }).Should(BeFalse())
				b.HoldsInL1("ann", 100)

				w.DB.Set("ann", 50)
				u.Ending <- func() error { return nil }
				Eventually(u.Done).Should(Receive(Succeed()))
				Expect(a.Get(ctx, "ann")).To(Equal(50))
				a.Link.Heal()
				Eventually(b.Gold("ann")).Should(Equal(50))
			})
		})
	})
})
