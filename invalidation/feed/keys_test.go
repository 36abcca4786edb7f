package feed_test

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
)

func fromPostgres(table, op, before, after string) string {
	return fmt.Sprintf(`{"before":%s,"after":%s,"source":{"connector":"postgresql","db":"game","schema":"public","table":%q},"op":%q}`, before, after, table, op)
}

var _ = Describe("A key", func() {
	for _, c := range feedtest.KeyCases() {
		comes := func(route string, sent feedtest.Sent, message string) {
			if sent.Type == "" {
				return
			}
			It("comes from "+route+": "+c.Name, func(ctx SpecContext) {
				probe := c.Watch("things", "k")
				err := Must(feed.New(probe.Rule)).Apply(ctx, []byte(message))
				probe.Check(sent)
				if sent.Clears {
					Expect(err).To(And(MatchError(feed.ErrUnreadable), MatchError(ContainSubstring("column k"))))
				} else {
					Expect(err).NotTo(HaveOccurred())
				}
			})
		}
		comes("Canal", c.Canal, fmt.Sprintf(`{"table":"things","type":"INSERT","mysqlType":{"k":%q},"data":[{"k":%s}]}`, c.Canal.Type, c.Canal.Value))
		comes("Debezium", c.Debezium,
			withSchema(`{"field":"k",`+c.Debezium.Type+`}`, debezium("things", "c", `null`, `{"k":`+c.Debezium.Value+`}`)))
		comes("Debezium on PostgreSQL", c.DebeziumPostgres,
			withSchema(`{"field":"k",`+c.DebeziumPostgres.Type+`}`, fromPostgres("things", "c", `null`, `{"k":`+c.DebeziumPostgres.Value+`}`)))
	}

	DescribeTable("that cannot be read exactly clears its cache, and deletes no other key",
		func(message, cause string, effects ...string) {
			g := newGame()
			Expect(g.apply(message)).To(And(MatchError(feed.ErrUnreadable), MatchError(ContainSubstring(cause))))
			Expect(g.effects()).To(ConsistOf(effects))
		},
		Entry("a missing column", canal("wallets", "INSERT", `[{"id":"1"}]`, `null`), "column owner: not in the row", "players:*"),
		Entry("Debezium with no rows", debezium("wallets", "d", `null`, `null`), `"before" or "after"`, "players:*"),
		Entry("a number that may be a date", debezium("players", "c", `null`, `{"id":1,"name":20454}`), "schemas.enable=true", "players:1", "names:*"),
		Entry("a decimal without its schema, whose bytes spell 1", debezium("wallets", "c", `null`, `{"owner":"MQ=="}`), "column owner", "players:*"),
		Entry("a zero for a column outside the replica identity", fromPostgres("wallets", "d", `{"id":31,"owner":0}`, `null`), "REPLICA IDENTITY FULL", "players:*"),
		Entry("a null for one", fromPostgres("players", "d", `{"id":31,"name":null}`, `null`), "REPLICA IDENTITY FULL", "players:31", "names:*"),
		Entry("an empty string for one", fromPostgres("players", "d", `{"id":31,"name":""}`, `null`), "column name", "players:31", "names:*"),
		Entry("its default for one", `{"schema":{"fields":[{"field":"before","fields":[{"field":"owner","type":"int32","default":5}]}]},"payload":`+
			fromPostgres("wallets", "d", `{"id":31,"owner":5}`, `null`)+`}`, "REPLICA IDENTITY FULL", "players:*"),
		Entry("a large value that did not change", fromPostgres("players", "u", `null`, `{"id":1,"name":"__debezium_unavailable_value"}`),
			"column name", "players:1", "names:*"),
	)

	DescribeTable("is read", invalidates,
		Entry("from a delete that has it", fromPostgres("wallets", "d", `{"id":31,"owner":10}`, `null`), "players:10"),
		Entry("as zero where the whole row is logged", debezium("wallets", "d", `{"owner":0}`, `null`), "players:0"),
		Entry("from before, if it is large and did not change",
			fromPostgres("players", "u", `{"id":1,"name":"Al"}`, `{"id":1,"name":"__debezium_unavailable_value"}`), "players:1", "names:Al"),
		Entry("in both spellings of one part", fromPostgres("slots", "c", `null`, `{"realm":"eu  ","idx":1}`), "slots:{eu 1}", "slots:{eu   1}"),
		Entry("from Canal's first full copy", canal("wallets", "INIT", `[{"owner":"7"}]`, `null`), "players:7"),
	)
})
