package loading_test

import (
	"context"
	"errors"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// rawBytes is a codec that returns the value's own memory.
type rawBytes struct{}

func (rawBytes) Name() string                  { return "raw" }
func (rawBytes) Marshal(v any) ([]byte, error) { return *v.(*[]byte), nil }

func (rawBytes) Unmarshal(data []byte, v any) error {
	*v.(*[]byte) = append([]byte(nil), data...)
	return nil
}

// fillGate is a hook that keeps a key's fill in the process until open is closed.
type fillGate struct {
	key  string
	open chan struct{}
}

func (fillGate) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (fillGate) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (g fillGate) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		args := commands[0].Args()
		hasEntry := slices.ContainsFunc(args, func(arg any) bool { _, is := arg.([]byte); return is })
		if hasEntry && args[3] == g.key {
			_, _ = ctx.Deadline() // as any hook may
			<-g.open
		}
		return next(ctx, commands)
	}
}

var _ = Describe("The caller of a quick load", VirtualOnly, func() {
	const aWhile = 50 * time.Millisecond

	OnTopology(testenv.Standalone, func(w *World) {
		Context("whose fill has not left the process", func() {
			var (
				a    *Instance
				gate fillGate
			)
			BeforeEach(func() {
				w.DB.Set("ann", 100)
				gate = fillGate{w.Key("ann"), make(chan struct{})}
				s := w.Open(func(o *tier.Options) { o.Redis.AddHook(gate) })
				a = &Instance{Cache: w.Wallets(s), Server: s}
			})

			It("stays until it has, so that its next command does not come first", func() {
				a.Link.Hold(testenv.Script("release"))
				read := Async(a.Gold("ann"))
				Consistently(read, aWhile).ShouldNot(Receive())
				close(gate.open)
				Eventually(read, aWhile).Should(Receive(Equal(OK(100))))
			})

			It("takes the value with it at its deadline", func() {
				defer close(gate.open)
				hurried, cancel := context.WithTimeout(ctx, aWhile)
				defer cancel()
				Expect(a.Get(hurried, "ann")).To(Equal(100))
			})
		})
	})

	OnEachTopology(func(w *World) {
		BeforeEach(func() { w.DB.Set("ann", 100) })

		Context("has its answer before Redis has the value, and then", func() {
			var (
				a, b *Instance
				fill *testenv.Trap
			)
			BeforeEach(func() {
				a, b = w.Start(TaggedByID), w.Start(TaggedByID)
				fill = a.Link.Hold(testenv.Script("release"))
				Eventually(Async(a.Gold("ann")), aWhile).Should(Receive(Equal(OK(100))))
				Eventually(fill.Caught()).Should(BeClosed())
			})
			try := func() bool { _, ok := a.TryGet("ann"); return ok }

			DescribeTable("no load is made for", func(read func() (int, error)) {
				next := Async(read)
				Consistently(next, aWhile).ShouldNot(Receive())
				fill.Release()
				Eventually(next, aWhile).Should(Receive(Equal(OK(100))))
				Expect(w.DB.Loads()).To(Equal(1))
			},
				Entry("its next Get", func() (int, error) { return a.Get(ctx, "ann") }),
				Entry("a Get on another instance", func() (int, error) { return b.Get(ctx, "ann") }),
				Entry("a GetMany", func() (int, error) { all, err := a.GetMany(ctx, []string{"ann"}); return all["ann"], err }),
				Entry("a GetOrLoad", func() (int, error) {
					return a.GetOrLoad(ctx, "ann", func(ctx context.Context) (int, error) { return w.DB.Load(ctx, "ann") })
				}),
				Entry("a read inside a write", func() (gold int, err error) {
					err = a.Update(ctx, "bob", func(ctx context.Context) (err error) { gold, err = a.Get(ctx, "ann"); return err })
					return gold, err
				}),
			)

			It("its next read is an L1 hit", func() {
				time.AfterFunc(aWhile, fill.Release)
				Expect(a.AnsweredBy("ann")).To(Equal(tier.SourceL1))
			})

			It("its next read still returns by its deadline", func() {
				hurried, cancel := context.WithTimeout(ctx, aWhile)
				defer cancel()
				Eventually(Async(func() (int, error) { return a.Get(hurried, "ann") }), 2*aWhile).
					Should(Receive(HaveField("Err", MatchError(context.DeadlineExceeded))))
			})

			It("TryGet has the value at once", func() {
				gold, ok := a.TryGet("ann")
				Expect([]any{gold, ok}).To(Equal([]any{100, true}))
			})

			DescribeTable("an invalidation here wins", func(invalidate func() error) {
				w.DB.Set("ann", 50)
				Expect(invalidate()).To(Succeed())
				Expect(try()).To(BeFalse())
				fill.Release()
				Expect(a.Get(ctx, "ann")).To(Equal(50))
				Expect(b.Get(ctx, "ann")).To(Equal(50))
			},
				Entry("by Delete", func() error { return a.Delete(ctx, "ann") }),
				Entry("by Clear", func() error { return a.Clear(ctx) }),
				Entry("by DeleteTags", func() error { return a.Client.DeleteTags(ctx, "ann") }),
			)

			It("a Delete elsewhere that it never hears of reaches its next Get", func() {
				w.LoseBroadcasts(a)
				w.DB.Set("ann", 50)
				Expect(b.Delete(ctx, "ann")).To(Succeed())
				next := JoinGet(a.Cache, "ann")
				fill.Release()
				Eventually(next, aWhile).Should(Receive(Equal(OK(50))))
			})

			It("a Redis that never answers the fill costs no load", func() {
				Expect(a.Lookup(ctx, "ann")).To(BeGoldFrom(tier.SourceL1, 100))
				Expect(w.DB.Loads()).To(Equal(1))
			})

			It("Close waits for the fill", func() {
				time.AfterFunc(aWhile, fill.Release)
				Expect(a.Client.Close(ctx)).To(Succeed())
				Expect(w.Leased("ann")).To(BeFalse())
				Expect(b.AnsweredBy("ann")).To(Equal(tier.SourceL2))
			})
		})

		It("keeps in L1 what it then Sets", func() {
			a := w.Start()
			filled, set := a.Link.HoldReply(testenv.Script("release")), a.Link.HoldReply(testenv.Script("invalidate"))
			Expect(a.Get(ctx, "bob")).Error().To(MatchError(tier.ErrNotFound))
			time.AfterFunc(aWhile, filled.Release)
			time.AfterFunc(2*aWhile, set.Release)
			Expect(a.Set(ctx, "bob", 5)).To(Succeed())
			Expect(a.Lookup(ctx, "bob")).To(BeGoldFrom(tier.SourceL1, 5))
		})

		It("may use the memory of GetOrLoad's value again", func() {
			raw := func(cfg *tier.Config[string, []byte]) { cfg.Codec = rawBytes{} }
			a, b := CacheOf(w.Open(), func(string) []byte { return nil }, raw), CacheOf(w.Open(), func(string) []byte { return nil }, raw)
			for _, key := range IDsLike("motto", 20) {
				buffer := []byte("first")
				Must(a.GetOrLoad(ctx, key, func(context.Context) ([]byte, error) { return buffer, nil }))
				copy(buffer, "later")
				Expect(b.Get(ctx, key)).To(BeEquivalentTo("first"))
			}
		})

		get := func(a *Instance) error { _, err := a.Get(ctx, "ann"); return err }
		DescribeTable("waits for Redis all the same", func(setting func(*WalletConfig), read func(*Instance) error) {
			a := w.Start(setting)
			fill := a.Link.Hold(testenv.Script("release"))
			answer := Async(func() (any, error) { return nil, read(a) })
			Eventually(fill.Caught()).Should(BeClosed())
			Consistently(answer, aWhile).ShouldNot(Receive())
			fill.Release()
			Eventually(answer, aWhile).Should(Receive())
		},
			Entry("if the load was slow after all", func(cfg *WalletConfig) {
				cfg.Load = func(context.Context, string) (int, error) { time.Sleep(aWhile); return 100, nil }
			}, get),
			Entry("if the load has failed", func(cfg *WalletConfig) {
				cfg.Load = func(context.Context, string) (int, error) { return 0, errors.New("deadlock") }
			}, get),
			Entry("with Strong", func(cfg *WalletConfig) { cfg.Strong = true }, get),
			Entry("with NoLoader, since no other instance would wait", func(cfg *WalletConfig) { cfg.Load, cfg.NoLoader = nil, true }, func(a *Instance) error {
				_, err := a.GetOrLoad(ctx, "ann", func(context.Context) (int, error) { return 100, nil })
				return err
			}),
			Entry("for a pin", func(*WalletConfig) {}, func(a *Instance) error { _, err := a.Pin(ctx, "ann"); return err }),
		)
	})
})
