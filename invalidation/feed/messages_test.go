package feed_test

import (
	"context"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
)

const everyCache = "players:* names:* slots:* tokens:* motd:*"

var huge = `"` + strings.Repeat("x", feed.MaxMessageSize) + `"`

var _ = DescribeTable("An unreadable message is named by its cause, and clears what it may have changed",
	func(message, cause string, effects ...string) {
		g := newGame()
		Expect(g.apply(message)).To(And(MatchError(feed.ErrUnreadable), MatchError(ContainSubstring(cause))))
		// A cache is cleared once for each of its rules that has another's before it.
		Expect(slices.Compact(g.effects())).To(ConsistOf(strings.Fields(strings.Join(effects, " "))))
	},
	Entry("not JSON", `players 7`, "not JSON", everyCache),
	Entry("an array", `[7]`, "unexpected JSON array", everyCache),
	Entry("deep nesting", strings.Repeat(`{"a":`, 20000), "depth", everyCache),
	Entry("two messages", sample("plain")+sample("plain"), "send one JSON object", everyCache),
	Entry("a flattened Debezium row", `{"id":7,"name":"Al"}`, "ExtractNewRecordState", everyCache),
	Entry("Debezium with no source", `{"op":"c","after":{"id":1}}`, `"source"`, everyCache),

	Entry("cut short before its table", debezium("wallets", "c", `null`, `{"table":"logs","owner":1}`)[:60], "not JSON", everyCache),
	Entry("cut short after its table", canal("wallets", "INSERT", `[{"owner":"1"}]`, `null`)[:90], "not JSON", "players:*"),
	Entry("cut short before its schema", `{"source":{"connector":"postgresql","table":"tokens","db":"game","sch`, "not JSON", "tokens:*"),
	Entry("cut short in a statement", `{"database":"game","table":"logs","isDdl":true,"sql":"DROP TABLE logs, wal`, "not JSON", everyCache),
	Entry("too large, with its table at the end", withSchema(`{}`, debezium("wallets", "c", `null`, `{"save":`+huge+`}`)), "over the limit", "players:*"),
	Entry("too large, of another table", canal("logs", "INSERT", `[{"table":"wallets","save":`+huge+`}]`, `null`), "over the limit"),
	Entry("Maxwell's row", `{"database":"game","table":"wallets","type":"update","ts":1,"data":{"owner":1},"old":{"gold":2}}`, "Maxwell", "players:*"),
	Entry("Maxwell's DDL", `{"type":"table-drop","database":"game","table":"wallets","ts":1}`, "Maxwell", "players:*"),
	Entry("Canal with no rows", canal("wallets", "INSERT", `null`, `null`), `needs "table" and "data"`, "players:*"),
	Entry("an unknown Canal type", canal("wallets", "UPSERT", `[{"owner":"1"}]`, `null`), "UPSERT", "players:*"),
	Entry("an unknown Debezium op", debezium("wallets", "x", `null`, `{"owner":1}`), `op "x"`, "players:*"),

	Entry("an unknown cache", `{"cache":"guilds","key":1}`, `"motd" "names" "players"`),
	Entry("no keys", `{"cache":"motd","ids":[1]}`, "nothing to invalidate", "motd:*"),
	Entry("keys that are no list", `{"cache":"motd","keys":7}`, `"keys":[1,2]`, "motd:*"),
	Entry("a null key", `{"cache":"names","keys":[null]}`, "null is not a key", "names:*"),
	Entry("an id rounded by a float", `{"cache":"players","key":9007199254740992.0}`, "not a decimal integer", "players:*"),
	Entry("an id out of range", `{"cache":"players","key":18446744073709551616}`, "range of uint64", "players:*"),
	Entry("too few parts", `{"cache":"slots","key":["eu"]}`, "the key has 2", "slots:*"),
	Entry("a key in Latin-1", "{\"cache\":\"names\",\"key\":\"Zo\xeb\"}", "not UTF-8", "names:*"),
)

var _ = It("Text outside UTF-8 in another column costs only the row's key", func() {
	invalidates(canal("wallets", "INSERT", "[{\"owner\":\"1\",\"note\":\"Zo\xeb\"}]", `null`), "players:1")
})

var _ = DescribeTable("A rule that ignores columns invalidates",
	func(message string, ids ...int) {
		players := feedtest.NewRecorder[int]("players")
		changes := Must(feed.New(feed.Table(players, "game.players", "id").Ignore("seen", "Steps")))
		Expect(changes.Apply(context.Background(), []byte(message))).To(Succeed())
		Expect(players.Keys()).To(ConsistOf(ids))
		Expect(players.Clears()).To(BeZero())
	},
	Entry("nothing for Canal's update of them", canal("players", "UPDATE", `[{"id":"1","gold":"5","SEEN":"2"}]`, `[{"SEEN":"1","steps":null}]`)),
	Entry("only Canal's rows in which another changed", canal("players", "UPDATE", `[{"id":"1"},{"id":"2"}]`, `[{"seen":"1"},{"seen":"1","gold":null}]`), 2),
	Entry("all Canal's rows if their old ones cannot be told apart", canal("players", "UPDATE", `[{"id":"1"},{"id":"2"}]`, `[{"seen":"1"}]`), 1, 2),
	Entry("for Canal's update without old rows", canal("players", "UPDATE", `[{"id":"1"}]`, `null`), 1),
	Entry("nothing for Debezium's update of them", debezium("players", "u", `{"id":1,"gold":5,"seen":1}`, `{"seen": 2, "id": 1, "Gold": 5}`)),
	Entry("nothing for a large value that Debezium left out",
		debezium("players", "u", `{"id":1,"save":"long","seen":1}`, `{"id":1,"save":"__debezium_unavailable_value","seen":2}`)),
	Entry("for Debezium's update of another", debezium("players", "u", `{"id":1,"gold":null,"seen":1}`, `{"id":1,"gold":5,"seen":2}`), 1),
	Entry("for a column that Debezium's old row lacks", debezium("players", "u", `{"id":1}`, `{"id":1,"gold":5}`), 1),
	Entry("for Debezium's update without an old row", debezium("players", "u", `null`, `{"id":1,"seen":2}`), 1),
	Entry("for a changed key", debezium("players", "u", `{"id":1,"seen":1}`, `{"id":2,"seen":2}`), 1, 2),
	Entry("for a delete", debezium("players", "d", `{"id":1,"seen":1}`, `null`), 1),
)
