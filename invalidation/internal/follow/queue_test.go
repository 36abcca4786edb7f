package follow

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/internal/change"
	"github.com/tiercache/tiercache/invalidation/internal/column"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
)

var suite *testing.T

func TestFollow(t *testing.T) {
	suite = t
	RunSuite(t, "follow")
}

// These stand for a number of rows.
const (
	unreadable = -1
	part       = -2 // batchKeys of them, after which the transaction goes on
)

// script is a log in which transaction n changes the rows from n on, and ends at position n.
type script struct {
	source, built *feedtest.Recorder[int]
	term          *Term[int]
	queue         *Queue[int, int]
	commits       chan [2]int // n, and the number of rows
	visibility    sync.Map
	read, parts   int          // the last position; the events since
	end, marks    atomic.Int64 // where the log ends; the calls of Mark
}

func (s *script) Next(ctx context.Context) ([2]int, error) {
	select {
	case commit := <-s.commits:
		return commit, nil
	case <-ctx.Done():
		return [2]int{}, ctx.Err()
	}
}

func (s *script) Read(_ context.Context, commit [2]int) error {
	n, rows := commit[0], commit[1]
	if s.parts == 0 {
		s.queue.Begin(n, time.Now())
	}
	first := n + s.parts*batchKeys
	switch rows {
	case unreadable:
		s.queue.Batch().DoubtTables(change.Unread)
	case part:
		rows = batchKeys
	}
	for i := range rows {
		s.queue.Row(change.Table{Name: "players"}, func(string) (column.Value, error) { return column.Value{Text: strconv.Itoa(first + i)}, nil })
	}
	if s.parts++; commit[1] != part {
		s.queue.Reached(n)
		s.read, s.parts = n, 0
	}
	return nil
}

func (s *script) Look(context.Context) (func(int) Visibility, error) {
	return func(n int) Visibility {
		v, _ := s.visibility.Load(n)
		return v.(Visibility)
	}, nil
}

func (s *script) Mark(context.Context) (Mark, error) {
	end := s.end.Load()
	s.marks.Add(1)
	return Mark{Passed: func() bool { return int64(s.read) >= end }}, nil
}

func (s *script) commit(n, rows int, v Visibility) {
	s.visibility.Store(n, v)
	s.end.Store(max(s.end.Load(), int64(n)))
	s.commits <- [2]int{n, rows}
}

// after lets time pass, and returns the position.
func (s *script) after(d time.Duration) int {
	time.Sleep(d)
	synctest.Wait()
	return *s.term.applied.Load()
}

func pumping(spec func(*script)) func() { return pumpingInto(feedtest.NewRecorder[int], spec) }

func pumpingInto(newSource func(string) *feedtest.Recorder[int], spec func(*script)) func() {
	return func() {
		synctest.Test(suite, func(t *testing.T) {
			defer GinkgoRecover()
			s := &script{source: newSource("source"), built: feedtest.NewRecorder[int]("built"), commits: make(chan [2]int)}
			rules := Must(change.NewRules([]change.Rule{
				change.TableRule[int](s.source, "players", []string{"id"}), change.TableRule[int](s.built, "players", []string{"id"}),
			}))
			logger := slog.New(slog.DiscardHandler)
			s.term = &Term[int]{follower: newFollower[int](Config{Rules: rules, Kind: "script", Logger: logger, Alone: true}, nil)}
			s.term.applied.Store(new(int))
			s.queue = NewQueue[int](s.term)
			s.queue.RepeatAfter = 10 * time.Second
			go func() { _ = Pump(t.Context(), s, s.queue) }()
			spec(s)
		})
	}
}

var _ = Describe("The queue", func() {
	It("lets a transaction overtake a bulk before it, and moves the position only after both", pumping(func(s *script) {
		for range 4 {
			s.commit(1, part, Visible)
		}
		Expect(s.after(time.Second)).To(BeZero())
		Expect(s.source.Keys()).To(BeEmpty())
		s.commit(1, 0, Hidden) // until both have been read
		s.commit(99_999, 1, Hidden)
		s.after(time.Second)
		s.visibility.Store(1, Visible)
		s.visibility.Store(99_999, Visible)
		Expect(s.after(time.Second)).To(Equal(99_999))
		Expect(s.source.Keys()).To(HaveLen(4*batchKeys + 1))
		Expect(slices.Index(s.source.Keys(), 99_999)).To(BeNumerically("<=", batchKeys))
	}))

	It("goes on reading a bulk that is larger than it may hold", pumping(func(s *script) {
		for range maxHeld / batchKeys {
			s.commit(1, part, Visible)
		}
		s.commit(1, 0, Visible)
		Expect(s.after(time.Second)).To(Equal(1))
		Expect(s.built.Keys()).To(HaveLen(maxHeld))
	}))

	It("holds a hidden transaction and the position, but not the transactions around it", pumping(func(s *script) {
		s.commit(1, 1, Visible)
		s.commit(2, 1, Hidden)
		s.commit(3, 1, Visible)
		Expect(s.after(time.Minute)).To(Equal(1))
		Expect(s.source.Keys()).To(ConsistOf(1, 3))
		Expect(s.term.Rules.Stats()[0].Lag).To(Equal(time.Minute))
		s.visibility.Store(2, Visible)
		Expect(s.after(lastLook)).To(Equal(3))
		Expect(s.source.Keys()).To(ConsistOf(1, 2, 3))
	}))

	It("invalidates twice where the server cannot tell, and only then moves the position", pumping(func(s *script) {
		s.commit(1, 1, Unknown)
		s.commit(2, 1, Unknown)
		Expect(s.after(9 * time.Second)).To(BeZero())
		Expect(s.source.Keys()).To(ConsistOf(1, 2))
		Expect(s.after(2 * time.Second)).To(Equal(2))
		Expect(s.source.Keys()).To(ConsistOf(1, 2, 1, 2))
		Expect(s.term.Rules.Stats()[0].Rows).To(BeEquivalentTo(2))
	}))

	It("makes the second invalidation as soon as the server can tell", pumping(func(s *script) {
		s.commit(1, 1, Unknown)
		Expect(s.after(time.Second)).To(BeZero())
		s.visibility.Store(1, Visible)
		Expect(s.after(lastLook)).To(Equal(1))
		Expect(s.source.Keys()).To(ConsistOf(1, 1))
	}))

	It("stops reading when too much waits", pumping(func(s *script) {
		s.commit(10, maxHeld/2, Hidden)
		s.after(time.Second)
		s.commit(1, 1, Visible)
		s.after(time.Second)
		Expect(s.source.Keys()).To(BeEmpty())
		s.visibility.Store(10, Visible)
		Expect(s.after(time.Second)).To(Equal(1))
		Expect(s.source.Keys()).To(HaveLen(maxHeld/2 + 1))
	}))

	It("reads on when too much waits to be repeated, and clears in its place", pumping(func(s *script) {
		s.commit(10, maxHeld/4, Unknown)
		s.after(time.Second)
		s.commit(maxHeld, maxHeld/4, Unknown)
		s.after(time.Second)
		s.source.Reset()
		s.commit(1, 1, Visible)
		Expect(s.after(8500 * time.Millisecond)).To(BeZero())
		Expect(s.source.Keys()).To(ConsistOf(1))
		Expect(s.source.Clears()).To(BeZero(), "the second transaction may still be hidden")
		Expect(s.after(time.Second)).To(Equal(1))
		Expect(s.source.Keys()).To(ConsistOf(1))
		Expect(s.source.Clears()).To(Equal(1))
	}))

	It("neither puts that clear off for later repeats, nor moves the position before it", pumping(func(s *script) {
		s.commit(1, 1, Unknown)
		s.commit(2, 1, Hidden)
		s.commit(10, maxHeld/2, Unknown)
		s.after(time.Second)
		s.visibility.Store(2, Visible)
		s.commit(maxHeld, maxHeld/2, Unknown)
		Expect(s.after(8500 * time.Millisecond)).To(BeZero())
		Expect(s.after(time.Second)).To(Equal(10))
		Expect(s.source.Clears()).To(Equal(1))
		Expect(s.after(time.Second)).To(Equal(maxHeld))
		Expect(s.source.Clears()).To(Equal(2))
	}))

	It("repeats a NoLoader cache's keys while the cache beside it is cleared in their place", pumpingInto(feedtest.NewNoLoader[int], func(s *script) {
		s.commit(10, maxHeld/2, Unknown)
		s.after(time.Second)
		s.commit(maxHeld, maxHeld/2, Unknown)
		s.after(time.Second)
		s.source.Reset()
		Expect(s.after(10 * time.Second)).To(Equal(maxHeld))
		Expect(s.built.Clears()).To(Equal(1))
		Expect(s.source.Clears()).To(BeZero())
		Expect(s.source.Keys()).To(HaveLen(maxHeld))
	}))

	It("stops reading while too many of a NoLoader cache's keys wait to be repeated", pumpingInto(feedtest.NewNoLoader[int], func(s *script) {
		s.commit(10, maxHeld, Unknown)
		s.after(time.Second)
		s.source.Reset()
		s.commit(1, 1, Visible)
		s.after(8 * time.Second)
		Expect(s.source.Deletes()).To(BeZero())
		Expect(s.after(2 * time.Second)).To(Equal(1))
		Expect(s.source.Keys()).To(HaveLen(maxHeld + 1))
	}))

	It("does not count as following while the log, which has heartbeats, is silent", pumping(func(s *script) {
		s.commit(1, 0, Visible)
		s.after(9 * time.Second)
		Expect(s.term.Rules.Stats()[0].Following).To(BeTrue())
		s.after(2 * time.Second)
		Expect(s.term.Rules.Stats()[0].Following).To(BeFalse())
	}))

	It("repeats the later rules once an earlier one has stopped failing", pumping(func(s *script) {
		s.source.Fail(errors.New("away"))
		s.commit(1, 1, Visible)
		Expect(s.after(100 * time.Millisecond)).To(BeZero())
		s.source.Fail(nil)
		s.built.Reset()
		Expect(s.after(time.Second)).To(Equal(1))
		Expect(s.built.Keys()).To(ConsistOf(1))
	}))
})

var _ = It("A binlog follower knows the Redis key of the release that recorded no rules", func() {
	rules := Must(change.NewRules([]change.Rule{change.TableRule[int](feedtest.NewRecorder[int]("players"), "game.players", []string{"id"})}))
	cfg := &Config{Rules: rules, Kind: "binlog", Origin: "db:3306"}
	Expect(cfg.Complete()).To(Succeed())
	Expect(cfg.UnrecordedKey()).To(Equal("tier:#binlog:a68347ced8b5671b"))
})
