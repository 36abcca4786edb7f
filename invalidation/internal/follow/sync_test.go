package follow

import (
	"context"
	"errors"
	"testing/synctest"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/traits"
	"github.com/tiercache/tiercache/invalidation/internal/change"
)

// asking runs the script's asker until stop.
func (s *script) asking() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	go s.term.asker.run(ctx)
	return cancel
}

// sync calls Sync, and returns once that has got as far as it can.
func (s *script) sync() <-chan error {
	done := make(chan error, 1)
	go func() { done <- s.term.asker.Sync(context.Background()) }()
	synctest.Wait()
	return done
}

var _ = Describe("Sync", func() {
	It("returns as soon as the log has been read to its end, without the wait that gathers changes", pumping(func(s *script) {
		defer s.asking()()
		s.end.Store(1)
		done := s.sync()
		s.after(time.Second)
		Expect(done).NotTo(Receive())
		s.commit(1, 1, Visible)
		synctest.Wait()
		Expect(done).To(Receive(Succeed()))
		Expect(s.built.Keys()).To(ConsistOf(1))
	}))

	It("waits for a hidden commit before the end", pumping(func(s *script) {
		defer s.asking()()
		s.commit(1, 1, Hidden)
		s.commit(2, 1, Visible)
		done := s.sync()
		s.after(time.Second)
		Expect(done).NotTo(Receive())
		s.visibility.Store(1, Visible)
		s.after(lastLook)
		Expect(done).To(Receive(Succeed()))
	}))

	It("shares a mark among those who came before it was set, and with nobody later", pumping(func(s *script) {
		defer s.asking()()
		s.end.Store(1)
		first := s.sync()
		s.end.Store(2)
		var later []<-chan error
		for range 100 {
			later = append(later, s.sync())
		}
		s.commit(1, 1, Visible)
		synctest.Wait()
		Expect(first).To(Receive(Succeed()))
		Expect(later).To(HaveEach(Not(Receive())))
		s.commit(2, 1, Visible)
		synctest.Wait()
		Expect(later).To(HaveEach(Receive(Succeed())))
		Expect(s.marks.Load()).To(BeEquivalentTo(2))
	}))

	It("is not answered while invalidations fail", pumping(func(s *script) {
		defer s.asking()()
		s.source.Fail(errors.New("away"))
		s.commit(1, 1, Visible)
		done := s.sync()
		s.after(400 * time.Millisecond)
		Expect(done).NotTo(Receive())
		s.source.Fail(nil)
		s.after(400 * time.Millisecond)
		Expect(done).To(Receive(Succeed()))
	}))

	It("waits, as the position does, for a clear that has been put off", pumping(func(s *script) {
		defer s.asking()()
		s.commit(1, unreadable, Visible)
		Expect(s.after(linger)).To(Equal(1))
		s.commit(2, unreadable, Visible)
		s.commit(3, 1, Visible)
		done := s.sync()
		Expect(s.after(time.Second)).To(Equal(1))
		Expect(s.source.Keys()).To(ConsistOf(3))
		Expect(done).NotTo(Receive())
		Expect(s.after(change.ClearEvery)).To(Equal(3))
		Expect(s.source.Clears()).To(Equal(2))
		Expect(done).To(Receive(Succeed()))
	}))
})

// upToDate is a Follow that has nothing left to read.
type upToDate struct{ name string }

func (upToDate) Sync(context.Context) error { return nil }

var _ = Describe("With several calls of Follow, Sync", func() {
	It("defers while one database has none any more", pumping(func(s *script) {
		rules := s.term.Rules
		serve := func(origin, name string) func(error) { return rules.Monitor("script", origin).Serve(upToDate{name}) }
		serve("game", "first")
		end, endTwin := serve("shop", "second"), serve("shop", "twin")
		endTwin(nil)
		Expect(rules.Sync(context.Background())).To(Succeed())
		end(nil)
		Expect(rules.Sync(context.Background())).To(And(MatchError(traits.ErrDeferred), MatchError(ContainSubstring("shop"))))
		serve("shop", "next")
		Expect(rules.Sync(context.Background())).To(Succeed())
	}))
})
