package rig

import (
	"cmp"
	"errors"
	"testing"
	"time"

	"github.com/dgraph-io/ristretto/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/testkit/testenv"
	"github.com/tiercache/tiercache/tier"
)

// Library is a cache under measurement.
type Library[K Key] struct {
	Name    string
	Open    func(testing.TB, Setup) Instance[K]
	Encoded bool // it holds bytes in the process, not Players
	Copies  bool // a hit makes a new Player
}

// Setup is what every library is asked for.
type Setup struct {
	Redis   *testenv.Server // nil: the in-process tier alone
	Via     string          // the address to reach Redis at; "": its own
	DB      *Database
	Entries int           // the size of the in-process tier
	Fresh   time.Duration // the age at which a value must be reloaded; 0: TTL
}

// Addr is where a library finds Redis.
func (s Setup) Addr() string { return cmp.Or(s.Via, s.Redis.Addr) }

// Options are go-redis's defaults, except that it heeds a caller's deadline.
func (s Setup) Options() *redis.Options {
	return &redis.Options{Addr: s.Addr(), ContextTimeoutEnabled: true}
}

// Instance is one process's cache.
type Instance[K Key] struct {
	Get    func(K) (*Player, error) // reads through to the database
	Delete func(K) error            // nil unless it reaches other instances
	Fill   func(n int)              // a quicker way than Get to hold the first n players, or nil
	Settle func()                   // waits for eviction that runs in the background, or nil
	Len    func() int               // entries held in the process; nil if the library does not say
}

// Hold makes the instance read the first n players.
func (in Instance[K]) Hold(tb testing.TB, n int) {
	tb.Helper()
	if in.Fill != nil {
		in.Fill(n)
		return
	}
	Spread(tb, 64, 0, n, Each(func(i int) error { return in.Read(int64(i)) }))
}

// Read gets a player and checks the answer.
func (in Instance[K]) Read(id int64) error {
	p, err := in.Get(KeyOf[K](id))
	return Check(id, p, err)
}

// Tiercache gives each caller a private copy, as it does by default.
func Tiercache[K Key]() Library[K] { return players[K]("tiercache", false) }

// TiercacheShared skips the copy.
func TiercacheShared[K Key]() Library[K] { return players[K]("tiercache-shared", true) }

func players[K Key](name string, shared bool) Library[K] {
	return Library[K]{Name: name, Copies: !shared, Open: func(tb testing.TB, s Setup) Instance[K] {
		cfg := Config[K](s.DB)
		cfg.Shared = shared
		cache, in := openTiercache(tb, s, cfg)
		in.Get = func(key K) (*Player, error) { return cache.Get(Ctx, key) }
		return in
	}}
}

// TiercacheClone copies with the value's Clone method.
func TiercacheClone[K Key]() Library[K] {
	return Library[K]{Name: "tiercache-clone", Copies: true, Open: func(tb testing.TB, s Setup) Instance[K] {
		cache, in := openTiercache(tb, s, config[K](s.DB, func(p *Player) *Cloning { return (*Cloning)(p) }))
		in.Get = func(key K) (*Player, error) {
			p, err := cache.Get(Ctx, key)
			return (*Player)(p), err
		}
		return in
	}}
}

func openTiercache[K Key, V any](tb testing.TB, s Setup, cfg tier.Config[K, V]) (*tier.Cache[K, V], Instance[K]) {
	cfg.L1Entries = s.Entries
	if s.Fresh > 0 {
		cfg.L1TTL = s.Fresh
	}
	var client *tier.Client
	if s.Redis == nil {
		client = Open(tb, tier.Options{LocalOnly: true})
	} else {
		client = Connect(tb, DialWith(tb, s.Options()))
	}
	cache := New(tb, client, cfg)
	return cache, Instance[K]{
		Delete: func(key K) error { return cache.Delete(Ctx, key) },
		Fill:   func(n int) { Fill(tb, cache, n) },
		Len:    func() int { return cache.Stats().L1Entries },
	}
}

// Ristretto is bare ristretto with a TTL, no metrics, and the ten counters an entry that it recommends.
func Ristretto[K Key]() Library[K] {
	return Library[K]{Name: "ristretto", Open: func(tb testing.TB, s Setup) Instance[K] {
		cache, err := ristretto.NewCache(&ristretto.Config[K, *Player]{
			NumCounters: 10 * int64(s.Entries), MaxCost: int64(s.Entries), BufferItems: 64,
			IgnoreInternalCost: true,
		})
		Must(tb, err)
		tb.Cleanup(cache.Close)
		return Instance[K]{
			Get: func(key K) (*Player, error) {
				p, ok := cache.Get(key)
				if !ok {
					p = s.DB.Row(IDOf(key))
					cache.SetWithTTL(key, p, 1, TTL)
					cache.Wait() // or a quick second read would miss
				}
				return p, nil
			},
			Len: func() int { return s.Entries - int(cache.RemainingCost()) },
		}
	}}
}

// Map is the floor: a bare map, filled once and read with no lock, expiry or count.
func Map[K Key]() Library[K] {
	return Library[K]{Name: "map", Open: func(_ testing.TB, s Setup) Instance[K] {
		rows := map[K]*Player{}
		return Instance[K]{
			Get: func(key K) (*Player, error) {
				if p, ok := rows[key]; ok {
					return p, nil
				}
				return nil, errors.New("not in the map")
			},
			Fill: func(n int) {
				for id := range int64(n) {
					rows[KeyOf[K](id)] = s.DB.Row(id)
				}
			},
			Len: func() int { return len(rows) },
		}
	}}
}
