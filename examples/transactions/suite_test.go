package transactions_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/redis/go-redis/v9"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/tiercache/tiercache/examples/transactions/gormtx"
	"github.com/tiercache/tiercache/examples/transactions/pgxtx"
	"github.com/tiercache/tiercache/examples/transactions/sqltx"
	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

func TestTransactions(t *testing.T) {
	if settings := os.Getenv(childEnv); settings != "" {
		runChild(t, settings)
		return
	}
	RunSuite(t, "Transactions")
}

const poolSize = 4

var (
	recipes = []string{"database/sql", "pgx", "GORM"}
	long    = os.Getenv("LONG") == "1"

	// outside is the context of a caller that is in no write.
	outside = context.Background()

	postgresAddr, redisAddr string
	worlds                  atomic.Int64
)

var _ = BeforeSuite(func() {
	database := Must(testenv.StartPostgres())
	DeferCleanup(database.Stop)
	server := Must(testenv.StartRedis())
	DeferCleanup(server.Stop)
	postgresAddr, redisAddr = database.Addr, server.Addr
})

// settings are all that an instance needs, also in another process.
type settings struct {
	Recipe, Postgres, Redis string
	Name                    string // of the schema, the connections and the prefix in Redis
	LoadTimeout             time.Duration
}

func (s settings) url() string {
	return fmt.Sprintf("postgres://postgres@%s/postgres?sslmode=disable&search_path=%s&application_name=%[2]s", s.Postgres, s.Name)
}

// store is what the recipes have in common.
type store interface {
	InTx(ctx context.Context, fn func(context.Context) error) error
	Load(ctx context.Context, id int64) (int, error)
	Add(ctx context.Context, id int64, gold int) error
	Cap(ctx context.Context, limit int) error
}

// instance is one server of an application, with its own connections.
type instance struct {
	store
	client  *tier.Client
	wallets *tier.Cache[int64, int]
	exec    func(ctx context.Context, statement string) error // in the context's transaction
	closers []func() error
}

func openInstance(s settings) *instance {
	rdb := redis.NewClient(&redis.Options{Addr: s.Redis})
	in := &instance{client: Must(tier.Open(tier.Options{
		Redis: rdb, Prefix: s.Name, Logger: slog.New(slog.NewTextHandler(GinkgoWriter, nil)),
		RedisTimeout: 5 * time.Second, // a busy machine is no outage
	}))}
	in.closers = []func() error{func() error {
		ctx, cancel := context.WithTimeout(outside, Patience)
		defer cancel()
		return in.client.Close(ctx)
	}, rdb.Close}
	in.wallets = Must(tier.New(in.client, tier.Config[int64, int]{
		Name: "wallet", LoadTimeout: s.LoadTimeout,
		L1TTL: time.Hour, NotFoundTTL: time.Hour, // so that no old value ends by itself
		Load: func(ctx context.Context, id int64) (int, error) { return in.Load(ctx, id) },
	}))

	openDB := func() *sql.DB {
		db := Must(sql.Open("pgx", s.url()))
		db.SetMaxOpenConns(poolSize)
		in.closers = append(in.closers, db.Close)
		return db
	}
	switch s.Recipe {
	case "database/sql":
		store := &sqltx.Store{DB: openDB(), Client: in.client, Wallets: in.wallets}
		in.store, in.exec = store, func(ctx context.Context, statement string) error {
			_, err := store.Conn(ctx).ExecContext(ctx, statement)
			return err
		}
	case "pgx":
		pool := Must(pgxpool.New(outside, fmt.Sprint(s.url(), "&pool_max_conns=", poolSize)))
		in.closers = append(in.closers, func() error { pool.Close(); return nil })
		store := &pgxtx.Store{Pool: pool, Client: in.client, Wallets: in.wallets}
		in.store, in.exec = store, func(ctx context.Context, statement string) error {
			_, err := store.Conn(ctx).Exec(ctx, statement)
			return err
		}
	case "GORM":
		db := Must(gorm.Open(postgres.New(postgres.Config{Conn: openDB()}), &gorm.Config{Logger: logger.Discard}))
		store := &gormtx.Store{DB: db, Client: in.client, Wallets: in.wallets}
		in.store, in.exec = store, func(ctx context.Context, statement string) error { return store.Conn(ctx).Exec(statement).Error }
	}
	return in
}

func (in *instance) close() {
	for _, step := range in.closers {
		Expect(step()).To(Succeed())
	}
}

// world is two instances, and a table of their own in which wallets 1 to 4 have 100 gold.
type world struct {
	settings
	a, b  *instance
	admin *pgxpool.Pool // goes past the caches
}

func newWorld(recipe string, loadTimeout time.Duration) *world {
	w := &world{settings: settings{
		Recipe: recipe, Postgres: postgresAddr, Redis: redisAddr, Name: fmt.Sprint("world", worlds.Add(1)), LoadTimeout: loadTimeout,
	}}
	w.admin = Must(pgxpool.New(outside, w.url()))
	DeferCleanup(w.admin.Close)
	w.run("CREATE SCHEMA " + w.Name + `;
		CREATE TABLE wallets (id bigint PRIMARY KEY, gold int NOT NULL);
		INSERT INTO wallets SELECT generate_series(1, 4), 100`)
	w.a, w.b = openInstance(w.settings), openInstance(w.settings)
	DeferCleanup(w.a.close)
	DeferCleanup(w.b.close)
	return w
}

func (w *world) run(statements string) {
	GinkgoHelper()
	Must(w.admin.Exec(outside, statements))
}

func (w *world) number(query string, args ...any) (n int, err error) {
	err = w.admin.QueryRow(outside, query, args...).Scan(&n)
	return n, err
}

// committed is a wallet's gold in the database.
func (w *world) committed(id int64) (int, error) {
	return w.number("SELECT gold FROM wallets WHERE id = $1", id)
}

// blocked is how many of the world's connections wait for a lock in the database.
func (w *world) blocked() (int, error) {
	return w.number("SELECT count(*) FROM pg_stat_activity WHERE application_name = $1 AND wait_event_type = 'Lock'", w.Name)
}

// expectServed reads a wallet on both instances, and so leaves it cached there.
func (w *world) expectServed(id int64, gold int) {
	GinkgoHelper()
	Expect(w.a.wallets.Get(outside, id)).To(Equal(gold), "%s: wallet %d on the first instance", w.Recipe, id)
	Expect(w.b.wallets.Get(outside, id)).To(Equal(gold), "%s: wallet %d on the second instance", w.Recipe, id)
}

// expectFollowed is for after a write on a, which holds there at once, and on b once that has heard of it.
func (w *world) expectFollowed(id int64, gold int) {
	GinkgoHelper()
	Expect(w.a.wallets.Get(outside, id)).To(Equal(gold), "%s: wallet %d on the writer", w.Recipe, id)
	Eventually(w.b.wallets.Get).WithArguments(outside, id).Should(Equal(gold), "%s: wallet %d on the other instance", w.Recipe, id)
}

// together runs fn for all the items at once.
func together[T any](items []T, fn func(T)) {
	var all sync.WaitGroup
	for _, item := range items {
		all.Go(func() {
			defer GinkgoRecover()
			fn(item)
		})
	}
	all.Wait()
}

// start runs fn beside the spec.
func start(fn func() error) <-chan error {
	result := make(chan error, 1)
	go func() {
		defer GinkgoRecover()
		result <- fn()
	}()
	return result
}
