package postgres_test

import (
	"fmt"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
)

// pause stops a process of the suite's server until resume is called or the spec ends.
func pause(pid int) (resume func()) {
	Expect(syscall.Kill(pid, syscall.SIGSTOP)).To(Succeed())
	resume = func() { _ = syscall.Kill(pid, syscall.SIGCONT) } // it may have ended
	DeferCleanup(resume)
	return resume
}

func updateAll() error {
	_, err := db.Exec(bg, "UPDATE players SET gold = gold + 1")
	return err
}

var _ = Describe("The database", func() {
	DescribeTable("goes on writing a table that has lost its identity, whose caches are cleared until that is mended", func(setup, spoil, mend string) {
		runAll(setup)
		f := lead(options())
		run(spoil)
		Eventually(updateAll).Should(Succeed())
		Eventually(f.log).Should(gbytes.Say("has unpublished a table"))
		f.sync()
		Eventually(f.rules.Stats).Should(ConsistOf(HaveField("Following", false)))
		if setup == "" || feedtest.Long { // the next clear is 2 s away
			f.players.Reset()
			f.sync()
		}
		Expect([]int{f.players.Clears(), f.marks.Clears()}).To(HaveExactElements(BeNumerically(">", 0), 0))

		run(mend)
		Eventually(f.rules.Stats).Should(ConsistOf(HaveField("Following", true)))
		run("DELETE FROM players WHERE id = 1")
		Eventually(f.players.Keys).Should(ContainElement(1))
	},
		Entry("a plain one", "", "ALTER TABLE players DROP CONSTRAINT players_pkey", "ALTER TABLE players ADD PRIMARY KEY (id)"),
		Entry("a partition", partitioned, "ALTER TABLE high REPLICA IDENTITY NOTHING", "ALTER TABLE high REPLICA IDENTITY DEFAULT"),
	)

	It("goes on writing it while its next index is being built", func() {
		opts := options()
		opts.Lease = time.Minute
		f := lead(opts)
		indexer := connect()
		Must(indexer.Exec(bg, "ALTER TABLE players DROP CONSTRAINT players_pkey; COMMIT; BEGIN; LOCK players IN SHARE UPDATE EXCLUSIVE MODE"))
		f.sync()
		Expect(updateAll()).To(Succeed())
		Must(indexer.Exec(bg, "ALTER TABLE players ADD PRIMARY KEY (id); COMMIT"))
		f.marks.Reset()
		f.sync()
		Expect(f.marks.Clears()).NotTo(BeZero(), "its updates were not published either")
		run("DELETE FROM players WHERE id = 1")
		Eventually(f.players.Keys).Should(ContainElement(1))
	})

	DescribeTable("goes on writing after the advice for a key outside the identity", func(columns, advice string) {
		run("ALTER TABLE players " + columns)
		lead(options())
		err := refusal(options(), "players", "gold")
		if atLeast(18) || advice != "FULL" {
			Expect(err).To(MatchError(ContainSubstring("USING INDEX")))
		}
		if sql := adviceIn(err); sql[0] != "" {
			run(sql...)
			follow(Must(feed.New(feed.Table(feedtest.NewRecorder[int]("golds"), "players", "gold"))), options())
		}
		Expect(updateAll()).To(Succeed())
	},
		Entry("an index, where the columns allow one", "ALTER gold SET NOT NULL", "INDEX"),
		Entry("FULL, unless a generated column makes that fatal", "ADD worth int GENERATED ALWAYS AS (gold * 2) STORED", "FULL"),
	)

	It("keeps no slot for a stopped fleet where nothing limits its log, and loses no change when that setting changes", func() {
		temporary := holds("SELECT bool_and(temporary) AND count(*) = 1 FROM pg_replication_slots")
		f := lead(options())
		limit := set("max_slot_wal_keep_size", "-1")
		Eventually(temporary).Should(BeTrue())
		f.catchUp()
		limit()
		Eventually(holds("SELECT bool_and(active AND NOT temporary) FROM pg_replication_slots")).Should(BeTrue())
		f.catchUp()
		Expect(f.players.Clears()).To(BeZero())
		f.stop()

		set("max_slot_wal_keep_size", "-1")
		f = start(options())
		f.sync()
		Expect(f.log).To(gbytes.Say("max_slot_wal_keep_size is unlimited"))
		f.stop()
		Eventually(slots).Should(BeEmpty())
	})

	It("keeps a table without an identity in a user's publication of inserts, which harms nothing", func() {
		run("CREATE PUBLICATION audit FOR TABLE players WITH (publish = 'insert')", "ALTER TABLE players DROP CONSTRAINT players_pkey")
		opts := options()
		opts.Publication = "audit"
		Expect(refusal(opts, "players", "id")).To(HaveOccurred())
		Expect(published()).To(ConsistOf("players"))
	})

	Context("behind a forgotten transaction, where nothing limits a slot's log", func() {
		forget := func() *pgx.Conn {
			forgotten := connect()
			Must(forgotten.Exec(bg, "BEGIN; DELETE FROM players WHERE id = 3"))
			return forgotten
		}
		BeforeEach(func() { set("max_slot_wal_keep_size", "-1") })

		It("keeps only so much of it, and the caches are cleared until that ends", func() {
			set("max_wal_size", "2MB")
			outgrow := func() {
				GinkgoHelper()
				Eventually(slots).ShouldNot(BeEmpty())
				from := column[string]("SELECT pg_current_wal_lsn()::text")[0]
				for range 6 {
					asSuperuser("INSERT INTO marks SELECT coalesce(min(id), 0) - 1 FROM marks", "SELECT pg_switch_wal()")
				}
				Eventually(holds("SELECT count(*) = 0 FROM pg_replication_slots WHERE restart_lsn <= $1::text::pg_lsn", from)).Should(BeTrue())
			}
			f := lead(brisk())
			forgotten := forget()
			outgrow()
			Eventually(f.log).Should(gbytes.Say("waits for open transactions"))
			Eventually(f.players.Clears).ShouldNot(BeZero())
			f.players.Reset()
			outgrow() // the slot that is being made
			Eventually(f.players.Clears).ShouldNot(BeZero())

			Must(forgotten.Exec(bg, "ROLLBACK"))
			f.sync()
			run("DELETE FROM players WHERE id = 1")
			Eventually(f.players.Keys).Should(ContainElement(1))
		})

		It("keeps no slot that a stopped follower was waiting for", func() {
			forget()
			f := start(options())
			Eventually(slots).ShouldNot(BeEmpty())
			f.stop()
			Eventually(slots).Should(BeEmpty())
		})

		if feedtest.Long {
			It("ends that wait by itself, as it must for a follower that is killed", func() {
				forget()
				opts := options()
				opts.Lease = 100 * time.Millisecond
				Eventually(start(opts).log).Should(gbytes.Say("lock timeout"))
			})
		}
	})

	It("never takes the follower for a synchronous standby", func() {
		run("SET synchronous_commit = local", "CREATE TABLE payments (amount int)", "RESET ROLE")
		f := lead(options())
		release := set("synchronous_standby_names", "absent")
		writer, done := connect(), make(chan error, 1)
		waiting := holds("SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
		asRoot := func() bool { run("RESET ROLE"); return waiting() }
		Eventually(func() bool { // until the setting has reached every process, a commit goes straight through
			go func() {
				_, err := writer.Exec(bg, "INSERT INTO payments VALUES (10)")
				done <- err
			}()
			Eventually(func() bool { return asRoot() || len(done) > 0 }).Should(BeTrue())
			return asRoot() || <-done != nil
		}).Should(BeTrue())
		confirmed := confirmedFrom()
		f.sync() // it has read past the commit, which is of no table of its own
		Consistently(confirmed, 500*time.Millisecond, 50*time.Millisecond).Should(BeFalse())

		run("ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
		Eventually(f.log).Should(gbytes.Say("list the standbys by name"))
		Expect(done).NotTo(Receive())
		release()
		Eventually(done).Should(Receive(Succeed()))
	})

	It("is followed under a role's limits", func() {
		limits := []string{"default_transaction_read_only = on", "statement_timeout = 1"}
		if atLeast(17) {
			limits = append(limits, "transaction_timeout = 50")
		}
		asSuperuser("CREATE ROLE limited LOGIN REPLICATION PASSWORD 'secret' IN ROLE feed")
		DeferCleanup(asSuperuser, "DROP OWNED BY limited", "DROP ROLE limited")
		for _, limit := range limits {
			asSuperuser("ALTER ROLE limited SET " + limit)
		}
		opts := options()
		opts.URL = urlOf("limited")
		f := lead(opts)
		run("INSERT INTO players (id) SELECT generate_series(11, 20010)")
		f.sync()
		Expect(f.players.Keys()).To(HaveLen(20_000))
		Expect(f.log).NotTo(gbytes.Say("interrupted"))
	})

	It("is followed by a user who may only read a publication of the whole schema, or before there were such, database", func() {
		scope := "ALL TABLES"
		if atLeast(15) {
			scope = "TABLES IN SCHEMA game"
		}
		asSuperuser(fmt.Sprint("CREATE PUBLICATION cache FOR ", scope))
		opts := options()
		opts.URL, opts.Publication = urlOf("reader"), "cache"
		f := lead(opts)
		run("DELETE FROM players WHERE id = 1")
		f.sync()
		Expect(f.players.Keys()).To(ConsistOf(1))
	})
})
