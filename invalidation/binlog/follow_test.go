package binlog_test

import (
	"context"
	"crypto/tls"
	"errors"
	"regexp"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/binlog"
	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

var resetLog = either("RESET MASTER", "RESET BINARY LOGS AND GTIDS")

var electing = testenv.Named("EVALSHA", "EVAL")

// record returns a field of the one follower's record in Redis.
func record(field string) (value string) {
	for _, master := range topo.Masters() {
		value += fieldOf(master.Client, field)
	}
	return value
}

// records returns the keys that hold a position.
func records(server redis.UniversalClient) []string {
	return server.Keys(bg, "tier:#binlog:*").Val()
}

func fieldOf(server redis.UniversalClient, field string) string {
	if keys := records(server); len(keys) > 0 {
		return server.HGet(bg, keys[0], field).Val()
	}
	return ""
}

var _ = Describe("A follower", func() {
	for _, kind := range testenv.Kinds() {
		Context("on "+string(kind), func() {
			use(kind)

			It("is alone in working, and hands over without a gap or a clear", func() {
				opts := options(topo.Client)
				opts.Lease = time.Hour // so only a handover can help
				first := lead(opts)
				link := feedtest.Link(topo)
				asked := link.Record(electing)
				second := start(options(link.Client()))
				Eventually(func() int { return len(asked.Commands()) }).Should(BeNumerically(">=", 2))
				run("DELETE FROM players WHERE id = 1")
				first.catchUp()
				Expect(second.players.Keys()).To(BeEmpty())
				Expect(first.rules.Stats()).To(ConsistOf(And(HaveField("Kind", "binlog"), HaveField("Origin", addr),
					HaveField("Following", true), HaveField("Rows", uint64(1)), HaveField("Clears", uint64(2)))))
				Expect(second.rules.Stats()).To(ConsistOf(HaveField("Following", false)))

				first.stop()
				Expect(first.rules.Stats()).To(ConsistOf(HaveField("Following", false)))
				run("DELETE FROM players WHERE id = 2")
				second.catchUp()
				Expect(second.players.Keys()).To(ConsistOf(2))
				Expect(second.players.Clears()).To(BeZero())
			})

			if kind != testenv.Standalone {
				return
			}
			It("clears after FLUSHALL, and carries on", func() {
				f := lead(options(topo.Client))
				Expect(topo.OnMasters("FLUSHALL")).To(Succeed())
				Eventually(f.players.Clears).Should(Equal(1))
				f.catchUp()
			})

			It("cannot move the position once deposed", func() {
				link := feedtest.Link(topo)
				deposed := lead(options(link.Client()))
				Eventually(record).WithArguments("position").Should(ContainSubstring("binlog."))
				renewal := link.Hold(electing)
				Eventually(renewal.Caught()).Should(BeClosed())
				link.Cut(testenv.All)
				deposed.stop()

				successor := start(options(topo.Client))
				run("DELETE FROM players")
				successor.catchUp()
				successor.stop()
				saved := record("position")
				Expect(renewal.Command().Args).NotTo(ContainElement(saved))
				renewal.Release()
				Eventually(renewal.Answered()).Should(BeClosed())
				Expect(record("position")).To(Equal(saved))
				Expect(record("holder")).To(BeEmpty())
			})
		})
	}

	Context("in trouble", func() {
		use(testenv.Standalone)

		It("keeps its position while invalidations fail, and gives way to a healthy one", func() {
			broken := lead(options(topo.Client))
			holder := record("holder")
			broken.players.Fail(errors.New("away"))
			run("DELETE FROM players WHERE id = 1")
			Eventually(record).WithArguments("holder").ShouldNot(Equal(holder))
			broken.stop()
			healthy := start(options(topo.Client))
			healthy.catchUp()
			Expect(healthy.players.Keys()).To(ConsistOf(1))
		})

		It("works over TLS", func() {
			opts := options(topo.Client)
			opts.TLS = trusting
			run("ALTER USER feed REQUIRE SSL")
			DeferCleanup(run, "ALTER USER feed REQUIRE NONE")
			lead(opts)
		})

		It("is elected by a full Redis", func() {
			Expect(topo.OnMasters("CONFIG", "SET", "maxmemory", "1")).To(Succeed())
			DeferCleanup(topo.OnMasters, "CONFIG", "SET", "maxmemory", "0")
			lead(options(topo.Client))
		})

		It("does not stand in for a follower with other rules", func() {
			first := lead(options(topo.Client))
			start(options(topo.Client), feed.Table(feedtest.NewRecorder[string]("names"), "players", "name")).catchUp()
			first.catchUp()
		})

		It("resumes after the database crashes", func() {
			f := lead(options(topo.Client))
			restart(usualArgs()...)
			run("DELETE FROM players WHERE id = 1")
			f.catchUp()
			Expect(f.players.Keys()).To(ConsistOf(1))
			Expect(f.players.Clears()).To(BeZero())
		})

		It("waits out a refusal that comes after its start", func() {
			active := lead(options(topo.Client))
			link := feedtest.Link(topo)
			asked := link.Record(electing)
			attempts := func() int { return len(asked.Commands()) }
			standby := start(options(link.Client()))
			Eventually(attempts).ShouldNot(BeZero())
			setGlobal("binlog_format", "MIXED")
			active.stop()
			Eventually(attempts).Should(BeNumerically(">", attempts()+3))
			Expect(standby.rules.Stats()).To(ConsistOf(HaveField("Following", false)))
			run("SET GLOBAL binlog_format = ROW")
			standby.catchUp()
			Eventually(standby.rules.Stats).Should(ConsistOf(HaveField("Following", true)))
		})

		It("stops while its server replicates without logging that, and clears afterwards", func() {
			restart(append(usualArgs(), "--log-slave-updates=OFF")...)
			DeferCleanup(func() error { return server.Restart(usualArgs()...) })
			opts := options(topo.Client)
			var log *gbytes.Buffer
			opts.Logger, log = feedtest.Log()
			f := lead(opts)

			reset := sync.OnceFunc(replicate())
			DeferCleanup(reset)
			Eventually(log).Should(gbytes.Say("log_slave_updates=ON"))
			Eventually(f.rules.Stats).Should(ConsistOf(HaveField("Following", false)))
			ctx, cancel := context.WithTimeout(bg, Patience)
			defer cancel()
			Expect(binlog.Follow(ctx, Must(feed.New(feed.Table(f.players, "game.players", "id"))), options(topo.Client))).To(MatchError(ContainSubstring("a replica")))

			reset()
			f.catchUp()
			Expect(f.players.Clears()).To(Equal(1))
		})

		DescribeTable("clears when its position is gone", func(lose func()) {
			run(resetLog)
			lead(options(topo.Client)).stop()
			lose()
			f := start(options(topo.Client))
			Eventually(f.players.Clears).Should(Equal(1))
			f.catchUp()
		},
			Entry("purged", func() {
				run("FLUSH LOGS")
				Eventually(func() int { // the server keeps a file while a reader or a checkpoint needs it
					run("PURGE BINARY LOGS TO 'binlog.000002'", "INSERT INTO marks VALUES (0)")
					return Must(db.Execute("SHOW BINARY LOGS")).RowNumber()
				}).Should(Equal(1))
			}),
			Entry("another server's file has the same name", func() {
				setGlobal("server_id", "2")
				run(resetLog)
				anyFileHasIt := regexp.MustCompile(`"offset":\d+`).ReplaceAllString(record("position"), `"offset":4`)
				topo.Client.HSet(bg, records(topo.Client)[0], "position", anyFileHasIt)
			}),
			Entry("damaged in Redis", func() { topo.Client.HSet(bg, records(topo.Client)[0], "position", "{") }),
		)
	})

	Context("that cannot work", func() {
		use(testenv.Standalone)

		var opts binlog.Options
		var table, column, ignored string
		BeforeEach(func() { opts, table, column, ignored = options(topo.Client), "game.players", "id", "gold" })

		expectRefusal := func(remedy string) {
			GinkgoHelper()
			ctx, cancel := context.WithTimeout(bg, Patience)
			defer cancel()
			err := binlog.Follow(ctx, Must(feed.New(feed.Table(feedtest.NewRecorder[int]("players"), table, column).Ignore(ignored))), opts)
			Expect(err).To(MatchError(ContainSubstring(remedy)))
			Expect(err.Error()).NotTo(ContainSubstring("secret"))
		}

		It("names the server's option", func() {
			DeferCleanup(func() error { return server.Restart(usualArgs()...) })
			restart(either(nil, []string{"--tls-version="})...)
			opts.TLS = trusting
			expectRefusal("ssl_cert")
			opts.TLS = nil
			expectRefusal("log_bin")
			restart(append(usualArgs(), "--binlog-do-db=shop", "--log-slave-updates=OFF")...)
			expectRefusal("binlog_do_db")
			run("SET GLOBAL read_only = ON")
			expectRefusal("log_slave_updates=ON")
		})

		DescribeTable("says what to change", func(remedy string, spoil func()) {
			spoil()
			expectRefusal(remedy)
		},
			Entry("no Redis", "Options.Redis", func() { opts.Redis = nil }),
			Entry("a DSN", "host:port", func() { opts.Addr = "feed:secret@tcp(" + opts.Addr + ")/game" }),
			Entry("no user", "Options.User", func() { opts.User = "" }),
			Entry("a bad prefix", "Options.Prefix", func() { opts.Prefix = "a b" }),
			Entry("a bare number", "Options.Lease", func() { opts.Lease = 3 }),
			Entry("a wrong password", "check User, Password", func() { opts.Password = "secret2" }),
			Entry("a missing privilege", "GRANT REPLICATION SLAVE", func() {
				run("REVOKE REPLICATION SLAVE ON *.* FROM feed")
				DeferCleanup(run, "GRANT REPLICATION SLAVE ON *.* TO feed")
			}),
			Entry("a misspelt table", "no table game.player,", func() { table = "game.player" }),
			Entry("a view", "a view will not do", func() { run("CREATE VIEW rich AS SELECT * FROM players"); table = "rich" }),
			Entry("a misspelt column", "no column uid", func() { column = "uid" }),
			Entry("a misspelt column to ignore", "no column seen", func() { ignored = "seen" }),
			Entry("a mixed log", "set binlog_format=ROW", func() { setGlobal("binlog_format", "MIXED") }),
			Entry("TLS without a name", "Options.TLS.ServerName", func() { opts.TLS = &tls.Config{RootCAs: trusting.RootCAs} }),
			Entry("another's certificate", "RootCAs and ServerName", func() { opts.TLS = &tls.Config{RootCAs: trusting.RootCAs, ServerName: "db"} }),
			Entry("no TLS where it is required", "TLS", func() {
				opts.TLS = nil
				setGlobal("require_secure_transport", "ON")
			}),
			Entry("a locked account", "ACCOUNT UNLOCK", func() {
				run("ALTER USER feed ACCOUNT LOCK")
				DeferCleanup(run, "ALTER USER feed ACCOUNT UNLOCK")
			}),
			Entry("an expired password", "PASSWORD EXPIRE NEVER", func() {
				run("ALTER USER feed PASSWORD EXPIRE")
				DeferCleanup(run, "ALTER USER feed IDENTIFIED BY 'secret'")
			}),
		)
	})
})
