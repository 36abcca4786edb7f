package binlog_test

import (
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// keyOf follows a table whose key has the given SQL type, and returns the cache after one insert.
func keyOf[K comparable](sqlType, value string) *feedtest.Recorder[K] {
	GinkgoHelper()
	run("SET NAMES utf8mb4", "CREATE TABLE Things (pad YEAR, K "+sqlType+")")
	cache := feedtest.NewRecorder[K]("things")
	f := lead(options(topo.Client), feed.Table(cache, "game.things", "k"))
	cache.Reset()
	run("INSERT INTO Things VALUES (2000, " + value + ")")
	f.catchUp()
	return cache
}

var _ = Describe("The log", func() {
	use(testenv.Standalone)

	DescribeTable("invalidates the rows of",
		func(statements string, ids ...int) {
			f := lead(options(topo.Client))
			run(strings.Split(statements, "; ")...)
			f.catchUp()
			Expect(f.players.Clears()).To(BeZero())
			Expect(slices.Compact(f.players.Keys())).To(ConsistOf(ids)) // a commit around a new file is invalidated twice
		},
		Entry("an insert", "INSERT INTO players (id) VALUES (8), (9)", 8, 9),
		Entry("an update", "UPDATE players SET gold = 0 WHERE id > 1", 2, 3),
		Entry("a delete", "DELETE FROM players WHERE id = 1", 1),
		Entry("a changed key, old and new", "UPDATE players SET id = 9 WHERE id = 1", 1, 9),
		Entry("a minimal image", "SET binlog_row_image = MINIMAL; UPDATE players SET gold = 0 WHERE id = 2; UPDATE players SET id = 9 WHERE id = 1", 1, 2, 9),
		Entry("the next file", "FLUSH LOGS; DELETE FROM players WHERE id = 1", 1),
		Entry("a table without transactions", "ALTER TABLE players ENGINE = MyISAM; DELETE FROM players WHERE id = 1", 1),
		Entry("a table after harmless DDL", "ALTER TABLE players ADD level INT, ADD INDEX (gold); ANALYZE TABLE players; DELETE FROM players WHERE id = 1", 1),
		Entry("nothing for a rollback", "BEGIN; DELETE FROM players; ROLLBACK"),
		Entry("nothing for other tables", "CREATE TABLE copy SELECT * FROM players; TRUNCATE copy; "+
			"CREATE DATABASE shop; CREATE TABLE shop.players SELECT * FROM players; DROP DATABASE shop"),
	)

	DescribeTable("clears the cache for",
		func(statements string) {
			f := lead(options(topo.Client))
			run(strings.Split(statements, "; ")...)
			f.catchUp()
			Expect(f.players.Clears()).NotTo(BeZero())
			Expect(f.marks.Clears()).To(Equal(1), "only the opening clear")
		},
		Entry("TRUNCATE", "USE mysql; TRUNCATE game.players"),
		Entry("DROP", "DROP TABLE players"),
		Entry("a swap by RENAME", "CREATE TABLE fresh LIKE players; RENAME TABLE players TO old, fresh TO players"),
		Entry("a session that logs statements", "SET binlog_format = STATEMENT; UPDATE players SET gold = 0; SET binlog_format = ROW"),
	)

	for _, metadata := range []string{either("NO_LOG", "MINIMAL"), "FULL"} {
		Context("with binlog_row_metadata="+metadata+" yields the key of", Ordered, ContinueOnFailure, func() {
			feedtest.DescribeKeys("game.things", func(c feedtest.KeyCase) feedtest.Sent {
				if c.Binlog.MariaDB && !onMariaDB {
					return feedtest.Sent{}
				}
				return c.Binlog
			}, func(columns, values string, rules []feed.Rule, reset func()) {
				run("SET GLOBAL binlog_row_metadata = " + metadata)
				defer run("SET GLOBAL binlog_row_metadata = DEFAULT")
				run("SET NAMES utf8mb4, time_zone = '+05:00'", "CREATE TABLE Things ("+columns+")")
				f := lead(options(topo.Client), rules...)
				defer f.stop()
				reset()
				run("INSERT INTO Things VALUES (" + values + ")")
				f.catchUp()
			})
		})
	}

	It("passes over NULL, and a key too long to be cached", func() {
		cache := keyOf[string]("TEXT", "NULL), (2000, REPEAT('x', 1025)), (2000, 'Al'")
		Expect(cache.Keys()).To(ConsistOf("Al"))
		Expect(cache.Clears()).To(BeZero())
	})

	DescribeTable("clears for a key that it cannot read",
		func(sqlType, value string) { Expect(keyOf[string](sqlType, value).Clears()).To(Equal(1)) },
		Entry("in Latin-1", "VARCHAR(9) CHARSET latin1", "'Zoë'"),
		Entry("in UTF-16", "VARCHAR(9) CHARSET utf16", "'Al'"),
		Entry("a label that the server cannot list", "ENUM('🎲','b')", "1"),
	)

	if onMariaDB {
		It("clears, and goes on, after a column that it cannot decode", func() {
			run("ALTER TABLE players ADD bio TEXT COMPRESSED")
			f := lead(options(topo.Client))
			run("UPDATE players SET bio = 'x' WHERE id = 1")
			f.catchUp()
			Expect(f.players.Clears()).To(Equal(1))
		})
	}

	It("clears only the cache whose column a minimal image leaves out", func() {
		names := feedtest.NewRecorder[string]("names")
		opts := options(topo.Client)
		logger, log := feedtest.Log()
		opts.Logger = logger
		f := lead(opts, feed.Table(names, "players", "name"))
		names.Reset()
		run("SET binlog_row_image = MINIMAL", "UPDATE players SET gold = 0 WHERE id < 3")
		f.catchUp()
		Expect(names.Clears()).To(Equal(1))
		Expect(f.players.Keys()).To(ContainElements(1, 2))
		Expect(f.players.Clears()).To(BeZero())
		Expect(strings.Count(string(log.Contents()), "column name")).To(Equal(1), "one warning")
		Expect(f.rules.Stats()).To(ConsistOf(HaveField("Unreadable", uint64(2))))
	})

	It("may be compressed", func() {
		if onMariaDB {
			setGlobal("log_bin_compress_min_len", "10")
			setGlobal("log_bin_compress", "ON")
		} else {
			run("SET binlog_transaction_compression = ON")
		}
		f := lead(options(topo.Client))
		run("UPDATE players SET name = REPEAT('x', 900) WHERE id = 2")
		f.catchUp()
		Expect(f.players.Keys()).To(ConsistOf(2))
		run("TRUNCATE TABLE players")
		Eventually(f.players.Clears).Should(Equal(1))
	})

	It("is read with the new layout after columns move", func() {
		f := lead(options(topo.Client))
		run("DELETE FROM players WHERE id = 1")
		f.catchUp()
		run("ALTER TABLE players ADD realm INT DEFAULT 77 FIRST")
		f.catchUp()
		run("DELETE FROM players WHERE id = 2")
		f.catchUp()
		Expect(f.players.Keys()).To(ConsistOf(1, 2))
	})

	DescribeTable("is read with the new layout after an ALTER that was not logged", func(alter string) {
		f := lead(options(topo.Client))
		run("DELETE FROM players WHERE id = 1")
		f.catchUp()
		run("SET sql_log_bin = 0", "ALTER TABLE players "+alter, "SET sql_log_bin = 1", "DELETE FROM players WHERE id = 3")
		f.catchUp()
		Expect(f.players.Clears()).To(Equal(1))
		f.players.Reset()
		run("DELETE FROM players WHERE id = 2")
		f.catchUp()
		Expect(f.players.Keys()).To(ConsistOf(2))
		Expect(f.players.Clears()).To(BeZero())
	},
		Entry("which adds a column", "ADD realm INT DEFAULT 77 FIRST"),
		Entry("which swaps two of one type", "MODIFY gold INT FIRST, MODIFY id INT AFTER name"),
	)

	DescribeTable("deletes no wrong key for a backlog that is older than an ALTER that was not logged", func(metadata string, clears int, ids ...int) {
		run("SET GLOBAL binlog_row_metadata = " + metadata)
		DeferCleanup(run, "SET GLOBAL binlog_row_metadata = DEFAULT")
		sessions := feedtest.NewNoLoader[int]("sessions")
		rule := feed.Table(sessions, "game.players", "id")
		lead(options(topo.Client), rule).stop()
		run("DELETE FROM players WHERE id = 1", "SET sql_log_bin = 0", "ALTER TABLE players ADD realm INT FIRST, ADD zone INT FIRST", "SET sql_log_bin = 1")
		f := start(options(topo.Client), rule)
		f.catchUp()
		Expect(f.players.Clears()).To(Equal(clears))
		Expect(sessions.Keys()).To(ConsistOf(ids))
	},
		Entry("but clears", either("NO_LOG", "MINIMAL"), 1),
		Entry("and the right one if the log has the names", "FULL", 0, 1),
	)

	It("clears when a backlog is older than the layout", func() {
		lead(options(topo.Client)).stop()
		run("ALTER TABLE players ADD level INT DEFAULT 77", "UPDATE players SET gold = 0 WHERE id = 1")
		run("ALTER TABLE players ADD realm INT FIRST, ADD zone INT FIRST") // id is now where gold was
		f := start(options(topo.Client))
		f.catchUp()
		Expect(f.players.Clears()).To(Equal(1))
	})

	It("invalidates an XA transaction when it commits", func() {
		f := lead(options(topo.Client))
		xa := connect()
		for _, sql := range []string{"XA START 'x'", "UPDATE game.players SET gold = 0", "XA END 'x'", "XA PREPARE 'x'"} {
			Must(xa.Execute(sql))
		}
		f.catchUp()
		f.players.Reset()
		Must(xa.Execute("XA COMMIT 'x'"))
		f.catchUp()
		Eventually(f.players.Clears).Should(Equal(either(2, 1)), "MariaDB cannot tell when it is visible")
		Expect(f.marks.Clears()).To(Equal(1), "only the opening clear")
	})
})
