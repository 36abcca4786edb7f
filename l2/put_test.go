package l2

import (
	"context"
	"encoding/binary"
	"sync"
	"time"

	"github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/invalidation"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

var _ = ginkgo.Describe("A value that cannot be loaded again", func() {
	const key = "app:wallet:ann"
	var (
		ctx   = context.Background()
		ann   = Change{Cache: "wallet", Text: "ann"}
		rdb   *redis.Client
		store *Store
		log   *remembering
	)
	// ahead has the store believe that Redis's clock is so far ahead of what it is.
	ahead := func(d time.Duration) {
		offsetNow := Must(rdb.Time(ctx).Result()).Add(d).UnixMicro() - int64(clock.Now())/1000
		store.Clock.bounds.Store(&offset{offsetNow, offsetNow})
	}
	record := func(payload string, age time.Duration) *Record {
		return &Record{LoadedAt: Time(Must(rdb.Time(ctx).Result()).Add(-age).UnixMicro()), Stamp: stamp, Payload: []byte(payload)}
	}
	put := func(r *Record) PutOutcome {
		ginkgo.GinkgoHelper()
		change := ann
		change.Spare.Since = clock.Now()
		result := store.Put(ctx, ctx, change, r.Encoded())
		return Must(result.Outcome, result.Err)
	}
	value := func() string {
		r, _ := parseEntry(rdb.Get(ctx, key).Val()).Record()
		return string(r.Payload)
	}
	invalidate := func(spare Spare) (spared bool) {
		ginkgo.GinkgoHelper()
		change := ann
		change.Spare = spare
		result := store.InvalidateEach(ctx, []Change{change})[0]
		return Must(result.SparedAt != 0, result.Err)
	}

	var old *Record
	ginkgo.BeforeEach(func() {
		server := Must(testenv.StartRedis())
		ginkgo.DeferCleanup(server.Stop)
		rdb, log = server.Client, new(remembering)
		store = Must(New(Config{
			Redis: rdb, Prefix: "app", Timeout: time.Minute, Self: 7, Logs: func(string, string) []Log { return []Log{log} },
		}))
		ginkgo.DeferCleanup(func() { store.Close(ctx) })
		ahead(0)
		old = record("old", time.Minute)
		Expect(put(old)).To(Equal(Stored))
	})

	ginkgo.It("is put in place of the old one, and of a load that is under way", func() {
		asked := []LeaseRequest{{Key: key, Seen: Must(store.Read(key).Entry())}}
		store.AcquireEach(ctx, Terms{}, asked)
		lease := asked[0].Reply.Lease
		Expect(lease.Token).NotTo(BeEmpty())
		Expect(put(record("new", 0))).To(Equal(Stored))
		fills := []Release{{Lease: lease, Action: Fill, Record: *old}}
		store.ReleaseEach(ctx, fills)
		Expect(fills[0].Held, fills[0].Err).To(BeFalse())
		Expect(value()).To(Equal("new"))
	})

	ginkgo.DescribeTable("changes nothing when it is not stored",
		func(obstacle func(), want PutOutcome) {
			obstacle()
			before := Must(rdb.Get(ctx, key).Result())
			Expect(put(record("new", 0))).To(Equal(want))
			Expect(rdb.Get(ctx, key).Result()).To(Equal(before))
		},
		ginkgo.Entry("under an Update's lock", func() {
			lock := ann
			lock.Lock.Token = NewToken()
			Expect(store.LockEach(ctx, []Change{lock}, 0, false)[0].Err).To(Succeed())
		}, KeyLocked),
		ginkgo.Entry("past its deadline", func() { ahead(-time.Hour) }, TooLate),
		ginkgo.Entry("after a value that was stored since it was sent", func() { ahead(-90 * time.Second) }, Superseded),
		ginkgo.Entry("after a value with a later stamp", func() {
			later := record("later", time.Minute)
			later.Stamp.Counter++
			Expect(put(later)).To(Equal(Stored))
		}, Outdated),
		ginkgo.Entry("on a full server", func() { Must(rdb.ConfigSet(ctx, "maxmemory", "1").Result()) }, NoRoom),
	)

	ginkgo.It("is known not to have been sent while Redis counts as away", func() {
		store.Suspend(true)
		result := store.Put(ctx, ctx, ann, record("new", 0).Encoded())
		until, err := result.Until, result.Err
		Expect(err).To(MatchError(ErrDown))
		Expect(until).To(BeZero())
	})

	ginkgo.DescribeTable("meets an invalidation",
		func(spare func() Spare, left string) {
			Expect(invalidate(spare())).To(Equal(left != ""))
			Expect(value()).To(Equal(left))
		},
		ginkgo.Entry("and ends by a later one", func() Spare { return Spare{Since: clock.Now()} }, ""),
		ginkgo.Entry("or by one with no Spare", func() Spare { return Spare{} }, ""),
		ginkgo.Entry("and outlives one that was made before it", func() Spare { ahead(-time.Hour); return Spare{Since: clock.Now()} }, "old"),
		ginkgo.Entry("or the replay of its own Put",
			func() Spare { return Spare{Since: clock.Now(), Checksum: binary.BigEndian.Uint32(old.encode())} }, "old"),
	)

	ginkgo.It("is not spared for a time that Redis's clock has yet to reach", func() {
		Expect(put(record("new", -time.Hour))).To(Equal(Stored))
		Expect(invalidate(Spare{Since: clock.Now()})).To(BeFalse())
		Expect(value()).To(BeEmpty())
	})

	ginkgo.It("has its writes logged with their Spare", func() {
		store.Clock.bounds.Store(&offset{1_700_000_000_000_000, 1_700_000_000_000_000})
		spare := Spare{Since: 42_000, Checksum: 0xffffffff}
		invalidate(spare)
		logged := Must(log.last().Write())
		Expect(logged.Since).To(BeEquivalentTo(1_700_000_000_000_042))
		Expect(store.SpareOf(&logged)).To(Equal(spare))
	})
})

// remembering is a Log that keeps its own entries, and believes every read.
type remembering struct {
	mu      sync.Mutex
	entries []invalidation.Entry
}

func (*remembering) Tag() string                        { return FirstLog }
func (*remembering) Marks() ([]invalidation.Mark, bool) { return nil, true }
func (*remembering) Missed()                            {}
func (*remembering) Tips() []invalidation.Mark          { return nil }

func (l *remembering) Appended(a Appended) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = append(l.entries, a.Entries...)
}

func (l *remembering) last() invalidation.Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries[len(l.entries)-1]
}
