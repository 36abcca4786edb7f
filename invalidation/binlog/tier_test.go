package binlog_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"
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

const childDatabase = "TIERCACHE_TEST_FOLLOW"

func TestMain(m *testing.M) {
	if addr := os.Getenv(childDatabase); addr != "" {
		panic(feedtest.FollowUntilKilled(func(f *feed.Feed, rdb redis.UniversalClient) error {
			return binlog.Follow(bg, f, binlog.Options{Redis: rdb, Addr: addr, User: "feed", Password: "secret", Lease: time.Second})
		}))
	}
	os.Exit(m.Run())
}

// goldBy returns a loader that finds a player by a column.
func goldBy[K comparable](column string) func(context.Context, K) (int, error) {
	var mu sync.Mutex
	conn := connect()
	return func(_ context.Context, key K) (int, error) {
		mu.Lock()
		defer mu.Unlock()
		result, err := conn.Execute("SELECT gold FROM game.players WHERE "+column+" = ?", key)
		if err != nil {
			return 0, err
		}
		gold, err := result.GetInt(0, 0)
		return int(gold), err
	}
}

// instance returns a game server that loads from MariaDB.
func instance(rdb redis.UniversalClient) *feedtest.Instance {
	i := Must(feedtest.NewInstance(rdb, goldBy[int]("id")))
	DeferCleanup(i.Stop)
	return i
}

func followFor(cache feed.Cache[int], rdb redis.UniversalClient) {
	rules, opts := Must(feed.New(feed.Table(cache, "game.players", "id"))), options(rdb)
	feedtest.Background(func(ctx context.Context) error { return binlog.Follow(ctx, rules, opts) })
}

// awaitPosition waits out the opening clear, which would hide a lost invalidation.
func awaitPosition() {
	GinkgoHelper()
	Eventually(record).WithArguments("position").Should(ContainSubstring("binlog."))
}

func expectInL1(id, gold int, instances ...*feedtest.Instance) {
	GinkgoHelper()
	for _, i := range instances {
		Eventually(i.InL1).WithArguments(id).WithPolling(time.Millisecond).Should(Equal(gold))
	}
}

var _ = Describe("With real caches", func() {
	use(testenv.Standalone)

	It("a plain SQL UPDATE reaches every L1", func() {
		fleet := []*feedtest.Instance{instance(topo.Client), instance(topo.Client), instance(topo.Client)}
		for _, i := range fleet {
			followFor(i, topo.Client)
		}
		awaitPosition()
		expectInL1(1, 100, fleet...)
		run("UPDATE players SET gold = 50 WHERE id = 1")
		expectInL1(1, 50, fleet...)
	})

	Context("in trouble", func() {
		It("what is written while Redis is away is invalidated when it returns", func() {
			link := feedtest.Link(topo)
			rdb := link.Client(feedtest.NoRetries)
			bystander := instance(topo.Client)
			followFor(instance(rdb), rdb)
			awaitPosition()
			expectInL1(1, 100, bystander)
			link.Cut(testenv.All)
			run("UPDATE players SET gold = 50 WHERE id = 1")
			Consistently(bystander.Get).WithArguments(bg, 1).Should(Equal(100))
			link.Heal()
			expectInL1(1, 50, bystander)
		})

		It("killing the follower mid-stream loses nothing, and clears nothing", func() {
			const last, untouched = 40, 41
			run(fmt.Sprintf("INSERT INTO players (id) WITH RECURSIVE s (n) AS (SELECT 4 UNION SELECT n + 1 FROM s WHERE n < %d) SELECT n FROM s", untouched))
			output := gbytes.NewBuffer()
			cmd := exec.Command(os.Args[0])
			cmd.Env = append(os.Environ(), childDatabase+"="+addr, topo.Env())
			cmd.Stdout, cmd.Stderr = output, GinkgoWriter
			child := Must(testenv.Spawn(cmd))
			DeferCleanup(child.Kill)
			awaitPosition()

			survivor := instance(topo.Client)
			for id := 1; id <= untouched; id++ {
				expectInL1(id, 100, survivor)
			}
			// Only a clear could show this change.
			run("SET sql_log_bin = 0", fmt.Sprint("UPDATE players SET gold = 0 WHERE id = ", untouched), "SET sql_log_bin = 1")
			for id := 1; id <= last; id++ {
				run(fmt.Sprint("UPDATE players SET gold = 50 WHERE id = ", id))
				if id == last/2 {
					expectInL1(id, 50, survivor)
				}
			}
			Eventually(output).Should(gbytes.Say("stalled"))
			renewed := record("until") // so that it saves a position while it owes an invalidation
			Eventually(record).WithArguments("until").ShouldNot(Equal(renewed))
			child.Kill()

			followFor(survivor, topo.Client)
			for id := 1; id <= last; id++ {
				expectInL1(id, 50, survivor)
			}
			Expect(survivor.Get(bg, untouched)).To(Equal(100))
		})
	})
})
