package binlog_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tiercache/tiercache/invalidation/binlog"
	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

var _ = Describe("A commit that waits for a semi-synchronous replica", func() {
	use(testenv.Standalone)
	semiSync := either("rpl_semi_sync_master_", "rpl_semi_sync_source_")

	// hold returns once the update is in the log. No reader sees it until release.
	hold := func() (release func()) {
		logEnd := func() [2]string {
			status := Must(db.Execute(either("SHOW MASTER STATUS", "SHOW BINARY LOG STATUS")))
			return [2]string{Must(status.GetString(0, 0)), Must(status.GetString(0, 1))}
		}
		before, writer, done := logEnd(), connect(), make(chan error, 1)
		run("SET GLOBAL "+semiSync+"wait_point = AFTER_SYNC", "SET GLOBAL "+semiSync+"timeout = 60000", "SET GLOBAL "+semiSync+"enabled = ON")
		DeferCleanup(run, "SET GLOBAL "+semiSync+"enabled = OFF")
		go func() {
			_, err := writer.Execute("UPDATE game.players SET gold = gold - 50 WHERE id = 1")
			done <- err
		}()
		Eventually(logEnd).ShouldNot(Equal(before))
		return func() {
			run("SET GLOBAL " + semiSync + "enabled = OFF")
			Eventually(done).Should(Receive(Succeed()))
		}
	}

	It("is invalidated only once readers see it", func() {
		f := lead(options(topo.Client))
		release := hold()
		Consistently(f.players.Keys, 300*time.Millisecond).Should(BeEmpty())
		release()
		Eventually(f.players.Keys).Should(ConsistOf(1))
	})

	It("keeps Sync waiting", func() {
		f := lead(options(topo.Client))
		release := hold()
		ctx, cancel := context.WithTimeout(bg, 300*time.Millisecond)
		defer cancel()
		Expect(f.rules.Sync(ctx)).To(MatchError(tier.ErrDeferred))
		release()
		syncOn(f.rules)
		Expect(f.players.Keys()).To(ConsistOf(1))
	})

	It("holds back the clear for a new rule, although the former rules' position has passed it", func() {
		marks := feedtest.NewRecorder[int]("marks")
		follow := func(rules ...feed.Rule) (*feed.Feed, func()) {
			changes := Must(feed.New(append(rules, feed.Table(marks, "game.marks", "id"))...))
			return changes, feedtest.Background(func(ctx context.Context) error { return binlog.Follow(ctx, changes, options(topo.Client)) })
		}
		former, stop := follow()
		syncOn(former)
		release := hold()
		syncOn(former)
		stop()
		players := feedtest.NewRecorder[int]("players")
		next, _ := follow(feed.Table(players, "game.players", "id"))
		Consistently(players.Clears, 300*time.Millisecond).Should(BeZero())
		release()
		Eventually(players.Clears).ShouldNot(BeZero())
		Expect(next.Stats()).To(ConsistOf(HaveField("Rows", BeZero())))
	})

	It("is not missed by a follower that starts meanwhile", func() {
		release := hold()
		server := instance(topo.Client)
		followFor(server, topo.Client)
		Consistently(server.Get, 300*time.Millisecond).WithArguments(bg, 1).Should(Equal(100))
		release()
		expectInL1(1, 50, server)
	})

	if onMariaDB {
		Context("while MariaDB begins a new log file", func() {
			snapshotFile := func() string {
				return Must(Must(db.Execute("SHOW STATUS LIKE 'binlog_snapshot_file'")).GetString(0, 1))
			}
			// Both images of player 1 together fill a file.
			shortenFiles := func() {
				run("UPDATE players SET name = REPEAT('x', 2000) WHERE id = 1", "FLUSH BINARY LOGS")
				setGlobal("max_binlog_size", "4096")
			}

			It("is invalidated a second time", func() {
				shortenFiles()
				f := lead(options(topo.Client))
				release := hold()
				Eventually(f.players.Keys).ShouldNot(BeEmpty())
				release()
				Eventually(f.players.Keys).Should(ConsistOf(1, 1))
			})

			It("is cleared a second time by a follower that starts meanwhile", func() {
				shortenFiles()
				release := hold()
				run("SET GLOBAL " + semiSync + "timeout = 500") // for the follower to read; the commit keeps its own
				f := start(options(topo.Client))
				Eventually(f.players.Clears).ShouldNot(BeZero())
				release()
				Eventually(f.players.Clears).Should(Equal(2))
			})

			// The old file's checkpoint is logged once InnoDB has flushed.
			delayCheckpoint := func() {
				setGlobal("innodb_flush_log_at_trx_commit", "0")
				setGlobal("innodb_flush_log_at_timeout", "60")
				run("UPDATE players SET name = REPEAT('x', 2000), gold = gold + 1 WHERE id = 3")
			}
			checkpoint := func() {
				setGlobal("innodb_flush_log_at_trx_commit", "1")
				run("FLUSH LOCAL ENGINE LOGS")
			}
			checkpointed := func() bool {
				events, found := Must(db.Execute("SHOW BINLOG EVENTS IN '"+snapshotFile()+"'")), 0
				for i := range events.RowNumber() {
					if Must(events.GetStringByName(i, "Event_type")) == "Binlog_checkpoint" {
						found++
					}
				}
				return found > 1 // each file begins with one
			}

			It("is invalidated a second time if the old file's checkpoint overtakes it", func() {
				f := lead(options(topo.Client))
				var release func()
				Eventually(func() bool { // InnoDB may flush by itself too soon
					delayCheckpoint()
					run("FLUSH BINARY LOGS")
					release = hold()
					early := checkpointed()
					if early {
						release()
					}
					return early
				}).Should(BeFalse())
				checkpoint()
				Eventually(f.players.Keys).Should(ContainElement(1))
				release()
				Eventually(f.players.Keys).Should(ContainElements(1, 1))
			})

			It("is invalidated only once if it comes after that checkpoint", func() {
				f := lead(options(topo.Client))
				run("FLUSH BINARY LOGS")
				checkpoint()
				Eventually(checkpointed).Should(BeTrue())
				hold()()
				end := Must(Must(db.Execute("SHOW MASTER STATUS")).GetString(0, 1))
				Eventually(record).WithArguments("position").Should(ContainSubstring(`"%s","offset":%s,`, snapshotFile(), end))
				Expect(f.players.Keys()).To(ConsistOf(1))
			})

			It("does not keep a follower from starting, though it leaves the snapshot position past the log's end", func() {
				delayCheckpoint()
				release, before, admin, done := hold(), snapshotFile(), connect(), make(chan error, 1)
				go func() {
					_, err := admin.Execute("FLUSH BINARY LOGS")
					done <- err
				}()
				Eventually(snapshotFile).ShouldNot(Equal(before))
				release()
				Eventually(done).Should(Receive(Succeed()))
				lead(options(topo.Client))
			})
		})
		return
	}
	It("is invalidated a second time by a MySQL without GTIDs, as soon as it is visible, and a lone commit only once", func() {
		restart(append(usualArgs(), "--gtid-mode=OFF")...)
		DeferCleanup(func() error { return server.Restart(usualArgs()...) })
		run("SET GLOBAL "+semiSync+"timeout = 60000", "SET GLOBAL "+semiSync+"enabled = ON") // so it would wait a minute to repeat
		f := lead(options(topo.Client))
		release := hold()
		Eventually(f.players.Keys).Should(ConsistOf(1))
		Consistently(f.players.Keys).Should(ConsistOf(1))
		release()
		f.catchUp()
		Expect(f.players.Keys()).To(ConsistOf(1, 1))

		f.stop()
		run("DELETE FROM players WHERE id = 2")
		f = start(options(topo.Client))
		f.catchUp()
		Expect(f.players.Keys()).To(ConsistOf(2))
	})
})
