package binlog_test

import (
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
	"github.com/tiercache/tiercache/testkit/testenv"
)

var _ = Describe("A rule that ignores columns", func() {
	use(testenv.Standalone)
	Context("beside a whole cache", Ordered, ContinueOnFailure, describeIgnoring)
})

func describeIgnoring() {
	var f *follower
	var profiles, lists *feedtest.Recorder[int]
	BeforeAll(func() {
		run("ALTER TABLE players ADD Seen DATETIME(6), ADD save BLOB, ADD perks JSON", `UPDATE players SET save = 'old', perks = '{"luck":1}'`)
		profiles, lists = feedtest.NewRecorder[int]("profiles"), feedtest.NewRecorder[int]("lists")
		f = lead(options(topo.Client),
			feed.Table(profiles, "game.players", "id").Ignore("seen", " GOLD "), feed.Whole(lists, "game.players").Ignore("seen", "gold"))
	})

	DescribeTable("invalidates", func(image, sql string, ids ...int) {
		profiles.Reset()
		lists.Reset()
		f.players.Reset()
		run("SET binlog_row_image = " + image)
		run(strings.Split(sql, "; ")...)
		f.catchUp()
		Expect(profiles.Keys()).To(ConsistOf(ids))
		Expect(profiles.Clears()).To(BeZero())
		Expect(lists.Clears()).To(Equal(min(len(ids), 1)))
		Expect(f.players.Keys()).NotTo(BeEmpty(), "a rule that ignores nothing")
	},
		Entry("nothing for those columns", "FULL", "UPDATE players SET seen = NOW(6), gold = gold + 1"),
		Entry("nothing for them in a minimal image", "MINIMAL", "UPDATE players SET gold = gold + 1"),
		Entry("nothing for them in an image without blobs", "NOBLOB", "UPDATE players SET gold = gold + 1"),
		Entry("only the rows in which another changes too", "FULL", "UPDATE players SET gold = 0, name = IF(id = 2, 'BO', name)", 2),
		Entry("for a value that becomes NULL", "FULL", "UPDATE players SET name = NULL WHERE id = 1", 1),
		Entry("for a blob", "FULL", "UPDATE players SET save = 'new' WHERE id = 1", 1),
		Entry("for a blob whose old value is not logged", "NOBLOB", "UPDATE players SET save = NULL WHERE id = 2", 2),
		Entry("for JSON", "FULL", "UPDATE players SET perks = JSON_SET(perks, '$.luck', 2) WHERE id = 3", 3),
		Entry("for a changed key", "MINIMAL", "UPDATE players SET id = 9 WHERE id = 3", 3, 9),
		Entry("for an insert", "FULL", "INSERT INTO players (id) VALUES (7)", 7),
		Entry("for a delete", "FULL", "DELETE FROM players WHERE id = 7", 7),
	)
}
