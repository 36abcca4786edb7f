package journal_test

import (
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/internal/clock"
	"github.com/tiercache/tiercache/internal/fleet/journal"
	"github.com/tiercache/tiercache/l2"
	. "github.com/tiercache/tiercache/testkit/harness"
)

func TestJournal(t *testing.T) { RunSuite(t, "Journal") }

var _ = Describe("A Journal", func() {
	const lane = 7
	write := func(count int64, text string) journal.Write {
		return journal.Write{At: clock.Time(count), Lane: lane, Count: count, Cache: "wallet", Texts: []string{text}}
	}
	uncounted := func(w journal.Write) journal.Write {
		w.Uncounted = true
		return w
	}
	numbered := func(count int64, w journal.Write) journal.Write {
		w.Count = count
		return w
	}
	keys := func(texts ...string) (keys []journal.Key) {
		for _, text := range texts {
			keys = append(keys, journal.Key{Cache: "wallet", Text: text})
		}
		return keys
	}
	equal := func(want journal.Plan) OmegaMatcher {
		if want.Spares == nil {
			want.Spares = map[journal.Key]l2.Spare{}
		}
		return Equal(want)
	}
	noLoader := func(w journal.Write) journal.Write {
		w.Spare = l2.Spare{Since: w.At, Checksum: 9}
		return w
	}
	tooMuch := journal.Write{At: 2, Lane: lane, Count: 2, Cache: "guild", Texts: []string{strings.Repeat("x", journal.Limit)}}

	DescribeTable("plans for a lane that Redis has at 1 and that had reached 3", func(want journal.Plan, writes ...journal.Write) {
		var j journal.Journal
		for _, w := range writes {
			j.Add(w)
		}
		Expect(j.Lacking(map[int]l2.Shortfall{lane: {Has: 1, Known: 3}})).To(equal(want))
	},
		Entry("the lost keys alone", journal.Plan{Keys: keys("b", "c")}, write(1, "a"), write(2, "b"), write(3, "c")),
		Entry("each key once", journal.Plan{Keys: keys("b")}, write(2, "b"), write(3, "b")),
		Entry("in any order", journal.Plan{Keys: keys("c", "b")}, write(3, "c"), write(2, "b")),
		Entry("no other lane's", journal.Plan{Keys: keys("b", "c")}, write(2, "b"), journal.Write{Lane: 8, Count: 3, Texts: []string{"z"}}, write(3, "c")),
		Entry("a NoLoader cache's key, with the Spare of its last write",
			journal.Plan{Keys: keys("b"), Spares: map[journal.Key]l2.Spare{keys("b")[0]: {Since: 3, Checksum: 9}}}, noLoader(write(2, "b")), noLoader(write(3, "b"))),
		Entry("no Clear of a NoLoader cache whose lost write is forgotten", journal.Plan{Keys: keys("c")}, write(1, "a"), noLoader(tooMuch), write(3, "c")),
		Entry("a write that was never heard", journal.Plan{Keys: keys("c"), Unheard: true}, write(1, "a"), write(3, "c")),
		Entry("which neither a repeat nor an uncounted write makes up for", journal.Plan{Keys: keys("b", "c"), Unheard: true},
			uncounted(write(2, "b")), write(3, "c"), write(3, "c")),
		Entry("a Clear of just the cache whose lost write is forgotten", journal.Plan{Keys: keys("c"), Caches: []string{"guild"}},
			write(1, "a"), tooMuch, write(3, "c")),
		Entry("a write that was never heard, among forgotten ones", journal.Plan{Caches: []string{"guild"}, Unheard: true},
			write(1, "a"), numbered(3, tooMuch)),
		Entry("but not one that came late", journal.Plan{Caches: []string{"guild", "wallet"}}, write(1, "a"), write(3, "c"), tooMuch),
		Entry("and is still remembered", journal.Plan{Keys: keys("b"), Caches: []string{"guild"}}, write(1, "a"), numbered(3, tooMuch), write(2, "b")),
	)

	DescribeTable("plans for what came from a time on", func(from clock.Time, want journal.Plan) {
		var j journal.Journal
		for _, w := range []journal.Write{write(1, "a"), tooMuch, write(3, "c"), write(4, "d")} {
			j.Add(w)
		}
		Expect(j.Since(from)).To(equal(want))
	},
		Entry("that it remembers", clock.Time(4), journal.Plan{Keys: keys("d")}),
		Entry("that one cache has forgotten", clock.Time(2), journal.Plan{Keys: keys("c", "d"), Caches: []string{"guild"}}),
		Entry("that both have", clock.Time(1), journal.Plan{Caches: []string{"guild", "wallet"}}),
	)
})
