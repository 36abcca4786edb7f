package postgres_test

import (
	"context"
	"errors"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/postgres"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

// record returns the one follower's position in Redis.
func record() string {
	if keys := topo.Client.Keys(bg, "tier:#postgres:*").Val(); len(keys) > 0 {
		return topo.Client.HGet(bg, keys[0], "position").Val()
	}
	return ""
}

func slots() []string { return column[string]("SELECT slot_name FROM pg_replication_slots") }

func publications() []string { return column[string]("SELECT pubname FROM pg_publication") }

var _ = Describe("A follower", func() {
	It("is alone in working, and hands over without a gap or a clear", func() {
		first := lead(options())
		second := start(options())
		Expect(second.rules.Sync(bg)).To(Succeed())
		run("DELETE FROM players WHERE id = 1")
		first.catchUp()
		Expect(first.rules.Stats()).To(ConsistOf(And(HaveField("Kind", "postgres"), HaveField("Origin", server.Addr+"/postgres"),
			HaveField("Following", true), HaveField("Lag", BeNumerically(">", 0)), HaveField("Rows", BeNumerically(">=", 1)))))
		Expect(second.rules.Stats()).To(ConsistOf(HaveField("Following", false)))

		first.stop()
		run("DELETE FROM players WHERE id = 2")
		second.catchUp()
		Expect(second.players.Keys()).To(ConsistOf(2))
		Expect(second.players.Clears()).To(BeZero())
	})

	It("invalidates a commit that waits for a standby only once readers see it, and others meanwhile", func() {
		run("SET synchronous_commit = local")
		f := lead(options())
		release := set("synchronous_standby_names", "absent")
		writer, done := connect(), make(chan error, 1)
		waiting := holds("SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
		run("RESET ROLE")
		Eventually(func() bool { // until the setting has reached every process, a commit goes straight through
			go func() {
				_, err := writer.Exec(bg, "UPDATE players SET gold = gold + 1 WHERE id = 1")
				done <- err
			}()
			Eventually(func() bool { return waiting() || len(done) > 0 }).Should(BeTrue())
			if waiting() {
				return true
			}
			<-done
			f.catchUp()
			f.players.Reset()
			return false
		}).Should(BeTrue())
		confirmed := confirmedFrom()

		run("DELETE FROM players WHERE id = 2")
		f.catchUp()
		Consistently(confirmed, 400*time.Millisecond, 50*time.Millisecond).Should(BeFalse())
		Expect(f.players.Keys()).To(ConsistOf(2))
		release()
		Eventually(done).Should(Receive(Succeed()))
		Eventually(f.players.Keys).Should(ConsistOf(2, 1))
		Eventually(confirmed).Should(BeTrue())
	})

	It("clears again after a transaction that wrote before its table was published", func() {
		f := lead(options())
		writer := connect()
		run("CREATE TABLE bots (PRIMARY KEY (id)) INHERITS (players)")
		Must(writer.Exec(bg, "BEGIN; INSERT INTO bots (id) VALUES (7)"))
		Eventually(f.players.Clears).ShouldNot(BeZero())
		f.catchUp()
		f.players.Reset()
		Must(writer.Exec(bg, "COMMIT"))
		f.catchUp()
		Expect(f.players.Clears() + len(f.players.Keys())).NotTo(BeZero())
	})

	It("follows the other tables, also after a restart, while a lock keeps one from being published", func() {
		run("CREATE TABLE bots (LIKE players INCLUDING ALL)")
		lead(options()).stop()
		run("ALTER TABLE bots INHERIT players")
		vacuum := connect()
		Must(vacuum.Exec(bg, "BEGIN; LOCK bots IN SHARE UPDATE EXCLUSIVE MODE"))
		f := start(options())
		f.catchUp()
		Eventually(f.log).Should(gbytes.Say("bots.*lock timeout"))
		Eventually(f.rules.Stats).Should(ConsistOf(HaveField("Following", false)))

		f.players.Reset()
		Must(vacuum.Exec(bg, "COMMIT"))
		Eventually(f.rules.Stats).Should(ConsistOf(HaveField("Following", true)))
		Expect(f.players.Clears()).NotTo(BeZero())
		run("INSERT INTO bots (id) VALUES (7)")
		Eventually(f.players.Keys).Should(ConsistOf(7))
	})

	It("clears and warns while an open transaction holds up its new slot, and clears again after it", func() {
		writer := connect()
		Must(writer.Exec(bg, "BEGIN; DELETE FROM players WHERE id = 1"))
		f := start(brisk())
		Eventually(f.players.Clears).ShouldNot(BeZero())
		Expect(f.log).To(gbytes.Say("WARN.*waits for open transactions"))
		f.players.Reset()
		Must(writer.Exec(bg, "COMMIT"))
		f.sync()
		Expect(f.players.Clears()).NotTo(BeZero())
	})

	It("confirms nothing while invalidations fail", func() {
		broken := lead(options())
		broken.players.Fail(errors.New("away"))
		run("DELETE FROM players WHERE id = 1")
		confirmed := confirmedFrom()
		Eventually(broken.log).Should(gbytes.Say("feed interrupted"))
		broken.stop()
		Expect(confirmed()).To(BeFalse())
		healthy := start(options())
		healthy.catchUp()
		Expect(healthy.players.Keys()).To(ConsistOf(1))
	})

	It("moves its slot on while only other tables change", func() {
		lead(options())
		run("CREATE TABLE logs AS SELECT generate_series(1, 1000)")
		Eventually(confirmedFrom()).Should(BeTrue())
	})

	It("takes the slot from a follower that is cut off from Redis", func() {
		link, opts := feedtest.Link(topo), options()
		opts.Redis = link.Client()
		cutOff := lead(opts)
		Eventually(confirmedFrom()).Should(BeTrue())
		link.Cut(testenv.All)
		successor := start(options())
		Eventually(successor.rules.Stats).Should(ConsistOf(HaveField("Following", true)))
		successor.catchUp()
		Expect(successor.players.Clears()).To(BeZero())
		Eventually(cutOff.log).Should(gbytes.Say("terminating connection"))
		link.Heal()
	})

	DescribeTable("clears, and goes on, after", func(reason string, lose func()) {
		lead(options()).stop()
		Eventually(holds("SELECT NOT active FROM pg_replication_slots")).Should(BeTrue())
		run("RESET ROLE")
		lose()
		f := start(options())
		Eventually(f.rules.Stats).Should(ConsistOf(HaveField("Following", true)))
		Expect(f.players.Clears()).NotTo(BeZero())
		Expect(f.log).To(gbytes.Say(reason))
		f.catchUp()
	},
		Entry("FLUSHALL", "Redis has none", func() { Expect(topo.OnMasters("FLUSHALL")).To(Succeed()) }),
		Entry("a dropped slot", "the slot is gone", func() { run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots") }),
		Entry("a slot that another has moved", "ahead of Redis", func() {
			run("DELETE FROM players", "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM pg_replication_slots")
		}),
		Entry("a dropped publication", "has been replaced", func() { run("DROP PUBLICATION "+publications()[0], "DELETE FROM players") }),
		Entry("a slot over its limit", "has removed log", func() {
			set("max_slot_wal_keep_size", "1MB")
			Eventually(func() bool {
				asSuperuser("UPDATE players SET gold = gold", "SELECT pg_switch_wal()", "CHECKPOINT")
				return holds("SELECT wal_status = 'lost' FROM pg_replication_slots")()
			}).Should(BeTrue())
		}),
		Entry("a failover, even one that keeps the slot", `(?s)former primary.*pg_drop_replication_slot\('tiercache_.*failed over`, func() {
			Expect(server.RestartAsStandby()).To(Succeed())
			db = connect()
			Expect(refusal(options(), "players", "id")).To(MatchError(ContainSubstring("is a standby")))
			run("SELECT pg_promote()")
			Expect(slots()).To(HaveLen(1))
		}),
	)

	It("leaves another feed's slot and publication alone and warns of them, and Remove drops the publication with the last slot", func() {
		run("CREATE TABLE guilds (id int PRIMARY KEY)")
		opts := options()
		opts.Lease = 100 * time.Millisecond
		guilds := Must(feed.New(feed.Table(feedtest.NewRecorder[int]("guilds"), "guilds", "id")))
		stop := follow(guilds, options())
		Expect(postgres.Remove(bg, guilds, options())).To(MatchError(ContainSubstring("stop the feed's followers")))
		stop()
		Eventually(holds("SELECT NOT active FROM pg_replication_slots")).Should(BeTrue())
		other := slots()[0]
		const orphan, harmless, users = "tiercache_0000000000000001", "tiercache_0000000000000000", "tiercache_audit"
		run("CREATE PUBLICATION "+harmless+" FOR TABLE players WITH (publish = 'insert')", "CREATE PUBLICATION "+users+" FOR TABLE players",
			"CREATE PUBLICATION "+orphan+" FOR TABLE players")
		f := lead(opts)
		Eventually(f.log).Should(gbytes.Say(`(?s)pg_drop_replication_slot\('` + other + ".*DROP PUBLICATION " + orphan))
		Expect(strings.Count(string(f.log.Contents()), "DROP PUBLICATION")).To(Equal(1))
		run("DROP PUBLICATION " + strings.Join([]string{orphan, harmless, users}, ", "))
		Expect(slots()).To(HaveLen(2))

		for range 2 {
			Expect(postgres.Remove(bg, guilds, postgres.Options{URL: urlOf("feed")})).To(Succeed())
		}
		Expect(slots()).To(And(HaveLen(1), Not(ContainElement(other))))
		f.catchUp()
		f.stop()
		Eventually(postgres.Remove).WithArguments(bg, f.rules, opts).Should(Succeed())
		Expect(append(slots(), publications()...)).To(BeEmpty())
	})

	It("has a slot of its own under another Name", func() {
		opts := options()
		opts.Name, opts.URL = "asia", " "+opts.URL+"&pool_max_conns=4&TimeZone=Asia/Tokyo\n"
		first := lead(options())
		lead(opts)
		first.catchUp()
		Expect(slots()).To(HaveLen(2))
	})

	DescribeTable("works once the SQL in its refusal has been run", func(user string, spoil func()) {
		opts := options()
		opts.URL, opts.Publication = urlOf(user), "Cache-Feed"
		spoil()
		err := postgres.Follow(bg, newFollower().rules, opts)
		Expect(err).To(MatchError(ContainSubstring("run ")))
		asSuperuser(adviceIn(err)...)
		lead(opts)
	},
		Entry("a user who owns no table", "reader", func() {}),
		Entry("a publication that lacks a table", "reader", func() { run(`CREATE PUBLICATION "Cache-Feed" FOR TABLE marks`) }),
		Entry("a publication of inserts", "feed", func() { run(`CREATE PUBLICATION "Cache-Feed" WITH (publish = 'insert')`) }),
		Entry("a user who may not replicate", "outsider", func() { asSuperuser(`CREATE PUBLICATION "Cache-Feed" FOR ALL TABLES`) }),
		Entry("an unlogged table", "feed", func() { run("ALTER TABLE players SET UNLOGGED") }),
		Entry("a table without a replica identity", "feed", func() { run("ALTER TABLE players DROP CONSTRAINT players_pkey") }),
	)

	Context("that cannot work", func() {
		var opts postgres.Options
		var table, key string
		BeforeEach(func() { opts, table, key = options(), "game.players", "id" })

		DescribeTable("says what to change, and changes nothing", func(remedy string, spoil func()) {
			spoil()
			err := refusal(opts, table, key)
			Expect(err).To(MatchError(ContainSubstring(remedy)))
			Expect(err.Error()).NotTo(ContainSubstring("secret"))
			Expect(slots()).To(BeEmpty())
			Expect(column[string]("SELECT pubname FROM pg_publication")).To(BeEmpty())
			run("UPDATE players SET gold = 0")
		},
			Entry("no Redis, and no cache that has one", "Options.Redis", func() { opts.Redis = nil }),
			Entry("no URL", "Options.URL is empty", func() { opts.URL = "" }),
			Entry("a bad URL", "Options.URL", func() { opts.URL += "x" }),
			Entry("a bad publication", "Options.Publication", func() { opts.Publication = "a'b" }),
			Entry("a wrong password", "check the user, password", func() { opts.URL = strings.Replace(opts.URL, "secret", "secret2", 1) }),
			Entry("a wrong database", `"gaem" does not exist`, func() { opts.URL = strings.Replace(opts.URL, "/postgres?", "/gaem?", 1) }),
			Entry("a misspelt setting", "correct that setting", func() { opts.URL += "&ssl_mode=disable" }),
			Entry("TLS that the server lacks", "ssl=on", func() { opts.URL = strings.Replace(opts.URL, "disable", "require", 1) }),
			Entry("a misspelt table", "no table game.player ", func() { table = "game.player" }),
			Entry("a view", "a view will not do", func() { run("CREATE VIEW rich AS TABLE players"); table = "rich" }),
			Entry("a misspelt column", "no column uid", func() { key = "uid" }),
			Entry("a key outside the identity", `lacks column name`, func() { key = "name" }),
			Entry("a key that the primary key only includes", `lacks column name`, func() {
				run("ALTER TABLE players DROP CONSTRAINT players_pkey, ADD PRIMARY KEY (id) INCLUDE (name)")
				key = "name"
			}),
			Entry("a deferrable primary key", `ALTER TABLE "game"."players" REPLICA IDENTITY FULL;`, func() {
				run("ALTER TABLE players DROP CONSTRAINT players_pkey, ADD PRIMARY KEY (id) DEFERRABLE")
			}),
			Entry("a partition without an identity", `ALTER TABLE "game"."high" REPLICA IDENTITY FULL;`, func() {
				runAll(partitioned + "; ALTER TABLE high REPLICA IDENTITY NOTHING")
			}),
			Entry("a generated key", "generated", func() {
				run("ALTER TABLE players ADD twice int GENERATED ALWAYS AS (id * 2) STORED, REPLICA IDENTITY FULL")
				key = "twice"
			}),
			Entry("any standby being synchronous", "list the standbys by name", func() {
				run("SET synchronous_commit = local")
				set("synchronous_standby_names", "ANY 1 (a, *)")
			}),
		)

		It("names the server's setting", func() {
			DeferCleanup(func() error { return server.Restart() })
			for setting, remedy := range map[string]string{
				"wal_level=replica": "rds.logical_replication to 1, on Cloud SQL cloudsql.logical_decoding to on), or else run ALTER SYSTEM SET wal_level = logical;", "max_replication_slots=0": "raise max_replication_slots",
			} {
				restart(setting)
				Expect(refusal(opts, table, key)).To(MatchError(ContainSubstring(remedy)), setting)
			}
		})
	})
})

// adviceIn returns the statements that an error says to run.
func adviceIn(err error) []string {
	_, sql, _ := strings.Cut(err.Error(), "run ")
	return strings.Split(sql, "; ")
}

func refusal(opts postgres.Options, table, key string) error {
	ctx, cancel := context.WithTimeout(bg, Patience)
	defer cancel()
	opts.Logger = feedtest.Logger()
	return postgres.Follow(ctx, Must(feed.New(feed.Table(feedtest.NewRecorder[int]("players"), table, key))), opts)
}
