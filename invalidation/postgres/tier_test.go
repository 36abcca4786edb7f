package postgres_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/postgres"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

const childURL = "TIERCACHE_TEST_FOLLOW"

func TestMain(m *testing.M) {
	if url := os.Getenv(childURL); url != "" {
		panic(feedtest.FollowUntilKilled(func(f *feed.Feed, rdb redis.UniversalClient) error {
			return postgres.Follow(bg, f, postgres.Options{Redis: rdb, URL: url, Lease: time.Second})
		}))
	}
	os.Exit(m.Run())
}

var _ = It("With real caches, killing the follower and restarting the server under writes loses nothing, and clears nothing", func() {
	const last = 2 * feedtest.FatalPlayer
	run(fmt.Sprintf("INSERT INTO players (id) SELECT generate_series(4, %d)", last))
	output := gbytes.NewBuffer()
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), childURL+"="+urlOf("feed"), topo.Env())
	cmd.Stdout, cmd.Stderr = output, GinkgoWriter
	child := Must(testenv.Spawn(cmd))
	DeferCleanup(child.Kill)
	Eventually(record).Should(ContainSubstring("players"))

	pool := Must(pgxpool.New(bg, urlOf("postgres")))
	DeferCleanup(pool.Close)
	survivor := Must(feedtest.NewInstance(topo.Client, func(ctx context.Context, id int) (gold int, err error) {
		err = pool.QueryRow(ctx, "SELECT gold FROM game.players WHERE id = $1", id).Scan(&gold)
		return gold, err
	}))
	DeferCleanup(survivor.Stop)
	expectEach := func(gold int) {
		GinkgoHelper()
		for id := 1; id <= last; id++ {
			Eventually(survivor.InL1).WithArguments(id).WithPolling(time.Millisecond).Should(Equal(gold), "player %d", id)
		}
	}
	expectEach(100)

	// The writer goes through the players once, and repeats an update until the server takes it.
	var written atomic.Int64
	goOn := make(chan struct{})
	go func(ctx context.Context) {
		for id := 1; id <= last && ctx.Err() == nil; {
			if _, err := pool.Exec(ctx, "UPDATE game.players SET gold = 50 WHERE id = $1", id); err != nil {
				time.Sleep(10 * time.Millisecond)
				continue
			}
			written.Store(int64(id))
			if id++; id == feedtest.FatalPlayer+10 {
				<-goOn
			}
		}
	}(GinkgoT().Context())
	Eventually(output).Should(gbytes.Say("stalled"))
	time.Sleep(time.Second / 2) // three renewals and confirmations, while it owes an invalidation
	child.Kill()

	f := Must(feed.New(feed.Table(survivor, "game.players", "id")))
	opts := options()
	opts.Logger = feedtest.Logger()
	feedtest.Background(func(ctx context.Context) error { return postgres.Follow(ctx, f, opts) })
	Eventually(f.Stats).Should(ConsistOf(HaveField("Following", true)))
	close(goOn)
	server.Shutdown()
	restart()
	Eventually(written.Load).Should(BeEquivalentTo(last))
	expectEach(50)
	Expect(f.Stats()).To(ConsistOf(HaveField("Clears", BeZero())))
})
