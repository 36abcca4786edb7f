package binlog_test

import (
	"context"
	"errors"
	"regexp"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/invalidation/binlog"
	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/internal/feedtest"
)

var electing = testenv.Named("EVALSHA", "EVAL")

// record returns a field of the one follower's record in Redis.
func record(field string) (value string) {
	for _, master := range topo.Masters() {
		value += fieldOf(master.Client, field)
	}
	return value
}

func fieldOf(server redis.UniversalClient, field string) string {
	if keys := server.Keys(bg, "tier:#binlog:*").Val(); len(keys) > 0 {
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

				first.stop()
				run("DELETE FROM players WHERE id = 2")
				second.catchUp()
				Expect(second.players.Keys()).To(ConsistOf(2))
				Expect(second.players.Clears()).To(BeZero())
			})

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

		It("is elected by a full Redis", func() {
			Expect(topo.OnMasters("CONFIG", "SET", "maxmemory", "1")).To(Succeed())
			DeferCleanup(topo.OnMasters, "CONFIG", "SET", "maxmemory", "0")
			lead(options(topo.Client))
		})

		It("does not stand in for a follower with other rules", func() {
			lead(options(topo.Client))
			lead(options(topo.Client), feed.Table(feedtest.NewRecorder[string]("names"), "players", "name"))
		})

		It("resumes after the database crashes", func() {
			f := lead(options(topo.Client))
			restartMariaDB(testenv.RowBinlog()...)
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
			setGlobal("read_only", "ON")
			active.stop()
			Eventually(attempts).Should(BeNumerically(">", attempts()+3))
			run("SET GLOBAL read_only = OFF")
			standby.catchUp()
		})

		DescribeTable("clears when its position is gone", func(lose func()) {
			run("RESET MASTER")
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
					return feedtest.Must(db.Execute("SHOW BINARY LOGS")).RowNumber()
				}).Should(Equal(1))
			}),
			Entry("another server's file has the same name", func() {
				setGlobal("server_id", "2")
				run("RESET MASTER")
				anyFileHasIt := regexp.MustCompile(`"offset":\d+`).ReplaceAllString(record("position"), `"offset":4`)
				topo.Client.HSet(bg, topo.Client.Keys(bg, "*").Val()[0], "position", anyFileHasIt)
			}),
			Entry("damaged in Redis", func() { topo.Client.HSet(bg, topo.Client.Keys(bg, "*").Val()[0], "position", "{") }),
		)
	})

	Context("that cannot work", func() {
		use(testenv.Standalone)

		var opts binlog.Options
		var table, column string
		BeforeEach(func() { opts, table, column = options(topo.Client), "game.players", "id" })

		DescribeTable("says what to change", func(remedy string, spoil func()) {
			spoil()
			ctx, cancel := context.WithTimeout(bg, feedtest.Patience)
			defer cancel()
			err := binlog.Follow(ctx, feedtest.Must(feed.New(feed.Table(feedtest.NewRecorder[int]("players"), table, column))), opts)
			Expect(err).To(MatchError(ContainSubstring(remedy)))
			Expect(err.Error()).NotTo(ContainSubstring("secret"))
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
			Entry("a mixed log", "set binlog_format=ROW", func() { setGlobal("binlog_format", "MIXED") }),
			Entry("a replica that does not log", "log_slave_updates=ON", func() { setGlobal("read_only", "ON") }),
			Entry("no log", "log_bin", func() {
				restartMariaDB()
				DeferCleanup(func() error { return mariadb.Restart(testenv.RowBinlog()...) })
			}),
			Entry("a filtered log", "binlog_do_db", func() {
				restartMariaDB(append(testenv.RowBinlog(), "--binlog-do-db=shop")...)
				DeferCleanup(func() error { return mariadb.Restart(testenv.RowBinlog()...) })
			}),
		)
	})
})
