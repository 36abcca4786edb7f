package binlog_test

import (
	"context"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/testenv"
	"github.com/tiercache/tiercache/invalidation/binlog"
	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/internal/feedtest"
)

func TestBinlog(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(feedtest.Patience)
	RunSpecs(t, "binlog")
}

var (
	topologies = feedtest.Topologies{}
	topo       *testenv.Topology
	mariadb    *testenv.MariaDB
	db         *client.Conn // root's

	bg = context.Background()
)

var _ = BeforeSuite(func() {
	mariadb = feedtest.Must(testenv.StartMariaDB(testenv.RowBinlog()...))
	DeferCleanup(mariadb.Stop)
	DeferCleanup(topologies.Stop)
	db = connect()
	run("CREATE USER feed IDENTIFIED BY 'secret'", "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO feed", "GRANT SELECT ON game.* TO feed")
})

func connect() *client.Conn {
	conn := feedtest.Must(client.Connect(mariadb.Addr, "root", "", ""))
	DeferCleanup(func() { _ = conn.Close() })
	return conn
}

func run(statements ...string) {
	GinkgoHelper()
	for _, sql := range statements {
		Expect(db.Execute(sql)).Error().NotTo(HaveOccurred(), sql)
	}
}

// setGlobal changes a server variable until the spec ends.
func setGlobal(name, value string) {
	was := feedtest.Must(feedtest.Must(db.Execute("SELECT @@GLOBAL."+name)).GetString(0, 0))
	run("SET GLOBAL " + name + " = " + value)
	DeferCleanup(run, "SET GLOBAL "+name+" = "+was)
}

func restartMariaDB(args ...string) {
	Expect(mariadb.Restart(args...)).To(Succeed())
	db = connect()
	run("USE game")
}

// use gives each spec an empty Redis, and three players.
func use(kind testenv.Kind) {
	BeforeEach(func() {
		topo, db = topologies.Empty(kind), connect()
		run("DROP DATABASE IF EXISTS game", "CREATE DATABASE game", "USE game",
			"CREATE TABLE players (id INT PRIMARY KEY, name VARCHAR(2000), gold INT DEFAULT 100)",
			"INSERT INTO players (id, name) VALUES (1, 'Al'), (2, 'Bo'), (3, 'Cy')",
			"CREATE TABLE marks (id INT)")
	})
}

func options(rdb redis.UniversalClient) binlog.Options {
	return binlog.Options{Redis: rdb, Addr: mariadb.Addr, User: "feed", Password: "secret", Lease: time.Second, Logger: feedtest.Logger()}
}

// follower is a running Follow with a cache of players, and one that shows how far it has come.
type follower struct {
	players, marks *feedtest.Recorder[int]
	stop           func()
}

func start(opts binlog.Options, more ...feed.Rule) *follower {
	f := &follower{players: feedtest.NewRecorder[int]("players"), marks: feedtest.NewRecorder[int]("marks")}
	rules := feedtest.Must(feed.New(append(more, feed.Table(f.players, "game.players", "id"), feed.Table(f.marks, "game.marks", "id"))...))
	f.stop = feedtest.Background(func(ctx context.Context) error { return binlog.Follow(ctx, rules, opts) })
	return f
}

// lead starts the first follower, and waits out its opening clear.
func lead(opts binlog.Options, more ...feed.Rule) *follower {
	GinkgoHelper()
	f := start(opts, more...)
	Eventually(f.marks.Clears).Should(Equal(1))
	f.catchUp()
	Expect(f.players.Clears()).To(Equal(1))
	f.players.Reset()
	return f
}

var lastMark int

// catchUp returns once f has applied all that was written before. The second mark is in a later
// batch than the first, so the first's is complete.
func (f *follower) catchUp() {
	GinkgoHelper()
	for range 2 {
		lastMark++
		feedtest.Must(db.Execute("INSERT INTO game.marks VALUES (?)", lastMark))
		Eventually(f.marks.Keys).WithPolling(2 * time.Millisecond).Should(ContainElement(lastMark))
	}
}
