package binlog_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/invalidation/binlog"
	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

func TestBinlog(t *testing.T) { RunSuite(t, "binlog") }

var (
	topo     *testenv.Topology
	server   interface{ Restart(args ...string) error }
	addr     string
	secured  []string     // the server's arguments for TLS
	trusting *tls.Config  // of that server
	db       *client.Conn // root's

	bg = context.Background()
)

// MYSQLD=/path runs the specs on MySQL, BINLOG_TLS=1 with every follower on TLS, and BINLOG_ARGS with further server options.
// LONG=1 adds those that wait out a timeout.
var (
	mysqld    = os.Getenv("MYSQLD")
	onMariaDB = mysqld == ""
	overTLS   = os.Getenv("BINLOG_TLS") != ""
)

// either picks what the server under test needs.
func either[T any](mariaDB, mySQL T) T {
	if onMariaDB {
		return mariaDB
	}
	return mySQL
}

func usualArgs() []string {
	return slices.Concat(testenv.RowBinlog(), []string{"--log-slave-updates=ON"}, secured, strings.Fields(os.Getenv("BINLOG_ARGS")), either(nil, []string{
		"--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--sync-binlog=0", "--plugin-load=semisync_source.so",
	}))
}

var _ = BeforeSuite(func() {
	var file string
	file, trusting = feedtest.Certificate(GinkgoT().TempDir())
	secured = []string{"--ssl-cert=" + file, "--ssl-key=" + file}
	if onMariaDB {
		m := Must(testenv.StartMariaDB(usualArgs()...))
		DeferCleanup(m.Stop)
		server, addr = m, m.Addr
	} else {
		m := Must(testenv.StartMySQL(mysqld, usualArgs()...))
		DeferCleanup(m.Stop)
		server, addr = m, m.Addr
	}
	db = connect()
	run("CREATE USER feed IDENTIFIED BY 'secret'", "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO feed", "GRANT SELECT ON game.* TO feed")
})

func connect() *client.Conn {
	conn := Must(client.Connect(addr, "root", "", ""))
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
	was := Must(Must(db.Execute("SELECT @@GLOBAL."+name)).GetString(0, 0))
	run("SET GLOBAL " + name + " = " + value)
	DeferCleanup(run, "SET GLOBAL "+name+" = "+was)
}

func restart(args ...string) {
	Expect(server.Restart(args...)).To(Succeed())
	db = connect()
	run("USE game")
}

// replicate makes the server a replica until reset. Nothing need arrive, so it may as well be its own source.
func replicate() (reset func()) {
	host, port, _ := strings.Cut(addr, ":")
	run(fmt.Sprintf(either("CHANGE MASTER TO MASTER_HOST = '%s', MASTER_PORT = %s", "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '%s', SOURCE_PORT = %s"), host, port),
		"START REPLICA SQL_THREAD")
	return func() { run("STOP REPLICA", "RESET REPLICA ALL") }
}

// use gives each spec an empty Redis, and three players.
func use(kind testenv.Kind) {
	BeforeEach(OncePerOrdered, func() {
		topo, db = EmptyRedis(kind), connect()
		run("DROP DATABASE IF EXISTS game", "CREATE DATABASE game", "USE game",
			"CREATE TABLE players (id INT PRIMARY KEY, name VARCHAR(2000), gold INT DEFAULT 100)",
			"INSERT INTO players (id, name) VALUES (1, 'Al'), (2, 'Bo'), (3, 'Cy')",
			"CREATE TABLE marks (id INT)")
	})
}

func options(rdb redis.UniversalClient) binlog.Options {
	opts := binlog.Options{Redis: rdb, Addr: addr, User: "feed", Password: "secret", Lease: time.Second, Logger: feedtest.Logger()}
	if overTLS {
		opts.TLS = trusting
	}
	return opts
}

// follower is a running Follow with a cache of players, and one that no spec should disturb.
type follower struct {
	players, marks *feedtest.Recorder[int]
	rules          *feed.Feed
	stop           func()
}

func start(opts binlog.Options, more ...feed.Rule) *follower {
	f := &follower{players: feedtest.NewRecorder[int]("players"), marks: feedtest.NewRecorder[int]("marks")}
	f.rules = Must(feed.New(append(more, feed.Table(f.players, "game.players", "id"), feed.Table(f.marks, "game.marks", "id"))...))
	f.stop = feedtest.Background(func(ctx context.Context) error { return binlog.Follow(ctx, f.rules, opts) })
	return f
}

// lead starts the first follower, and waits out its opening clear.
func lead(opts binlog.Options, more ...feed.Rule) *follower {
	GinkgoHelper()
	f := start(opts, more...)
	f.catchUp()
	Expect(f.players.Clears()).To(Equal(1))
	f.players.Reset()
	return f
}

// catchUp returns once all that was written before has been applied.
func (f *follower) catchUp() {
	GinkgoHelper()
	syncOn(f.rules)
}
