package l2

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/bloom"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

var _ = ginkgo.Describe("In a real Redis", func() {
	const key = "app:wallet:ann"
	var (
		ctx   = context.Background()
		rdb   *redis.Client
		store *Store
	)
	ginkgo.BeforeEach(func() {
		server := Must(testenv.StartRedis())
		ginkgo.DeferCleanup(server.Stop)
		rdb = server.Client
		store = Must(New(Config{Redis: rdb, Prefix: "app", Timeout: time.Minute, Self: 7, Failed: func(string) {}}))
		ginkgo.DeferCleanup(func() { store.Close(ctx) })
	})
	put := func(key, value string) { Must(rdb.Set(ctx, key, value, 0).Result()) }
	stored := func(key string) string { return Must(rdb.Get(ctx, key).Result()) }
	now := func() int64 { return Must(rdb.Time(ctx).Result()).UnixMicro() }
	read := func() Entry { return Must(store.Read(key).Entry()) }
	acquire := func(seen Entry, terms Terms) LeaseReply {
		ginkgo.GinkgoHelper()
		asked := []LeaseRequest{{Key: key, Seen: seen}}
		store.AcquireEach(ctx, terms, asked)
		return Must(asked[0].Reply, asked[0].Reply.Err)
	}
	settle := func(lease Lease, action Action, record Record) {
		ginkgo.GinkgoHelper()
		releases := []Release{{Lease: lease, Action: action, Record: record}}
		store.ReleaseEach(ctx, releases)
		Expect(releases[0].Held, releases[0].Err).To(BeTrue())
	}

	ginkgo.It("the scripts lay an entry out as Go does", func() {
		sizes := luaFile("layout") + "return { GUARD, HEAD, tonumber(HEAD_END), LARGE, tonumber(LARGE_TEXT), TTL }"
		Expect(rdb.Eval(ctx, sizes, nil).Int64Slice()).To(Equal([]int64{guardSize, headSize, 1 + guardSize + headSize, LargeSize, LargeSize, leaseTerm}))
	})

	for name, golden := range goldenNames {
		ginkgo.Context("the entry for "+name, func() {
			want, record := goldenRecords[golden], unhex(golden)
			isGolden := func() {
				ginkgo.GinkgoHelper()
				Expect(stored(key)).To(Equal("\xf1=" + record))
				end := Must(rdb.Do(ctx, "pexpiretime", key).Int64())
				if want.ExpiresAt == 0 {
					Expect(end).To(BeEquivalentTo(-1))
				} else {
					Expect(end).To(BeNumerically("~", want.ExpiresAt/1000, 5000))
				}
			}

			ginkgo.It("is what a fill and a Set leave", func() {
				settle(acquire(Entry{}, Terms{}).Lease, Fill, want)
				isGolden()
				Must(rdb.Del(ctx, key).Result())
				Must(store.Beat(ctx, Pulse{})) // for the clock
				stored, _, err := store.Set(ctx, Change{Cache: "wallet", Text: "ann"}, &want)
				Expect(stored, err).To(BeTrue())
				isGolden()
			})

			for form, header := range map[string]string{"no guard": "\xf1=", "a guard that has lapsed": "\xf1L" + goldenGuard} {
				ginkgo.It("is read by the scripts with "+form+", and kept through a lease", func() {
					put(key, header+record)
					found := acquire(Entry{}, Terms{})
					Expect(found.Status).To(Equal(Changed))
					Expect(recordIn(found.Entry)).To(Equal(want))

					lease := acquire(read(), Terms{Stamp: stamp}).Lease
					Expect(stored(key)).To(Equal(fmt.Sprintf("\xf1L%s%016d%016d%016d%048d", lease.Token, lease.since, lease.since+2_000_000, found.Entry.Guard().Marker, 0) +
						"1700000000000000" + "1700000000000042" + record))
					settle(lease, Keep, Record{})
					isGolden()
				})
			}
		})
	}

	ginkgo.It("a fill that nothing has disturbed reads no clock, and ends at its record's millisecond", func() {
		lease, ends := acquire(Entry{}, Terms{}).Lease, Time(now()/1000*1000+time.Hour.Microseconds())
		Must(rdb.ConfigResetStat(ctx).Result())
		settle(lease, Fill, Record{ExpiresAt: ends, Payload: []byte("value")})
		Expect(rdb.Info(ctx, "commandstats").Result()).NotTo(ContainSubstring("cmdstat_time"))
		Expect(rdb.Do(ctx, "pexpiretime", key).Int64()).To(BeEquivalentTo(ends / 1000))
	})

	ginkgo.It("a fill that comes after its record's end leaves nothing", func() {
		settle(acquire(Entry{}, Terms{}).Lease, Fill, Record{ExpiresAt: Time(now() - 1000), Payload: []byte("value")})
		Expect(rdb.Exists(ctx, key).Result()).To(BeZero())
	})

	for kind, verdict := range map[string]Status{"L": Busy, "T": Busy, "W": Locked, "R": Resting, "-": Granted} {
		ginkgo.It("the scripts obey a guard of kind "+kind, func() {
			deadline := now() + 4_000_000
			put(key, "\xf1"+kind+strings.Replace(goldenGuard, "1700000004000000", fmt.Sprint(deadline), 1))
			Expect(acquire(Entry{}, Terms{Stamp: stamp, Cleared: stamp.Counter, Background: true}).Status).To(Equal(verdict))
		})
	}

	ginkgo.It("a second-delete marker is a guard with no holder", func() {
		before := now()
		Expect(store.InvalidateEach(ctx, []Change{{Cache: "wallet", Text: "ann", Lag: time.Hour}})[0].Err).To(Succeed())
		marker := read().Guard().Marker
		Expect(int64(marker) - time.Hour.Microseconds()).To(And(BeNumerically(">=", before), BeNumerically("<=", now())))
		Expect(stored(key)).To(Equal(fmt.Sprintf("\xf1-%048d%016d%080d", 0, marker, 0)))
	})

	ginkgo.Describe("the control record", func() {
		// The counter follows the clock when it can; one from the future counts on by ones.
		const epoch = 8_000_000_000_000_000
		golden := []redis.Z{
			{Member: "counter", Score: -(epoch + 12)},
			{Member: "c:wallet", Score: -(epoch + 11)},
			{Member: "floor", Score: -(epoch + 10)},
			{Member: "epoch", Score: -epoch},
			{Member: "t:guild:7", Score: epoch + 12},
		}

		ginkgo.It("is written as it always was", func() {
			Must(rdb.ZAdd(ctx, "app:#control", redis.Z{Member: "epoch", Score: -epoch}, redis.Z{Member: "counter", Score: -(epoch + 9)}).Result())
			_, _, err := store.Void(ctx, Stamp{}, nil, []Target{AllTags, CacheTarget("wallet"), TagTarget("guild:7")})
			Expect(err).NotTo(HaveOccurred())
			Expect(rdb.ZRangeWithScores(ctx, "app:#control", 0, -1).Result()).To(Equal(golden))
		})

		ginkgo.It("is read to the last digit", func() {
			Must(rdb.ZAdd(ctx, "app:#control", golden...).Result())
			control := Must(store.Beat(ctx, Pulse{}))
			Expect(control.Stamp).To(Equal(Stamp{epoch, epoch + 12}))
			Expect(control.Records).To(ConsistOf(
				Voided{AllTags, epoch + 10}, Voided{CacheTarget("wallet"), epoch + 11}, Voided{TagTarget("guild:7"), epoch + 12}))
		})
	})

	ginkgo.Describe("a bitmap", func() {
		const bitmapKey = "app:#filter:wallet:0"
		shape := bloom.Shape{Bits: 1025, Hashes: 4}
		// With a and b the top 44 bits of each half of XXH3-128, bit n of a key is (a + n*b + n³) mod Bits.
		bitsOfAnn := func() string {
			bits := make([]byte, 129)
			for _, bit := range []int{879, 412, 976, 527} {
				bits[bit/8] |= 0x80 >> (bit % 8)
			}
			return string(bits)
		}()
		header := func(state string, token Token, builtAt Time) string {
			return state + string(token) + "0000000000001025" + "0000000000000004" + "1700000000000000" + "1700000000000042" +
				fmt.Sprintf("%016d", builtAt) + "0000000000000001" + "               "
		}
		probe := func(texts ...string) *Bitmap { return &new(Must(store.Probe(ctx, "wallet", texts)))[0] }

		ginkgo.It("has the same bytes whether a key was announced or scanned", func() {
			announced := Must(store.StartBuild(ctx, probe(), shape, stamp))
			Expect(store.AddToFilters(ctx, map[string][]string{"wallet": {"ann"}})["wallet"]).To(Succeed())
			Expect(stored(bitmapKey)).To(Equal(header("B", announced.token, 0) + bitsOfAnn))
			announced.Abandon(ctx)

			filter, began := bloom.New(shape), now()
			filter.Add("ann")
			scanned := Must(store.StartBuild(ctx, probe(), shape, stamp))
			Expect(scanned.Finish(ctx, filter.Bits, filter.Keys, time.Hour)).To(Succeed())
			builtAt := probe().BuiltAt
			Expect(builtAt).To(And(BeNumerically(">=", began), BeNumerically("<=", now())))
			Expect(stored(bitmapKey)).To(Equal(header("R", scanned.token, builtAt) + bitsOfAnn))
		})

		ginkgo.It("is read by the scripts", func() {
			put(bitmapKey, header("R", "00000000000000a1", loaded)+bitsOfAnn)
			Expect(probe("ann", "bob")).To(Equal(&Bitmap{
				cache: "wallet", key: bitmapKey, token: "00000000000000a1", Ready: true, Shape: shape, Stamp: stamp, BuiltAt: loaded, Keys: 1, Answers: []byte("10"),
			}))
		})
	})
})
