package roster_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/fleet/roster"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
	. "github.com/tiercache/tiercache/testkit/harness"
)

var (
	suite    *testing.T
	errRedis = errors.New("no Redis")
)

func TestRoster(t *testing.T) {
	suite = t
	RunSuite(t, "Roster")
}

func inVirtualTime(body func(ctx context.Context)) {
	synctest.Test(suite, func(t *testing.T) {
		defer GinkgoRecover()
		body(t.Context())
	})
}

// registry answers a renewal as a spec tells it to.
type registry struct {
	takes         time.Duration
	forgot        bool
	err           error
	rejoinErr     error
	calls         []string
	heldMeanwhile bool
}

func (r *registry) Enrol(context.Context) (bool, error) {
	time.Sleep(r.takes)
	r.calls = append(r.calls, "enrol")
	return !r.forgot, r.err
}

func (r *registry) Resign(context.Context) error {
	r.calls = append(r.calls, "resign")
	return nil
}

func (r *registry) membership() (p *roster.Membership) {
	p = roster.NewMembership(r, func(context.Context) error {
		r.calls, r.heldMeanwhile = append(r.calls, "rejoin"), p.Held()
		return r.rejoinErr
	}, func() bool { return true })
	return p
}

var _ = Describe("A Membership", func() {
	const lease = l2.RosterLease

	DescribeTable("that is renewed after half its lease",
		func(next registry, rejoins bool, heldFor time.Duration) {
			inVirtualTime(func(ctx context.Context) {
				r := new(registry)
				p := r.membership()
				p.AddCache()
				p.Renew(ctx)
				Expect(r.calls).To(Equal([]string{"enrol", "rejoin"}))
				time.Sleep(lease / 2)

				*r = next
				p.Renew(ctx)
				Expect(slices.Contains(r.calls, "rejoin")).To(Equal(rejoins))
				Expect(r.heldMeanwhile).To(BeFalse())
				returned := time.Now()
				for p.Held() {
					time.Sleep(time.Millisecond)
				}
				Expect(time.Since(returned)).To(Equal(heldFor))
			})
		},
		Entry("lasts another", registry{}, false, lease),
		Entry("counts from when the renewal was sent", registry{takes: lease / 4}, false, lease*3/4),
		Entry("runs out if the renewal fails", registry{err: errRedis}, false, lease/2),
		Entry("rejoins if Redis had lost it", registry{forgot: true}, true, lease),
		Entry("rejoins if it lapsed before the reply, whatever Redis says", registry{takes: lease * 3 / 4}, true, lease/4),
		Entry("ends at once if it cannot rejoin", registry{forgot: true, rejoinErr: errRedis}, true, time.Duration(0)),
	)

	It("is held only from the first strong cache to the last", func() {
		inVirtualTime(func(ctx context.Context) {
			r := new(registry)
			p := r.membership()
			p.Renew(ctx)
			Expect(r.calls).To(BeEmpty())

			p.AddCache()
			p.AddCache()
			p.Renew(ctx)
			p.RemoveCache(ctx)
			Expect(p.Held()).To(BeTrue())
			p.RemoveCache(ctx)
			Expect(p.Held()).To(BeFalse())
			Expect(r.calls).To(Equal([]string{"enrol", "rejoin", "resign"}))
		})
	})

	It("resigns after a renewal that is on its way, which would else restore it", func() {
		inVirtualTime(func(ctx context.Context) {
			r := &registry{takes: lease / 4}
			p := r.membership()
			p.AddCache()
			go p.Renew(ctx)
			synctest.Wait()
			p.RemoveCache(ctx)
			time.Sleep(lease / 2)
			Expect(r.calls).To(Equal([]string{"enrol", "rejoin", "resign"}))
			Expect(p.Held()).To(BeFalse())
		})
	})
})

var _ = Describe("A write of two messages that awaits members 1 and 2", func() {
	const soon = 200 * time.Millisecond
	// scene is the roster as the writer finds it each time that it asks.
	type scene struct {
		since   time.Duration
		members l2.Roster
		answers map[uint64][]int // which messages each instance acknowledges
		err     error
	}

	DescribeTable("returns",
		func(direct func(*scene), after time.Duration, want error) {
			inVirtualTime(func(ctx context.Context) {
				var acks roster.Acks
				began, asked := time.Now(), 0
				ask := func(_ context.Context, messages [][]byte, required bool) (l2.Roster, error) {
					Expect(required).To(Equal(asked > 0), "a roster that goes missing meanwhile is not an empty one")
					asked++
					s := scene{time.Since(began), l2.Roster{Others: []uint64{1, 2}}, map[uint64][]int{1: {0, 1}, 2: {0, 1}}, nil}
					direct(&s)
					for member, answered := range s.answers {
						for _, n := range answered {
							m, err := invalidation.Decode(string(messages[n]))
							Expect(err).NotTo(HaveOccurred())
							acks.Heard(m.Request, member)
						}
					}
					return s.members, s.err
				}
				err := acks.Await(ctx, ask, []*invalidation.Message{{Kind: invalidation.Keys}, {Kind: invalidation.Keys}}, false)
				Expect(errors.Is(err, want)).To(BeTrue(), "it returned %v", err)
				Expect(time.Since(began)).To(Equal(after))
			})
		},
		Entry("as soon as both have answered", func(*scene) {}, time.Duration(0), nil),
		Entry("when a message that was lost has been sent again", func(s *scene) {
			if s.since < soon {
				s.answers[2] = []int{0}
			}
		}, soon, nil),
		Entry("when a silent member has lapsed", func(s *scene) {
			if delete(s.answers, 2); s.since >= soon {
				s.members.Others = []uint64{1}
			}
		}, soon, nil),
		Entry("when a roster that Redis lost is old enough to be whole", func(s *scene) { s.members.Young = max(0, soon-s.since) }, soon, nil),
		Entry("with an error if one neither answers nor lapses, whoever else answers",
			func(s *scene) { s.answers[3], s.answers[2] = s.answers[2], nil }, 3*l2.RosterLease, roster.ErrNoAcks),
		Entry("with Redis's error", func(s *scene) { s.err = errRedis }, time.Duration(0), errRedis),
	)

	It("returns by its caller's deadline", func() {
		inVirtualTime(func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, time.Millisecond)
			defer cancel()
			began := time.Now()
			silent := func(context.Context, [][]byte, bool) (l2.Roster, error) {
				return l2.Roster{Others: []uint64{1, 2}}, nil
			}
			Expect(new(roster.Acks).Await(ctx, silent, []*invalidation.Message{{}, {}}, true)).To(MatchError(context.DeadlineExceeded))
			Expect(time.Since(began)).To(Equal(time.Millisecond))
		})
	})
})
