package l2

import (
	"context"
	"encoding/binary"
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
		ctx       = context.Background()
		ann       = Change{Cache: "wallet", Text: "ann"}
		rdb       *redis.Client
		store     *Store
		published []invalidation.Message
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
		result := store.Put(ctx, ctx, change, r)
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
		rdb = server.Client
		store = Must(New(Config{
			Redis: rdb, Prefix: "app", Timeout: time.Minute, Self: 7, Failed: func(string) {},
			Published: func(m *invalidation.Message) { published = append(published, *m) },
		}))
		ginkgo.DeferCleanup(func() { store.Close(ctx) })
		ahead(0)
		old = record("old", time.Minute)
		Expect(put(old)).To(Equal(Stored))
		published = nil
	})

	ginkgo.It("is put in place of the old one, and of a load that is under way", func() {
		lease := store.AcquireEach(ctx, Terms{}, []LeaseRequest{{Key: key, Seen: Must(store.Read(key).Entry())}})[0].Lease
		Expect(lease.Token).NotTo(BeEmpty())
		Expect(put(record("new", 0))).To(Equal(Stored))
		Expect(store.ReleaseEach(ctx, []Release{{Lease: lease, Action: Fill, Record: *old}})).To(Equal([]Result{{Held: false}}))
		Expect(value()).To(Equal("new"))
		Expect(published).To(HaveLen(1))
	})

	ginkgo.DescribeTable("changes and publishes nothing when it is not stored",
		func(obstacle func(), want PutOutcome) {
			obstacle()
			published = nil
			before, history := Must(rdb.Get(ctx, key).Result()), Must(rdb.HGetAll(ctx, "app:#history").Result())
			Expect(put(record("new", 0))).To(Equal(want))
			Expect(rdb.Get(ctx, key).Result()).To(Equal(before))
			Expect(rdb.HGetAll(ctx, "app:#history").Result()).To(Equal(history))
			Expect(published).To(BeEmpty())
		},
		ginkgo.Entry("under an Update's lock", func() {
			lock := ann
			lock.Lock.Token = NewToken()
			Expect(store.LockEach(ctx, []Change{lock}, 0)[0].Err).To(Succeed())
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
		result := store.Put(ctx, ctx, ann, record("new", 0))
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

	ginkgo.It("has its writes published with their Spare after the count, in lasting bytes", func() {
		subscription := rdb.Subscribe(ctx, store.Channel())
		ginkgo.DeferCleanup(subscription.Close)
		Must(subscription.Receive(ctx))
		store.Clock.bounds.Store(&offset{1_700_000_000_000_000, 1_700_000_000_000_000})
		spare := Spare{Since: 42_000, Checksum: 0xffffffff}
		invalidate(spare)

		// version, kind, origin, request, cache, keys; count, time, checksum
		golden := unhex("01 4b 0000000000000007 0000000000000000 06 77616c6c6574 01 03 616e6e") + "0000000000000002" + "1700000000000042" + "0000004294967295"
		Expect(subscription.ReceiveMessage(ctx)).To(HaveField("Payload", golden))
		heard := Must(invalidation.Decode(golden))
		Expect(published).To(Equal([]invalidation.Message{heard}))
		Expect(store.SpareOf(&heard)).To(Equal(spare))
		Expect(store.SpareOf(&invalidation.Message{Numbers: []int64{2}})).To(BeZero())
	})
})
