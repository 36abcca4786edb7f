package composing_test

import (
	"context"
	"strconv"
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

var _ = Describe("A loader that reads another cache", func() {
	OnEachTopology(func(w *World) {
		var a, b *Instance
		var viewsA, viewsB *cache
		BeforeEach(func() {
			w.DB.Set("ann", 100)
			a, b = w.Start(TaggedByID), w.Start(TaggedByID)
			viewsA, viewsB = cacheOn(a.Server, "view", a.Get), cacheOn(b.Server, "view", b.Get)
		})

		for _, write := range EveryWalletWrite {
			It("stores nothing for the fleet from a copy whose "+write.Name+" it has not heard", func() {
				b.HoldsInL1("ann", 100)
				b.MissWrites()
				w.DB.Set("ann", 50)
				Expect(write.Do(a, "ann", 50)).To(Succeed())
				Expect(b.Get(ctx, "ann")).To(Equal(100), "the copy should still be there")

				Expect(viewsB.Get(ctx, "ann")).To(Equal(50))
				Expect(viewsA.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL2, 50))
			})

			It("nor from a value derived from that copy, after "+write.Name, func() {
				totals := derivedOn(b.Server, "total", sumOf(derivedOn(b.Server, "part", b.Get)))
				Expect(totals.Get(ctx, "ann")).To(Equal(100))
				b.MissWrites()
				w.DB.Set("ann", 50)
				Expect(write.Do(a, "ann", 50)).To(Succeed())
				Expect(totals.Get(ctx, "ann")).To(Equal(100), "the derived value should still be there")

				Expect(cacheOn(b.Server, "page", totals.Get).Get(ctx, "ann")).To(Equal(50))
			})
		}

		It("joins no load that began before it", func() {
			load, early := w.HoldGet(b)
			b.MissWrites()
			w.DB.Set("ann", 50)
			Expect(a.Delete(ctx, "ann")).To(Succeed())

			Expect(viewsB.Get(bounded(), "ann")).To(Equal(50))
			load.Release()
			Eventually(early).Should(Receive())
		})

		It("takes no old copy in place of a reply that does not come", func() {
			c := w.StartForOutage()
			views := cacheOn(c.Server, "view", c.Get)
			c.HoldsInL1("ann", 100)
			c.MissWrites()
			w.DB.Set("ann", 50)
			Expect(a.Delete(ctx, "ann")).To(Succeed())

			defer c.Link.Hold(testenv.Key(w.Key("ann"))).Release()
			Expect(views.Get(ctx, "ann")).To(Equal(50))
		})

		It("does not load again what Redis has", func() {
			a.HoldsInL1("ann", 100)
			Expect(viewsB.Get(ctx, "ann")).To(Equal(100))
			Expect(w.DB.Loads()).To(Equal(1))
		})

		It("neither fetches nor decodes a large value again while it is unchanged", VirtualOnly, func() {
			const size = 1 << 20
			table := func(s *Server) *tier.Cache[string, []byte] {
				return CacheOf(s, func(string) []byte { return make([]byte, size) }, func(cfg *tier.Config[string, []byte]) { cfg.Shared = true })
			}
			writer, items := table(a.Server), table(b.Server)
			Must(writer.Get(ctx, "all"))
			held := Must(items.Get(ctx, "all"))
			decoded := false
			sizes := cacheOn(b.Server, "size", func(ctx context.Context, _ string) (int, error) {
				all, err := items.Get(ctx, "all")
				decoded = err == nil && &all[0] != &held[0]
				return len(all), err
			})
			transfer := b.Link.HoldReply(func(c testenv.Command) bool { return c.Name == "GETRANGE" && len(c.Args[3]) > 6 })
			Expect(sizes.Get(bounded(), "first")).To(Equal(size))
			Expect(decoded).To(BeFalse())
			Expect(transfer.Caught()).NotTo(BeClosed())

			b.MissWrites()
			Expect(writer.Set(ctx, "all", make([]byte, size+1))).To(Succeed())
			changed := Async(reading(sizes, "second"))
			Eventually(transfer.Caught()).Should(BeClosed())
			transfer.Release()
			Eventually(changed).Should(Receive(Equal(OK(size + 1))))
		})

		It("reads a Strong copy without asking Redis", func() {
			purses := cacheOn(b.Server, "purse", w.DB.Load, StrongReads)
			Eventually(func() (tier.Result[int], error) { return purses.Lookup(ctx, "ann") }).Should(BeGoldFrom(tier.SourceL1, 100))
			asked := b.Link.Record(testenv.Key(w.Prefix + ":purse:ann"))
			Expect(cacheOn(b.Server, "page", purses.Get).Get(ctx, "ann")).To(Equal(100))
			Expect(asked.Commands()).To(BeEmpty())
		})

		It("ends a cycle across instances by LoadTimeout", VirtualOnly, func() {
			var bothLoading sync.WaitGroup
			bothLoading.Add(2)
			other := map[string]string{"hen": "egg", "egg": "hen"}
			var reads []<-chan Outcome[int]
			for key, s := range map[string]*Server{"hen": a.Server, "egg": b.Server} {
				var c *cache
				meet := sync.OnceFunc(func() { bothLoading.Done(); bothLoading.Wait() })
				c = cacheOn(s, "cycle", func(ctx context.Context, key string) (int, error) {
					meet()
					return c.Get(ctx, other[key])
				}, func(cfg *WalletConfig) { cfg.LoadTimeout = time.Second })
				reads = append(reads, Async(reading(c, key)))
			}
			for _, read := range reads {
				Eventually(read, 1100*time.Millisecond).Should(Receive(HaveField("Err", HaveOccurred())))
			}
		})
	})

	OnEachMode(func(w *World) {
		var s *Server
		BeforeEach(func() { s = w.Open() })

		// chain loads "3" from "2", down to "0".
		chain := func(add adder) (c *cache) {
			c = add(s, "chain", func(ctx context.Context, key string) (int, error) {
				n := Must(strconv.Atoi(key))
				if n == 0 {
					return 0, nil
				}
				below, err := c.Get(ctx, strconv.Itoa(n-1))
				return below + 1, err
			}, maxLoads(2))
			return c
		}
		kinds := []TableEntry{Entry("in an ordinary cache", cacheOn), Entry("in a derived one", derivedOn)}

		DescribeTable("needs no second permit, when more callers than MaxLoads each read a second key", func(add adder) {
			var c *cache
			c = add(s, "pair", func(ctx context.Context, key string) (int, error) {
				time.Sleep(10 * time.Millisecond)
				if inner, outer := strings.CutPrefix(key, "outer:"); outer {
					return c.Get(ctx, inner)
				}
				return 7, nil
			}, maxLoads(4))
			var reads []<-chan Outcome[int]
			for _, id := range PlayerIDs(40) {
				reads = append(reads, Async(reading(c, "outer:"+id)))
			}
			for _, read := range reads {
				Eventually(read).Should(Receive(Equal(OK(7))))
			}
		}, kinds)

		It("does not wait behind another caller's load of the key, which waits for its permit", func() {
			var c *cache
			outer := newPause()
			c = cacheOn(s, "pair", func(ctx context.Context, key string) (int, error) {
				if key == "inner" {
					return 7, nil
				}
				outer.here(ctx)
				return c.Get(ctx, "inner")
			}, maxLoads(1))
			first := Async(reading(c, "outer"))
			Eventually(outer.reached).Should(Receive())
			queued := JoinGet(c, "inner")
			close(outer.resume)
			Eventually(first).Should(Receive(Equal(OK(7))))
			Eventually(queued).Should(Receive(Equal(OK(7))))
		})

		It("lends its permit to one load at a time", VirtualOnly, func() {
			var c *cache
			c = cacheOn(s, "fan", func(ctx context.Context, key string) (int, error) {
				if key == "all" {
					return sumOf(c)(ctx, "a+b+c+d+e")
				}
				time.Sleep(time.Second)
				return 1, nil
			}, maxLoads(1))
			Expect(timed(func() { Expect(c.Get(ctx, "all")).To(Equal(5)) })).To(BeNumerically("~", 5*time.Second, time.Second/2))
		})

		It("leaves its permit with a load that it has given up on", VirtualOnly, func() {
			var c *cache
			c = cacheOn(s, "pair", func(ctx context.Context, key string) (int, error) {
				if key != "outer" {
					time.Sleep(time.Second)
					return 7, nil
				}
				hurried, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
				defer cancel()
				_, _ = c.Get(hurried, "inner")
				return 0, nil
			}, maxLoads(1))
			Expect(timed(func() { Must(c.Get(ctx, "outer")) })).To(BeNumerically("<", time.Second/2))
			Expect(timed(func() { Must(c.Get(ctx, "next")) })).To(BeNumerically("~", 2*time.Second, time.Second/4))
		})

		DescribeTable("may be 100 loaders deep, and no more", func(add adder) {
			c := chain(add)
			Expect(c.Get(ctx, "100")).Error().To(MatchError(ContainSubstring(`chain "0" is inside 100 other loaders`)))
			Expect(c.Get(ctx, "99")).To(Equal(99))
		}, kinds)

		DescribeTable("is told at once of a cycle, and its keys", VirtualOnly, func(add adder) {
			var hens, eggs *cache
			hens = add(s, "hen", func(ctx context.Context, key string) (int, error) { return eggs.Get(ctx, key) })
			eggs = add(s, "egg", func(ctx context.Context, key string) (int, error) { return hens.Get(ctx, key) })
			Expect(timed(func() {
				Expect(hens.Get(ctx, "1")).Error().To(MatchError(ContainSubstring(`cycle: hen "1" -> egg "1" -> hen "1"`)))
			})).To(BeNumerically("<", 10*time.Millisecond))
		}, kinds)

		DescribeTable("is told of a cycle that two callers enter from opposite ends", VirtualOnly, func(add adder) {
			var c *cache
			c = add(s, "cycle", func(ctx context.Context, key string) (int, error) {
				time.Sleep(time.Millisecond)
				return c.Get(ctx, map[string]string{"hen": "egg", "egg": "hen"}[key])
			})
			hen, egg := Async(reading(c, "hen")), Async(reading(c, "egg"))
			named := Receive(HaveField("Err", MatchError(And(ContainSubstring("in a cycle"), ContainSubstring(`"hen"`), ContainSubstring(`"egg"`)))))
			Eventually(hen, 50*time.Millisecond).Should(named)
			Eventually(egg, 50*time.Millisecond).Should(named)
		}, kinds)

		It("is no cycle when a batch reads one of its own keys that needs no other", func() {
			var c *cache
			c = cacheOn(s, "tree", nil, func(cfg *WalletConfig) {
				cfg.LoadMany = func(ctx context.Context, keys []string) (rows map[string]int, err error) {
					rows = map[string]int{"root": 1}
					if len(keys) > 1 {
						rows["leaf"], err = c.Get(ctx, "root")
					}
					return rows, err
				}
			})
			Expect(c.GetMany(bounded(), []string{"root", "leaf"})).To(Equal(map[string]int{"root": 1, "leaf": 1}))
		})

		DescribeTable("gets the inner load's error, and not its Fallback", func(add adder) {
			w.DB.Set("ann", 100)
			wallets := w.Wallets(s, func(cfg *WalletConfig) {
				cfg.Fallback = func(context.Context, string, error) (int, error) { return -1, nil }
			})
			views := add(s, "view", wallets.Get)
			w.DB.Fail(errDatabase)
			Expect(wallets.Get(ctx, "ann")).To(Equal(-1))
			Expect(views.Get(ctx, "ann")).Error().To(MatchError(errDatabase))
			w.DB.Fail(nil)
			Expect(views.Get(ctx, "ann")).To(Equal(100))
		}, kinds)

		DescribeTable("keeps nothing past the time that a replica may have been behind", VirtualOnly, func(id string) {
			w.DB.Set("ann", 100)
			wallets := w.Wallets(s, func(cfg *WalletConfig) { cfg.ReplicaLag = 30 * time.Second })
			views := cacheOn(s, "view", sumOf(wallets))
			Expect(wallets.Delete(ctx, id)).To(Succeed())
			Expect(views.Get(ctx, id)).NotTo(Equal(50))
			w.DB.Set(id, 50) // the replica catches up
			time.Sleep(31 * time.Second)
			Expect(views.Get(ctx, id)).To(Equal(50))
		}, Entry("on a change", "ann"), Entry("on a new row", "bob"))

		It("leaves its context an ordinary one once it has returned", func() {
			w.DB.Set("ann", 100)
			wallets := w.Wallets(s)
			var kept context.Context
			Expect(cacheOn(s, "view", func(ctx context.Context, id string) (int, error) {
				kept = context.WithoutCancel(ctx)
				return wallets.Get(ctx, id)
			}).Get(ctx, "ann")).To(Equal(100))
			Expect(wallets.Lookup(kept, "ann")).To(BeGoldFrom(tier.SourceL1, 100))
		})
	})
})
