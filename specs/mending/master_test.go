package mending_test

import (
	"context"
	"slices"
	"strconv"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/testkit/testenv/memredis"
	. "github.com/tiercache/tiercache/testkit/world"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("One master of three being down", VirtualOnly, func() {
	for _, victim := range []string{"control", "bus:0", "roster"} {
		Context("that has the "+victim+" key", func() {
			var (
				f           *warmFleet
				dead        int
				sound, lost []string
				revive      func()
			)
			BeforeEach(func() {
				f = startWarm(testenv.Cluster)
				memory := f.Redis.Memory
				dead, sound, lost = memory.MasterOf(f.own(victim)), nil, nil
				for _, id := range f.ids {
					if memory.MasterOf(f.Key(id)) == dead {
						lost = append(lost, id)
					} else {
						sound = append(sound, id)
					}
				}
				memory.Kill(dead)
				revive = func() { memory.Restart(dead, memory.Snapshot(dead)) }
				time.Sleep(4 * time.Second)
			})

			It("shows in Stats, until it is back", func() {
				Expect(f.a.Client.Stats()).To(And(HaveField("RedisUp", true), HaveField("BusUp", true), HaveField("MastersDown", HaveLen(1))))
				revive()
				Eventually(f.a.Client.Stats).Should(HaveField("MastersDown", BeEmpty()))
				Expect(f.loadsToRead(f.ids, f.a, f.b)).To(BeZero())
			})

			It("leaves the other keys their hits, shared loads and confirmed writes", func() {
				Expect(f.loadsToRead(sound, f.a, f.b)).To(BeZero())
				for _, id := range sound {
					f.pay(f.a, id, 50)
				}
				Expect(f.loadsToRead(sound, f.b, f.a)).To(Equal(len(sound)))
			})

			It("defers the writes of its own keys, and no others behind them", func() {
				f.PayAll(lost, 50)
				Expect(f.a.Delete(ctx, lost...)).To(MatchError(tier.ErrDeferred))
				f.DB.Set(sound[0], 50)
				cancelled, cancel := context.WithCancel(ctx)
				cancel()
				Expect(f.a.Delete(cancelled, sound[0])).To(MatchError(tier.ErrDeferred))
				Eventually(f.a.Client.Stats).Should(HaveField("Deferred", len(lost)))

				revive()
				f.a.AwaitHealthy()
				Eventually(f.b.GetMany).WithArguments(ctx, lost).Should(Equal(AllHolding(lost, 50)))
			})
		})
	}

	It("defers a Clear while it has the control record", func() {
		f := startWarm(testenv.Cluster)
		memory := f.Redis.Memory
		dead := memory.MasterOf(f.own("control"))
		memory.Kill(dead)
		Eventually(f.a.Client.Stats).Should(HaveField("MastersDown", HaveLen(1)))
		f.PayAll(f.ids, 50)
		Expect(f.a.Clear(ctx)).To(MatchError(tier.ErrDeferred))
		Expect(f.a.GetMany(ctx, f.ids)).To(Equal(AllHolding(f.ids, 50)))

		memory.Restart(dead, memory.Snapshot(dead))
		Eventually(f.b.GetMany).WithArguments(ctx, f.ids).Should(Equal(AllHolding(f.ids, 50)))
	})
})

var _ = Describe("A master with only a few slots", VirtualOnly, func() {
	It("shares its keys between instances like any other", func() {
		f := &warmFleet{World: OwnWorld(testenv.Cluster)}
		memory := f.Redis.Memory
		ids := f.SignUp("player", 60, 100)
		id := ids[slices.IndexFunc(ids, func(id string) bool { return memory.MasterOf(f.Key(id)) == 0 })]
		kept := memredis.SlotOf(f.Key(id))
		for n := range 110_000 { // these numbers fall in every slot
			if key := strconv.Itoa(n); memory.MasterOf(key) == 0 && memredis.SlotOf(key) != kept {
				memory.BeginMigration(key)
			}
		}
		memory.FinishMigrations()
		Expect(f.loadsToRead([]string{id}, f.Start(), f.Start())).To(Equal(1))
	})
})
