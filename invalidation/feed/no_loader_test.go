package feed_test

import (
	"context"
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A NoLoader cache under a feed", func() {
	var (
		sessions *tier.Cache[int, string]
		players  *feedtest.Recorder[int] // has a loader, and the same table
		changes  *feed.Feed
		log      *gbytes.Buffer

		bg = context.Background()
	)
	follow := func(cache feed.Cache[int]) {
		changes = Must(feed.New(feed.Table(cache, "game.sessions", "id"), feed.Table(players, "game.sessions", "id")))
	}
	apply := func(message string) error { return changes.Apply(bg, []byte(message)) }
	left := func() (ids []int) {
		for id := 1; id <= 3; id++ {
			if _, err := sessions.Get(bg, id); err == nil {
				ids = append(ids, id)
			}
		}
		return ids
	}
	statement := func(kind, sql string) string {
		return fmt.Sprintf(`{"database":"game","table":"sessions","isDdl":true,"type":%q,"sql":%q}`, kind, sql)
	}

	BeforeEach(func() {
		opts := tier.Options{LocalOnly: true}
		opts.Logger, log = feedtest.Log()
		client := Must(tier.Open(opts))
		DeferCleanup(client.Close, bg)
		sessions = Must(tier.New(client, tier.Config[int, string]{Name: "sessions", NoLoader: true, L2TTL: time.Hour}))
		for id := 1; id <= 3; id++ {
			Expect(sessions.Set(bg, id, "logged in")).To(Succeed())
		}
		players = feedtest.NewRecorder[int]("players")
		follow(sessions)
	})

	DescribeTable("is kept, with one warning, where the cache beside it is cleared on a guess",
		func(message, reason string) {
			for range 2 {
				Expect(apply(message)).To(Or(Succeed(), MatchError(feed.ErrUnreadable)))
			}
			Expect(left()).To(ConsistOf(1, 2, 3))
			Expect(players.Clears()).NotTo(BeZero())
			Expect(changes.Stats()).To(ConsistOf(HaveField("Clears", BeEquivalentTo(players.Clears()))))
			Expect(log).To(gbytes.Say("keeps the values of a NoLoader cache.*cache=sessions.*" + reason))
			Expect(strings.Count(string(log.Contents()), "level=WARN")).To(Equal(1))
		},
		Entry("a dropped column", statement("ALTER", "ALTER TABLE sessions DROP ip"), "without logging"),
		Entry("a truncated partition", statement("ALTER", "ALTER TABLE sessions TRUNCATE PARTITION old"), "without logging"),
		Entry("a renamed table", statement("RENAME", "RENAME TABLE sessions TO logins"), "without logging"),
		Entry("a dropped database", statement("QUERY", "DROP DATABASE game"), "without logging"),
		Entry("a write logged as a statement", statement("DELETE", "DELETE FROM sessions WHERE id = 9"), "without logging"),
		Entry("a TRUNCATE that may be inside a string", statement("QUERY", `INSERT INTO chat VALUES ('\', '; TRUNCATE sessions; ')`), "without logging"),
		Entry("a TRUNCATE in an unknown database", `{"op":"t","source":{"table":"sessions"}}`, "does not say"),
		Entry("an XA commit", `{"isDdl":false,"type":"XACOMMIT"}`, "XA transaction"),
		Entry("an event with no row", debezium("sessions", "d", `null`, `null`), "could not be read"),
	)

	It("loses the keys that could be read beside one that could not, and the error claims no clear", func() {
		err := apply(canal("sessions", "DELETE", `[{"id":"1"},{"id":"x"},{"id":"3"}]`, `null`))
		Expect(err).To(MatchError(feed.ErrUnreadable))
		Expect(err).To(MatchError(And(ContainSubstring(`cache "sessions"`), ContainSubstring("it is not cleared"))))
		Expect(left()).To(ConsistOf(2))
		Expect(players.Clears()).To(Equal(1))
	})

	DescribeTable("keeps the values whose rows a snapshot has only read",
		func(message string) {
			Expect(apply(message)).To(Succeed())
			Expect(left()).To(ConsistOf(1, 2, 3))
			Expect(players.Keys()).To(ConsistOf(1))
			Expect(log).To(gbytes.Say("snapshot"))
		},
		Entry("Debezium's", debezium("sessions", "r", `null`, `{"id":1}`)),
		Entry("Canal's", canal("sessions", "INIT", `[{"id":"1"}]`, `null`)),
	)

	DescribeTable("is cleared by what leaves no doubt",
		func(message string) {
			Expect(apply(message)).To(Succeed())
			Expect(left()).To(BeEmpty())
			Expect(string(log.Contents())).NotTo(ContainSubstring("level=WARN"))
		},
		Entry("a plain message", `{"cache":"sessions","clear":true}`),
		Entry("Debezium's truncate", debezium("sessions", "t", `null`, `null`)),
		Entry("Canal's", statement("TRUNCATE", "")),
		Entry("a TRUNCATE statement", statement("QUERY", "/* nightly */ TRUNCATE TABLE `game`.sessions WAIT 5")),
	)

	It("is not cleared by the TRUNCATE of another database's table", func() {
		Expect(apply(statement("QUERY", "TRUNCATE shop.sessions"))).To(Succeed())
		Expect(left()).To(ConsistOf(1, 2, 3))
	})

	It("is known through a type that embeds it", func() {
		follow(struct{ *tier.Cache[int, string] }{sessions})
		Expect(apply(statement("ALTER", "ALTER TABLE sessions DROP ip"))).To(Succeed())
		Expect(left()).To(ConsistOf(1, 2, 3))
	})
})
