package postgres_test

import (
	"cmp"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/tiercache/tiercache/invalidation/feed"
	"github.com/tiercache/tiercache/invalidation/postgres"
	"github.com/tiercache/tiercache/testkit/feedtest"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
)

func TestPostgres(t *testing.T) { RunSuite(t, "postgres") }

// The election on Sentinel and Cluster is the binlog follower's, and is specified there.
var (
	topo   *testenv.Topology
	server *testenv.Postgres
	db     *pgx.Conn // the superuser's

	bg = context.Background()
)

var _ = BeforeSuite(func() {
	server = Must(testenv.StartPostgres())
	DeferCleanup(server.Stop)
	db = connect()
	run("SET password_encryption = md5", // the cheapest to check
		"CREATE ROLE feed LOGIN REPLICATION PASSWORD 'secret'", "GRANT CREATE ON DATABASE postgres TO feed",
		"CREATE ROLE reader LOGIN REPLICATION PASSWORD 'secret'", "CREATE ROLE outsider LOGIN PASSWORD 'secret'",
		// The follower must not depend on how the server prints values.
		"ALTER ROLE feed SET DateStyle = 'SQL, DMY'", "ALTER ROLE feed SET TimeZone = 'Asia/Kolkata'", "ALTER ROLE feed SET bytea_output = escape")
})

// Each spec has an empty Redis, no slot, and three players in a table that the user feed owns.
var _ = BeforeEach(OncePerOrdered, func() {
	topo, db = EmptyRedis(testenv.Standalone), connect()
	Eventually(func() error { // a slot is busy until the server has seen its follower leave
		_, err := db.Exec(bg, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
		return err
	}).Should(Succeed())
	for _, name := range column[string]("SELECT pubname FROM pg_publication") {
		run(fmt.Sprintf("DROP PUBLICATION %q", name))
	}
	run("DROP SCHEMA IF EXISTS game, shop CASCADE", "CREATE SCHEMA game AUTHORIZATION feed", "SET ROLE feed",
		"CREATE TABLE players (id int PRIMARY KEY, name text, gold int DEFAULT 100)",
		"INSERT INTO players (id, name) VALUES (1, 'Al'), (2, 'Bo'), (3, 'Cy')",
		"CREATE TABLE marks (id int PRIMARY KEY)")
})

func urlOf(user string) string {
	return fmt.Sprintf("postgres://%s:secret@%s/postgres?sslmode=disable", user, server.Addr)
}

func connect() *pgx.Conn {
	conn := Must(pgx.Connect(bg, urlOf("postgres")+"&search_path=game"))
	DeferCleanup(conn.Close, bg)
	return conn
}

func run(statements ...string) {
	GinkgoHelper()
	for _, sql := range statements {
		Expect(db.Exec(bg, sql)).Error().NotTo(HaveOccurred(), sql)
	}
}

func asSuperuser(statements ...string) {
	GinkgoHelper()
	run("RESET ROLE")
	run(statements...)
	run("SET ROLE feed")
}

func column[T any](sql string, args ...any) []T {
	GinkgoHelper()
	rows, _ := db.Query(bg, sql, args...)
	return Must(pgx.CollectRows(rows, pgx.RowTo[T]))
}

// holds returns a function that evaluates an SQL condition.
func holds(condition string, args ...any) func() bool {
	return func() bool { return column[bool]("SELECT coalesce(("+condition+"), false)", args...)[0] }
}

// set changes a server setting until reset is called or the spec ends.
func set(name, value string) (reset func()) {
	change := func(sql, want string) {
		asSuperuser(sql, "SELECT pg_reload_conf()")
		Eventually(holds("current_setting($1) = $2", name, want)).Should(BeTrue())
	}
	was := column[string]("SELECT current_setting($1)", name)[0]
	change(fmt.Sprintf("ALTER SYSTEM SET %s = '%s'", name, value), value)
	reset = func() { change("ALTER SYSTEM RESET "+name, was) }
	DeferCleanup(reset)
	return reset
}

func restart(settings ...string) {
	Expect(server.Restart(settings...)).To(Succeed())
	db = connect()
}

func options() postgres.Options {
	return postgres.Options{Redis: topo.Client, URL: urlOf("feed"), Lease: 600 * time.Millisecond}
}

// follower is a running Follow with a cache of players, and one that shows how far it has come.
type follower struct {
	players, marks *feedtest.Recorder[int]
	rules          *feed.Feed
	log            *gbytes.Buffer
	stop           func()
}

func newFollower(more ...feed.Rule) *follower {
	f := &follower{players: feedtest.NewRecorder[int]("players"), marks: feedtest.NewRecorder[int]("marks")}
	f.rules = Must(feed.New(append(more, feed.Table(f.players, "game.players", "id"), feed.Table(f.marks, "game.marks", "id"))...))
	return f
}

func start(opts postgres.Options, more ...feed.Rule) *follower {
	f := newFollower(more...)
	opts.Logger, f.log = feedtest.Log()
	f.stop = feedtest.Background(func(ctx context.Context) error { return postgres.Follow(ctx, f.rules, opts) })
	return f
}

// lead starts the first follower, and waits out its opening clear.
func lead(opts postgres.Options, more ...feed.Rule) *follower {
	GinkgoHelper()
	f := start(opts, more...)
	Eventually(f.rules.Stats).Should(ConsistOf(HaveField("Following", true)))
	f.catchUp()
	Expect(f.players.Clears()).NotTo(BeZero())
	f.players.Reset()
	f.marks.Reset()
	return f
}

// follow runs Follow until stop is called or the spec ends, and returns once the feed is ready.
func follow(rules *feed.Feed, opts postgres.Options) (stop func()) {
	GinkgoHelper()
	opts.Logger = cmp.Or(opts.Logger, feedtest.Logger())
	stop = feedtest.Background(func(ctx context.Context) error { return postgres.Follow(ctx, rules, opts) })
	syncs(rules)
	return stop
}

func syncs(rules *feed.Feed) {
	GinkgoHelper()
	ctx, cancel := context.WithTimeout(bg, Patience)
	defer cancel()
	Expect(rules.Sync(ctx)).To(Succeed())
}

func (f *follower) sync() {
	GinkgoHelper()
	syncs(f.rules)
}

func atLeast(major int) bool {
	return holds("current_setting('server_version_num')::int >= $1", major*10000)()
}

var lastMark int

// catchUp returns once f has applied all that was written before, but for a bulk, since the rule for marks is the last.
func (f *follower) catchUp() {
	GinkgoHelper()
	lastMark++
	run(fmt.Sprintf("INSERT INTO marks VALUES (%d)", lastMark))
	Eventually(f.marks.Keys).Should(ContainElement(lastMark))
}

// confirmedFrom tells whether the slot has moved past where the log ends now.
func confirmedFrom() func() bool {
	return holds("SELECT confirmed_flush_lsn >= $1::text::pg_lsn FROM pg_replication_slots", column[string]("SELECT pg_current_wal_flush_lsn()::text")[0])
}
