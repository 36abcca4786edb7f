package writing_test

import (
	"context"
	"errors"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/world"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("An Update that ends badly", func() {
	// untilCancelled returns once a write is running that rolls back when its context ends.
	untilCancelled := func(i *Instance) <-chan error {
		GinkgoHelper()
		writing := make(chan struct{})
		spec, cancel := context.WithCancel(ctx)
		DeferCleanup(cancel)
		done := BeginWrite(func() error {
			return i.Update(spec, "ann", func(ctx context.Context) error {
				close(writing)
				<-ctx.Done()
				return ctx.Err()
			})
		})
		Eventually(writing).Should(BeClosed())
		return done
	}
	// timingOut is a write whose driver stops waiting, with COMMIT on its way.
	timingOut := func(context.Context) error { return context.DeadlineExceeded }

	OnEachMode(func(w *World) {
		var a, b *Instance
		BeforeEach(func() {
			w.DB.Set("ann", 100)
			a = w.Start()
			b = w.Neighbour(a)
		})

		DescribeTable("keeps write's error from saying what became of the Update, if it holds", func(sentinel error) {
			err := a.Update(ctx, "ann", func(context.Context) error { return errors.Join(ErrRolledBack, sentinel) })
			Expect(err).To(MatchError(ErrRolledBack))
			Expect(err).To(MatchError(ContainSubstring(sentinel.Error())))
			Expect(errors.Is(err, sentinel)).To(BeFalse())
		},
			Entry("ErrDeferred, which would mean that write succeeded", tier.ErrDeferred),
			Entry("ErrUnavailable, which would mean that it never ran", tier.ErrUnavailable),
			Entry("ErrClosed, which would mean the same", tier.ErrClosed),
		)

		It("has its write cancelled when Close gives up, and the next one's never run", func() {
			running, queued := untilCancelled(a), a.BeginUpdate("ann")
			Consistently(queued.Writing).ShouldNot(BeClosed())
			hurried, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			defer cancel()
			Expect(a.Client.Close(hurried)).To(MatchError(context.DeadlineExceeded))
			Eventually(running).Should(Receive(MatchError(context.Canceled)))
			Eventually(queued.Done).Should(Receive(MatchError(tier.ErrClosed)))
			Expect(queued.Writing).NotTo(BeClosed())
		})

		It("serves a commit that lands late within seconds, and then caches it", func() {
			Expect(a.Update(ctx, "ann", timingOut)).To(MatchError(context.DeadlineExceeded))
			a.HoldsInL1("ann", 100)
			b.HoldsInL1("ann", 100)
			w.DB.Set("ann", 50)
			a.HoldsInL1("ann", 50)
			b.HoldsInL1("ann", 50)
			Consistently(b.AnsweredBy, Patience, time.Second).WithArguments("ann").Should(Equal(tier.SourceL1))
		})
	})

	OnEachTopology(func(w *World) {
		var a, b *Instance
		BeforeEach(func() {
			w.DB.Set("ann", 100)
			a, b = w.StartForOutage(), w.Start()
		})

		It("has its write cancelled when Redis loses the lock", AlsoReal, func() {
			running := untilCancelled(a)
			Must(w.Redis.Client.Del(ctx, w.Key("ann")).Result())
			Eventually(running).Should(Receive(MatchError(context.Canceled)))
		})

		It("does not pass a committed write off as cancelled", func() {
			request, cancel := context.WithCancel(ctx)
			defer cancel()
			err := a.Update(request, "ann", func(context.Context) error {
				a.Link.Stall(testenv.Commands)
				cancel()
				return nil
			})
			Expect(err).To(Succeed())
			a.Link.Heal()
		})

		It("has a late commit served though its instance has gone, and another Update has come between", AlsoReal, func() {
			Expect(a.Update(ctx, "ann", timingOut)).To(MatchError(context.DeadlineExceeded))
			Expect(a.Client.Close(ctx)).To(Succeed())
			b.BeginUpdate("ann").Succeed()
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			w.DB.Set("ann", 50)
			Eventually(b.Gold("ann")).Should(Equal(50))
		})

		It("has a late commit served though Redis heard of the failure late", func() {
			Expect(a.Update(ctx, "ann", func(ctx context.Context) error {
				a.LoseRedis()
				return timingOut(ctx)
			})).To(MatchError(context.DeadlineExceeded))
			a.RegainRedis()
			Expect(b.Get(ctx, "ann")).To(Equal(100))
			w.DB.Set("ann", 50)
			Eventually(b.Gold("ann")).Should(Equal(50))
		})
	})
})
