package validity_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/health"
	"github.com/tiercache/tiercache/internal/fleet/validity"
	"github.com/tiercache/tiercache/l2"
	. "github.com/tiercache/tiercache/testkit/harness"
)

func TestValidity(t *testing.T) { RunSuite(t, "Validity") }

var _ = Describe("A Ledger that has every record up to counter 100 of epoch 1", func() {
	var (
		ledger  *validity.Ledger
		changes int

		wallet, guild = l2.CacheTarget("wallet"), l2.CacheTarget("guild")
		red, blue     = l2.TagTarget("red"), l2.TagTarget("blue")
	)
	stamp := func(epoch, counter int64) l2.Stamp { return l2.Stamp{Epoch: epoch, Counter: counter} }
	hear := func(target l2.Target, before, counter int64) bool {
		return ledger.Record([]l2.Target{target}, stamp(1, counter), before)
	}
	fetch := func(now l2.Stamp, records ...l2.Voided) {
		ledger.Merge(l2.Control{Stamp: now, Records: records})
	}
	wallets := func() *validity.Judge { return &validity.Judge{Ledger: ledger, Cache: "wallet", Tagged: true} }
	verdict := func(j *validity.Judge, since validity.Seq, tags ...string) validity.Validity {
		v, _ := j.Validity(since, tags)
		return v
	}

	BeforeEach(func() {
		ledger = validity.New(func() {
			ledger.Progress() // would deadlock under the Ledger's lock
			changes++
		})
		ledger.SetMode(health.Healthy)
		fetch(stamp(1, 100))
		changes = 0
	})

	DescribeTable("judges a wallet tagged red, in L1 and in Redis, after",
		func(event func(), inL1 validity.Validity, inRedis bool) {
			since := ledger.Seq()
			event()
			Expect(verdict(wallets(), since, "red")).To(Equal(inL1))
			Expect(wallets().Accepts(stamp(1, 100), []string{"red"})).To(Equal(inRedis))
		},
		Entry("a heartbeat with no news", func() { fetch(stamp(1, 100)); ledger.SetMode(health.Healthy) }, validity.Valid, true),
		Entry("its cache's Clear", func() { hear(wallet, 100, 101) }, validity.Void, false),
		Entry("another cache's Clear", func() { hear(guild, 100, 101) }, validity.Valid, true),
		Entry("its tag's deletion", func() { hear(red, 100, 101) }, validity.Void, false),
		Entry("another tag's deletion", func() { hear(blue, 100, 101) }, validity.Valid, true),
		Entry("the deletion of all tags", func() { hear(l2.AllTags, 100, 101) }, validity.Void, false),
		Entry("a deletion that only a heartbeat brings", func() { fetch(stamp(1, 101), l2.Voided{Target: red, Counter: 101}) }, validity.Void, false),
		Entry("a late message about what it knows", func() { hear(wallet, 99, 100) }, validity.Valid, true),
		Entry("a Clear that Redis has not had", func() { ledger.VoidHere([]l2.Target{wallet}) }, validity.Void, true),
		Entry("a new epoch", func() { fetch(stamp(2, 100)) }, validity.Void, false),
		Entry("a gap in the bus", func() { ledger.Doubt() }, validity.Doubtful, true),
		Entry("an outage", func() { ledger.SetMode(health.Down); ledger.SetMode(health.Healthy) }, validity.Doubtful, true),
		Entry("a Clear and then a gap", func() { hear(wallet, 100, 101); ledger.Doubt() }, validity.Void, false),
		Entry("joining the roster, which concerns only strong caches", func() { ledger.JoinRoster() }, validity.Valid, true),
	)

	DescribeTable("lets a copy made afterwards pass the barrier",
		func(event func()) {
			event()
			Expect(ledger.Seq()).To(BeNumerically(">=", wallets().Barrier().Load()))
			Expect(wallets().Accepts(wallets().Terms().Stamp, []string{"red"})).To(BeTrue())
			Expect(changes).To(Equal(1))
		},
		Entry("a Clear", func() { hear(wallet, 100, 101) }),
		Entry("a batch of tags", func() { ledger.Record([]l2.Target{red, blue}, stamp(1, 101), 100) }),
		Entry("a new epoch", func() { fetch(stamp(2, 5)) }),
		Entry("an outage", func() { ledger.SetMode(health.Down) }),
	)

	Context("for a NoLoader cache", func() {
		sessions := func() *validity.Judge {
			return &validity.Judge{Ledger: ledger, Cache: "wallet", Tagged: true, NoLoader: true}
		}
		lineage := func(first int64) l2.Voided { return l2.Voided{Target: l2.LineageTarget, Counter: first} }

		DescribeTable("gives an entry tagged red its standing, and another than with a loader only on a guess",
			func(event func(), withLoader, without validity.Standing) {
				event()
				Expect(wallets().Standing(stamp(1, 100), []string{"red"})).To(Equal(withLoader))
				Expect(sessions().Standing(stamp(1, 100), []string{"red"})).To(Equal(without))
				Expect(sessions().Accepts(stamp(1, 100), []string{"red"})).To(Equal(without != validity.Voided))
			},
			Entry("another tag's deletion", func() { hear(blue, 100, 101) }, validity.Current, validity.Current),
			Entry("its tag's deletion", func() { hear(red, 100, 101) }, validity.Voided, validity.Voided),
			Entry("its cache's Clear", func() { hear(wallet, 100, 101) }, validity.Voided, validity.Voided),
			Entry("the deletion of all tags", func() { hear(l2.AllTags, 100, 101) }, validity.Voided, validity.BelowFloor),
			Entry("that, and its tag's", func() { hear(l2.AllTags, 100, 101); hear(red, 101, 102) }, validity.Voided, validity.Voided),
			Entry("a new epoch that kept the records", func() { fetch(stamp(200, 200), lineage(1)) }, validity.Voided, validity.Current),
			Entry("one whose records have its Clear",
				func() { fetch(stamp(200, 200), lineage(1), l2.Voided{Target: wallet, Counter: 101}) }, validity.Voided, validity.Voided),
			Entry("a new epoch that lost them", func() { fetch(stamp(200, 200)) }, validity.Voided, validity.Voided),
		)

		It("spans the epochs from the start of the lineage to the present one", func() {
			fetch(stamp(300, 300), lineage(200))
			spanned := func(j *validity.Judge) []int64 {
				return slices.DeleteFunc([]int64{199, 200, 250, 300, 301}, func(epoch int64) bool { return !j.SpansEpoch(epoch) })
			}
			Expect(spanned(sessions())).To(Equal([]int64{200, 250, 300}))
			Expect(spanned(wallets())).To(Equal([]int64{300}))
		})
	})

	It("voids an answer that may have any tag by the deletion of any, and by nothing else", func() {
		since, unknown := ledger.Seq(), []string{validity.AnyTag}
		hear(guild, 100, 101)
		Expect(verdict(wallets(), since, unknown...)).To(Equal(validity.Valid))
		hear(blue, 101, 102)
		Expect(verdict(wallets(), since, unknown...)).To(Equal(validity.Void))
		Expect(wallets().Accepts(stamp(1, 101), unknown)).To(BeFalse())
		Expect(wallets().Accepts(stamp(1, 102), unknown)).To(BeTrue())
	})

	It("tells when a copy first became doubtful, until too many doubts have followed", func() {
		good := ledger.Seq()
		hear(wallet, 100, 101)
		Expect(ledger.DoubtedSince(good)).To(Equal(clock.Never))

		before := clock.Now()
		ledger.Doubt()
		after := clock.Now()
		ledger.Doubt()
		Expect(ledger.DoubtedSince(good)).To(And(BeNumerically(">=", before), BeNumerically("<=", after)))
		Expect(ledger.DoubtedSince(ledger.Seq())).To(Equal(clock.Never))

		for range 1000 {
			ledger.Doubt()
		}
		Expect(ledger.DoubtedSince(good)).To(BeZero())
		Expect(ledger.DoubtedSince(ledger.Seq() - 1)).To(BeNumerically(">=", after))
	})

	It("lets no copy pass while the bus is not heard", func() {
		ledger.SetMode(health.Deaf)
		hear(blue, 100, 101)
		Expect(verdict(wallets(), ledger.Seq())).To(Equal(validity.BusDown))
	})

	It("keeps tags out of the way of an untagged cache's hits", func() {
		since := ledger.Seq()
		hear(l2.AllTags, 100, 101)
		Expect((&validity.Judge{Ledger: ledger, Cache: "guild"}).Barrier().Load()).To(Equal(since))
		Expect(verdict(wallets(), since)).To(Equal(validity.Valid), "nor is an entry with no tags void")
	})

	It("counts a strong copy only within the unbroken membership in which it was made", func() {
		held, strong := true, wallets()
		strong.Member = func() bool { return held }
		since := ledger.Seq()
		Expect(verdict(strong, since)).To(Equal(validity.Valid))
		held = false
		Expect(verdict(strong, since)).To(Equal(validity.Void))
		ledger.JoinRoster()
		held = true
		Expect(verdict(strong, since)).To(Equal(validity.Void))
		Expect(verdict(strong, ledger.Seq())).To(Equal(validity.Valid))
	})

	Context("when a record is heard before the one that precedes it", func() {
		BeforeEach(func() { hear(blue, 101, 102) })

		It("still takes the earlier one from a heartbeat, and the later one only once", func() {
			since := ledger.Seq()
			fetch(stamp(1, 102), l2.Voided{Target: red, Counter: 101}, l2.Voided{Target: blue, Counter: 102})
			Expect(verdict(wallets(), since, "red")).To(Equal(validity.Void))
			Expect(verdict(wallets(), since, "blue")).To(Equal(validity.Valid))
		})

		It("stamps a load only with what it knows in full, and a Set with all that it has heard", func() {
			Expect(wallets().Terms().Stamp).To(Equal(stamp(1, 100)))
			Expect(wallets().Stamp()).To(Equal(stamp(1, 102)))
		})
	})

	It("voids copies at once for a record of an unknown epoch, and asks for a heartbeat", func() {
		since := ledger.Seq()
		Expect(ledger.Record([]l2.Target{wallet}, stamp(2, 5), 4)).To(BeFalse())
		Expect(verdict(wallets(), since)).To(Equal(validity.Void))
		Expect(hear(guild, 100, 101)).To(BeTrue())
	})

	It("distrusts a replica for ReplicaLag after a tag's deletion", func() {
		lagging := wallets()
		lagging.ReplicaLag = time.Hour
		before := clock.Now()
		hear(red, 100, 101)
		Expect(lagging.LagDeadline([]string{"red"})).To(And(
			BeNumerically(">=", before.Add(time.Hour)), BeNumerically("<=", clock.Now().Add(time.Hour))))
		Expect(lagging.LagDeadline([]string{"blue"})).To(BeZero())
		Expect(wallets().LagDeadline([]string{"red"})).To(BeZero())
	})

	It("never shows a Seq whose barrier it has yet to raise", func() {
		cleared := make(chan struct{})
		go func() {
			defer close(cleared)
			ledger.VoidHere(slices.Repeat([]l2.Target{wallet}, 200_000))
		}()
		for judge, last := wallets(), ledger.Seq(); last < 200_000; {
			if last = ledger.Seq(); judge.Barrier().Load() < last {
				Fail("a copy from before the event would count as valid")
			}
		}
		Eventually(cleared).Should(BeClosed())
	})

	It("forgets the oldest of too many tags by voiding every tagged entry older than it", func() {
		hear(red, 100, 101)
		others := make([]l2.Target, l2.MaxTagRecords)
		for i := range others {
			others[i] = l2.TagTarget(strconv.Itoa(i))
		}
		ledger.Record(others, stamp(1, 102), 101)
		Expect(wallets().Accepts(stamp(1, 100), []string{"red"})).To(BeFalse())
		Expect(wallets().Accepts(stamp(1, 100), []string{"blue"})).To(BeFalse())
		Expect(wallets().Accepts(stamp(1, 101), []string{"blue"})).To(BeTrue())
	})
})
