package binlog_test

import (
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// logsCascades reports whether the server under test logs the rows that a foreign key changes.
func logsCascades() bool {
	return Must(db.Execute("SHOW GLOBAL VARIABLES WHERE Variable_name = 'innodb_native_foreign_keys' AND Value = 'OFF'")).RowNumber() > 0
}

var _ = Describe("A foreign key's cascade", func() {
	use(testenv.Standalone)

	// An account has heroes, and a hero has items. No rule names the accounts or the heroes.
	var bags, items *feedtest.Recorder[int] // by hero, and by their own id
	create := func(action string) {
		run("CREATE TABLE accounts (id INT PRIMARY KEY, mail VARCHAR(9))",
			"CREATE TABLE `he``roes` (level INT, id INT PRIMARY KEY, account INT, FOREIGN KEY (account) REFERENCES accounts (id) ON DELETE CASCADE)",
			"CREATE TABLE items (id INT PRIMARY KEY, Hero INT, CONSTRAINT held FOREIGN KEY (hero) REFERENCES `he``roes` (id) "+action+")",
			"INSERT INTO accounts VALUES (1, 'a')", "INSERT INTO `he``roes` VALUES (1, 10, 1), (1, 20, 1)", "INSERT INTO items VALUES (100, 10)")
	}
	rules := func() []feed.Rule {
		bags, items = feedtest.NewRecorder[int]("bags"), feedtest.NewRecorder[int]("items")
		return []feed.Rule{feed.Table(bags, "game.items", "hero"), feed.Table(items, "game.items", "id")}
	}
	follow := func() *follower {
		f := lead(options(topo.Client), rules()...)
		bags.Reset()
		items.Reset()
		return f
	}
	expectInvalidated := func(cache *feedtest.Recorder[int], keys ...int) {
		GinkgoHelper()
		if logsCascades() {
			Expect(cache.Keys()).To(ConsistOf(keys))
		} else {
			Expect(cache.Clears()).NotTo(BeZero())
		}
	}

	DescribeTable("deletes the keys that the parent's row tells, and clears the child's other caches", func(action, sql string, heroes ...int) {
		create(action)
		f := follow()
		run(strings.Split(sql, "; ")...)
		f.catchUp()
		Expect(bags.Keys()).To(ConsistOf(heroes))
		Expect(bags.Clears()).To(BeZero())
		expectInvalidated(items, 100)
		Expect(f.players.Clears()).To(BeZero())
		Expect(f.rules.Stats()).To(ConsistOf(HaveField("Unreadable", BeZero())))
	},
		Entry("a delete", "ON DELETE CASCADE", "DELETE FROM `he``roes` WHERE id = 10", 10),
		Entry("a delete that sets NULL", "ON DELETE SET NULL", "DELETE FROM `he``roes` WHERE id = 10", 10),
		Entry("an update", "ON UPDATE CASCADE", "UPDATE `he``roes` SET id = 11 WHERE id = 10", 10, 11),
	)

	DescribeTable("does nothing for", func(action, sql string) {
		create(action)
		f := follow()
		run(strings.Split(sql, "; ")...)
		f.catchUp()
		Expect(bags.Deletes() + bags.Clears() + items.Deletes() + items.Clears()).To(BeZero())
	},
		Entry("the parent's other columns, and a new parent", "ON DELETE CASCADE ON UPDATE CASCADE",
			"UPDATE `he``roes` SET level = 2; UPDATE accounts SET mail = 'b'; INSERT INTO `he``roes` VALUES (1, 30, 1)"),
		Entry("a key that only restricts", "", "DELETE FROM `he``roes` WHERE id = 20"),
		Entry("a session without foreign keys", "ON DELETE CASCADE", "SET foreign_key_checks = 0; DELETE FROM accounts; SET foreign_key_checks = 1"),
	)

	DescribeTable("reaches a grandchild from", func(sql string) {
		create("ON DELETE CASCADE")
		f := follow()
		run(strings.Split(sql, "; ")...)
		f.catchUp()
		Expect(bags.Deletes() + bags.Clears()).NotTo(BeZero())
		Expect(items.Deletes() + items.Clears()).NotTo(BeZero())
	},
		Entry("a row", "DELETE FROM accounts"),
		Entry("a write logged as a statement", "SET binlog_format = STATEMENT; DELETE FROM accounts; SET binlog_format = ROW"),
	)

	It("goes round a table that refers to itself", func() {
		run("CREATE TABLE items (id INT PRIMARY KEY, hero INT, FOREIGN KEY (hero) REFERENCES items (id) ON DELETE CASCADE)",
			"INSERT INTO items VALUES (1, NULL), (2, 1), (3, 2)")
		f := follow()
		run("DELETE FROM items WHERE id = 1")
		f.catchUp()
		expectInvalidated(bags, 1, 2)
	})

	It("is followed once its key has been added", func() {
		create("")
		f := follow()
		run("DELETE FROM items")
		run("ALTER TABLE items ADD FOREIGN KEY (id) REFERENCES players (id) ON DELETE CASCADE", "INSERT INTO items VALUES (1, 10)")
		f.catchUp()
		items.Reset()
		run("DELETE FROM players WHERE id = 1")
		f.catchUp()
		Expect(items.Keys()).To(ConsistOf(1))
	})

	DescribeTable("is followed at once if its key was added without a trace in the log", func(parent string) {
		run("CREATE TABLE accounts (id INT PRIMARY KEY)", "INSERT INTO accounts VALUES (1), (2)",
			"CREATE TABLE items (id INT PRIMARY KEY, hero INT)", "INSERT INTO items VALUES (100, 1)")
		f := follow()
		run("DELETE FROM " + parent + " WHERE id = 2")
		f.catchUp()
		run("SET sql_log_bin = 0", "ALTER TABLE items ADD FOREIGN KEY (hero) REFERENCES "+parent+" (id) ON DELETE CASCADE", "SET sql_log_bin = 1")
		run("DELETE FROM " + parent + " WHERE id = 1")
		f.catchUp()
		Expect(bags.Deletes() + bags.Clears()).NotTo(BeZero())
	},
		Entry("to a table without a rule", "accounts"),
		Entry("to one with a rule", "players"),
	)

	It("is not missed if its key was dropped before the follower came to it", func() {
		create("ON DELETE CASCADE")
		follow().stop()
		run("DELETE FROM `he``roes` WHERE id = 10", "ALTER TABLE items DROP FOREIGN KEY held")
		start(options(topo.Client), rules()...).catchUp()
		expectInvalidated(bags, 10)
	})

	if onMariaDB {
		It("clears, and names the grant, if it comes through a table that the user cannot see", func() {
			create("ON DELETE CASCADE")
			run("CREATE USER narrow", "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO narrow",
				"GRANT SELECT ON items TO narrow", "GRANT SELECT ON players TO narrow", "GRANT SELECT ON marks TO narrow")
			DeferCleanup(run, "DROP USER narrow")
			opts := options(topo.Client)
			var log *gbytes.Buffer
			opts.User, opts.Password = "narrow", ""
			opts.Logger, log = feedtest.Log()
			f := lead(opts, rules()...)
			Expect(log).To(gbytes.Say("GRANT SELECT ON `game`.`he``roes`"))
			bags.Reset()
			run("UPDATE items SET hero = 20")
			f.catchUp()
			Expect(bags.Clears()).To(BeZero())
			run("DELETE FROM accounts")
			f.catchUp()
			Expect(bags.Clears()).To(Equal(1))
		})
	}
})
