package main

import (
	"encoding/binary"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation"
)

var _ = Describe("watch, given a log's batches,", func() {
	type write = invalidation.Write
	var w *watcher
	BeforeEach(func() { w = &watcher{listening: true} })

	mark := func(number int64) invalidation.Mark { return invalidation.Mark{Number: number, Token: 1} }
	changed := func(cache string, keys ...string) write {
		return write{Action: invalidation.Changed, Origin: 0xa, Cache: cache, Texts: keys}
	}
	// shows returns the lines for a batch, without their times.
	shows := func(log string, after invalidation.Mark, writes ...write) (lines []string) {
		stored := binary.BigEndian.AppendUint64(nil, after.Token)
		for _, each := range writes {
			stored = append(binary.BigEndian.AppendUint64(stored, 1), each.Framed()...)
		}
		w.Received(&invalidation.Message{Kind: invalidation.Wake, Cache: invalidation.LogNotice, Items: []string{log, string(stored)}, Numbers: []int64{after.Number}})
		for _, e := range w.take() {
			lines = append(lines, strings.Join(strings.Fields(e.String())[1:], " "))
		}
		return lines
	}

	It("shows keys with their writer, and no bookkeeping", func() {
		Expect(shows("0", mark(10), write{Action: invalidation.Voided}, write{Action: invalidation.Filtered, Cache: "player"}, changed("player", "7", "8"),
			write{Action: invalidation.Left, Texts: []string{"a"}}, write{Action: invalidation.Begun},
		)).To(Equal([]string{"keys player 7 8 (from 000000000000000a)"}))
	})

	It("says whether a log skipped ahead or went back, and follows each by itself", func() {
		shows("0", mark(10), changed("player", "1"))
		Expect(shows("3", mark(99), changed("player", "2"))).To(HaveExactElements(HavePrefix("keys")))
		Expect(shows("0", mark(11), changed("player", "3"))).To(HaveExactElements(HavePrefix("keys")))
		Expect(shows("0", mark(13), changed("player", "4"))).To(HaveExactElements(HavePrefix("lost log 0 skipped ahead"), HavePrefix("keys")))
		Expect(shows("0", mark(5), changed("player", "5"))).To(HaveExactElements(HavePrefix("lost log 0 went back"), HavePrefix("keys")))
		Expect(shows("0", invalidation.Mark{Number: 6, Token: 2})).To(HaveExactElements(HavePrefix("lost log 0 went back")))
	})

	It("sees no loss in entries that are published again", func() {
		shows("0", mark(10), changed("player", "1"))
		Expect(shows("0", mark(10), changed("player", "1"), changed("player", "2"))).To(HaveExactElements(HavePrefix("keys player 2 ")))
	})

	It("names the keys of mended entries that it has seen, and counts the others", func() {
		shows("0", mark(10), changed("player", "7"), changed("name", "\x1b"), changed("player", "8"))
		mended := write{Action: invalidation.Mended, Origin: 0xb, Texts: []string{mark(11).Text(), mark(12).Text(), mark(13).Text(), mark(2).Text()}}
		Expect(shows("0", mark(13), mended)).To(Equal([]string{
			"mended 2 writes that Redis had lost or refused: player 7 8 (from 000000000000000b)",
			`mended 1 write that Redis had lost or refused: name "\x1b" (from 000000000000000b)`,
			"mended 1 write that Redis had lost or refused (from 000000000000000b)",
		}))
	})

	It("takes one that it cannot read for a loss", func() {
		Expect(shows("\x1b", mark(10), changed("player", "7"))).To(HaveExactElements(ContainSubstring("a malformed batch")))
	})
})
