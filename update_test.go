package tiercache_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/tier"
)

const writerLagVariable = "TIERCACHE_SPEC_REPLICA_LAG"

// stuckWriter takes ann's lock and never gives it up.
var stuckWriter = defineRole("stuck writer", func(client *tier.Client) error {
	lag, err := time.ParseDuration(os.Getenv(writerLagVariable))
	if err != nil {
		return err
	}
	wallets, err := tier.New(client, walletConfig{Name: "wallet", Load: newDatabase().load, L1TTL: time.Hour, L2TTL: time.Hour, ReplicaLag: lag})
	if err != nil {
		return err
	}
	return wallets.Update(ctx, "ann", func(context.Context) error {
		fmt.Println("writing")
		time.Sleep(time.Hour)
		return nil
	})
})

var _ = Describe("Update", func() {
	mustNotRun := func(context.Context) error {
		defer GinkgoRecover()
		Fail("write ran")
		return nil
	}

	var bounded context.Context // for a call that must not wait for ever
	BeforeEach(func() {
		var cancel context.CancelFunc
		bounded, cancel = context.WithTimeout(ctx, 3*patience)
		DeferCleanup(cancel)
	})

	onEachMode(func(w *world) {
		var a, b *instance
		BeforeEach(func() {
			w.db.set("ann", 100)
			w.db.set("bob", 7)
			a = w.start()
			b = w.neighbour(a)
			a.holdsInL1("ann", 100)
			b.holdsInL1("ann", 100)
		})

		It("runs write once, and leaves the old value in neither tier", func() {
			runs := 0
			Expect(a.Update(ctx, "ann", func(context.Context) error {
				runs++
				w.db.set("ann", 50)
				return nil
			})).To(Succeed())
			Expect(runs).To(Equal(1))
			Expect(a.Get(ctx, "ann")).To(Equal(50))
			Eventually(b.gold("ann")).Should(Equal(50))
		})

		It("loses no spend when many read, change and write one wallet", func() {
			var spenders sync.WaitGroup
			for _, i := range []*instance{a, a, a, b, b, b} {
				spenders.Go(func() {
					defer GinkgoRecover()
					for range 10 {
						Expect(i.Update(bounded, "ann", func(inside context.Context) error {
							gold, err := i.Get(inside, "ann")
							time.Sleep(time.Millisecond)
							w.db.set("ann", gold-1)
							return err
						})).To(Succeed())
					}
				})
			}
			spenders.Wait()
			Expect(w.db.load(ctx, "ann")).To(Equal(40))
		})

		It("holds off the key's readers and writers, and nobody else", func() {
			first := a.enterUpdate("ann")
			read, second := async(a.gold("ann")), b.beginUpdate("ann")
			Expect(b.Update(ctx, "bob", w.commit("bob", 8))).To(Succeed())
			Expect(b.Get(ctx, "bob")).To(Equal(8))
			Consistently(second.writing).ShouldNot(BeClosed())
			Expect(read).NotTo(Receive())

			w.db.set("ann", 50)
			first.succeed()
			second.succeed()
			Eventually(read).Should(Receive(Equal(ok(50))))
		})

		It("does not wait for a load in flight, and keeps nothing of it", func() {
			load := w.db.hold()
			early := async(b.gold("bob"))
			Eventually(load.caught).Should(BeClosed())
			Expect(a.Update(ctx, "bob", w.commit("bob", 8))).To(Succeed())
			load.release()
			Eventually(early).Should(Receive(Equal(ok(7))))
			Expect(a.Get(ctx, "bob")).To(Equal(8))
			Expect(b.Get(ctx, "bob")).To(Equal(8))
		})

		DescribeTable("leaves neither the lock nor the old value when write", func(end func() error, result OmegaMatcher) {
			u := a.enterUpdate("ann")
			w.db.set("ann", 50)
			u.ending <- end
			Eventually(u.done).Should(Receive(result))
			if w.redis != nil {
				Expect(w.writeLocked("ann")).To(BeFalse())
			}
			Expect(a.Get(ctx, "ann")).To(Equal(50))
			Eventually(b.gold("ann")).Should(Equal(50))
			a.beginUpdate("ann").succeed()
		},
			Entry("fails, and returns its error unchanged", func() error { return errRolledBack }, BeIdenticalTo(errRolledBack)),
			Entry("panics, and lets the panic through", func() error { panic(errRolledBack) }, BeIdenticalTo(errRolledBack)),
			Entry("ends its goroutine", func() error { runtime.Goexit(); return errRolledBack }, Succeed()),
		)

		It("never runs write when it returns an error of its own", func() {
			holder := a.enterUpdate("ann")
			for _, waiter := range []*instance{a, b} {
				impatient, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
				err := waiter.Update(impatient, "ann", mustNotRun)
				cancel()
				Expect(err).To(MatchError(context.DeadlineExceeded))
				Expect(err).NotTo(MatchError(tier.ErrDeferred))
			}
			holder.succeed()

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
				w.db.set("ann", 50)
				cancel()
				return nil
			})).To(Or(Succeed(), MatchError(tier.ErrDeferred)))
			Expect(a.Get(ctx, "ann")).To(Equal(50))
			Eventually(b.gold("ann")).Should(Equal(50))
		})

		Context("given write's context", func() {
			It("loads the key for each read, and caches nothing that may be rolled back", func() {
				Expect(a.Update(bounded, "ann", func(inside context.Context) error {
					Expect(a.Get(inside, "ann")).To(Equal(100))
					w.db.set("ann", 50)
					Expect(a.Get(inside, "ann")).To(Equal(50))
					Expect(a.GetMany(inside, []string{"ann", "bob"})).To(Equal(map[string]int{"ann": 50, "bob": 7}))
					_, cached := a.TryGet("ann")
					Expect(cached).To(BeFalse())
					w.db.set("ann", 100)
					return errRolledBack
				})).To(MatchError(errRolledBack))
				Expect(a.Get(ctx, "ann")).To(Equal(100))
			})

			It("refuses writes to the key, also from the Update of another, until write has returned", func() {
				var kept context.Context
				Expect(a.Update(bounded, "ann", func(inside context.Context) error {
					kept = inside
					refused := MatchError(ContainSubstring("locked by the Update that this call is inside"))
					Expect(a.Set(inside, "ann", 1)).To(refused)
					Expect(a.Delete(inside, "ann")).To(refused)
					Expect(a.Update(inside, "ann", mustNotRun)).To(refused)
					return a.Update(inside, "bob", func(deeper context.Context) error {
						Expect(a.Update(deeper, "ann", mustNotRun)).To(refused)
						return nil
					})
				})).To(Succeed())
				Expect(a.Update(kept, "ann", w.commit("ann", 50))).To(Succeed())
			})
		})

		It("lets readers through an endless run of writers", func() {
			var writes atomic.Int64
			if w.redis != nil {
				b.link.Delay(testenv.All, 5*time.Millisecond) // so that it never wins a plain race
			}
			relentlessly(4, 0, func(running context.Context) {
				_ = a.Update(running, "ann", func(context.Context) error { // it ends with the spec's context
					w.db.set("ann", 100+int(writes.Add(1)))
					time.Sleep(50 * time.Millisecond)
					return nil
				})
			})
			for range 3 {
				Eventually(func() (int, error) { return b.Get(bounded, "ann") }).Should(BeNumerically(">", 100+writes.Load()))
			}
		})

		It("lets writers through an endless run of readers", func() {
			for _, reader := range []*instance{a, b} {
				relentlessly(4, time.Millisecond, func(context.Context) { Expect(reader.Get(ctx, "ann")).To(BeNumerically(">=", 100)) })
			}
			for range 10 {
				a.beginUpdate("ann").succeed()
			}
		})
	})

	onEachTopology(func(w *world) {
		var a, b *instance
		BeforeEach(func() {
			w.db.set("ann", 100)
			a, b = w.start(), w.start()
			b.holdsInL1("ann", 100)
		})

		It("keeps the lock through a write that outlasts its term", func() {
			slow := a.enterUpdate("ann")
			next := b.beginUpdate("ann")
			Consistently(next.writing, 2500*time.Millisecond).ShouldNot(BeClosed())
			slow.succeed()
			next.succeed()
		})

		It("recognises its own lock when the reply was lost", func() {
			lost, sent := a.link.DropReply(testenv.Script("lock")), a.link.Record(testenv.Script("lock"))
			u := a.enterUpdate("bob")
			Expect(lost.Caught()).To(BeClosed())
			Expect(len(sent.Commands())).To(BeNumerically("<=", 4), "it should not poll until that lock lapses")
			Expect(w.writeLocked("bob")).To(BeTrue())
			u.succeed()
			Expect(w.writeLocked("bob")).To(BeFalse())
		})

		It("waits for no other instance without Strong", func() {
			b.missWrites()
			asked := a.link.Record(testenv.Script("roster"))
			Expect(a.Update(ctx, "ann", w.commit("ann", 50))).To(Succeed())
			Expect(asked.Commands()).To(BeEmpty())
		})

		It("lets a distant writer through an endless run of nearer ones", func() {
			b.link.Delay(testenv.All, 10*time.Millisecond)
			var nearer atomic.Int64
			relentlessly(4, 0, func(running context.Context) {
				_ = a.Update(running, "ann", func(context.Context) error { // it ends with the spec's context
					nearer.Add(1)
					time.Sleep(50 * time.Millisecond)
					return nil
				})
			})
			Eventually(nearer.Load).Should(BeNumerically(">", 0))
			for range 5 {
				b.beginUpdate("ann").succeed()
			}
			Expect(nearer.Load()).To(BeNumerically("<", 40), "it should take turns with them, not wait for a lucky gap")
		})

		It("lets a writer in though a queued reader has gone and every load fails", func() {
			c, first := w.start(), a.enterUpdate("ann")
			queued := c.link.HoldReply(testenv.Script("acquire"))
			async(c.gold("ann"))
			Eventually(queued.Caught()).Should(BeClosed())
			c.link.Cut(testenv.All)

			w.db.fail(errors.New("the database is busy"))
			relentlessly(2, time.Millisecond, func(running context.Context) { _, _ = b.Get(running, "ann") }) // each fails
			first.succeed()
			a.beginUpdate("ann").succeed()
		})

		It("leaves neither the lock nor the old value when the writer's process is killed", func() {
			writer := w.spawn(stuckWriter, writerLagVariable+"=0")
			Eventually(writer.out).Should(gbytes.Say("writing"))
			read, next := async(a.gold("ann")), b.beginUpdate("ann")
			Consistently(read).ShouldNot(Receive())
			w.db.set("ann", 50)
			writer.Kill()

			next.succeed()
			Eventually(read).Should(Receive(Equal(ok(50))))
			Expect(b.Get(ctx, "ann")).To(Equal(50))
		})

		Context("without Redis", func() {
			It("runs write, excludes this instance's callers, and returns ErrDeferred", func() {
				a.holdsInL1("ann", 100)
				a.link.Cut(testenv.All)
				Eventually(a.client.Stats).Should(HaveField("RedisUp", false))
				first := a.enterUpdate("ann")
				read, second := async(a.gold("ann")), a.beginUpdate("ann")
				Consistently(second.writing).ShouldNot(BeClosed())
				Expect(read).NotTo(Receive())

				w.db.set("ann", 50)
				first.ending <- func() error { return nil }
				second.ending <- func() error { return errRolledBack }
				Eventually(first.done).Should(Receive(MatchError(tier.ErrDeferred)))
				Eventually(second.done).Should(Receive(BeIdenticalTo(errRolledBack)))
				Eventually(read).Should(Receive(Equal(ok(50))))

				a.link.Heal()
				Eventually(b.gold("ann")).Should(Equal(50))
			})

			It("returns ErrDeferred if Redis goes during write, and invalidates when it is back", func() {
				u := a.enterUpdate("ann")
				a.link.Cut(testenv.All)
				Eventually(func() bool { return w.writeLocked("ann") }).Should(BeFalse())
				b.holdsInL1("ann", 100)

				w.db.set("ann", 50)
				u.ending <- func() error { return nil }
				Eventually(u.done).Should(Receive(And(MatchError(tier.ErrDeferred), Not(MatchError(tier.ErrUnavailable)))))
				Expect(a.Get(ctx, "ann")).To(Equal(50))
				a.link.Heal()
				Eventually(b.gold("ann")).Should(Equal(50))
			})
		})
	})
})
