package postgres_test

import (
	"strings"

	"github.com/jackc/pgx/v5"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
)

const (
	partitioned = "DROP TABLE players; CREATE TABLE players (id int PRIMARY KEY, gold int) PARTITION BY RANGE (id); " +
		"CREATE TABLE low PARTITION OF players FOR VALUES FROM (0) TO (10); " +
		"CREATE TABLE high (gold int, id int NOT NULL); ALTER TABLE players ATTACH PARTITION high FOR VALUES FROM (10) TO (20); " +
		"INSERT INTO players VALUES (1, 0), (11, 0)"
	// toasted keeps a name of 1,000 bytes outside its row.
	toasted = "ALTER TABLE players ALTER name SET STORAGE EXTERNAL, ADD padding char(3000) DEFAULT ''; ALTER TABLE players ALTER padding SET STORAGE PLAIN; " +
		"INSERT INTO players (id, name) VALUES (4, repeat('x', 1000))"
)

func runAll(statements string) {
	GinkgoHelper()
	if statements != "" {
		run(strings.Split(statements, "; ")...)
	}
}

var _ = Describe("The log", func() {
	DescribeTable("invalidates the rows of",
		func(before, statements string, ids ...int) {
			runAll(before)
			f := lead(options())
			runAll(statements)
			f.catchUp()
			Expect(f.players.Clears()).To(BeZero())
			Expect(f.players.Keys()).To(ConsistOf(ids))
		},
		Entry("an insert", "", "INSERT INTO players (id) VALUES (8), (9)", 8, 9),
		Entry("an update", "", "UPDATE players SET gold = 0 WHERE id > 1", 2, 3),
		Entry("a delete", "", "DELETE FROM players WHERE id = 1", 1),
		Entry("a changed key, old and new", "", "UPDATE players SET id = 9 WHERE id = 1", 1, 9),
		Entry("a whole identity", "ALTER TABLE players REPLICA IDENTITY FULL", "UPDATE players SET id = 9 WHERE id = 1; DELETE FROM players WHERE id = 2", 1, 9, 2),
		Entry("a cascade", "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (100); ALTER TABLE players ADD FOREIGN KEY (gold) REFERENCES users ON DELETE CASCADE",
			"DELETE FROM users", 1, 2, 3),
		Entry("a move between partitions with other layouts", partitioned, "UPDATE players SET id = 12 WHERE id = 1; DELETE FROM high WHERE id = 11", 1, 12, 11),
		Entry("an heir", "CREATE TABLE bots (PRIMARY KEY (id)) INHERITS (players)", "INSERT INTO bots (id) VALUES (7)", 7),
		Entry("nothing for a rollback", "", "BEGIN; DELETE FROM players; ROLLBACK"),
		Entry("nothing for other tables", "CREATE SCHEMA shop; CREATE TABLE shop.players AS TABLE players", "DELETE FROM shop.players; DROP SCHEMA shop CASCADE"),
	)

	DescribeTable("clears the cache for",
		func(before, statements string) {
			runAll(before)
			f := lead(options())
			runAll(statements)
			Eventually(f.players.Clears).ShouldNot(BeZero())
			f.catchUp()
			Expect(f.marks.Clears()).To(BeZero())
		},
		Entry("TRUNCATE", "", "TRUNCATE players"),
		Entry("a partition's TRUNCATE", partitioned, "TRUNCATE high"),
		Entry("a dropped partition", partitioned, "DROP TABLE high"),
		Entry("a partition that was changed while detached", partitioned, "BEGIN; ALTER TABLE players DETACH PARTITION high; "+
			"UPDATE high SET gold = 7; ALTER TABLE players ATTACH PARTITION high FOR VALUES FROM (10) TO (20); COMMIT"),
		Entry("DROP", "", "DROP TABLE players"),
		Entry("a retyped column", "", "ALTER TABLE players ALTER gold TYPE bigint USING gold * 100"),
		Entry("a column rewritten in its own type", "", "ALTER TABLE players ALTER gold TYPE int USING gold * 100"),
		Entry("a dropped column", "", "ALTER TABLE players DROP gold"),
	)

	It("is read on after columns come and go, and clears only when they go", func() {
		run("DROP TABLE players", "CREATE TABLE players (realm int, id int PRIMARY KEY)")
		f := lead(options())
		run("ALTER TABLE players ADD level int DEFAULT 77", "CREATE INDEX ON players (level)", "INSERT INTO players VALUES (5, 1)")
		Eventually(record).Should(ContainSubstring(`"last_column":3`))
		f.catchUp()
		Expect(f.players.Clears()).To(BeZero())
		run("ALTER TABLE players DROP realm")
		Eventually(f.players.Clears).ShouldNot(BeZero())
		run("INSERT INTO players VALUES (2)")
		f.catchUp()
		Expect(f.players.Keys()).To(ConsistOf(1, 2))
	})

	DescribeTable("keeps the cache through", func(statement string) {
		f := lead(options())
		run("BEGIN", statement, "ALTER TABLE players ADD level int", "COMMIT")
		Eventually(record).Should(ContainSubstring(`"last_column":4`)) // it has seen the new catalog
		f.catchUp()
		Expect(f.players.Clears()).To(BeZero())
	},
		Entry("a rewrite of the same rows", "CLUSTER players USING players_pkey"),
		Entry("a new default", "ALTER TABLE players ALTER name SET DEFAULT 'new'"),
	)

	It("follows a table that takes the place of another, also while nobody was following", func() {
		lead(options()).stop()
		runAll("CREATE TABLE fresh (LIKE players INCLUDING ALL); ALTER TABLE players RENAME TO old; ALTER TABLE fresh RENAME TO players")
		f := start(options())
		Eventually(f.players.Clears).ShouldNot(BeZero())
		run("DELETE FROM old", "INSERT INTO players (id) VALUES (8)")
		f.catchUp()
		Expect(f.players.Keys()).To(ConsistOf(8))
		Expect(f.marks.Clears()).To(BeZero())
	})

	It("clears for a partition that came and went while nobody was following", func() {
		runAll(partitioned)
		lead(options()).stop()
		runAll("CREATE TABLE brief PARTITION OF players DEFAULT; INSERT INTO players VALUES (50); DROP TABLE brief")
		Eventually(start(options()).players.Clears).ShouldNot(BeZero())
	})

	It("clears nothing for a scratch table under FOR ALL TABLES", func() {
		asSuperuser("CREATE PUBLICATION everything FOR ALL TABLES")
		opts := options()
		opts.Publication = "everything"
		f := lead(opts)
		run("CREATE TABLE report AS TABLE players; DROP TABLE report")
		f.sync()
		Expect(f.players.Clears()).To(BeZero())
	})

	It("has a table with a capital outside ASCII in its name", func() {
		run(`CREATE TABLE "Équipes" (id int PRIMARY KEY)`)
		teams := feedtest.NewRecorder[int]("teams")
		f := lead(options(), feed.Table(teams, `"Équipes"`, "id"))
		run(`INSERT INTO "Équipes" VALUES (7)`)
		f.sync()
		Expect(teams.Keys()).To(ConsistOf(7))
	})

	DescribeTable("costs one key for text that has no form in UTF-8, in another column", func(encoding string) {
		asSuperuser("CREATE DATABASE legacy TEMPLATE template0 LOCALE 'C' ENCODING " + encoding)
		DeferCleanup(func() {
			Eventually(holds("SELECT count(*) = 0 FROM pg_replication_slots WHERE active")).Should(BeTrue())
			asSuperuser("DROP DATABASE legacy WITH (FORCE)")
		})
		opts := options()
		opts.URL = strings.Replace(urlOf("postgres"), "/postgres?", "/legacy?", 1)
		legacy := Must(pgx.Connect(bg, opts.URL))
		DeferCleanup(legacy.Close, bg)
		Must(legacy.Exec(bg, "CREATE TABLE players (id int PRIMARY KEY, name text)"))
		players := feedtest.NewRecorder[int]("players")
		rules := Must(feed.New(feed.Table(players, "players", "id")))
		follow(rules, opts)
		players.Reset()
		Must(legacy.Exec(bg, `INSERT INTO players VALUES (1, E'Ren\x81')`))
		Expect(rules.Sync(bg)).To(Succeed())
		Expect(players.Keys()).To(ConsistOf(1))
		Expect(players.Clears()).To(BeZero())
	},
		Entry("in a database that stores any bytes", "SQL_ASCII"),
		Entry("in one whose encoding has gaps", "WIN1252"),
	)

	It("has the key in a TOASTed column that did not change", func() {
		runAll(toasted + "; ALTER TABLE players REPLICA IDENTITY FULL")
		Expect(column[int]("SELECT pg_relation_size(reltoastrelid) FROM pg_class WHERE oid = 'players'::regclass")).NotTo(ConsistOf(0))
		names := feedtest.NewRecorder[string]("names")
		f := lead(options(), feed.Table(names, "players", "name"))
		names.Reset()
		run("UPDATE players SET gold = 0 WHERE id = 4", "INSERT INTO players (id, name) VALUES (5, repeat('y', 9000))")
		f.catchUp()
		Expect(names.Keys()).To(ConsistOf(strings.Repeat("x", 1000)))
		Expect(names.Clears()).To(BeZero())
	})

	It("clears, with one warning, once the replica identity has lost a key column", func() {
		run("ALTER TABLE players REPLICA IDENTITY FULL")
		golds := feedtest.NewRecorder[int]("golds")
		f := lead(options(), feed.Table(golds, "players", "gold"))
		golds.Reset()
		run("ALTER TABLE players REPLICA IDENTITY DEFAULT", "DELETE FROM players WHERE id = 1; UPDATE players SET gold = 7 WHERE id = 2")
		f.sync()
		Expect(golds.Clears()).NotTo(BeZero())
		Expect(f.rules.Stats()).To(ConsistOf(HaveField("Unreadable", BeEquivalentTo(2))))
		Expect(f.players.Keys()).To(ContainElements(1, 2))
		Expect(strings.Count(string(f.log.Contents()), "column gold: not in")).To(Equal(1))
		Eventually(f.log).Should(gbytes.Say(`players\\" REPLICA IDENTITY FULL;`))
	})

	It("never publishes a table whose writes would then fail, and shows that it is not following it", func() {
		runAll("DROP TABLE players; CREATE TABLE players (id int) PARTITION BY LIST (id); " +
			"CREATE TABLE one PARTITION OF players FOR VALUES IN (1); ALTER TABLE one REPLICA IDENTITY FULL")
		f := lead(options())
		run("CREATE TABLE two PARTITION OF players FOR VALUES IN (2)")
		Eventually(f.rules.Stats).Should(ConsistOf(HaveField("Following", false)))
		run("INSERT INTO players VALUES (2)", "DELETE FROM players")
		f.catchUp()

		f.players.Reset()
		run("ALTER TABLE two REPLICA IDENTITY FULL")
		Eventually(f.rules.Stats).Should(ConsistOf(HaveField("Following", true)))
		Expect(f.players.Clears()).NotTo(BeZero())
		run("INSERT INTO players VALUES (2)")
		Eventually(f.players.Keys).Should(ConsistOf(2))
	})

	It("is applied in parts when a transaction is large", func() {
		const rows = 15_000
		f := lead(options())
		run("INSERT INTO players (id) SELECT generate_series(11, 15010)")
		f.sync()
		Expect(f.players.Keys()).To(HaveLen(rows))
		Expect(f.players.Deletes()).To(BeNumerically(">=", rows/5000))
	})

	Context("yields the key of", Ordered, ContinueOnFailure, func() {
		feedtest.DescribeKeys("game.things", func(c feedtest.KeyCase) feedtest.Sent { return c.Postgres },
			func(columns, values string, rules []feed.Rule, reset func()) {
				run("CREATE TYPE region AS ENUM ('eu', 'u''s')", "CREATE DOMAIN birthday AS date",
					`CREATE TABLE "Things" (`+columns+")", `ALTER TABLE "Things" REPLICA IDENTITY FULL`)
				f := lead(options(), rules...)
				defer f.stop()
				reset()
				run(`INSERT INTO "Things" VALUES (` + values + ")")
				f.catchUp()
			})
	})
})
