package postgres_test

import (
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
)

var _ = DescribeTable("A NoLoader cache outlives a new slot, and is cleared only when its whole table is truncated",
	func(setup, sql string, clears int) {
		run(setup)
		sessions := feedtest.NewNoLoader[int]("sessions")
		f := lead(options(), feed.Table(sessions, "game.players", "id"))
		Expect(sessions.Clears()).To(BeZero())
		Expect(strings.Count(string(f.log.Contents()), "keeps the values of a NoLoader cache")).To(Equal(1))

		run(sql)
		Eventually(f.players.Clears).ShouldNot(BeZero())
		run("INSERT INTO players (id) VALUES (7)")
		Eventually(sessions.Keys).Should(ContainElement(7))
		Expect(sessions.Clears()).To(Equal(clears))
	},
	Entry("a table", "", "TRUNCATE players", 1),
	Entry("all its partitions", partitioned, "TRUNCATE players", 1),
	Entry("not one partition", partitioned, "TRUNCATE high", 0),
	Entry("not a table without its heir", "CREATE TABLE bots (PRIMARY KEY (id)) INHERITS (players)", "TRUNCATE ONLY players", 0),
	Entry("not for a dropped column", "", "ALTER TABLE players DROP gold", 0),
)
