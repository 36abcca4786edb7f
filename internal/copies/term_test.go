package copies_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/clock"
	. "github.com/tiercache/tiercache/internal/copies"
	"github.com/tiercache/tiercache/internal/fleet/validity"
)

func second(n float64) clock.Time { return clock.Time(n * float64(time.Second)) }

// story is a copy and its situation. Unless a step says otherwise, the copy was loaded at second 100, is
// kept until 105, turns stale at 130 and ends at 200. Redis last answered at 102.
type story struct {
	*Item
	Situation
}

type step = func(*story)

func at(now float64) step         { return func(s *story) { s.Now = second(now) } }
func redis(is Backing) step       { return func(s *story) { s.Redis = is } }
func is(v validity.Validity) step { return func(s *story) { s.Validity = v } }

func outage(began, ended float64) step {
	return func(s *story) { s.Outage.Began, s.Outage.Ended = second(began), second(ended) }
}

func missingRow(s *story) { s.NotFound = true }
func toRenew(s *story)    { s.Want = Want{Fresh: true, Lead: 10 * time.Second} }
func noGrace(s *story)    { s.Grace = -1 }

func down(s *story) {
	s.Redis, s.Validity, s.Outage.Began, s.DoubtedSince = RedisDown, validity.Doubtful, second(103), second(103)
}

var never = Term{}

func until(as Service, end float64) Term { return Term{As: as, Until: second(end)} }

var _ = DescribeTable("May a copy be served, and until when?", func(want Term, steps ...step) {
	s := story{
		&Item{LoadedAt: second(100), KeepUntil: second(105), StaleAt: second(130), ExpiresAt: second(200)},
		Situation{Grace: 5 * time.Second, Spread: 2 * time.Second, LastAnswer: second(102), DoubtedSince: clock.Never},
	}
	for _, step := range steps {
		step(&s)
	}
	Expect((&Lifetimes{L1TTL: 5 * time.Second}).Term(s.Item, s.Situation)).To(Equal(want))
},
	Entry("not if there is none", never, func(s *story) { s.Item = nil }),
	Entry("by itself, within L1TTL", until(AsItIs, 105), at(104)),
	Entry("not by itself after that", never, at(105)),
	Entry("not by itself while the bus is down", never, at(104), is(validity.BusDown)),
	Entry("not by itself if its invalidation may have been missed", never, at(104), is(validity.Doubtful)),

	Entry("with no Redis, as stale for a second at a time", until(Refreshing, 141), at(140), redis(NoRedis)),
	Entry("with no Redis, never past its end", until(Refreshing, 200), at(199.5), redis(NoRedis)),
	Entry("with no Redis, not at its end", never, at(200), redis(NoRedis)),
	Entry("with no Redis, not as stale for a missing row", never, at(140), redis(NoRedis), missingRow),
	Entry("with no Redis, for a renewal while it is fresh", until(AsItIs, 105), at(104), redis(NoRedis), toRenew),
	Entry("with no Redis, not as stale for a renewal", never, at(140), redis(NoRedis), toRenew),

	Entry("in an outage, as it is within L1TTL", until(AsItIs, 105), at(104), down),
	Entry("in an outage, unconfirmed after that", until(Unconfirmed, 107), at(106), down),
	Entry("in an outage, with no load until its share of the grace is over", until(Unconfirmed, 110), at(109.5), down),
	Entry("in an outage, as stale after the grace", until(Refreshing, 111), at(110), down),
	Entry("in an outage, as stale if there is no grace", until(Refreshing, 107), at(106), down, noGrace),
	Entry("in an outage, as stale once it is stale", until(Refreshing, 131), at(130), down, outage(129, 0)),
	Entry("in an outage, for a missing row only within the grace", never, at(110), down, missingRow),
	Entry("in an outage, not for a renewal that is due", never, at(125), down, outage(124, 0), toRenew),
	Entry("in an outage, never if it is void", never, at(104), down, is(validity.Void)),
	Entry("in an outage, not if it was in doubt while Redis still answered", never, at(104), down, func(s *story) { s.DoubtedSince = second(100.5) }),
	Entry("in an outage, still while Redis answers the checks that will end it", until(Unconfirmed, 107), at(106), down, func(s *story) { s.LastAnswer = second(105.9) }),
	Entry("as a second outage begins, not if the first left it in doubt", never, at(108), down, outage(103, 104), func(s *story) { s.LastAnswer = second(107) }),

	Entry("after one slow reply, for this read", until(Refreshing, 106), at(106), redis(RedisSlow)),
	Entry("after one slow reply, not if it had run out while Redis answered", never, at(106), redis(RedisSlow), func(s *story) { s.LastAnswer = second(105) }),
	Entry("after one slow reply, not if it is in doubt", never, at(106), redis(RedisSlow), is(validity.Doubtful)),
	Entry("after one slow reply, not for a missing row", never, at(106), redis(RedisSlow), missingRow),
	Entry("after one slow reply, not for a renewal", never, at(106), redis(RedisSlow), toRenew),

	Entry("if Redis lacks it after a long outage, for its share of the grace", until(AsItIs, 103), at(102), redis(RedisEmpty), outage(90, 101)),
	Entry("if Redis lacks it after a long outage, never past L1TTL", never, at(105), redis(RedisEmpty), outage(90, 104)),
	Entry("if Redis lacks it, not after a short outage", never, at(102), redis(RedisEmpty), outage(99, 101)),
	Entry("if Redis lacks it, not if it is from before the outage", never, at(101), redis(RedisEmpty), outage(100.1, 110)),
	Entry("if Redis lacks it, not if it is from after the outage", never, at(100.5), redis(RedisEmpty), outage(90, 99.9)),
	Entry("if Redis lacks it, not with no outage at all", never, at(101), redis(RedisEmpty)),
)
