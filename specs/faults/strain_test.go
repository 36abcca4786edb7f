package faults_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	. "github.com/tiercache/tiercache/testkit/world"
	"github.com/tiercache/tiercache/tier"
)

const usualTimeout = 100 * time.Millisecond

func withUsualTimeout(o *tier.Options) { o.RedisTimeout = usualTimeout }

// inRedis signs players up, and has an instance load them.
func inRedis(w *World, n int) (ids []string) {
	GinkgoHelper()
	ids = w.SignUp("player", n, 100)
	Expect(w.StartDirect(w.InBatches).GetMany(ctx, ids)).To(HaveLen(n))
	w.AwaitFills(ids...)
	return ids
}

// noLoads runs a spec's body, and expects it to leave the database alone.
func noLoads(w *World, body func()) {
	GinkgoHelper()
	before := w.DB.Loads()
	body()
	Expect(w.DB.Loads() - before).To(BeZero())
}

var _ = Describe("A busy instance", VirtualOnly, func() {
	OnEachTopology(func(w *World) {
		It("loads nothing while it is starved of CPU, and says that it is", func() {
			ids, a := inRedis(w, 10), w.StartWithTimeout(usualTimeout)
			a.Link.Starve(2 * usualTimeout)
			noLoads(w, func() {
				for _, id := range ids {
					Expect(a.Lookup(ctx, id)).To(BeGoldFrom(tier.SourceL2, 100))
				}
				Expect(a.Set(ctx, "nobody", 1)).To(Succeed())
			})
			Expect(a.Client.Stats()).To(And(HaveField("RedisUp", true), HaveField("Starved", BeNumerically(">=", len(ids)))))
			Expect(a.TimesLogged("starved of CPU")).To(Equal(1))
			Expect(a.TimesLogged("unavailable")).To(BeZero())
		})

		It("notices all the same when Redis hangs", func() {
			ids, a := inRedis(w, 1), w.StartWithTimeout(usualTimeout)
			a.Link.Starve(20 * time.Millisecond)
			a.Link.Stall(testenv.All)
			began := time.Now()
			Expect(a.Lookup(ctx, ids[0])).To(BeGoldFrom(tier.SourceLoader, 100))
			Expect(time.Since(began)).To(BeNumerically("<", 4*time.Second))
		})

		It("asks again after one slow reply, though it has no copy", func() {
			ids, a := inRedis(w, 1), w.StartWithTimeout(usualTimeout)
			a.Link.HoldReply(testenv.Named("GET", "MGET"))
			noLoads(w, func() { Expect(a.Get(ctx, ids[0])).To(Equal(100)) })
		})

		It("keeps a lease whose grant was slow to come, so that the fleet has its value", func() {
			w.DB.Set("ann", 100)
			a, began := w.StartWithTimeout(usualTimeout), time.Now()
			a.Link.HoldReply(testenv.Script("acquire"))
			Expect(a.Get(ctx, "ann")).To(Equal(100))
			Expect(time.Since(began)).To(BeNumerically("<", 2*usualTimeout))
			noLoads(w, func() { Expect(w.Start().Get(ctx, "ann")).To(Equal(100)) })
		})

		DescribeTable("reads a batch from Redis that takes its link longer than RedisTimeout", Large, func(bytesPerSecond, n, size int) {
			var loads atomic.Int64
			bags := func(s *Server) *tier.Cache[string, string] {
				return CacheOf(s, func(string) string {
					loads.Add(1)
					return strings.Repeat("x", size)
				})
			}
			ids, writer, reader := PlayerIDs(n), w.Open(withUsualTimeout), w.Open(withUsualTimeout)
			for _, s := range []*Server{writer, reader} {
				s.Link.Narrow(bytesPerSecond)
				Expect(bags(s).GetMany(ctx, ids)).To(HaveLen(n))
				Expect(s.TimesLogged("unavailable")).To(BeZero())
			}
			Expect(loads.Load()).To(BeEquivalentTo(n))
		},
			Entry("of middle-sized values", 30<<20, 60, 100_000),
			Entry("of small ones, on a slow link", 9<<20, 300, 5_000),
		)

		It("keeps a lock through a burst of other writes, and answers reads meanwhile", Large, func() {
			ids, a, b := inRedis(w, 1), w.StartWithTimeout(time.Second), w.Start()
			a.Link.Delay(testenv.All, 300*time.Millisecond)
			var inside, overlapped atomic.Bool
			var rival <-chan Outcome[bool]
			Expect(a.Update(ctx, "ann", func(context.Context) error {
				inside.Store(true)
				defer inside.Store(false)
				rival = Async(func() (bool, error) {
					return true, b.Update(ctx, "ann", func(context.Context) error { overlapped.Store(inside.Load()); return nil })
				})
				var burst sync.WaitGroup
				for some := range slices.Chunk(PlayerIDs(6000), 500) {
					burst.Go(func() { _ = a.Delete(ctx, some...) })
				}
				time.Sleep(time.Millisecond)
				began := time.Now()
				Expect(a.Lookup(ctx, ids[0])).To(BeGoldFrom(tier.SourceL2, 100))
				Expect(time.Since(began)).To(BeNumerically("<", 2*time.Second), "the burst takes 3.6 s")
				burst.Wait()
				return nil
			})).To(Succeed())
			Eventually(rival).Should(Receive(Equal(OK(true))))
			Expect(overlapped.Load()).To(BeFalse())
		})

		It("serves pins and sources that L1 has no room for through a short outage", func() {
			ids := inRedis(w, 50)
			a := w.StartForOutage(Lasting(time.Second, time.Hour, 2*time.Hour), func(c *WalletConfig) { c.L1Entries = 5 })
			for _, id := range ids[:25] {
				DeferCleanup(Must(a.Pin(ctx, id)).Close)
			}
			total := Must(tier.Derive(a.Client, tier.Config[string, int]{Name: "total", Load: func(ctx context.Context, _ string) (int, error) {
				wallets, err := a.GetMany(ctx, ids[25:])
				return len(wallets), err
			}}))
			Expect(total.Get(ctx, "")).To(Equal(25))
			noLoads(w, func() {
				a.LoseRedis()
				time.Sleep(2 * time.Second)
				Expect(total.Get(ctx, "")).To(Equal(25))
				a.RegainRedis()
			})

			By("but not one that has been written")
			a.LoseRedis()
			w.PayAll([]string{ids[0], ids[49]}, 50)
			Expect(a.Delete(ctx, ids[0], ids[49])).To(MatchError(tier.ErrDeferred))
			Expect(a.GetMany(ctx, []string{ids[0], ids[49]})).To(HaveEach(50))
		})

		It("does not take a pinned key that Redis lacks for a missing row in an outage", func() {
			a := w.StartForOutage(func(c *WalletConfig) { c.Load, c.NoLoader = nil, true })
			Expect(a.Set(ctx, "ann", 1)).To(Succeed())
			DeferCleanup(Must(a.Pin(ctx, "ann")).Close)
			Expect(a.Delete(ctx, "ann")).To(Succeed())
			time.Sleep(100 * time.Millisecond) // the pin looks, and finds nothing
			a.LoseRedis()
			Expect(a.GetOrLoad(ctx, "ann", func(context.Context) (int, error) { return 100, nil })).To(Equal(100))
		})

		It("sends few more invalidations for a wide Update that has to wait than for one that does not", Large, func() {
			ids, a, b := IDsLike("player", 400), w.Start(), w.Start()
			slices.Sort(ids)
			for i := 0; i < len(ids); i += 20 {
				Async(func() (bool, error) {
					return true, b.Update(ctx, ids[i], func(context.Context) error {
						time.Sleep(time.Duration(20+i) * 5 * time.Millisecond)
						return nil
					})
				})
			}
			time.Sleep(10 * time.Millisecond)
			Expect(a.Client.Update(ctx, func(context.Context) error { return nil }, a.Keys(ids...))).To(Succeed())
			time.Sleep(10 * time.Millisecond)
			Expect(b.Stats().InvalidationsHeard).To(BeNumerically("<", 3*len(ids)))
		})

		It("leaves a stale key to an instance that can reach its database", func() {
			var gold atomic.Int64
			lifetimes := Lasting(500*time.Millisecond, 500*time.Millisecond, time.Hour)
			healthy := w.Start(lifetimes, func(c *WalletConfig) {
				c.Load = func(context.Context, string) (int, error) { return int(gold.Load()), nil }
			})
			broken := w.Start(lifetimes)
			w.DB.Fail(errors.New("no route to the database"))
			Expect(healthy.Get(ctx, "ann")).To(BeZero())
			gold.Store(50)
			time.Sleep(600 * time.Millisecond)
			Expect(broken.Get(ctx, "ann")).To(BeZero())
			time.Sleep(300 * time.Millisecond)
			Eventually(func() (int, error) {
				Must(broken.Get(ctx, "ann"))
				return healthy.Get(ctx, "ann")
			}, time.Second).Should(Equal(50))
		})

		It("says that Redis is full, and still shares loads and keeps a strong key", func() {
			w.DB.Set("ann", 100)
			a := w.Start(func(c *WalletConfig) { c.Strong = true })
			time.Sleep(3 * time.Second)
			w.Redis.Memory.SetFull(w.Redis.Memory.MasterOf(w.Key("ann")), true)
			load, read := w.HoldGet(a)
			Expect(w.Leased("ann")).To(BeTrue())
			load.Release()
			Eventually(read).Should(Receive(Equal(OK(100))))
			noLoads(w, func() { Expect(a.Get(ctx, "ann")).To(Equal(100)) })
			Expect(a.Client.Stats()).To(And(HaveField("RedisUp", true), HaveField("RedisFull", BeEquivalentTo(1))))
			Eventually(func() int { return a.TimesLogged("Redis is full") }).Should(Equal(1))
		})
	})

	OnTopology(testenv.Cluster, func(w *World) {
		It("notices a master that hangs while the others send much", func() {
			a, memory := w.StartWithTimeout(usualTimeout), w.Redis.Memory
			bags := CacheOf(a.Server, func(string) string { return strings.Repeat("x", 40_000) })
			hung := (memory.MasterOf(w.Prefix+":thing:bag") + 1) % len(memory.Addrs())
			for range 20 {
				a.Link.Hold(testenv.To(memory.Addrs()[hung]))
			}
			Eventually(func() []string {
				Expect(bags.Delete(ctx, "bag")).To(Succeed())
				Must(bags.Get(ctx, "bag"))
				return a.Client.Stats().MastersDown
			}, time.Second, 20*time.Millisecond).Should(HaveLen(1))
		})
	})

	OnTopology(testenv.Standalone, func(w *World) {
		It("refuses at once the reads that would wait too long, loads none of them, and recovers", func() {
			const size = 60 << 10 // so that few keys fill a round trip
			var loads atomic.Int64
			bags := func(s *Server) *tier.Cache[string, string] {
				return CacheOf(s, func(id string) string {
					if loads.Add(1); id == "large" {
						return strings.Repeat("x", size)
					}
					return id
				})
			}
			ids, s := PlayerIDs(500), w.Open(withUsualTimeout)
			Expect(bags(w.Open()).GetMany(ctx, append(ids, "large"))).To(HaveLen(len(ids) + 1))
			cache := bags(s)
			s.Link.Delay(testenv.All, 40*time.Millisecond)
			for i := range 20 { // it learns how long a round trip takes
				Must(cache.GetMany(ctx, ids[2*i:2*i+2]))
			}
			Must(cache.Get(ctx, "large"))

			queued := Async(func() (map[string]string, error) { return cache.GetMany(ctx, ids[40:499]) })
			time.Sleep(time.Millisecond)
			began := time.Now()
			Expect(cache.Get(ctx, ids[499])).Error().To(MatchError(tier.ErrOverloaded))
			Expect(time.Since(began)).To(BeZero())
			Eventually(queued).Should(Receive(HaveField("Value", HaveLen(459))))
			Expect(cache.Get(ctx, ids[499])).To(Equal(ids[499]))
			Expect(loads.Load()).To(BeEquivalentTo(len(ids) + 1))
			Expect(s.Client.Stats().QueueRefused).To(BeEquivalentTo(1))
			Eventually(func() int { return s.TimesLogged("queue for Redis is full") }).Should(Equal(1))
		})

		It("reloads every watched key once after a Clear, however many wait, and sheds none", func() {
			ids := inRedis(w, 400)
			a := w.StartDirect(func(c *WalletConfig) {
				c.MaxLoads, c.LoadTimeout = 2, time.Second
				c.Load = func(ctx context.Context, id string) (int, error) {
					time.Sleep(10 * time.Millisecond)
					return w.DB.Load(ctx, id)
				}
			})
			var told atomic.Int64
			watching, stop := context.WithCancel(ctx)
			defer stop()
			for _, id := range ids {
				go func() {
					for range a.Watch(watching, id) {
						told.Add(1)
					}
				}()
			}
			Eventually(told.Load).Should(BeEquivalentTo(len(ids)))
			before := w.DB.Loads()
			w.PayAll(ids, 50)
			Expect(a.Clear(ctx)).To(Succeed())
			Eventually(told.Load).Should(BeEquivalentTo(2 * len(ids)))
			Expect(w.DB.Loads() - before).To(Equal(len(ids)))
			Expect(a.Stats().ShedLoads).To(BeZero())
		})

		It("loads no more for an outage once that is over, however many refreshes had queued", func() {
			ids := inRedis(w, 60)
			s := w.Open(WithOutageTimeout, func(o *tier.Options) { o.OutageGrace = -1 })
			wallets := w.Wallets(s, Lasting(time.Second, time.Hour, 2*time.Hour), func(c *WalletConfig) { c.LoadRate = 2 })
			for _, id := range ids {
				DeferCleanup(Must(wallets.Pin(ctx, id)).Close)
			}
			s.LoseRedis()
			time.Sleep(3 * time.Second)
			s.RegainRedis()
			time.Sleep(time.Second) // for the one whose turn had come
			noLoads(w, func() { time.Sleep(5 * time.Second) })
		})

		It("begins with Redis, however long its record of tags takes to read", func() {
			Expect(w.StartDirect().Client.DeleteTags(ctx, IDsLike("guild", 6500)...)).To(Succeed())
			ids, link := inRedis(w, 1), Must(w.Redis.NewLink())
			link.Delay(testenv.All, 200*time.Millisecond)
			s := w.OpenOn(link, func(o *tier.Options) { o.RedisTimeout = 410 * time.Millisecond })
			noLoads(w, func() { Expect(w.Wallets(s).Get(ctx, ids[0])).To(Equal(100)) })
		})
	})
})

var _ = It("A full Redis is given none of a batch", AlsoReal, func() {
	w := OwnWorld(testenv.Standalone)
	ids, a := w.SignUp("player", 20, 100), w.Start(w.InBatches)
	if InVirtualTime() {
		w.Redis.Memory.SetFull(0, true)
	} else {
		Expect(w.Redis.OnMasters("CONFIG", "SET", "maxmemory", "1")).To(Succeed())
	}
	Expect(a.GetMany(ctx, ids)).To(HaveLen(len(ids)))
	Eventually(a.Client.Stats).Should(HaveField("RedisFull", BeEquivalentTo(len(ids))))
	Expect(w.WalletsInRedis(ids...)).To(BeZero())
})

// keyCounter is a hook that counts the commands that name a key.
type keyCounter struct {
	key  string
	seen atomic.Int64
}

func (*keyCounter) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*keyCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h *keyCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			if strings.Contains(fmt.Sprint(cmd.Args()), h.key) {
				h.seen.Add(1)
			}
		}
		return next(ctx, cmds)
	}
}

var _ = Describe("The user's Redis client", func() {
	OnEachTopology(func(w *World) {
		It("shows every command to a hook that is added after Open", AlsoReal, func() {
			w.DB.Set("ann", 100)
			link, hook := Must(w.Redis.NewLink()), &keyCounter{key: w.Key("ann")}
			rdb := link.Client()
			s := w.OpenOn(link, func(o *tier.Options) { o.Redis = rdb })
			s.AwaitHealthy()
			wallets := w.Wallets(s)
			if cluster, ok := rdb.(*redis.ClusterClient); ok {
				Expect(cluster.ForEachShard(ctx, func(_ context.Context, node *redis.Client) error { node.AddHook(hook); return nil })).To(Succeed())
			} else {
				rdb.AddHook(hook)
			}
			sent := link.Record(testenv.Key(w.Key("ann")))
			Expect(wallets.Get(ctx, "ann")).To(Equal(100))
			w.AwaitFills("ann")
			Expect(wallets.Delete(ctx, "ann")).To(Succeed())
			Expect(hook.seen.Load()).To(And(BeEquivalentTo(len(sent.Commands())), BeNumerically(">=", 4)))
		})
	})

	// go-redis holds a mutex through a subscription's login, which would stop virtual time.
	OnTopology(testenv.Standalone, func(w *World) {
		It("may take longer than RedisTimeout to log in", RealOnly, func() {
			ids, link := inRedis(w, 1), Must(w.Redis.NewLink())
			s := w.OpenOn(link, func(o *tier.Options) {
				o.RedisTimeout = OutageTimeout
				o.Redis = link.Client(func(o *redis.UniversalOptions) {
					o.CredentialsProviderContext = func(ctx context.Context) (string, string, error) {
						select {
						case <-time.After(3 * OutageTimeout):
						case <-ctx.Done():
						}
						return "", "", ctx.Err()
					}
				})
			})
			noLoads(w, func() { Expect(w.Wallets(s).Get(ctx, ids[0])).To(Equal(100)) })
			s.AwaitHealthy()
		})
	})
})
