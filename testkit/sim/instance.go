package sim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	. "github.com/tiercache/tiercache/testkit/harness"
	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

const (
	redisTimeout = 100 * time.Millisecond
	hardEndAfter = 4 * time.Second
	playersEach  = 2
)

// instance is one game server, from its start to its end.
type instance struct {
	*fleet
	name     string
	cfg      config
	grace    time.Duration
	link     *testenv.Link
	rdb      redis.UniversalClient
	client   *tier.Client
	cache    *tier.Cache[int, value]
	views    *tier.Cache[int, view]
	pairs    *tier.Cache[int, pair]
	sessions *tier.Cache[int, value]
	delays   dice // of its queries

	life    span
	alive   context.Context
	end     context.CancelFunc
	killed  atomic.Bool
	resumes atomic.Int64 // when its pause ends
}

func (i *instance) String() string { return i.name }

func (f *fleet) start() {
	f.mu.Lock()
	number := len(f.instances)
	f.mu.Unlock()
	i := &instance{fleet: f, name: fmt.Sprint("server", number), delays: f.dice(100_000 + number)}
	i.alive, i.end = context.WithCancel(context.Background())
	i.configure(number)
	i.open()
	i.cache = Must(tier.New(i.client, i.cfg))
	if f.plan.composed {
		i.compose(f.dice(500 + number))
	}
	if f.plan.sessions {
		i.openSessions(f.dice(200_000 + number))
	}
	i.life = span{f.history.now(), never}
	f.history.note(everyRow, "%v starts: L1TTL %v, RefreshAfter %v, L2TTL %v, Version %d, Strong %v, Filter %v, ReplicaLag %v",
		i, i.cfg.L1TTL, i.cfg.RefreshAfter, i.cfg.L2TTL, i.cfg.Version, i.cfg.Strong, i.cfg.Filter != nil, i.cfg.ReplicaLag)
	f.mu.Lock()
	f.instances = append(f.instances, i)
	f.mu.Unlock()
	for player := range playersEach {
		f.busy.Go(func() { i.play(f.dice(1000 + number*playersEach + player)) })
	}
	if f.plan.sessions {
		f.busy.Go(func() { i.playSessions(f.dice(300_000 + number)) })
	}
}

func (i *instance) open() {
	todaysMasters := func(o *redis.UniversalOptions) { o.Addrs = i.redis.Memory.Addrs() } // a replaced one never returns
	i.link = Must(i.redis.NewLink())
	i.rdb = i.link.Client(todaysMasters)
	i.client = Must(tier.Open(tier.Options{
		Redis: i.rdb, RedisTimeout: redisTimeout, OutageGrace: i.grace, Logger: slog.New(narrator{i}),
		LoadContext: func(ctx context.Context) context.Context { return ctx },
	}))
}

// startBystander opens a Client that hears the writes, and may replay them, without knowing their caches.
func (f *fleet) startBystander() (stop func()) {
	if !f.plan.bystander {
		return func() {}
	}
	i := &instance{fleet: f, name: "bystander", end: func() {}}
	i.open()
	Must(tier.New(i.client, config{Name: "other", NoLoader: true, L1TTL: time.Minute, L2TTL: time.Hour}))
	return func() { i.stop(time.Minute) }
}

func (i *instance) configure(number int) {
	p, d := i.plan, i.dice(1)
	if p.deploying {
		d = i.dice(1 + number)
	}
	cfg := settings(d)
	if p.directed { // no expiry mends what a fault left wrong
		cfg.L1TTL, cfg.RefreshAfter, cfg.L2TTL, cfg.RefreshAhead = max(cfg.L1TTL, time.Duration(1-number%2)*time.Minute), 30*time.Minute, time.Hour, 0
	}
	if p.mixed && number%2 == 1 {
		p.strong, p.filtered, p.replicaLag = false, false, 0
	}
	cfg.Name, cfg.Strong, cfg.ReplicaLag = "row", p.strong, p.replicaLag
	switch {
	case p.noLoader:
		cfg.NoLoader, cfg.KeepHot = true, 0
	case d.chance(0.5):
		cfg.LoadMany = func(ctx context.Context, asked []int) (map[int]value, error) { return i.db.query(ctx, i, asked) }
	default:
		cfg.Load = i.loadRow
	}
	if !p.strong && d.chance(0.4) {
		cfg.Fallback = func(_ context.Context, _ int, err error) (value, error) {
			return value{Row: -1, TimedOut: errors.Is(err, context.DeadlineExceeded)}, nil
		}
	}
	if p.tagged {
		cfg.Tags = func(row int, _ value) []string { return []string{tagOf(row)} }
	}
	if p.hardEnds {
		cfg.ExpiresAt = func(_ int, v value) time.Time { return i.history.start.Add(v.LoadedAt + hardEndAfter) }
	}
	if p.filtered {
		cfg.Filter = &tier.Filter[int]{Keys: i.scan, Capacity: 100, Rebuild: oneOf(d, time.Second, 8*time.Second, time.Hour)}
	}
	if p.verifying {
		cfg.VerifyRate, cfg.OnMismatch = verifyRate, i.onMismatch
	}
	i.cfg, i.grace = cfg, oneOf(d, 5*time.Second, 5*time.Second, time.Second, -time.Second)
}

func tagOf(row int) string { return fmt.Sprint("guild", row%2) }

func (i *instance) loadRow(ctx context.Context, row int) (value, error) {
	found, err := i.db.query(ctx, i, []int{row})
	v, exists := found[row]
	if err == nil && !exists {
		err = tier.ErrNotFound
	}
	return v, err
}

// lookup reads a row, with the cache's loader if it has one.
func (i *instance) lookup(ctx context.Context, row int) (result tier.Result[value], err error) {
	if !i.plan.noLoader {
		return i.cache.Lookup(ctx, row)
	}
	result.Value, err = i.cache.GetOrLoad(ctx, row, func(ctx context.Context) (value, error) { return i.loadRow(ctx, row) })
	return result, err
}

// queryTime is mostly short. The long ones outlast a lease's renewal.
func (i *instance) queryTime() time.Duration {
	if i.delays.chance(0.1) {
		return i.delays.upTo(700 * time.Millisecond)
	}
	return time.Millisecond + i.delays.upTo(20*time.Millisecond)
}

// awake waits out a pause.
func (i *instance) awake() { time.Sleep(time.Duration(i.resumes.Load()) - i.history.now().at) }

// stop closes the Client, which may take this long.
func (i *instance) stop(patience time.Duration) {
	i.life.ended = i.history.now()
	i.end()
	closing, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err := i.client.Close(closing)
	i.history.note(everyRow, "%v has closed: %v", i, err)
	i.link.Close()
}

// narrator puts an instance's log into the timeline.
type narrator struct{ *instance }

func (narrator) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }
func (n narrator) WithAttrs([]slog.Attr) slog.Handler             { return n }
func (n narrator) WithGroup(string) slog.Handler                  { return n }

func (n narrator) Handle(_ context.Context, r slog.Record) error {
	n.history.note(everyRow, "%v logs %q", n.instance, r.Message)
	return nil
}

// turns keeps a Set apart from the row's other writes, since racing Sets may land in either order.
type turns struct {
	mu      sync.Mutex
	writers [rows]int // -1: a Set
}

func (t *turns) take(row int, alone bool) (release func(), ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.writers[row] < 0 || (alone && t.writers[row] > 0) {
		return nil, false
	}
	change := 1
	if alone {
		change = -1
	}
	t.writers[row] += change
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.writers[row] -= change
	}, true
}
