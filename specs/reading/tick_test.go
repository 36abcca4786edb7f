package reading_test

import (
	"context"
	"errors"
	"maps"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("Reads for a tick", func() {
	// glance is what TryGet or Pinned.Value returned.
	type glance struct {
		Gold int
		OK   bool
	}
	of := func(value func() (int, bool)) func() glance {
		return func() glance {
			gold, ok := value()
			return glance{gold, ok}
		}
	}
	try := func(i *Instance, id string) func() glance {
		return of(func() (int, bool) { return i.TryGet(id) })
	}
	pin := func(i *Instance, id string) func() glance {
		GinkgoHelper()
		return of(Must(i.Pin(ctx, id)).Value)
	}
	current := func(gold int) OmegaMatcher { return Equal(glance{gold, true}) }
	last := func(gold int) OmegaMatcher { return Equal(glance{gold, false}) }
	miss := func() OmegaMatcher { return Equal(glance{}) }
	strong := func(cfg *WalletConfig) { cfg.Strong = true }
	errBroken := errors.New("the database is down")

	Describe("TryGet", func() {
		OnEachMode(func(w *World) {
			BeforeEach(func() { w.DB.Set("ann", 100) })

			It("misses without waiting for the loader, and starts one fetch", func() {
				a, load := w.Start(), w.DB.Hold()
				Expect(try(a, "ann")()).To(miss())
				Eventually(load.Caught).Should(BeClosed())
				Consistently(try(a, "ann")).Should(miss())
				load.Release()
				Eventually(try(a, "ann")).Should(current(100))
				Expect(w.DB.Loads()).To(Equal(1))
			})

			It("does not wait for an Update, and never has the value from before it", func() {
				a := w.Start()
				Eventually(try(a, "ann")).Should(current(100))
				Expect(a.Update(ctx, "ann", func(context.Context) error {
					Consistently(try(a, "ann")).Should(miss())
					w.DB.Set("ann", 50)
					return nil
				})).To(Succeed())
				Expect(try(a, "ann")()).NotTo(current(100))
				Eventually(try(a, "ann")).Should(current(50))
			})

			It("misses after Clear, DeleteTags and Close", func() {
				a := w.Start(TaggedByGuild)
				for _, end := range []func(context.Context) error{
					a.Clear, func(ctx context.Context) error { return a.Client.DeleteTags(ctx, "ann") }, a.Close,
				} {
					Eventually(try(a, "ann")).Should(current(100))
					Expect(end(ctx)).To(Succeed())
					Expect(try(a, "ann")()).To(miss())
				}
			})

			It("asks the database once for a key that does not exist", func() {
				a := w.Start(func(cfg *WalletConfig) { cfg.NotFoundTTL = time.Hour })
				Expect(try(a, "nobody")()).To(miss())
				Eventually(w.DB.Loads).Should(Equal(1))
				Consistently(try(a, "nobody")).Should(miss())
				Expect(w.DB.Loads()).To(Equal(1))
			})

			It("renews a key that is tried regularly before its copy runs out", func() {
				a, slow := w.Start(func(cfg *WalletConfig) { cfg.RefreshAfter, cfg.Jitter = 3*time.Second, -1 }), w.DB.Hold()
				time.AfterFunc(800*time.Millisecond, slow.Release) // the slower the loader, the earlier the renewal
				Must(a.Get(ctx, "ann"))
				w.DB.Set("ann", 50)
				Eventually(func() glance {
					seen := try(a, "ann")()
					Expect(seen.OK).To(BeTrue(), "a tick went without the value")
					return seen
				}).Should(current(50))
			})
		})

		OnEachTopology(func(w *World) {
			BeforeEach(func() { w.DB.Set("ann", 100) })

			It("misses without waiting for Redis, even when Redis has the value", func() {
				Must(w.Start().Get(ctx, "ann"))
				a := w.Start()
				reply := a.Link.HoldReply(testenv.Named("GET", "MGET"), testenv.Key(w.Key("ann")))
				Expect(try(a, "ann")()).To(miss())
				Eventually(reply.Caught()).Should(BeClosed())
				Expect(try(a, "ann")()).To(miss())
				reply.Release()
				Eventually(try(a, "ann")).Should(current(100))
				Expect(w.DB.Loads()).To(Equal(1))
			})

			It("has old copies and loads new ones while Redis is away", func() {
				w.DB.Set("bob", 7)
				a := w.StartWithoutRetries()
				Must(a.Get(ctx, "ann"))
				a.CutOffFromRedis()
				Eventually(try(a, "ann")).Should(current(100))
				Eventually(try(a, "bob")).Should(current(7))
				Expect(w.KeysLoaded()).To(Equal([]string{"ann", "bob"}))
			})

			It("starts no load that a Strong cache could not keep while Redis is away", func() {
				a := w.StartWithoutRetries(strong)
				Eventually(try(a, "ann")).Should(current(100))
				a.CutOffFromRedis()
				time.Sleep(2 * time.Second) // the instance's lease on strong entries
				loads := w.DB.Loads()
				Consistently(try(a, "ann")).Should(miss())
				Expect(w.DB.Loads()).To(Equal(loads))
			})
		})
	})

	Describe("Pin", func() {
		OnEachMode(func(w *World) {
			BeforeEach(func() { w.DB.Set("ann", 100) })

			It("keeps the last value from an invalidation until the reload, which needs no read", func() {
				a := w.Start(TaggedByGuild)
				ann := pin(a, "ann")
				for i, invalidate := range []func() error{
					func() error { return a.Delete(ctx, "ann") },
					func() error { return a.Update(ctx, "ann", func(context.Context) error { return nil }) },
					func() error { return a.Clear(ctx) },
					func() error { return a.Client.DeleteTags(ctx, "ann") },
				} {
					Eventually(ann).Should(current(100 + i))
					w.DB.Set("ann", 101+i)
					reload := w.DB.Hold()
					Expect(invalidate()).To(Succeed())
					Expect(ann()).To(last(100 + i))
					Eventually(reload.Caught).Should(BeClosed())
					Expect(ann()).To(last(100 + i))
					reload.Release()
				}
				Eventually(ann).Should(current(104))
				Expect(a.Set(ctx, "ann", 7)).To(Succeed())
				Expect(ann()).To(current(7))
			})

			It("does not take the value of a reload that a second invalidation overtook", func() {
				a := w.Start()
				ann, overtaken := pin(a, "ann"), w.DB.Hold()
				Expect(a.Delete(ctx, "ann")).To(Succeed())
				Eventually(overtaken.Caught).Should(BeClosed())
				w.DB.Set("ann", 50)
				Expect(a.Delete(ctx, "ann")).To(Succeed())
				Eventually(ann).Should(current(50))
				overtaken.Release()
				Consistently(ann).Should(current(50))
			})

			It("refreshes pinned keys in the background, in batches", func() {
				party := w.SignUp("member", 5, 1)
				a := w.Start(w.InBatches, func(cfg *WalletConfig) { cfg.RefreshAfter, cfg.Jitter = time.Second, -1 })
				Must(a.GetMany(ctx, party))
				var members []func() glance
				for _, id := range party {
					members = append(members, pin(a, id))
				}
				w.PayAll(party, 2)
				for _, member := range members {
					Eventually(member).Should(current(2))
				}
				Expect(w.BatchSizes()[1:]).To(ContainElement(BeNumerically(">", 1)))
			})

			It("keeps the last value while the loader fails or the row is gone", func() {
				a := w.Start()
				ann := pin(a, "ann")
				w.DB.Fail(errBroken)
				Expect(a.Delete(ctx, "ann")).To(Succeed())
				Eventually(w.DB.Loads).Should(Equal(2))
				Expect(ann()).To(last(100))
				w.DB.Set("ann", 50)
				w.DB.Fail(nil)
				Eventually(ann).Should(current(50))

				w.DB.Remove("ann")
				Expect(a.Delete(ctx, "ann")).To(Succeed())
				Expect(a.Get(ctx, "ann")).Error().To(MatchError(tier.ErrNotFound))
				Consistently(ann).Should(last(50))
				w.DB.Set("ann", 7)
				Expect(a.Delete(ctx, "ann")).To(Succeed())
				Eventually(ann).Should(current(7))
			})

			It("fails as Get does, and takes nothing from Fallback", func() {
				a := w.Start(func(cfg *WalletConfig) {
					cfg.Fallback = func(context.Context, string, error) (int, error) { return -1, nil }
				})
				Expect(a.Pin(ctx, "nobody")).Error().To(MatchError(tier.ErrNotFound))
				w.DB.Fail(errBroken)
				Expect(a.Pin(ctx, "ann")).Error().To(MatchError(errBroken))
			})

			It("holds its value when L1 has no room for it", func() {
				a := w.Start(func(cfg *WalletConfig) { cfg.L1Bytes = 1 })
				ann := pin(a, "ann")
				Consistently(ann).Should(current(100))
				Expect(a.Stats()).To(And(HaveField("L1Entries", 0), HaveField("Loads", BeEquivalentTo(1))))
			})

			It("has what a second Pin read, even if that could not be cached", func() {
				a := w.Start(func(cfg *WalletConfig) {
					cfg.ExpiresAt = func(string, int) time.Time { return time.Now().Add(-time.Minute) }
				})
				Expect(pin(a, "ann")()).To(last(100))
				w.DB.Set("ann", 50)
				Expect(a.Delete(ctx, "ann")).To(Succeed())
				Expect(pin(a, "ann")()).To(last(50))
			})

			It("follows a key until its last Pinned is closed", func() {
				a := w.Start()
				first, second := Must(a.Pin(ctx, "ann")), Must(a.Pin(ctx, "ann"))
				first.Close()
				first.Close()
				Expect(of(first.Value)()).To(last(100))
				w.DB.Set("ann", 50)
				Expect(a.Delete(ctx, "ann")).To(Succeed())
				Eventually(of(second.Value)).Should(current(50))

				second.Close()
				Expect(a.Delete(ctx, "ann")).To(Succeed())
				Consistently(w.DB.Loads).Should(Equal(2))
			})

			It("keeps the last value when the cache closes", func() {
				a := w.Start()
				ann := pin(a, "ann")
				Expect(a.Close(ctx)).To(Succeed())
				Expect(ann()).To(last(100))
				Expect(a.Pin(ctx, "ann")).Error().To(MatchError(tier.ErrClosed))
			})
		})

		OnEachTopology(func(w *World) {
			BeforeEach(func() { w.DB.Set("ann", 100) })

			It("follows writes made on another instance", func() {
				a, b := w.Start(), w.Start()
				ann := pin(b, "ann")
				Expect(a.Set(ctx, "ann", 50)).To(Succeed())
				Eventually(ann).Should(current(50))
				w.DB.Set("ann", 7)
				Expect(a.Clear(ctx)).To(Succeed())
				Eventually(ann).Should(current(7))
			})

			It("is not current past L1TTL if an invalidation was lost", func() {
				const l1TTL = 300 * time.Millisecond
				a := w.Start(func(cfg *WalletConfig) { cfg.L1TTL, cfg.RefreshAfter = l1TTL, time.Hour })
				ann := pin(a, "ann")
				w.DB.Set("ann", 50)
				Must(w.Redis.Client.Del(ctx, w.Key("ann")).Result()) // an invalidation without its message
				Eventually(ann).Should(current(50))
			})

			It("keeps its last value past L2TTL with Redis and the database away, and then catches up", func() {
				const life = 300 * time.Millisecond
				a := w.StartWithoutRetries(func(cfg *WalletConfig) { cfg.L1TTL, cfg.L2TTL = life, life })
				ann := pin(a, "ann")
				w.DB.Fail(errBroken)
				a.CutOffFromRedis()
				time.Sleep(life)
				Expect(a.Get(ctx, "ann")).Error().To(MatchError(errBroken))
				Consistently(ann).Should(last(100))

				w.DB.Set("ann", 50)
				w.DB.Fail(nil)
				Eventually(ann).Should(current(50), "the loader alone is enough")
			})

			It("learns of a write that it missed while Redis was away", func() {
				a, b := w.StartWithoutRetries(), w.StartWithoutRetries()
				ann := pin(b, "ann")
				b.CutOffFromRedis()
				Expect(a.Set(ctx, "ann", 50)).To(Succeed())
				Consistently(ann).Should(HaveField("Gold", 100))
				b.ReconnectToRedis()
				Eventually(ann).Should(current(50))
			})

			It("is never current with an old value under Strong, even cut off from Redis", func() {
				a, b := w.Start(strong), w.Start(strong)
				ann := pin(b, "ann")
				Eventually(ann).Should(current(100))
				b.Link.Silence(testenv.All)
				Expect(a.Update(ctx, "ann", func(context.Context) error {
					w.DB.Set("ann", 50)
					return nil
				})).To(Succeed())
				Expect(ann()).To(last(100))
				b.Link.Heal()
				Eventually(ann).Should(current(50))
			})
		})
	})

	It("never put a pin back to a value that was loading before its tag was deleted", Label("local"), func() {
		w := NewWorld(nil)
		w.DB.Set("ann", 100)
		a := w.Start(TaggedByGuild)
		ann, overtaken := pin(a, "ann"), w.DB.Hold()
		Expect(a.Delete(ctx, "ann")).To(Succeed())
		Eventually(overtaken.Caught).Should(BeClosed())
		w.DB.Set("ann", 50)
		Expect(a.Client.DeleteTags(ctx, "ann")).To(Succeed())
		Expect(a.Get(ctx, "ann")).To(Equal(50))
		w.DB.Hold()
		overtaken.Release()
		Consistently(ann).Should(current(50))
	})

	Describe("of a value with a map", Label("local"), func() {
		type bag = map[string]int
		open := func(shared bool) (*tier.Cache[int, bag], *tier.Pinned[bag]) {
			bags := Must(tier.New(NewWorld(nil).Open().Client, tier.Config[int, bag]{
				Name: "bag", L1TTL: time.Hour, L2TTL: time.Hour, Shared: shared,
				Load: func(context.Context, int) (bag, error) { return bag{"sword": 1}, nil },
			}))
			return bags, Must(bags.Pin(ctx, 7))
		}

		It("give each caller its own copy", func() {
			bags, pinned := open(false)
			tried, _ := bags.TryGet(7)
			held, _ := pinned.Value()
			Expect(maps.Equal(tried, held)).To(BeTrue())
			tried["sword"], held["sword"] = 2, 3
			Expect(bags.Get(ctx, 7)).To(Equal(bag{"sword": 1}))
		})

		It("allocate nothing with Shared", func() {
			bags, pinned := open(true)
			swords := 0
			// The count is of the whole process and is rounded down, so others' few allocations vanish.
			Expect(testing.AllocsPerRun(9999, func() {
				tried, _ := bags.TryGet(7)
				held, _ := pinned.Value()
				swords += tried["sword"] + held["sword"]
			})).To(BeZero())
			Expect(swords).To(Equal(20_000))
		})
	})
})
