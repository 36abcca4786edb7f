package main

import (
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/l2"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

var _ = Describe("doctor's check of the log", func() {
	w := on(testenv.Standalone)
	var stream, record string
	BeforeEach(func() {
		stream, record = w.prefix+":#log:{0}", w.prefix+":#term:{0}"
		server := w.instance()
		players := cacheOf[int64](w, server.Client, "player")
		for id := range int64(3) {
			Expect(players.Delete(ctx, id)).To(Succeed())
		}
		Expect(server.Close(ctx)).To(Succeed()) // or it would repair the log
	})
	do := func(command string) {
		GinkgoHelper()
		var args []any
		for word := range strings.FieldsSeq(strings.NewReplacer("STREAM", stream, "RECORD", record).Replace(command)) {
			args = append(args, word)
		}
		Expect(w.redis.Client.Do(ctx, args...).Err()).To(Succeed())
	}

	It("gives the term, the writes and their reach, and what is unpublished", func() {
		Expect(w.doctor(0)).To(And(says("log", "ok", "term 1, about 4 writes (all of the last "), says("log", "ok", "0 unpublished; INFO is allowed")))

		do("XTRIM STREAM MAXLEN 3")
		var head int64
		Must(fmt.Sscanf(Must(w.redis.Client.Get(ctx, record).Result()), "%d:", &head))
		do(fmt.Sprintf("SETRANGE RECORD 25 %016d", head-2))
		Expect(w.doctor(0)).To(says("log", "ok", "about 3 writes (older ones trimmed), 2 unpublished"))
	})

	DescribeTable("names damage, and does not repair it", func(phrase string, commands ...string) {
		for _, command := range commands {
			do(command)
		}
		dump := func() []string {
			return []string{w.redis.Client.Dump(ctx, stream).Val(), w.redis.Client.Dump(ctx, record).Val()}
		}
		before := dump()
		Expect(w.doctor(0)).To(says("log", "warn", phrase))
		Expect(dump()).To(Equal(before))
	},
		Entry("an evicted stream", "stream is missing", "DEL STREAM"),
		Entry("an evicted record", "record is missing", "DEL RECORD"),
		Entry("a stream of another type", "not a stream", "SET STREAM x"),
		Entry("a record of another type", "not a string", "DEL RECORD", "HSET RECORD a b"),
		Entry("a short record", "corrupt", "SET RECORD x"),
		Entry("a garbled record", "corrupt", "SETRANGE RECORD 70 x"),
		Entry("a record of another log", "disagree", "SETRANGE RECORD 17 xxxxxxxx"),
		Entry("a stranger's entry", "disagree", "XADD STREAM 9000000000000000-0 a b"),
	)
})

var _ = It("doctor expects a log, and its publication, only while instances run", func() {
	absent, overdue := l2.LogState{Key: "log", Absent: true}, l2.LogState{Key: "log", Unpublished: 2, Overdue: time.Minute}
	Expect(checkLog(absent, nil, 0, true)).To(is("ok", "none yet"))
	Expect(checkLog(absent, nil, 1, true)).To(is("warn", "is missing"))
	Expect(checkLog(overdue, nil, 0, true)).To(is("ok", "2 unpublished"))
	Expect(checkLog(overdue, nil, 1, true)).To(is("warn", "due 1m0s ago"))
})
