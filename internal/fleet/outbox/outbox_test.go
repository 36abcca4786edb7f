package outbox_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/outbox"
	"github.com/tiercache/tiercache/invalidation"
	"github.com/tiercache/tiercache/l2"
	. "github.com/tiercache/tiercache/testkit/harness"
)

func TestOutbox(t *testing.T) { RunSuite(t, "Outbox") }

const now clock.Time = 1000

// allBut reaches every master but one.
type allBut string

func (dead allBut) Route(r outbox.Route) bool { return r.Log != string(dead) }
func (allBut) Key(*outbox.Invalidation) bool  { return true }

func (allBut) RouteOf(*outbox.Invalidation) outbox.Route { return outbox.Route{} }

const everywhere allBut = "none"

func key(cache, text string) outbox.Invalidation {
	return outbox.Invalidation{Change: l2.Change{Cache: cache, Text: text}}
}

func wallet(text string) outbox.Invalidation { return key("wallet", text) }

func session(text string, since clock.Time) outbox.Invalidation {
	k := key("session", text)
	k.Spare.Since = since
	return k
}

// huge texts fill an Outbox with 32 keys.
func huge(n int) string { return strconv.Itoa(n) + strings.Repeat("x", outbox.Limit/32) }

var _ = Describe("An Outbox", func() {
	var o *outbox.Outbox
	BeforeEach(func() { o = new(outbox.Outbox) })
	cleared, red := l2.CacheTarget("wallet"), l2.TagTarget("red")
	add := func(keys ...outbox.Invalidation) (cleared string) {
		for _, k := range keys {
			cleared += o.AddKey(outbox.Route{Log: "0"}, k)
		}
		return cleared
	}
	dueAt := func(n int, at clock.Time) outbox.Batch {
		batch, _ := o.Due(n, at, everywhere)
		return batch
	}
	due := func(n int) outbox.Batch { return dueAt(n, now) }
	covers := func(cache, text string, tagged bool) bool {
		return o.Covers(cache, text, tagged).Invalid
	}

	type covered struct{ Ann, OtherKey, OtherCache, Tagged bool }
	DescribeTable("covers what Redis may still hold, until it is delivered",
		func(owe func(), want covered) {
			all := func() covered {
				return covered{covers("wallet", "ann", false), covers("wallet", "bob", false), covers("guild", "ann", false), covers("guild", "ann", true)}
			}
			owe()
			Expect(all()).To(Equal(want))
			Expect(o.Len()).To(Equal(1))

			sent := due(10)
			owe()
			o.Delivered(sent)
			Expect(all()).To(Equal(want), "it was owed again while that was on its way")
			o.Delivered(due(10))
			Expect(all()).To(BeZero())
			Expect(o.Len()).To(BeZero())
		},
		Entry("a key", func() { add(wallet("ann"), wallet("ann"), wallet("ann")) }, covered{Ann: true}),
		Entry("a Clear", func() { o.AddTarget(cleared) }, covered{Ann: true, OtherKey: true}),
		Entry("a key that joins its cache's Clear", func() {
			if o.Len() == 0 {
				o.AddTarget(cleared)
			}
			add(wallet("ann"))
		}, covered{Ann: true, OtherKey: true}),
		Entry("a tag, which any tagged entry may carry", func() { o.AddTarget(red) }, covered{Tagged: true}),
	)

	It("delivers in the order of the writes, whatever their masters, and a repeated key at both ends", func() {
		for i, text := range []string{"view", "row", "other", "view", "row", "view"} {
			o.AddKey(outbox.Route{Log: strconv.Itoa(i % 2)}, wallet(text))
		}
		var order []string
		for o.Len() > 0 {
			batch := due(1)
			order = append(order, batch.Keys[0].Text)
			o.Delivered(batch)
		}
		Expect(order).To(Equal([]string{"view", "row", "other", "row", "view"}))
	})

	It("sends again, after a target, the keys that were written after it", func() {
		add(wallet("ann"))
		o.AddTarget(red)
		add(wallet("bob"))
		Expect(due(10)).To(And(HaveField("Keys", HaveLen(2)), HaveField("Targets", ConsistOf(red)), HaveField("Later", ConsistOf(wallet("bob")))))
	})

	It("lets no master that is down hold up another's keys", func() {
		for i := range 10 {
			o.AddKey(outbox.Route{Log: "dead"}, wallet(strconv.Itoa(i)))
		}
		add(wallet("ann"))
		batch, _ := o.Due(2, now, allBut("dead"))
		Expect(batch.Keys).To(ConsistOf(wallet("ann")))
	})

	It("keeps a key's lock, its longest lag and its latest deadline when the key is added again", func() {
		first := wallet("ann")
		first.Lock, first.Lag, first.NotBefore = l2.Lease{Token: "token"}, time.Second, now
		add(first, wallet("ann"))
		Expect(due(10).Keys).To(BeEmpty(), "its unconfirmed Set may still be stored")
		Expect(dueAt(10, now+1).Keys).To(ConsistOf(first))
	})

	It("spares only what was stored after the latest write to a key", func() {
		add(session("ann", 7), session("ann", 5))
		Expect(due(10).Keys).To(ConsistOf(session("ann", 7)))
	})

	Context("that is full", func() {
		It("clears the cache that takes the most room, and no other", func() {
			for i := range 31 {
				Expect(add(wallet(huge(i)))).To(BeEmpty())
			}
			Expect(add(key("guild", huge(0)))).To(Equal("wallet"))
			Expect(due(10)).To(And(HaveField("Keys", HaveLen(1)), HaveField("Targets", ConsistOf(cleared))))
		})

		Context("of a NoLoader cache's keys", func() {
			BeforeEach(func() {
				for i := range 32 {
					Expect(o.HasRoomFor(session(huge(i), 1))).To(BeTrue())
					add(session(huge(i), 1))
				}
			})

			It("has no room for another, and never clears that cache", func() {
				Expect(o.HasRoomFor(session("ann", 1))).To(BeFalse())
				Expect(o.HasRoomFor(session(huge(0), 2))).To(BeTrue())
				Expect(add(session("ann", 1))).To(BeEmpty())
				Expect(due(100).Targets).To(BeEmpty())
			})

			It("takes all tags in place of one more", func() {
				_, whole := o.AddTarget(red)
				Expect(whole).To(BeFalse())
				Expect(due(100).Targets).To(ConsistOf(l2.AllTags))
			})
		})
	})

	Context("with entries that Redis has lost", func() {
		mark := func(n int64) invalidation.Mark { return invalidation.Mark{Number: n} }
		lost := func(n int64, turn outbox.Turn, keys ...outbox.Invalidation) outbox.Lost {
			return outbox.Lost{Mark: mark(n), Turn: turn, Keys: keys}
		}
		after := func(d time.Duration) outbox.Batch { return dueAt(10, now.Add(d)) }

		It("replays its own first and oldest first, then those it heard, and gives up last", func() {
			add(wallet("eve"))
			o.AddLost("0", []outbox.Lost{lost(3, outbox.Now, wallet("bob")), lost(4, outbox.IfNobodyDoes, wallet("cat")), lost(5, outbox.IfNobodyCan)}, now, 0)
			o.AddLost("0", []outbox.Lost{lost(2, outbox.Now, wallet("ann"))}, now, 0)
			Expect(covers("wallet", "cat", false)).To(BeTrue())

			Expect(due(10).Keys).To(HaveExactElements(wallet("ann"), wallet("bob")))
			o.Delivered(due(10))
			Expect(due(10).Keys).To(ConsistOf(wallet("eve")))
			o.Delivered(due(10))
			Expect(due(10).Mends).To(BeEmpty())
			Expect(after(time.Second).Mends).To(ConsistOf(mark(4)))
			o.Delivered(after(time.Second))
			Expect(after(time.Second).Mends).To(BeEmpty())
			Expect(after(3 * time.Second).Mends).To(ConsistOf(mark(5)))
		})

		DescribeTable("spares, of two Sets, the one that was stored last", func(laterBegan time.Duration, spared int) {
			first, later := session("ann", now.Add(time.Hour)), session("ann", now.Add(time.Hour+laterBegan))
			first.Spare.Checksum, later.Spare.Checksum = 1, 2
			o.AddLost("0", []outbox.Lost{lost(1, outbox.Now, first), lost(2, outbox.Now, later)}, now, 0)
			Expect(due(10).Keys).To(ConsistOf(HaveField("Spare.Checksum", BeEquivalentTo(spared))))
		},
			Entry("though it began a moment before the other", -time.Millisecond, 2),
			Entry("though an old one's replay follows it in the log", -time.Second, 1),
		)

		It("drops what another has replayed, and waits on for as long as that goes on", func() {
			o.AddLost("0", []outbox.Lost{lost(1, outbox.IfNobodyDoes, wallet("ann"), wallet("bob")), lost(2, outbox.IfNobodyDoes, wallet("bob"))}, now, 0)
			o.Mended([]invalidation.Mark{mark(1)}, now.Add(time.Second))
			Expect(covers("wallet", "ann", false)).To(BeFalse())
			Expect(covers("wallet", "bob", false)).To(BeTrue())
			Expect(after(time.Second).Keys).To(BeEmpty())
			Expect(after(2 * time.Second).Keys).To(ConsistOf(wallet("bob")))
		})
	})
})
