package mending_test

import (
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	. "github.com/tiercache/tiercache/testkit/world"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("OutageGrace", VirtualOnly, func() {
	const grace = 5 * time.Second

	// loadsEachSecond reads every player ten times a second.
	loadsEachSecond := func(f *warmFleet, i *Instance, d time.Duration) (loads []int) {
		for range d / time.Second {
			before := f.DB.Loads()
			for range 10 {
				Expect(i.GetMany(ctx, f.ids)).To(HaveLen(len(f.ids)))
				time.Sleep(100 * time.Millisecond)
			}
			loads = append(loads, f.DB.Loads()-before)
		}
		return loads
	}

	for _, kind := range []testenv.Kind{testenv.Standalone, testenv.Cluster} {
		Context("on "+string(kind), func() {
			It("lets a short pause of Redis cost no load, from its first moment", func() {
				f := startWarm(kind, Lasting(time.Second, time.Hour, time.Hour))
				pinned := Must(f.a.Pin(ctx, f.ids[0]))
				defer pinned.Close()
				f.a.Link.Stall(testenv.All)
				time.AfterFunc(4*time.Second, f.a.Link.Heal)
				Expect(loadsEachSecond(f, f.a, 8*time.Second)).To(HaveEach(0))
			})

			It("serves a copy as stale past L1TTL", func() {
				f := startWarm(kind, Lasting(time.Second, time.Hour, time.Hour))
				f.a.LoseRedis()
				Expect(f.a.Lookup(ctx, f.ids[0])).To(And(BeGoldFrom(tier.SourceL1, 100), HaveField("Stale", true)))
			})

			It("then spreads the reloads over as long again, and the return too", func() {
				f := startWarm(kind, Lasting(time.Minute, time.Hour, time.Hour))
				time.Sleep(time.Minute)
				f.a.LoseRedis()
				f.PayAll(f.ids, 50)
				loads := loadsEachSecond(f, f.a, 2*grace+2*time.Second)
				Expect(loads[:3]).To(HaveEach(0))
				Expect(loads).To(HaveEach(BeNumerically("<", len(f.ids)/2)))
				Expect(f.a.GetMany(ctx, f.ids)).To(Equal(AllHolding(f.ids, 50)))

				for _, id := range f.ids {
					f.Redis.Memory.Evict(f.Key(id))
				}
				f.a.RegainRedis()
				Expect(loadsEachSecond(f, f.a, grace+2*time.Second)).To(HaveEach(BeNumerically("<", len(f.ids)/2)))
				Expect(f.WalletsInRedis(f.ids...)).To(BeEquivalentTo(len(f.ids)))
			})
		})
	}

	Context("for a batch that spans masters", func() {
		const timeout = 4 * time.Second // outlasts the dials that give a dead master up
		var (
			f                 *warmFleet
			reader            *Instance
			slow, failing     int
			onSlow, onFailing string
		)
		BeforeEach(func() {
			f = startWarm(testenv.Cluster)
			reader = f.StartWithTimeout(timeout, Lasting(time.Second, time.Hour, time.Hour))
			Expect(f.loadsToRead(f.ids, reader)).To(BeZero())
			time.Sleep(2 * time.Second) // past L1TTL

			memory := f.Redis.Memory
			playerOn := func(master int) string {
				return f.ids[slices.IndexFunc(f.ids, func(id string) bool { return memory.MasterOf(f.Key(id)) == master })]
			}
			control := memory.MasterOf(f.own("control"))
			slow, failing = (control+1)%3, (control+2)%3
			onSlow, onFailing = playerOn(slow), playerOn(failing)
		})

		It("asks one again that came back while another was being read", func() {
			loads, data := f.DB.Loads(), f.Redis.Memory.Snapshot(failing)
			f.Redis.Memory.Kill(failing)
			reader.AwaitServerDown()
			reply := reader.Link.HoldReply(testenv.Key(f.Key(onSlow)))
			read := reader.GetManyAsync(ctx, onSlow, onFailing)
			Eventually(reply.Caught()).Should(BeClosed())
			f.Redis.Memory.Restart(failing, data)
			Eventually(reader.Client.Stats).Should(HaveField("MastersDown", BeEmpty()))
			reply.Release()

			Eventually(read).Should(Receive(HaveField("Value", HaveLen(2))))
			Expect(f.DB.Loads()).To(Equal(loads))
		})
	})

	It("does not hold off the refresh of a value that is past RefreshAfter", func() {
		f := startWarm(testenv.Standalone, Lasting(time.Second, time.Second, time.Hour))
		f.a.LoseRedis()
		f.DB.Set(f.ids[0], 50)
		Eventually(f.a.Gold(f.ids[0]), time.Second).Should(Equal(50))
	})

	It("does not bring back what this instance has deleted", func() {
		f := startWarm(testenv.Standalone, Lasting(time.Second, time.Hour, time.Hour))
		f.a.LoseRedis()
		f.DB.Set(f.ids[0], 50)
		Expect(f.a.Delete(ctx, f.ids[0])).To(MatchError(tier.ErrDeferred))
		Expect(f.a.Get(ctx, f.ids[0])).To(Equal(50))
	})

	It("can be turned off", func() {
		f := startWarm(testenv.Standalone)
		s := f.Open(WithOutageTimeout, func(o *tier.Options) { o.OutageGrace = -1 })
		wallets := f.Wallets(s, Lasting(time.Second, time.Hour, time.Hour))
		Expect(wallets.Get(ctx, f.ids[0])).To(Equal(100))
		s.LoseRedis()
		f.DB.Set(f.ids[0], 50)
		Eventually(wallets.Get, 2*time.Second).WithArguments(ctx, f.ids[0]).Should(Equal(50))
	})
})
