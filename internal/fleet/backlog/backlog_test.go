package backlog_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/backlog"
	"github.com/tiercache/tiercache/l2"
	. "github.com/tiercache/tiercache/testkit/harness"
)

func TestBacklog(t *testing.T) { RunSuite(t, "Backlog") }

const now clock.Time = 1000

func wallets(texts ...string) (keys []backlog.Invalidation) {
	for _, text := range texts {
		keys = append(keys, backlog.Invalidation{Change: l2.Change{Cache: "wallet", Text: text}})
	}
	return keys
}

func tags(names ...string) (targets []l2.Target) {
	for _, name := range names {
		targets = append(targets, l2.TagTarget(name))
	}
	return targets
}

func numbered(n int) (names []string) {
	for i := range n {
		names = append(names, strconv.Itoa(i))
	}
	return names
}

var _ = Describe("A Backlog", func() {
	var b *backlog.Backlog
	BeforeEach(func() { b = new(backlog.Backlog) })
	cleared := []l2.Target{l2.CacheTarget("wallet")}
	due := func(n int) backlog.Batch {
		GinkgoHelper()
		batch, found := b.Due(n, now)
		Expect(found).To(BeTrue())
		return batch
	}

	type covered struct{ Ann, OtherKey, OtherCache, Tagged bool }
	DescribeTable("covers what Redis may still hold, until it is settled",
		func(keys []backlog.Invalidation, targets []l2.Target, want covered) {
			covers := func() covered {
				return covered{b.Covers("wallet", "ann", false), b.Covers("wallet", "bob", false), b.Covers("guild", "ann", false), b.Covers("guild", "ann", true)}
			}
			b.Add(keys, targets)
			Expect(covers()).To(Equal(want))

			b.Remove(due(2 * backlog.Limit))
			Expect(b.Len()).To(BeZero())
			b.Add(wallets("eve"), nil) // an empty Backlog answers without looking
			Expect(covers()).To(BeZero())
		},
		Entry("a key", wallets("ann"), nil, covered{Ann: true}),
		Entry("a Clear", nil, cleared, covered{Ann: true, OtherKey: true}),
		Entry("a tag, which any tagged entry may carry", nil, tags("red"), covered{Tagged: true}),
		Entry("a tag twice", nil, tags("red", "red"), covered{Tagged: true}),
		Entry("too many tags", nil, tags(numbered(backlog.Limit+1)...), covered{Tagged: true}),
	)

	DescribeTable("stays bounded",
		func(fill func(), length int, targets []l2.Target) {
			fill()
			Expect(b.Len()).To(Equal(length))
			Expect(due(backlog.Limit).Targets).To(ConsistOf(targets))
		},
		Entry("one key many times is one", func() { b.Add(wallets("ann", "ann", "ann"), nil) }, 1, nil),
		Entry("keys up to the limit are kept", func() { b.Add(wallets(numbered(backlog.Limit)...), nil) }, backlog.Limit, nil),
		Entry("more become a Clear", func() { b.Add(wallets(numbered(backlog.Limit+5)...), nil) }, 1, cleared),
		Entry("a key joins its cache's Clear", func() { b.Add(nil, cleared); b.Add(wallets("ann"), nil) }, 1, cleared),
		Entry("a tag stays beside all tags, which spare NoLoader values",
			func() { b.Add(nil, []l2.Target{l2.AllTags}); b.Add(nil, tags("red")) }, 2, append(tags("red"), l2.AllTags)),
	)

	It("holds tags up to the limit, and says so when one more becomes all tags", func() {
		Expect(b.Add(nil, tags(numbered(backlog.Limit)...))).To(BeTrue())
		Expect(b.Add(nil, append(tags("0"), cleared...))).To(BeTrue())
		Expect(b.Add(nil, tags("red", "blue"))).To(BeFalse())
		want := slices.Concat(tags(numbered(backlog.Limit)...), cleared, []l2.Target{l2.AllTags})
		Expect(slices.Sorted(slices.Values(due(2 * backlog.Limit).Targets))).To(Equal(slices.Sorted(slices.Values(want))))
	})

	Context("with the keys of a NoLoader cache", func() {
		spared := func(since clock.Time, texts ...string) []backlog.Invalidation {
			keys := wallets(texts...)
			for i := range keys {
				keys[i].Spare.Since = since
			}
			return keys
		}

		It("has no room for a new one past the limit, where another cache's would become a Clear", func() {
			b.Add(spared(1, numbered(backlog.Limit-1)...), nil)
			Expect(b.HasRoomFor(spared(1, "ann")[0])).To(BeTrue())
			b.Add(spared(1, "ann"), nil)
			Expect(b.HasRoomFor(spared(1, "bob")[0])).To(BeFalse())
			Expect(b.HasRoomFor(spared(2, "ann")[0])).To(BeTrue())
			Expect(b.HasRoomFor(wallets("bob")[0])).To(BeTrue())
		})

		It("makes no Clear of them, however many it is given", func() {
			b.Add(spared(1, numbered(backlog.Limit+5)...), nil)
			Expect(b.Len()).To(Equal(backlog.Limit + 5))
			Expect(due(10).Targets).To(BeEmpty())
		})

		It("does not renew a Clear that is being sent for one of them", func() {
			b.Add(nil, cleared)
			sent := due(10)
			b.Add(spared(1, "ann"), nil)
			b.Remove(sent)
			Expect(due(10)).To(And(HaveField("Targets", BeEmpty()), HaveField("Keys", spared(1, "ann"))))
		})

		It("spares only what was stored after the latest write to a key", func() {
			b.Add(spared(7, "ann"), nil)
			b.Add(spared(5, "ann"), nil)
			Expect(due(10).Keys).To(Equal(spared(7, "ann")))
		})
	})

	DescribeTable("keeps what is added while a replay is on its way",
		func(add, addAgain func()) {
			add()
			sent := due(10)
			addAgain()
			b.Remove(sent)
			Expect(b.Covers("wallet", "ann", true)).To(BeTrue())

			b.Remove(due(10))
			Expect(b.Len()).To(BeZero())
		},
		Entry("the same key", func() { b.Add(wallets("ann"), nil) }, func() { b.Add(wallets("ann"), nil) }),
		Entry("the same tag", func() { b.Add(nil, tags("red")) }, func() { b.Add(nil, tags("red")) }),
		Entry("a key that joins the Clear being sent", func() { b.Add(nil, cleared) }, func() { b.Add(wallets("ann"), nil) }),
		Entry("a tag while all tags are being sent", func() { b.Add(nil, []l2.Target{l2.AllTags}) }, func() { b.Add(nil, tags("red")) }),
	)

	It("keeps a key's lock, its longest lag and its latest deadline when the key is added again", func() {
		first := wallets("ann")
		first[0].Lock, first[0].Lag, first[0].NotBefore = l2.Lease{Token: "token"}, time.Second, now-1
		b.Add(first, nil)
		b.Add(wallets("ann"), nil)
		Expect(due(10).Keys).To(Equal(first))
	})

	It("holds a key back while its unconfirmed Set may still be stored", func() {
		keys := wallets("ann")
		keys[0].NotBefore = now
		b.Add(keys, nil)
		_, found := b.Due(10, now)
		Expect(found).To(BeFalse())
		later, _ := b.Due(10, now+1)
		Expect(later.Keys).To(Equal(keys))
	})

	It("replays targets before keys, in batches of the size asked for", func() {
		b.Add(wallets("ann", "bob", "eve"), tags("red", "green", "blue"))
		var sizes [][2]int
		for b.Len() > 0 {
			batch := due(2)
			sizes = append(sizes, [2]int{len(batch.Targets), len(batch.Keys)})
			b.Remove(batch)
		}
		Expect(sizes).To(Equal([][2]int{{2, 0}, {1, 0}, {0, 2}, {0, 1}}))
	})
})
